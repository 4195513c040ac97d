//! Element types.

use half::{bf16, f16};
use serde::{Deserialize, Serialize};

/// The type of a column's elements. NumPy's names (`float32`, `uint8`) are read too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum DType {
    Bool,
    #[serde(alias = "uint8")]
    U8,
    #[serde(alias = "int8")]
    I8,
    #[serde(alias = "uint16")]
    U16,
    #[serde(alias = "int16")]
    I16,
    #[serde(alias = "uint32")]
    U32,
    #[serde(alias = "int32")]
    I32,
    #[serde(alias = "uint64")]
    U64,
    #[serde(alias = "int64")]
    I64,
    #[serde(alias = "float16")]
    F16,
    #[serde(alias = "bfloat16")]
    BF16,
    #[serde(alias = "float32")]
    F32,
    #[serde(alias = "float64")]
    F64,
}

super::named_by_serde!(DType);

impl DType {
    /// Bytes per element.
    pub const fn size(self) -> usize {
        match self {
            Self::Bool | Self::U8 | Self::I8 => 1,
            Self::U16 | Self::I16 | Self::F16 | Self::BF16 => 2,
            Self::U32 | Self::I32 | Self::F32 => 4,
            Self::U64 | Self::I64 | Self::F64 => 8,
        }
    }

    /// Whether this is one of the four floating-point types.
    pub const fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::BF16 | Self::F32 | Self::F64)
    }
}

/// A Rust type that a column's elements can be viewed as.
pub trait Element: bytemuck::NoUninit + bytemuck::CheckedBitPattern + Send + Sync + Sealed {
    /// The matching element type.
    const DTYPE: DType;
}

mod private {
    pub trait Sealed {}
}
use private::Sealed;

macro_rules! elements {
    ($($type:ty => $dtype:ident),*) => {$(
        impl Sealed for $type {}
        impl Element for $type {
            const DTYPE: DType = DType::$dtype;
        }
    )*};
}

elements!(
    bool => Bool, u8 => U8, i8 => I8, u16 => U16, i16 => I16, u32 => U32, i32 => I32,
    u64 => U64, i64 => I64, f16 => F16, bf16 => BF16, f32 => F32, f64 => F64
);

/// Evaluates `$body` with `$T` naming the Rust type of `$dtype`. Bool counts as `u8`.
#[rustfmt::skip]
macro_rules! with_number {
    ($dtype:expr, $T:ident => $body:expr) => {{
        use $crate::schema::DType as D;
        match $dtype {
            D::Bool | D::U8 => { type $T = u8; $body }
            D::I8 => { type $T = i8; $body }
            D::U16 => { type $T = u16; $body }
            D::I16 => { type $T = i16; $body }
            D::U32 => { type $T = u32; $body }
            D::I32 => { type $T = i32; $body }
            D::U64 => { type $T = u64; $body }
            D::I64 => { type $T = i64; $body }
            D::F16 => { type $T = half::f16; $body }
            D::BF16 => { type $T = half::bf16; $body }
            D::F32 => { type $T = f32; $body }
            D::F64 => { type $T = f64; $body }
        }
    }};
}
pub(crate) use with_number;
