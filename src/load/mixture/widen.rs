//! Giving the sources' integer columns one type each.

use std::ops::Range;
use std::sync::Arc;

use crate::error::{Error, Result};
use crate::load::Dataset;
use crate::load::origins::Stored;
use crate::schema::{DType, Schema};
use crate::table::{Advice, Scratch, Table};
use crate::value::{Cells, Rounding, convert};

/// The integer types from the narrowest on, with their least and greatest values.
const INTEGERS: [(DType, i64, u64); 8] = [
    (DType::U8, 0, u8::MAX as u64),
    (DType::I8, i8::MIN as i64, i8::MAX as u64),
    (DType::U16, 0, u16::MAX as u64),
    (DType::I16, i16::MIN as i64, i16::MAX as u64),
    (DType::U32, 0, u32::MAX as u64),
    (DType::I32, i32::MIN as i64, i32::MAX as u64),
    (DType::U64, 0, u64::MAX),
    (DType::I64, i64::MIN, i64::MAX as u64),
];

/// The narrowest integer type that holds every value of both, if they are integers and one does.
fn common_type(a: DType, b: DType) -> Option<DType> {
    let [a, b] = [a, b].map(|dtype| INTEGERS.iter().find(|it| it.0 == dtype));
    let (least, greatest) = (a?.1.min(b?.1), a?.2.max(b?.2));
    INTEGERS.iter().find(|it| it.1 <= least && greatest <= it.2).map(|it| it.0)
}

/// The sources, with their integers widened. Any other difference is left for `concat` to refuse.
pub(super) fn to_common_types(sources: &[Dataset]) -> Vec<Dataset> {
    let first = &sources[0].columns;
    let common = Vec::from_iter(first.iter().map(|column| {
        sources.iter().try_fold(column.dtype, |dtype, source| {
            let theirs = &source.columns[source.columns.names().find(&column.name)?];
            common_type(dtype, theirs.dtype).filter(|_| theirs.kind == column.kind)
        })
    }));
    let widened = |source: &Dataset| {
        let types = Vec::from_iter(source.columns.iter().map(|column| {
            first.names().find(&column.name).and_then(|at| common[at]).unwrap_or(column.dtype)
        }));
        if source.columns.iter().map(|column| column.dtype).eq(types.iter().copied()) {
            return source.clone();
        }
        let (mut columns, mut bytes) = (source.columns.shared().to_vec(), Vec::new());
        for ((column, &dtype), size) in columns.iter_mut().zip(&types).zip(&*source.column_bytes) {
            bytes.push(size * (dtype.size() / column.bare.dtype.size()) as f64);
            Arc::make_mut(column).bare.dtype = dtype;
        }
        let stored = Widened { source: source.clone(), types };
        Dataset::stored(stored, source.rows, Schema::new(columns), bytes.into(), source.identity)
    };
    sources.iter().map(widened).collect()
}

/// A source whose cells are converted as they are gathered. No view is ever made over it.
struct Widened {
    source: Dataset,
    types: Vec<DType>,
}

impl Stored for Widened {
    fn gather<'a>(
        &self,
        columns: &[usize],
        rows: &[u64],
        scratch: &'a Scratch,
    ) -> Result<Vec<Cells<'a>>> {
        let mut all = self.source.gather(columns, rows, scratch)?;
        for (&column, cells) in columns.iter().zip(&mut all) {
            let (from, to) = (self.source.columns[column].dtype, self.types[column]);
            for cell in cells.values.iter_mut().filter(|_| from != to) {
                let wide = scratch.room(cell.len() / from.size() * to.size())?;
                convert(from, cell, to, wide, Rounding::Any).map_err(Error::usage)?;
                *cell = wide;
            }
        }
        Ok(all)
    }

    fn as_table(&self) -> Option<&Arc<Table>> {
        None
    }

    fn advise(&self, column: usize, rows: Range<u64>, advice: Advice<'_>) -> Result<()> {
        self.source.advise(column, rows, advice)
    }

    fn tables(&self, visit: &mut dyn FnMut(&Table)) {
        self.source.tables(visit);
    }
}
