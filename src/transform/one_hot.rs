//! Class ids to rows of zeros with a single one.

use crate::error::Result;
use crate::schema::{DType, with_number};
use crate::value::{Buffer, Number, Pool, spans};

/// Expands each id to `classes` values of `f32`. The inner error is a bad id's place and problem.
pub(super) fn expand(
    dtype: DType,
    ids: &Buffer<'_>,
    classes: usize,
    pool: &Pool,
) -> Result<Result<Buffer<'static>, (usize, String)>> {
    let mut hot =
        pool.take((ids.len() / dtype.size()).saturating_mul(classes * size_of::<f32>()))?;
    for span in spans(hot.len() / size_of::<f32>(), 0) {
        hot.cast_mut::<f32>()[span?].fill(0.0);
    }
    with_number!(dtype, T => {
        let rows = hot.cast_mut::<f32>().chunks_exact_mut(classes);
        for (at, (row, id)) in rows.zip(ids.cast::<T>()).enumerate() {
            match id.to_whole().and_then(|id| row.get_mut(usize::try_from(id).ok()?)) {
                Some(one) => *one = 1.0,
                None => return Ok(Err((at, format!("OneHot takes ids 0 to {}, not {id}", classes - 1)))),
            }
        }
    });
    Ok(Ok(hot))
}
