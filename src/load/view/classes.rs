//! Grouping rows by their class, for stratified splits and balanced draws.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::error::{Error, Result};
use crate::load::Dataset;
use crate::schema::{DType, Kind};
use crate::value::{Text, Value};

/// Each class's rows, with the null rows under `None`.
type Classes<K> = BTreeMap<Option<K>, Vec<u64>>;

impl Dataset {
    /// The rows of each class in `column`, by rising id or in byte order. If null rows are
    /// wanted they come first, as one class.
    pub(in crate::load) fn rows_by_class(
        &self,
        column: &str,
        with_nulls: bool,
    ) -> Result<Vec<Vec<u64>>> {
        let about = self.column(column)?;
        if about.kind != Kind::Text && (about.kind != Kind::Tensor || about.item_elements() != 1) {
            let wanted = "one class id or name a row";
            return Err(Error::mismatch(format!("column {column:?}"), wanted, about));
        }
        let labels = self.select(&[column])?;
        let (mut by_id, mut by_name) = (Classes::new(), Classes::new());
        for rows in labels.segments(1 << 20)? {
            let batch = labels.slice(rows.clone())?;
            let nulls = batch.nulls(column)?;
            if let Value::Text(Text(names)) = batch.get(column)? {
                group(&mut by_name, rows, names.iter().map(<[u8]>::to_vec), nulls);
                continue;
            }
            let ids = batch.tensor(column)?.cast(DType::I64).map_err(|error| match error {
                Error::Row { row, problem, .. } => Error::row(
                    column,
                    rows.start + row,
                    format!("a class id is a whole number, and {problem}"),
                ),
                other => other,
            })?;
            group(&mut by_id, rows, ids.as_slice::<i64>()?.iter().copied(), nulls);
        }
        if !with_nulls {
            by_id.remove(&None);
            by_name.remove(&None);
        }
        Ok(by_id.into_values().chain(by_name.into_values()).collect())
    }
}

fn group<K: Ord>(
    classes: &mut Classes<K>,
    rows: Range<u64>,
    keys: impl Iterator<Item = K>,
    nulls: Option<&[bool]>,
) {
    for (slot, (row, key)) in rows.zip(keys).enumerate() {
        let key = Some(key).filter(|_| !nulls.is_some_and(|nulls| nulls[slot]));
        classes.entry(key).or_default().push(row);
    }
}
