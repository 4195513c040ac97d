//! The versions of a cache: opening one, committing the next, and removing the earlier ones.

mod added;
#[cfg(feature = "ingest")]
mod amend;
mod checksum_record;
#[cfg(feature = "ingest")]
mod commit;
#[cfg(feature = "ingest")]
mod copy;
#[cfg(feature = "ingest")]
mod gc;
#[cfg(feature = "ingest")]
mod groups;
mod open;
#[cfg(feature = "ingest")]
mod row_numbers;
mod tags;
mod vocabulary;

pub(crate) use added::Added;
#[cfg(feature = "ingest")]
pub(crate) use amend::Amending;
#[cfg(feature = "ingest")]
pub(crate) use commit::{Lock, check_destination};
#[cfg(feature = "ingest")]
pub use copy::{Copied, CopyOptions, copy};
#[cfg(feature = "ingest")]
pub use gc::{Freed, GcOptions, gc};
#[cfg(feature = "ingest")]
pub(crate) use groups::drop_columns;
pub(crate) use open::{Version, current_index};
#[cfg(feature = "ingest")]
pub use row_numbers::RowNumbers;
#[cfg(feature = "ingest")]
pub(crate) use tags::TagDamage;
pub(crate) use tags::find_tag;
pub use vocabulary::Vocabulary;
pub(crate) use vocabulary::VocabularyFile;
#[cfg(feature = "ingest")]
pub(crate) use vocabulary::copy_vocabularies;
