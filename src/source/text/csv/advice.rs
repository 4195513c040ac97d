//! Notices text that was probably not meant to be read as it is about to be, and names the flag for it.

use memchr::{memchr_iter, memmem};

use super::sample::{Row, uncommented, usual_width};
use crate::source::text::cells::SPACES;
use crate::source::text::delimiter::Dialect;
use crate::source::text::number::Notation;
use crate::source::{Request, SourceFile};

/// Delimiters of several characters that published datasets use. They are never chosen unasked,
/// since release 1 read such files as tables of other fields.
const LONG_DELIMITERS: [&str; 5] = ["::", "|||", "||", "~|~", "+++$+++"];

/// What to add to an error, or else to warn of, given the first file's first `rows`.
pub(super) fn other_reading(
    request: &Request<'_>,
    file: &SourceFile,
    rows: &[Row],
    dialect: Dialect<'_>,
) -> Option<String> {
    let options = request.options;
    if options.delimiter.is_some() || dialect.long_delimiter.is_some() {
        return None;
    }
    let rows = uncommented(rows);
    if let Some(long) = long_delimiter(&rows, dialect.delimiter) {
        return Some(format!("if {long} separates its fields, give --delimiter '{long}'"));
    }
    let is_meant_as_table = request.as_labels
        || options.format.is_some()
        || options.header.is_some()
        || options.label.is_some()
        || request.like.choices.contains_key("delimiter")
        || [".csv", ".tsv"].iter().any(|end| file.name().ends_with(end));
    (!is_meant_as_table && is_prose(file, &rows, dialect.delimiter))
        .then(|| "if it is plain text and not a table, give --format text".into())
}

/// A long delimiter that every row has equally often, where `delimiter` explains the rows no better.
fn long_delimiter(rows: &[&Row], delimiter: u8) -> Option<&'static str> {
    let (width, count) = usual_width(rows);
    LONG_DELIMITERS.into_iter().find(|long| {
        let times = |row: &Row| memmem::find_iter(&row.text, long).count();
        let inside = memchr_iter(delimiter, long.as_bytes()).count() * times(rows[0]);
        times(rows[0]) > 0
            && rows.iter().all(|row| times(row) == times(rows[0]))
            && (count < rows.len() || width == inside + 1 || delimiter == SPACES)
    })
}

/// Whether the rows are mostly words, and their delimiters are absent, uneven, or punctuation.
fn is_prose(file: &SourceFile, rows: &[&Row], delimiter: u8) -> bool {
    let cells = || rows.iter().flat_map(|row| row.iter().take(200)).filter(|it| !it.is_empty());
    let numbers = cells().filter(|cell| Notation::could_be_number(cell)).count();
    let has_words = |row: &&&Row| memchr_iter(b' ', row.text.trim_ascii()).count() >= 2;
    let is_wordy = file.name().ends_with(".txt")
        || 2 * rows.iter().filter(has_words).count() >= rows.len().max(1);
    let is_punctuated = |row: &&Row| {
        let mut delimiters = memchr_iter(delimiter, &row.text);
        b",;".contains(&delimiter)
            && delimiters.all(|at| row.text.get(at + 1).is_none_or(|&it| it == b' '))
    };
    let (width, count) = usual_width(rows);
    is_wordy
        && 4 * numbers < cells().count()
        && (width == 1 || count < rows.len() || rows.iter().all(is_punctuated))
}
