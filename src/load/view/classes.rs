//! Grouping rows by their class, for stratified splits and balanced draws.

use std::collections::BTreeMap;

use crate::error::{Error, Result};
use crate::load::Dataset;
use crate::memory;
use crate::schema::{DType, Kind};
use crate::value::{Text, Value};

/// About what a class takes besides its rows.
const CLASS_BYTES: u64 = 160;
const REMEDY: &str = "take a subset, or a column with fewer classes";

/// Each class's rows, with the null rows under `None`.
type Classes<K> = BTreeMap<Option<K>, Vec<u64>>;

/// Which rows belong to no class.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::load) enum Omit {
    /// The nulls come first, as one class.
    Nothing,
    Nulls,
    /// The nulls and, where the classes have names, the rows with the id -1.
    Unlabelled,
}

impl Dataset {
    /// The rows of each class in `column`, by rising id or in byte order.
    pub(in crate::load) fn rows_by_class(&self, column: &str, omit: Omit) -> Result<Vec<Vec<u64>>> {
        let about = &self.shared_column(column)?.bare;
        if about.kind != Kind::Text && (about.kind != Kind::Tensor || about.item_elements() != 1) {
            let wanted = "one class id or name a row";
            return Err(Error::mismatch(format!("column {column:?}"), wanted, about));
        }
        let (mut by_id, mut by_name) = (Classes::new(), Classes::new());
        let mut end = 0;
        self.select(&[column])?.scan(1 << 20, |batch| {
            let first = end;
            end += batch.len() as u64;
            let nulls = batch.nulls(column)?;
            if let Value::Text(Text(names)) = batch.get(column)? {
                return group(&mut by_name, first, names.iter().map(<[u8]>::to_vec), nulls);
            }
            let ids = batch.tensor(column)?.cast(DType::I64).map_err(|error| match error {
                Error::Row { row, problem, .. } => Error::row(
                    column,
                    first + row,
                    format!("a class id is a whole number, and {problem}"),
                ),
                other => other,
            })?;
            group(&mut by_id, first, ids.as_slice::<i64>()?.iter().copied(), nulls)
        })?;
        if omit == Omit::Unlabelled && !self.shared_column(column)?.classes.is_empty() {
            by_id.remove(&Some(-1));
        }
        if omit != Omit::Nothing {
            by_id.remove(&None);
            by_name.remove(&None);
        }
        Ok(by_id.into_values().chain(by_name.into_values()).collect())
    }
}

fn group<K: Ord>(
    classes: &mut Classes<K>,
    first: u64,
    keys: impl Iterator<Item = K>,
    nulls: Option<&[bool]>,
) -> Result<()> {
    for (slot, key) in keys.enumerate() {
        let key = Some(key).filter(|_| !nulls.is_some_and(|nulls| nulls[slot]));
        let (count, rows) = (classes.len() as u64, classes.entry(key).or_default());
        if rows.is_empty() && count.is_power_of_two() {
            memory::require(count * CLASS_BYTES, format_args!("over {count} classes"), REMEDY)?;
        }
        memory::push(rows, first + slot as u64, "the rows of a class", REMEDY)?;
    }
    Ok(())
}
