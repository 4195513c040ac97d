//! Jobs over a whole dataset.

#[cfg(feature = "ingest")]
mod export;
#[cfg(feature = "get")]
mod get;
#[cfg(feature = "ingest")]
mod info;
#[cfg(feature = "ingest")]
mod sheet;

mod bench;
mod checksum;
mod eval;
mod stats;
mod verify;

pub use bench::{Bench, BenchOptions};
pub use checksum::*;
pub use eval::*;
#[cfg(feature = "ingest")]
pub use export::*;
#[cfg(feature = "get")]
pub use get::*;
#[cfg(feature = "ingest")]
pub use info::{Info, IngestInfo};
#[cfg(feature = "ingest")]
pub use sheet::*;
pub use stats::*;
pub use verify::*;
