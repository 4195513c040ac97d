//! Grouping rows by their class, for stratified splits and balanced draws.

use std::collections::BTreeMap;

use crate::error::{Error, Result};
use crate::load::Dataset;
use crate::schema::{DType, Kind};

impl Dataset {
    /// The rows of each class in `column`, by rising class id. Null rows come first, as one class.
    pub(in crate::load) fn rows_by_class(&self, column: &str) -> Result<Vec<Vec<u64>>> {
        let about = self.column(column)?;
        if about.kind != Kind::Tensor || about.item_elements() != 1 {
            return Err(Error::mismatch(format!("column {column:?}"), "one class id a row", about));
        }
        let labels = self.select(&[column])?;
        let mut classes = BTreeMap::<Option<i64>, Vec<u64>>::new();
        for segment in labels.segments(1 << 20)? {
            let batch = labels.slice(segment.clone())?;
            let ids = batch.tensor(column)?.cast(DType::I64).map_err(|error| match error {
                Error::Row { row, problem, .. } => Error::row(
                    column,
                    segment.start + row,
                    format!("a class id is a whole number, and {problem}"),
                ),
                other => other,
            })?;
            let nulls = batch.nulls(column)?;
            for (slot, (row, &id)) in segment.zip(ids.as_slice::<i64>()?).enumerate() {
                classes
                    .entry(Some(id).filter(|_| !nulls.is_some_and(|nulls| nulls[slot])))
                    .or_default()
                    .push(row);
            }
        }
        Ok(classes.into_values().collect())
    }
}
