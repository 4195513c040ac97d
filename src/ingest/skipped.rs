//! The record of the rows that an ingest left out.

use serde::{Deserialize, Serialize};

use crate::error::{Error, Location, Result};
use crate::source::OnError;

/// A row that `--on-error skip` left out.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct SkippedRow {
    /// Where it was.
    #[serde(flatten)]
    pub at: Location,
    /// What was wrong with it.
    pub problem: String,
}

impl SkippedRow {
    /// The record of a bad row, or its error if that must stop the ingest.
    pub(super) fn unless_fatal(error: Error, on_error: OnError) -> Result<Self> {
        match error {
            Error::Source { at, problem } if on_error == OnError::Skip => {
                Ok(Self { at: *at, problem })
            }
            error => Err(error),
        }
    }
}
