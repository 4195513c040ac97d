//! Collects one feature of some records into an Arrow array.

use std::sync::Arc;

use arrow_array::builder::{
    ArrayBuilder, Float32Builder, Int64Builder, LargeBinaryBuilder, LargeStringBuilder,
};
use arrow_array::{Array, ArrayRef, FixedSizeListArray, LargeListArray};
use arrow_buffer::{NullBuffer, OffsetBuffer};
use arrow_schema::{ArrowError, Field};

use super::example::{List, ListKind};
use super::schema::Feature;

enum Items {
    Text(LargeStringBuilder),
    Bytes(LargeBinaryBuilder),
    Float(Float32Builder),
    Int64(Int64Builder),
}

pub(super) struct Builder<'a> {
    pub(super) feature: &'a Feature,
    items: Items,
    /// The items of each step, and the steps of each row of a sequence.
    step_lengths: Vec<usize>,
    row_lengths: Vec<usize>,
    is_present: Vec<bool>,
}

fn kind_name(kind: ListKind) -> &'static str {
    match kind {
        ListKind::Bytes => "a bytes_list",
        ListKind::Float => "a float_list",
        ListKind::Int64 => "an int64_list",
    }
}

impl<'a> Builder<'a> {
    pub(super) fn new(feature: &'a Feature) -> Self {
        let items = match feature.kind {
            ListKind::Bytes if feature.is_text => {
                Items::Text(LargeStringBuilder::with_capacity(0, 0))
            }
            ListKind::Bytes => Items::Bytes(LargeBinaryBuilder::with_capacity(0, 0)),
            ListKind::Float => Items::Float(Float32Builder::with_capacity(0)),
            ListKind::Int64 => Items::Int64(Int64Builder::with_capacity(0)),
        };
        let (step_lengths, row_lengths, is_present) = Default::default();
        Self { feature, items, step_lengths, row_lengths, is_present }
    }

    /// Why this step does not suit the feature's type, if it does not.
    fn problem(&self, step: Option<&List<'_>>) -> Option<String> {
        let (Feature { kind, is_text, length, .. }, found) =
            (self.feature, step.map_or(0, List::len));
        match step {
            Some(list) if found > 0 && list.kind() != *kind => Some(format!(
                "it is {} here, but {} in most records; leave out the feature with --drop, or such \
                 records with --on-error skip",
                kind_name(list.kind()),
                kind_name(*kind)
            )),
            Some(List::Bytes(all))
                if *is_text && all.iter().any(|it| str::from_utf8(it).is_err()) =>
            {
                Some("it is not UTF-8, and the earlier cache has text".into())
            }
            _ => length
                .filter(|&it| it != found)
                .map(|it| format!("it has {found} values, not {it}")),
        }
    }

    /// Adds a row, which is null if it lacks the feature. One that does not suit it is null too.
    pub(super) fn add(&mut self, steps: Option<&[Option<List<'_>>]>) -> Result<(), String> {
        let steps = steps.filter(|steps| self.feature.is_sequence || steps[0].is_some());
        let problem = steps.into_iter().flatten().find_map(|step| self.problem(step.as_ref()));
        let steps = steps.filter(|_| problem.is_none());
        self.is_present.push(steps.is_some());
        self.row_lengths.push(steps.map_or(0, <[_]>::len));
        match steps {
            Some(steps) => steps.iter().for_each(|step| self.add_step(step.as_ref())),
            None if self.feature.is_sequence => {}
            None => self.add_null(),
        }
        problem.map_or(Ok(()), Err)
    }

    fn add_step(&mut self, step: Option<&List<'_>>) {
        self.step_lengths.push(step.map_or(0, List::len));
        match (&mut self.items, step) {
            (Items::Text(to), Some(List::Bytes(all))) => {
                to.extend(all.iter().map(|it| str::from_utf8(it).ok()));
            }
            (Items::Bytes(to), Some(List::Bytes(all))) => to.extend(all.iter().map(Some)),
            (Items::Float(to), Some(List::Float(all))) => to.append_slice(all),
            (Items::Int64(to), Some(List::Int64(all))) => to.append_slice(all),
            _ => {}
        }
    }

    /// A null takes the room of a value, or of a list of fixed length.
    fn add_null(&mut self) {
        let count = self.feature.length.unwrap_or(0);
        self.step_lengths.push(0);
        match &mut self.items {
            Items::Text(to) => to.append_nulls(count),
            Items::Bytes(to) => to.append_nulls(count),
            Items::Float(to) => to.append_nulls(count),
            Items::Int64(to) => to.append_nulls(count),
        }
    }

    pub(super) fn finish(mut self) -> Result<ArrayRef, ArrowError> {
        let items = match &mut self.items {
            Items::Text(items) => ArrayBuilder::finish(items),
            Items::Bytes(items) => ArrayBuilder::finish(items),
            Items::Float(items) => ArrayBuilder::finish(items),
            Items::Int64(items) => ArrayBuilder::finish(items),
        };
        let field =
            |items: &ArrayRef| Arc::new(Field::new_list_field(items.data_type().clone(), true));
        let list = |items: ArrayRef, lengths: Vec<usize>, nulls| {
            let offsets = OffsetBuffer::from_lengths(lengths);
            LargeListArray::try_new(field(&items), offsets, items, nulls)
                .map(|it| Arc::new(it) as ArrayRef)
        };
        let nulls = Some(NullBuffer::from(self.is_present)).filter(|nulls| nulls.null_count() > 0);
        let step_nulls = nulls.clone().filter(|_| !self.feature.is_sequence);
        let steps = match self.feature.length {
            Some(1) => items,
            Some(length) => Arc::new(FixedSizeListArray::try_new(
                field(&items),
                length as i32,
                items,
                step_nulls,
            )?),
            None => list(items, self.step_lengths, step_nulls)?,
        };
        if self.feature.is_sequence { list(steps, self.row_lengths, nulls) } else { Ok(steps) }
    }
}
