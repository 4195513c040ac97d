//! From sources to a cache: survey, plan, write the parts in parallel, commit.

mod clock;
mod current;
mod job;
mod labels;
mod part;
mod plan;
mod provenance;
mod rebuild;
mod repair;
mod skipped;
mod writer;

pub use job::{Ingest, Ingested, ingest};
pub use part::Part;
pub use provenance::Status;
pub(crate) use provenance::{Provenance, Record};
pub use repair::{RepairOptions, Repaired, repair};
pub use skipped::SkippedRow;
pub use writer::{Rows, Writer};
