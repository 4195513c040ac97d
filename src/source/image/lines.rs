//! The lines of the small text files that go with images: lists, indexes, boxes and names.

use crate::error::Result;
use crate::source::text::records::Text;
use crate::source::{IngestOptions, SourceFile};

/// Calls `take` with the number and the trimmed text of each line that is not blank.
pub(in crate::source) fn each_line(
    file: &SourceFile,
    options: &IngestOptions,
    mut take: impl FnMut(u64, &[u8]) -> Result<()>,
) -> Result<()> {
    let mut lines = Text::open(file, options)?.records(0..u64::MAX, 1)?;
    while let Some(record) = lines.next()? {
        match record.bytes().trim_ascii() {
            [] => {}
            line => take(record.line, line)?,
        }
    }
    Ok(())
}
