//! Class names, and the ids that stand for them.

use std::collections::{BTreeSet, HashMap};

use crate::schema::{Column, DType};

/// More distinct values than this are free text, and would bloat the index.
pub(crate) const MAX_CLASSES: usize = 1 << 22;

/// A column of ids. It has the classes of `like` in their order, and then new ones in byte order.
pub(crate) fn column(name: &str, mut found: BTreeSet<String>, like: Option<&Column>) -> Column {
    let mut classes = like.map_or_else(Vec::new, |like| like.classes.clone());
    for known in &classes {
        found.remove(known);
    }
    classes.extend(found);
    Column { classes, ..Column::tensor(name, DType::I64, &[]) }
}

/// Each class's id.
pub(crate) fn ids(column: &Column) -> HashMap<&str, i64> {
    column.classes.iter().map(String::as_str).zip(0..).collect()
}
