//! The Arrow type that stores each kind of column.

use std::sync::Arc;

use arrow_schema::{DataType, Field, FieldRef, Fields, Schema, SchemaRef};

use super::{Column, DType, Kind};

impl DType {
    /// Arrow packs bools into bits and has no bf16, so those are stored as unsigned integers.
    pub(crate) fn arrow_type(self) -> DataType {
        match self {
            Self::Bool | Self::U8 => DataType::UInt8,
            Self::I8 => DataType::Int8,
            Self::U16 | Self::BF16 => DataType::UInt16,
            Self::I16 => DataType::Int16,
            Self::U32 => DataType::UInt32,
            Self::I32 => DataType::Int32,
            Self::U64 => DataType::UInt64,
            Self::I64 => DataType::Int64,
            Self::F16 => DataType::Float16,
            Self::F32 => DataType::Float32,
            Self::F64 => DataType::Float64,
        }
    }
}

fn list_item(data_type: DataType) -> FieldRef {
    Arc::new(Field::new_list_field(data_type, true))
}

impl Column {
    /// The key of the field metadata that carries what the Arrow type cannot.
    pub(crate) const ARROW_KEY: &str = "rowmap";

    pub(crate) fn arrow_type(&self) -> DataType {
        let element = self.dtype.arrow_type();
        let item = |element| match self.shape[..] {
            [] => element,
            _ => DataType::FixedSizeList(list_item(element), self.item_elements() as i32),
        };
        match self.kind {
            Kind::Tensor => item(element),
            Kind::Ragged => DataType::LargeList(list_item(item(element))),
            Kind::Sparse => DataType::LargeList(list_item(DataType::Struct(Fields::from(vec![
                Field::new("index", DataType::Int32, false),
                Field::new("value", element, false),
            ])))),
            Kind::Text => DataType::LargeUtf8,
            Kind::Bytes => DataType::LargeBinary,
            Kind::Nested => self.nested.as_ref().map_or(DataType::Null, |it| it.arrow_type()),
        }
    }

    /// The schema of a shard. It leaves out names of classes and fields, which only the index
    /// holds, so that appending a class does not change what earlier shards should say.
    pub(crate) fn arrow_schema(columns: &[Self]) -> SchemaRef {
        let fields = columns.iter().map(|column| {
            let Self { kind, dtype, shape, layout, image, .. } = column;
            let mut metadata = serde_json::json!({
                "kind": kind, "dtype": dtype, "shape": shape, "layout": layout, "image": image,
            });
            if let Some(nested) = &column.nested {
                metadata["nested"] = serde_json::json!(nested.without_classes());
            }
            Field::new(&column.name, column.arrow_type(), true).with_metadata(
                std::collections::HashMap::from([(
                    Self::ARROW_KEY.to_owned(),
                    metadata.to_string(),
                )]),
            )
        });
        Arc::new(Schema::new(fields.collect::<Fields>()))
    }
}
