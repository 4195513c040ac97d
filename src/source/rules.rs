//! Which release's rules an ingest follows, and the results of release 1 that have been corrected.

use std::collections::HashSet;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{Choices, FormatId, IngestOptions, SourceFile, Standing, notes, sift};
use crate::schema::Column;

const UNLISTED: &str = "which the tool that wrote its folder does not count";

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

impl OldIngest<'_> {
    /// What it got wrong, in any format, in choosing among the files that `sources` stood for.
    /// `read` gives the files that it took rows from.
    pub(crate) fn wrong_files(
        &self,
        format: FormatId,
        sources: &[PathBuf],
        read: impl FnOnce() -> HashSet<PathBuf>,
    ) -> Option<String> {
        let mut files = match sift_again(self.files, sources) {
            Ok(files) => files,
            Err(fault) => return Some(fault),
        };
        // Only a file that may be a note can be one that a format has ceased to take.
        let is_suspect =
            |file: &SourceFile| !file.standing.is_data() || notes::may_be_note(&file.name());
        files.retain(|file| is_suspect(file) && !format.reader().takes(file));
        let read = if files.is_empty() { HashSet::new() } else { read() };
        let file = files.iter().find(|file| read.contains(&file.path))?;
        let what = match file.standing {
            Standing::Unlisted => UNLISTED,
            _ => "which is a note or a writer's own file",
        };
        Some(format!("took rows from {}, {what}", file.path.display()))
    }

    /// The same for the files of `--labels`.
    pub(crate) fn wrong_label_files(&self) -> Option<String> {
        sift_again(self.label_files, self.options.labels.as_slice()).map_or_else(Some, |files| {
            let file = files.iter().find(|file| file.is_unlisted())?;
            Some(format!("took labels from {}, {UNLISTED}", file.path.display()))
        })
    }
}

/// Release 1's files with their standings. The error is its fault, if they are now refused or reordered.
fn sift_again(recorded: &[SourceFile], sources: &[PathBuf]) -> Result<Vec<SourceFile>, String> {
    let mut files = recorded.to_vec();
    sift(&mut files, sources).map_err(|error| format!("read what is now refused: {error}"))?;
    match files.iter().zip(recorded).find(|(now, then)| now.path != then.path) {
        Some((file, _)) => {
            Err(format!("did not read {} in the order of its state.json", file.path.display()))
        }
        None => Ok(files),
    }
}
