//! From sources to a cache: survey, plan, write the parts in parallel, commit.

mod added;
mod append;
mod carry;
mod classes;
mod clock;
mod compare;
mod current;
mod freshness;
mod held;
mod index_copy;
mod inputs;
mod job;
mod labels;
mod outlook;
mod part;
mod place;
mod plan;
mod provenance;
mod rebuild;
mod repair;
mod skipped;
mod source;
mod status;
mod survey;
mod twins;
mod work;
mod writer;

pub use added::DropColumnsOptions;
pub use job::{Ingest, Ingested, ingest};
pub use part::Part;
pub(crate) use provenance::{Provenance, Record};
pub use repair::{RepairOptions, Repaired, repair};
pub use skipped::SkippedRow;
pub use status::Status;
pub use writer::{Cell, RowBuilder, Rows, Writer};
