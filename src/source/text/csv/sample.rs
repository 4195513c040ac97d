//! The first rows of a file, held in memory.

use std::borrow::Cow;
use std::collections::BTreeMap;

use crate::error::Result;
use crate::source::text::cells::Cells;
use crate::source::text::delimiter::Dialect;
use crate::source::text::is_binary;
use crate::source::text::records::Text;

const MAX_FIELDS: usize = 1 << 20;
/// However long the rows are, a sample has this many, unless they pass [`MAX_BYTES`].
const MIN_ROWS: usize = 8;
const MAX_BYTES: usize = 16 << 20;

/// The most rows and bytes that a sample normally has.
#[derive(Clone, Copy)]
pub(super) struct SampleSize(usize, usize);

impl SampleSize {
    /// Enough for a row and the next.
    pub(super) const PAIR: Self = Self(2, 0);
    /// Enough to find a delimiter or a header.
    pub(super) const SMALL: Self = Self(100, 32 << 10);
    /// Enough to tell numbers from text.
    pub(super) const FULL: Self = Self(1000, 256 << 10);
}

/// A record that is not blank.
pub(super) struct Row {
    pub(super) text: Vec<u8>,
    starts: Vec<u32>,
    pub(super) has_quotes: bool,
    /// Its offset and line.
    pub(super) start: (u64, u64),
    /// Whether a blank row, or one of bare delimiters, comes next.
    pub(super) is_above_blank: bool,
}

impl Row {
    /// `starts` are those of the cells in `text`.
    pub(super) fn new(
        text: Vec<u8>,
        starts: Vec<u32>,
        has_quotes: bool,
        start: (u64, u64),
    ) -> Self {
        Self { text, starts, has_quotes, start, is_above_blank: false }
    }

    pub(super) fn cells(&self) -> Cells<'_> {
        Cells { text: &self.text, starts: &self.starts, has_quotes: self.has_quotes }
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = Cow<'_, [u8]>> {
        (0..self.len()).map(|at| self.cells().get(at))
    }

    pub(super) fn len(&self) -> usize {
        self.cells().len()
    }

    /// Whether it has `width` fields, give or take empty ones at the end. `least` must be there.
    pub(super) fn fits(&self, least: usize, width: usize) -> bool {
        self.len() >= least && self.cells().trimmed_len() <= width
    }

    /// Whether it could be a comment. `#` alone may also name a field, and `#fff` be a value.
    pub(super) fn has_hash(&self) -> bool {
        self.text.starts_with(b"#")
    }

    /// Whether it is a lone whole number, such as the count of rows above CelebA's headers.
    pub(super) fn is_count(&self) -> bool {
        self.len() == 1 && self.text.trim_ascii().iter().all(u8::is_ascii_digit)
    }

    /// The delimiter that a line such as `sep=;` names for a spreadsheet.
    pub(super) fn named_delimiter(&self) -> Option<u8> {
        match self.text[..] {
            [b's', b'e', b'p', b'=', delimiter]
            | [b'"', b's', b'e', b'p', b'=', delimiter, b'"'] => Some(delimiter),
            _ => None,
        }
    }
}

/// The first rows from `start` on.
pub(super) fn sample<'a>(
    text: Text<'a>,
    (offset, line): (u64, u64),
    dialect: Dialect<'a>,
    size: SampleSize,
) -> Result<Vec<Row>> {
    let (delimiter, written) = (dialect.delimiter, dialect.written().into_bytes());
    let mut records = text.delimited(dialect).records(offset..u64::MAX, line)?;
    let (mut rows, mut starts) = (Vec::<Row>::new(), Vec::new());
    let (mut bytes, mut next_line) = (0, line);
    while rows.len() < size.0
        && (rows.len() < 2 || bytes < if rows.len() < MIN_ROWS { MAX_BYTES } else { size.1 })
        && let Some(record) = records.next()?
    {
        let at = || text.file.at().line(record.line);
        let head = record.text.iter().copied().take(4096).filter(|byte| !written.contains(byte));
        if rows.is_empty() && is_binary(&Vec::from_iter(head)) {
            return Err(
                at().error("it is not text; if it is UTF-16, give --encoding utf-16le or utf-16be")
            );
        }
        let cells =
            Cells::split(record.text, record.range.clone(), record.quotes, delimiter, &mut starts);
        if cells.len() > MAX_FIELDS {
            return Err(
                at().error(format!("it has {} fields; the limit is {MAX_FIELDS}", cells.len()))
            );
        }
        if is_blank(cells) {
            continue;
        }
        if let Some(above) = rows.last_mut() {
            above.is_above_blank = record.line > next_line;
        }
        (bytes, next_line) = (bytes + record.range.len(), record.line + record.inner_line_ends + 1);
        let starts = starts.iter().map(|start| start - record.range.start as u32).collect();
        let (has_quotes, start) = (!record.quotes.is_empty(), (record.offset, record.line));
        rows.push(Row::new(record.bytes().into(), starts, has_quotes, start));
    }
    Ok(rows)
}

/// Whether a record is blank. A lone `""` is not: that is how a single missing value is written.
pub(super) fn is_blank(cells: Cells<'_>) -> bool {
    match cells.len() {
        1 => cells.range(0).is_empty(),
        len => (0..len).all(|at| cells.get(at).is_empty()),
    }
}

/// The rows after any leading comments, or all of them if there is nothing else.
pub(super) fn uncommented(rows: &[Row]) -> Vec<&Row> {
    let is_note = |row: &Row| row.has_hash() || row.named_delimiter().is_some();
    let notes = rows.iter().take_while(|row| is_note(row)).count();
    rows[if notes < rows.len() { notes } else { 0 }..].iter().collect()
}

/// The commonest number of fields, and how many rows have it. A tie goes to the largest.
pub(super) fn usual_width(rows: &[&Row]) -> (usize, usize) {
    let mut counts = BTreeMap::new();
    for row in rows {
        *counts.entry(row.len()).or_insert(0) += 1;
    }
    counts.into_iter().max_by_key(|&(_, count)| count).unwrap_or((0, 0))
}
