//! Which release's rules an ingest follows, and the results of release 1 that have been corrected.

use serde::{Deserialize, Serialize};

use super::{Choices, IngestOptions, SourceFile};
use crate::schema::Column;

/// The rules by which fields become columns. An append and a `--like` follow those of the earlier
/// cache, and `repair` those of the shard, so that one column never mixes two readings.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Rules {
    #[serde(rename = "1")]
    Release1,
    #[default]
    #[serde(rename = "2")]
    Release2,
}

impl Rules {
    /// Those of a record that names none.
    pub(crate) fn unrecorded() -> Self {
        Self::Release1
    }
}

/// An ingest that release 1 made, as a format needs it to tell whether its result was wrong.
#[allow(dead_code, reason = "each correction needs only some of these")]
pub(crate) struct OldIngest<'a> {
    /// As they were listed, so with those that were passed over. They are unchanged since.
    pub(crate) files: &'a [SourceFile],
    pub(crate) label_files: &'a [SourceFile],
    pub(crate) options: &'a IngestOptions,
    pub(crate) choices: &'a Choices,
    pub(crate) columns: &'a [Column],
}
