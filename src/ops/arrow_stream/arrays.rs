//! A column's rows as an Arrow array whose type says what they mean.

use std::collections::HashSet;
use std::sync::Arc;

use arrow_array::{Array, ArrayRef, LargeStringArray, make_array};
use arrow_buffer::{BooleanBuffer, Buffer as ArrowBuffer, NullBuffer};
use arrow_data::{ArrayData, ArrayDataBuilder};
use arrow_schema::{DataType, Field};

use super::ArrowOptions;
use crate::error::{Count, Error, Result};
use crate::schema::{Column, DType, Names, SharedColumn, with_number};
use crate::value::arrow::Parts;
use crate::value::{Buffer, Number, Tensor, Value};

/// The id of a row that has no class.
const UNLABELLED: i128 = -1;

pub(super) struct Converter {
    column: Column,
    /// The dictionary of a column whose ids are given as names.
    classes: Option<ArrayData>,
    /// The members of an item that is given as a struct.
    fields: Option<Arc<Names>>,
    keeps_f16: bool,
}

impl Converter {
    pub(super) fn new(shared: &SharedColumn, options: &ArrowOptions) -> Self {
        let SharedColumn { bare, fields, classes, .. } = shared;
        let mut column = bare.clone();
        if !options.keep_f16 {
            column.nested = column.nested.map(|nested| Arc::new(nested.without_f16()));
        }
        let is_id =
            column.shape.is_empty() && !column.dtype.is_float() && column.dtype != DType::Bool;
        // A query would merge two classes of one name.
        let are_distinct = || HashSet::<_>::from_iter(classes.iter()).len() == classes.len();
        let has_names = !options.class_ids && is_id && !classes.is_empty() && are_distinct();
        let unpacks = options.unpack && !fields.is_empty() && !column.shape.is_empty();
        Self {
            classes: has_names
                .then(|| LargeStringArray::from_iter_values(classes.iter()).into_data()),
            fields: unpacks.then(|| fields.clone()),
            keeps_f16: options.keep_f16,
            column,
        }
    }

    /// The rows from `first_row` on.
    pub(super) fn array(
        &self,
        value: Value,
        nulls: Option<&[bool]>,
        first_row: u64,
    ) -> Result<ArrayRef> {
        let data = match value {
            Value::Tensor(tensor) => self.items(tensor, |item| first_row + item as u64)?,
            Value::Ragged(ragged) => {
                let ends = &ragged.offsets[1..];
                let row_of =
                    |item| first_row + ends.partition_point(|&end| end <= item as i64) as u64;
                let items = self.items(ragged.values, row_of)?;
                self.lists(ragged.offsets, items)?
            }
            Value::Sparse(sparse) => {
                let members = [("index", sparse.indices), ("value", sparse.data)];
                let entries = self.structs(members.into_iter().map(Ok))?;
                self.lists(sparse.indptr, entries)?
            }
            other => return Parts::from_value(other, nulls).into_array(&self.column),
        };
        let Some(nulls) = nulls.filter(|nulls| nulls.contains(&true)) else {
            return Ok(make_array(data));
        };
        let nulls = NullBuffer::from_iter(nulls.iter().map(|null| !null));
        let nulls = NullBuffer::union(data.nulls(), Some(&nulls));
        self.build(data.into_builder().nulls(nulls)).map(make_array)
    }

    fn build(&self, array: ArrayDataBuilder) -> Result<ArrayData> {
        let what = || format!("column {:?}", self.column.name);
        let array = array.align_buffers(true).build();
        array.map_err(|problem| Error::mismatch(what(), "a valid Arrow array", problem))
    }

    /// One entry for each of a tensor's rows. `row_of` gives the dataset's row that holds one.
    fn items(&self, tensor: Tensor<'static>, row_of: impl Fn(usize) -> u64) -> Result<ArrayData> {
        if let Some(classes) = &self.classes {
            return self.names(tensor, classes, row_of);
        } else if let Some(fields) = &self.fields {
            let members = fields.iter().enumerate();
            return self.structs(members.map(|(at, name)| Ok((&**name, field(&tensor, at)?))));
        }
        let mut array = self.elements(tensor)?;
        for &size in self.column.shape.iter().rev() {
            let item = Field::new_list_field(array.data_type().clone(), true);
            let lists = ArrayData::builder(DataType::FixedSizeList(item.into(), size as i32));
            array = self.build(lists.len(array.len() / size).add_child_data(array))?;
        }
        Ok(array)
    }

    /// All of a tensor's elements in one flat array.
    fn elements(&self, tensor: Tensor<'static>) -> Result<ArrayData> {
        let len = tensor.buffer.len() / tensor.dtype().size();
        let (data_type, buffer) = match tensor.dtype() {
            DType::Bool => {
                let bytes = tensor.as_bytes();
                let bits = BooleanBuffer::collect_bool(len, |at| bytes[at] != 0);
                (DataType::Boolean, bits.into_inner())
            }
            DType::F16 if self.keeps_f16 => (DataType::Float16, tensor.buffer.into()),
            DType::F16 | DType::BF16 => (DataType::Float32, tensor.cast(DType::F32)?.buffer.into()),
            dtype => (dtype.arrow_type(), tensor.buffer.into()),
        };
        self.build(ArrayData::builder(data_type).len(len).add_buffer(buffer))
    }

    /// The ids as the keys of a dictionary.
    fn names(
        &self,
        ids: Tensor<'static>,
        classes: &ArrayData,
        row_of: impl Fn(usize) -> u64,
    ) -> Result<ArrayData> {
        let (dtype, len, mut keys) = (ids.dtype(), ids.len(), ids.buffer);
        let (named, mut nulls) = (0..classes.len() as i128, None);
        with_number!(dtype, T => {
            let is_named = |id: &T| id.to_whole().is_some_and(|id| named.contains(&id));
            if !keys.cast::<T>().iter().all(is_named) {
                nulls = Some(NullBuffer::from_iter(keys.cast::<T>().iter().map(is_named)));
                for (at, id) in keys.cast_mut::<T>().iter_mut().enumerate() {
                    if id.to_whole() == Some(UNLABELLED) {
                        // Some readers look up the key of a null too.
                        *id = T::from_whole(0);
                    } else if !is_named(id) {
                        let problem = format!(
                            "the id {id} has no name among {}; read \
                             arrow_stream(class_ids=True), or leave the column out with select",
                            Count(classes.len(), "class")
                        );
                        return Err(Error::row(&self.column.name, row_of(at), problem));
                    }
                }
            }
        });
        let data_type = DataType::Dictionary(dtype.arrow_type().into(), DataType::LargeUtf8.into());
        let array = ArrayData::builder(data_type).len(len).nulls(nulls).add_buffer(keys.into());
        self.build(array.add_child_data(classes.clone()))
    }

    fn lists(&self, offsets: Vec<i64>, items: ArrayData) -> Result<ArrayData> {
        let item = Field::new_list_field(items.data_type().clone(), true);
        let lists = ArrayData::builder(DataType::LargeList(item.into())).len(offsets.len() - 1);
        self.build(lists.add_buffer(ArrowBuffer::from_vec(offsets)).add_child_data(items))
    }

    /// There is at least one member, and each has one axis.
    fn structs<'a>(
        &self,
        members: impl Iterator<Item = Result<(&'a str, Tensor<'static>)>>,
    ) -> Result<ArrayData> {
        let (mut fields, mut arrays) = (Vec::new(), Vec::new());
        for member in members {
            let (name, elements) = member?;
            let array = self.elements(elements)?;
            fields.push(Field::new(name, array.data_type().clone(), true));
            arrays.push(array);
        }
        let structs = ArrayData::builder(DataType::Struct(fields.into())).len(arrays[0].len());
        self.build(structs.child_data(arrays))
    }
}

/// A copy of element number `at` of each row.
fn field(rows: &Tensor<'_>, at: usize) -> Result<Tensor<'static>> {
    let (dtype, width) = (rows.dtype(), rows.shape()[1..].iter().product());
    let mut copy = Buffer::zeroed(rows.len() * dtype.size())?;
    with_number!(dtype, T => {
        let all = rows.buffer.cast::<T>().chunks_exact(width);
        copy.cast_mut::<T>().iter_mut().zip(all).for_each(|(to, row)| *to = row[at]);
    });
    Ok(Tensor::new(dtype, vec![rows.len()], copy))
}
