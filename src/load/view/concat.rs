//! A view of several datasets, one after another.

use std::collections::HashSet;
use std::sync::Arc;

use super::identity;
use crate::error::{Error, Result};
use crate::format::MAX_ROWS;
use crate::load::Dataset;
use crate::load::origins::Origins;
use crate::progress;
use crate::schema::Schema;

/// A view of the rows of all these datasets, whose columns and classes must agree.
pub fn concat(datasets: &[Dataset]) -> Result<Dataset> {
    let first = datasets.first().ok_or_else(|| Error::usage("at least one dataset is needed"))?;
    let (names, mut columns) = (first.columns.names(), first.columns.shared().to_vec());
    let mut compared = HashSet::<_>::from_iter(columns.iter().map(Arc::as_ptr).enumerate());
    let (mut parts, mut bytes) = (Vec::new(), vec![0.0; columns.len()]);
    for dataset in datasets {
        progress::check()?;
        let places: Option<Vec<usize>> =
            names.iter().map(|name| dataset.columns.names().find(name)).collect();
        let Some(places) = places.filter(|places| places.len() == dataset.columns.len()) else {
            return Err(Error::mismatch(
                "the columns of joined datasets",
                format!("{first:?}"),
                format!("{dataset:?}"),
            ));
        };
        for (at, &place) in places.iter().enumerate() {
            let theirs = &dataset.columns.shared()[place];
            if compared.insert((at, Arc::as_ptr(theirs))) {
                columns[at].expect_same(theirs)?;
                if columns[at].bare.nested != theirs.bare.nested {
                    Arc::make_mut(&mut columns[at]).bare.widen_to(&theirs.bare);
                }
            }
            if theirs.bare.nullable && !columns[at].bare.nullable {
                Arc::make_mut(&mut columns[at]).bare.nullable = true;
            }
            bytes[at] += dataset.column_bytes[place] * dataset.rows as f64;
        }
        parts.push(dataset.origins.select(places));
    }
    let rows = datasets
        .iter()
        .try_fold(0u64, |rows, dataset| rows.checked_add(dataset.rows))
        .filter(|&rows| rows <= MAX_ROWS);
    let rows = rows.ok_or_else(|| Error::usage("a dataset holds at most 2^53 rows"))?;
    Ok(Dataset {
        columns: Schema::new(columns),
        column_bytes: bytes.iter().map(|bytes| bytes / rows.max(1) as f64).collect(),
        ..first.with_rows(Origins::concat(parts), identity("concat", datasets, &[rows])?)
    })
}
