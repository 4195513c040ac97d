//! From sources to a cache: survey, plan, write the parts in parallel, commit.

mod job;
mod labels;
mod maintain;
mod part;
mod plan;
mod provenance;
mod writer;

pub use job::{Ingest, Ingested, ingest};
pub use maintain::*;
pub use part::{Part, SkippedRow};
pub use provenance::Status;
pub(crate) use provenance::{Provenance, Record};
pub use writer::*;
