//! What a column holds: its kind, element type and shape.

#[cfg(feature = "arrow")]
mod arrow;
mod categories;
mod column;
mod dtype;
mod nested;
mod shared;

pub(crate) use categories::{Categories, FieldIds, MAX_ID};
pub(crate) use column::Channels;
pub use column::{Column, Kind, Layout};
pub(crate) use dtype::with_number;
pub use dtype::{DType, Element};
pub(crate) use nested::{Contents, Node};
#[cfg(feature = "ingest")]
pub(crate) use nested::{LIST_ITEM, MAX_DEPTH, MAX_PRECISION, common_order};
pub use nested::{Member, NestedType, TimeUnit};
pub(crate) use shared::Schema;
pub use shared::{Names, SharedColumn};

/// Implements `Display` and `FromStr` for a plain enum from its serde names, so that each name is
/// written once.
macro_rules! named_by_serde {
    ($type:ty) => {
        impl std::fmt::Display for $type {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                serde::Serialize::serialize(self, f)
            }
        }

        impl std::str::FromStr for $type {
            type Err = $crate::error::Error;

            fn from_str(name: &str) -> $crate::error::Result<Self> {
                let name = serde::de::value::StrDeserializer::<serde::de::value::Error>::new(name);
                serde::Deserialize::deserialize(name).map_err($crate::error::Error::usage)
            }
        }
    };
}
pub(crate) use named_by_serde;

/// Reads an option that is a number of bytes, or a size such as `"256MiB"`.
pub(crate) fn byte_size<'de, D: serde::Deserializer<'de>>(from: D) -> Result<u64, D::Error> {
    <bytesize::ByteSize as serde::Deserialize>::deserialize(from).map(|size| size.as_u64())
}

/// Like [`byte_size`], for an option that may be absent.
pub(crate) fn optional_byte_size<'de, D: serde::Deserializer<'de>>(
    from: D,
) -> Result<Option<u64>, D::Error> {
    let size = <Option<bytesize::ByteSize> as serde::Deserialize>::deserialize(from)?;
    Ok(size.map(|size| size.as_u64()))
}
