//! What separates and quotes the fields of a record.

use std::ops::Range;

use super::cells::{SPACES, is_padding};

/// How a record of delimited text is written.
#[derive(Clone, Copy)]
pub(super) struct Dialect<'a> {
    /// What separates the cells of a record as it is handed out.
    pub(super) delimiter: u8,
    /// The file's own delimiter, if that is several bytes long.
    pub(super) long_delimiter: Option<&'a str>,
    /// Whether a field may be quoted.
    pub(super) has_quoting: bool,
}

impl<'a> Dialect<'a> {
    /// A long delimiter is replaced by a line end, which no record holds outside its quotes. So
    /// whatever splits and parses cells knows only delimiters of one byte.
    pub(super) fn long(delimiter: &'a str, has_quoting: bool) -> Self {
        Self { delimiter: b'\n', long_delimiter: Some(delimiter), has_quoting }
    }

    /// The delimiter as the file has it.
    pub(super) fn written(&self) -> String {
        self.long_delimiter.map_or_else(|| char::from(self.delimiter).into(), Into::into)
    }

    /// Whether `bytes`, which lead away from a quote, reach the field's edge before any content.
    /// `None` if they end too soon to tell.
    #[inline]
    fn reach_edge<'b>(&self, mut bytes: impl Iterator<Item = &'b u8>) -> Option<bool> {
        let delimiter = self.delimiter;
        let byte = bytes.find(|&&byte| delimiter == SPACES || !is_padding(byte, delimiter))?;
        Some([delimiter, b'\n', b'\r'].contains(byte) || is_padding(*byte, delimiter))
    }

    /// Whether a quote that follows this start of a record opens a field.
    #[inline]
    pub(super) fn opens_field(&self, before: &[u8]) -> bool {
        let is_after = |long: &str| {
            let mut ends = before.trim_ascii_end().len()..=before.len();
            ends.any(|end| before[..end].ends_with(long.as_bytes()))
        };
        self.reach_edge(before.iter().rev()) != Some(false)
            || self.long_delimiter.is_some_and(is_after)
    }

    /// Whether a quote that this text follows closes a field, or `None` if that needs more text.
    #[inline]
    pub(super) fn closes_field(&self, after: &[u8]) -> Option<bool> {
        let closes = self.reach_edge(after.iter())?;
        let Some(long) = self.long_delimiter.filter(|_| !closes) else { return Some(closes) };
        let padding = after.len() - after.trim_ascii_start().len();
        let mut rests = (0..=padding).map(|start| &after[start..]);
        if rests.clone().any(|rest| rest.starts_with(long.as_bytes())) {
            return Some(true);
        }
        (!rests.any(|rest| long.as_bytes().starts_with(rest))).then_some(false)
    }
}

/// Replaces each `long` delimiter of a record, outside its quotes, as [`Dialect::long`] says. Moves
/// the quotes with their text, and returns the record's new end.
pub(super) fn shorten_delimiters(
    text: &mut [u8],
    record: Range<usize>,
    long: &[u8],
    quotes: &mut [Range<usize>],
    stray_quote: &mut Option<usize>,
) -> usize {
    let (mut from, mut to, stray) = (record.start, record.start, *stray_quote);
    for quote in quotes.iter_mut().chain([&mut (record.end..record.end)]) {
        while from < quote.start {
            if stray == Some(from) {
                *stray_quote = Some(to);
            }
            let is_delimiter = text[from] == long[0] && text[from..quote.start].starts_with(long);
            text[to] = if is_delimiter { b'\n' } else { text[from] };
            (from, to) = (from + if is_delimiter { long.len() } else { 1 }, to + 1);
        }
        text.copy_within(quote.clone(), to);
        (from, *quote) = (quote.end, to..to + quote.len());
        to = quote.end;
    }
    to
}
