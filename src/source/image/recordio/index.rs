//! The `.idx` file beside a `.rec`. Rows never depend on it, but it shows when records are lost.

use crate::error::Result;
use crate::source::image::lines::each_line;
use crate::source::text::preview;
use crate::source::{IngestOptions, OnError, SourceFile};

const WITHOUT_INDEX: &str = "the .rec file can be read without its index, if that is moved away";

/// Checks the index's entries against the records, as a survey reads them.
pub(super) struct Index {
    pub(super) file: SourceFile,
    /// The offset and line of each entry that is not yet matched, in descending order.
    unmatched: Vec<(u64, u64)>,
    /// The offset of the record whose key is 0.
    pub(super) offset_of_key_zero: Option<u64>,
    /// Entries at which no record begins.
    misplaced: Vec<(u64, u64)>,
    unlisted: u64,
}

impl Index {
    pub(super) fn read(file: SourceFile, options: &IngestOptions) -> Result<Self> {
        let (mut unmatched, mut offset_of_key_zero) = (Vec::new(), None);
        each_line(&file, options, |number, line| {
            // MXNet's Python writer takes keys of any type, so a key is whatever comes first.
            let entry = str::from_utf8(line).ok().and_then(|line| line.rsplit_once(['\t', ' ']));
            let entry = entry.and_then(|(key, offset)| Some((key.trim(), offset.parse().ok()?)));
            let (key, offset) = entry.ok_or_else(|| {
                let line = preview(line);
                let problem =
                    format!("expected a key, a tab and an offset, found {line}; {WITHOUT_INDEX}");
                file.at().line(number).error(problem)
            })?;
            offset_of_key_zero = offset_of_key_zero.or((key == "0").then_some(offset));
            unmatched.push((offset, number));
            Ok(())
        })?;
        unmatched.sort_unstable_by(|a, b| b.cmp(a));
        Ok(Self { file, unmatched, offset_of_key_zero, misplaced: Vec::new(), unlisted: 0 })
    }

    /// Notes that the next record begins at byte `start`.
    pub(super) fn match_record(&mut self, start: u64) {
        let mut is_listed = false;
        while let Some(entry) = self.unmatched.pop_if(|entry| entry.0 <= start) {
            is_listed |= entry.0 == start;
            self.misplaced.extend(Some(entry).filter(|entry| entry.0 < start));
        }
        self.unlisted += u64::from(!is_listed);
    }

    /// After the last record: a warning or an error, if the two files disagree.
    pub(super) fn check(&self, records: &SourceFile, on_error: OnError) -> Result<Option<String>> {
        let (index, records) = (self.file.path.display(), records.path.display());
        let Some(&(offset, line)) = self.misplaced.first().or(self.unmatched.last()) else {
            let unlisted = Some(self.unlisted).filter(|&count| count > 0);
            return Ok(unlisted.map(|count| {
                format!("{index} lacks {count} of the records in {records}; they were read too")
            }));
        };
        let count = self.misplaced.len() + self.unmatched.len();
        let cause = match self.misplaced.is_empty() {
            true => "it is cut short",
            false => "one of the two is damaged, or they do not belong together",
        };
        let problem = format!(
            "{records} has no record at {count} of the index's offsets, such as {offset}, so {cause}"
        );
        match on_error {
            OnError::Fail => {
                Err(self.file.at().line(line).error(format!("{problem}; {WITHOUT_INDEX}")))
            }
            OnError::Skip => Ok(Some(format!("{index}: {problem}"))),
        }
    }
}
