//! The Arrow type that stores a nested type.

use std::sync::Arc;

use arrow_schema::{DataType, Field, TimeUnit as ArrowUnit};

use super::{NestedType, TimeUnit};
use crate::schema::DType;

/// What a nested list calls its items, as Parquet does. Those of any other column are `item`.
pub(crate) const LIST_ITEM: &str = "element";

impl TimeUnit {
    fn arrow(self) -> ArrowUnit {
        match self {
            Self::Millisecond => ArrowUnit::Millisecond,
            Self::Microsecond => ArrowUnit::Microsecond,
            Self::Nanosecond => ArrowUnit::Nanosecond,
        }
    }
}

impl NestedType {
    /// The same, with `f32` wherever it has `f16`.
    pub(crate) fn without_f16(&self) -> Self {
        match self {
            Self::Number(DType::F16) => Self::Number(DType::F32),
            _ => self.map_children(Self::without_f16),
        }
    }

    pub(crate) fn arrow_type(&self) -> DataType {
        let field = |name: &str, inner: &Self| Field::new(name, inner.arrow_type(), true);
        match self {
            Self::Null => DataType::Null,
            Self::Number(DType::Bool) => DataType::Boolean,
            Self::Number(dtype) | Self::Ids(dtype, _) => dtype.arrow_type(),
            Self::Numeric => DataType::Float64,
            Self::Decimal(precision, scale) => DataType::Decimal128(*precision, *scale as i8),
            Self::Text | Self::Json => DataType::LargeUtf8,
            Self::Bytes => DataType::LargeBinary,
            Self::Date => DataType::Date32,
            Self::Time(TimeUnit::Millisecond) => DataType::Time32(ArrowUnit::Millisecond),
            Self::Time(unit) => DataType::Time64(unit.arrow()),
            Self::Timestamp(unit, zone) => {
                DataType::Timestamp(unit.arrow(), zone.as_deref().map(Into::into))
            }
            Self::Duration(unit) => DataType::Duration(unit.arrow()),
            Self::List(item) => DataType::LargeList(Arc::new(field(LIST_ITEM, item))),
            Self::Map(key, value) => {
                let pair = vec![field("key", key).with_nullable(false), field("value", value)];
                DataType::Map(Arc::new(Field::new_struct("key_value", pair, false)), false)
            }
            Self::Struct(members) => {
                DataType::Struct(members.iter().map(|it| field(&it.name, &it.r#type)).collect())
            }
        }
    }
}
