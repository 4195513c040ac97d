//! Jobs over a whole dataset.

#[cfg(feature = "arrow")]
mod arrow_stream;
#[cfg(feature = "ingest")]
mod export;
#[cfg(feature = "get")]
mod get;
#[cfg(feature = "ingest")]
mod html;
#[cfg(feature = "ingest")]
mod info;
#[cfg(feature = "ingest")]
mod output;
#[cfg(feature = "ingest")]
mod sheet;
#[cfg(feature = "ingest")]
mod tags;

mod bench;
mod checksum;
mod diff;
mod eval;
mod open;
mod preview;
mod stats;
mod verify;

use std::ops::Range;

#[cfg(feature = "arrow")]
pub use arrow_stream::{ArrowOptions, ArrowStream};
pub use bench::{Bench, BenchOptions};
pub use checksum::{Checksum, ChecksumOptions};
pub use diff::{ColumnChange, ColumnDiff, Diff, DiffOptions, DifferingRows, diff};
pub use eval::{EvalInput, EvalOptions, eval, eval_with};
#[cfg(feature = "ingest")]
pub use export::{ExportFormat, ExportOptions};
#[cfg(feature = "get")]
pub use get::{GetOptions, Splits, get};
#[cfg(feature = "ingest")]
pub use info::{AddedInfo, Info, IngestInfo};
#[cfg(feature = "ingest")]
pub use sheet::SheetOptions;
pub use stats::{ClassCount, FlaggedRows, Histogram, Quantile, Stats, StatsOptions};
#[cfg(feature = "ingest")]
pub use tags::{DeleteTagOptions, TagInfo, TagOptions, Tags, delete_tag, tags};
pub use verify::{Verification, VerifyOptions, verify};

/// The runs of these rows that are not null.
fn present_runs(rows: usize, nulls: Option<&[bool]>) -> Vec<Range<usize>> {
    let Some(nulls) = nulls else { return Vec::from_iter(Some(0..rows)) };
    let mut end = 0;
    let runs = nulls.chunk_by(PartialEq::eq).filter_map(|run| {
        end += run.len();
        (!run[0]).then(|| end - run.len()..end)
    });
    runs.collect()
}
