//! Finds records that are not rows of a table: every line, paragraphs, and the items of a JSON array.

use std::ops::Range;

use memchr::{memchr_iter, memchr2, memchr3};

/// What a record is. Each is found from its own start, with nothing known of the text before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Framing {
    /// A line, even an empty one.
    EveryLine,
    /// Lines between blank ones.
    Paragraph,
    /// All the text.
    Whole,
    /// An item of a JSON array, whose opening bracket has been passed.
    JsonItem,
}

/// A record, or text between records.
pub(super) struct Frame {
    pub(super) record: Option<Range<usize>>,
    /// Where the next frame begins.
    pub(super) end: usize,
}

/// A fault after which records cannot be told apart.
pub(crate) struct Malformed {
    pub(super) at: usize,
    pub(super) problem: &'static str,
}

impl Framing {
    /// The frame at the start of `text`, or `None` if that needs more text. `is_last` says that
    /// there is no more, and then `text` is not empty.
    pub(super) fn frame(self, text: &[u8], is_last: bool) -> Result<Option<Frame>, Malformed> {
        let frame = |(len, end)| Frame { record: Some(0..len), end };
        Ok(match self {
            Self::EveryLine => line(text, is_last).map(frame),
            Self::Paragraph => paragraph(text, is_last),
            Self::Whole => is_last.then_some((text.len(), text.len())).map(frame),
            Self::JsonItem => json_item(text, is_last)?,
        })
    }
}

/// The first line's length, without and with its line end.
fn line(text: &[u8], is_last: bool) -> Option<(usize, usize)> {
    let len = memchr2(b'\n', b'\r', text).unwrap_or(text.len());
    match text[len..] {
        [] | [b'\r'] => is_last.then_some((len, text.len())),
        [b'\r', b'\n', ..] => Some((len, len + 2)),
        _ => Some((len, len + 1)),
    }
}

fn paragraph(text: &[u8], is_last: bool) -> Option<Frame> {
    let mut frame = Frame { record: None, end: 0 };
    loop {
        let rest = &text[frame.end..];
        let (len, with_end) = line(rest, is_last)?;
        if rest[..len].trim_ascii_start().is_empty() {
            return Some(if frame.end == 0 { Frame { end: with_end, ..frame } } else { frame });
        }
        frame = Frame { record: Some(0..frame.end + len), end: frame.end + with_end };
    }
}

fn json_item(text: &[u8], is_last: bool) -> Result<Option<Frame>, Malformed> {
    let start = text.len() - text.trim_ascii_start().len();
    let Some(end) = json_value_end(text)?.filter(|&end| text[end..] != *b",") else {
        let problem = "this item has no end, or the array has no closing ]; if the file is cut short, copy or download it again";
        return if is_last { Err(Malformed { at: start, problem }) } else { Ok(None) };
    };
    let record = (start < end).then_some(start..end);
    match (text[end], text[end + 1..].trim_ascii_start()) {
        (b',', _) => Ok(Some(Frame { record, end: end + 1 })),
        (b'}', _) => Err(Malformed { at: end, problem: "this } closes nothing; mend it" }),
        _ if record.is_some() => Ok(Some(Frame { record, end })),
        (_, []) => Ok(is_last.then_some(Frame { record, end: text.len() })),
        (_, rest) => Err(Malformed {
            at: text.len() - rest.len(),
            problem: "more follows the array's closing ]; if the file has several arrays, `jq -c '.[]'` makes a row of each object in them, and `jq -c '{data: .}'` of each array",
        }),
    }
}

/// Where the comma or closing bracket after a JSON value is. Only strings and brackets are followed,
/// and a fault in those is an error, since one bad item would otherwise swallow the next ones.
pub(crate) fn json_value_end(text: &[u8]) -> Result<Option<usize>, Malformed> {
    let (mut at, mut depth, mut has_closed) = (0, 0usize, false);
    while let Some(byte) = text.get(at) {
        match byte {
            b'"' => match json_string_end(text, at)? {
                Some(quote) => at = quote,
                None => break,
            },
            b'[' | b'{' if depth == 0 && has_closed => {
                return Err(Malformed { at, problem: "JSON needs a comma before this; mend it" });
            }
            b'[' | b'{' => depth += 1,
            b',' | b']' | b'}' if depth == 0 => return Ok(Some(at)),
            b']' | b'}' => (depth, has_closed) = (depth - 1, true),
            _ => {}
        }
        at += 1;
    }
    Ok(None)
}

/// Where the quote is that closes the string at `start`.
fn json_string_end(text: &[u8], start: usize) -> Result<Option<usize>, Malformed> {
    let mut at = start + 1;
    while let Some(found) = text.get(at..).and_then(|rest| memchr3(b'"', b'\\', b'\n', rest)) {
        at += found;
        match (text[at], text[at + 1..].trim_ascii_start()) {
            (b'\\', _) => at += 2,
            (b'"', [] | [b':' | b',' | b']' | b'}', ..]) => return Ok(Some(at)),
            _ => {
                let problem = "this string is not closed on its line, holds a quote with no backslash, or lacks a comma after it; mend it";
                return Err(Malformed { at: start, problem });
            }
        }
    }
    Ok(None)
}

/// Where an item probably begins in a piece from the middle of a JSON array of objects: after the
/// first comma that is followed by an object, in a list that the piece does not see end.
pub(super) fn guess_json_item(text: &[u8]) -> Option<usize> {
    let is_object = |&at: &usize| {
        let inside = text[at..].trim_ascii_start().strip_prefix(b"{");
        inside.is_some_and(|inside| inside.trim_ascii_start().starts_with(b"\""))
    };
    let mut at = 0;
    loop {
        let start = memchr_iter(b',', &text[at..]).map(|comma| at + comma + 1).find(is_object)?;
        at = start;
        loop {
            match json_item(&text[at..], false) {
                Ok(Some(frame)) => at += frame.end,
                Ok(None) => return Some(start),
                Err(malformed) => break at += malformed.at,
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_guess_passes_over_the_lists_inside_an_item() {
        let item = r#"{"turns": [{"say": "a, {\"b\": 1}"}, {"say": "c"}, {"say": "]"}], "n": 1}"#;
        let text = [item; 4].join(",");
        for cut in 0..item.len() {
            let guess = guess_json_item(&text.as_bytes()[cut..]).map(|start| cut + start);
            assert_eq!(guess, Some(item.len() + 1), "from {cut}");
        }
    }
}
