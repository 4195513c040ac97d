//! Splits a line of ARFF into values.

use std::borrow::Cow;

use crate::error::Count;
use crate::source::text::preview;

/// A value without its quotes and escapes, or `None` if it is missing.
pub(super) type Value<'a> = Option<Cow<'a, [u8]>>;

/// What is left of a line. It never begins with white space or a comment.
#[derive(Clone, Copy)]
pub(super) struct Cursor<'a>(&'a [u8]);

impl<'a> Cursor<'a> {
    pub(super) fn new(text: &'a [u8]) -> Self {
        let text = text.trim_ascii_start();
        Self(if text.starts_with(b"%") { &[] } else { text })
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn accept(&mut self, byte: u8) -> bool {
        self.0.strip_prefix(&[byte]).map(|rest| *self = Self::new(rest)).is_some()
    }

    /// Fails unless the line goes on with `byte`.
    pub(super) fn expect(&mut self, byte: u8) -> Result<(), String> {
        let problem = |rest| {
            format!("it has {} where ARFF needs a comma or {}", preview(rest), char::from(byte))
        };
        if self.accept(byte) { Ok(()) } else { Err(problem(self.0)) }
    }

    /// The next word, such as `@attribute` or `numeric`, in lower case.
    pub(super) fn keyword(&mut self) -> String {
        let is_letter = |byte: &&u8| byte.is_ascii_alphabetic() || **byte == b'@';
        let (word, rest) = self.0.split_at(self.0.iter().take_while(is_letter).count());
        *self = Self::new(rest);
        String::from_utf8_lossy(word).to_lowercase()
    }

    /// The next value. Unless it is quoted, it runs up to a comment or a byte that `ends` it.
    #[inline]
    pub(super) fn value(&mut self, ends: impl Fn(u8) -> bool) -> Result<Value<'a>, String> {
        let text = self.0;
        if let [quote @ (b'\'' | b'"'), rest @ ..] = text {
            return self.quoted(*quote, rest).map(Some);
        }
        let is_comment =
            |at: usize| text[at] == b'%' && text[..at].last().is_some_and(u8::is_ascii_whitespace);
        let len =
            (0..text.len()).find(|&at| ends(text[at]) || is_comment(at)).unwrap_or(text.len());
        *self = Self::new(&text[len..]);
        Ok(match text[..len].trim_ascii_end() {
            b"" | b"?" => None,
            value => Some(value.into()),
        })
    }

    /// The value whose opening `quote` is followed by `rest`.
    fn quoted(&mut self, quote: u8, mut rest: &'a [u8]) -> Result<Cow<'a, [u8]>, String> {
        let mut value = Vec::new();
        loop {
            let found = memchr::memchr2(quote, b'\\', rest).ok_or("a quote is never closed")?;
            let (plain, after) = (&rest[..found], &rest[found + 1..]);
            if rest[found] == quote {
                *self = Self::new(after);
                return Ok(if value.is_empty() {
                    plain.into()
                } else {
                    [&value, plain].concat().into()
                });
            }
            let (character, len) = unescape(after);
            value.extend(plain.iter().chain(character.encode_utf8(&mut [0; 4]).as_bytes()));
            rest = &after[len..];
        }
    }
}

/// What a backslash stands for, and how much of the text after it belongs to it.
fn unescape(text: &[u8]) -> (char, usize) {
    let code = |digits: &[u8], radix| {
        char::from_u32(u32::from_str_radix(str::from_utf8(digits).ok()?, radix).ok()?)
    };
    let escaped = match text {
        [b'n', ..] => Some(('\n', 1)),
        [b'r', ..] => Some(('\r', 1)),
        [b't', ..] => Some(('\t', 1)),
        [b'b', ..] => Some(('\x08', 1)),
        [b'f', ..] => Some(('\x0c', 1)),
        [byte @ (b'\\' | b'\'' | b'"' | b'%'), ..] => Some((char::from(*byte), 1)),
        [b'u', rest @ ..] => rest.get(..4).and_then(|digits| code(digits, 16)).map(|it| (it, 5)),
        _ => {
            let len = text.iter().take(3).take_while(|byte| (b'0'..=b'7').contains(byte)).count();
            code(&text[..len], 8).map(|it| (it, len))
        }
    };
    escaped.unwrap_or(('\\', 0))
}

/// A line of the data section.
pub(super) struct Row<'a> {
    /// With their attributes' numbers, in rising order.
    pub(super) values: Vec<(usize, Value<'a>)>,
}

impl<'a> Row<'a> {
    /// Parses a row of `width` attributes. A weight after them is the value number `width`.
    pub(super) fn parse(line: Cursor<'a>, width: usize) -> Result<Self, String> {
        let mut sparse = line;
        if sparse.accept(b'{') {
            return Self::sparse(sparse, width);
        }
        // Weka also takes white space between values.
        Self::dense(line, width, false)
            .or_else(|problem| Self::dense(line, width, true).map_err(|_| problem))
    }

    fn dense(mut line: Cursor<'a>, width: usize, spaces_separate: bool) -> Result<Self, String> {
        let mut values = Vec::with_capacity(width.min(line.0.len()) + 1);
        let ends = |byte: u8| byte == b',' || (spaces_separate && byte.is_ascii_whitespace());
        loop {
            values.push((values.len(), line.value(ends)?));
            let goes_on = line.accept(b',') || (spaces_separate && !line.is_empty());
            if !goes_on || values.len() == width {
                break;
            }
        }
        if values.len() < width && line.is_empty() {
            let (found, declared) = (Count(values.len(), "value"), Count(width, "attribute"));
            return Err(format!("it has {found}, but the header declares {declared}"));
        } else if values.len() < width {
            return Err(format!("it has {} where ARFF needs a comma", preview(line.0)));
        }
        Self { values }.finish(line, width)
    }

    fn sparse(mut line: Cursor<'a>, width: usize) -> Result<Self, String> {
        let mut values = Vec::new();
        while !line.accept(b'}') {
            let (digits, rest) =
                line.0.split_at(line.0.iter().take_while(|it| it.is_ascii_digit()).count());
            let at = str::from_utf8(digits).ok().and_then(|digits| digits.parse().ok());
            let at =
                at.filter(|&at| at < width && rest.first().is_some_and(u8::is_ascii_whitespace));
            let at = at.ok_or_else(|| {
                format!(
                    "it has {} where ARFF needs an index from 0 to {}, a space and a value",
                    preview(line.0),
                    width - 1
                )
            })?;
            line = Cursor::new(rest);
            values.push((at, line.value(|byte| b",}".contains(&byte))?));
            if !line.accept(b',') {
                line.expect(b'}')?;
                break;
            }
        }
        values.sort_by_key(|&(at, _)| at);
        if let Some(pair) = values.windows(2).find(|pair| pair[0].0 == pair[1].0) {
            return Err(format!("the index {} is there twice", pair[0].0));
        }
        line.accept(b',');
        Self { values }.finish(line, width)
    }

    /// Takes the weight, if one follows the values. Nothing else may.
    fn finish(mut self, mut line: Cursor<'a>, width: usize) -> Result<Self, String> {
        if line.accept(b'{') {
            self.values.push((width, line.value(|byte| byte == b'}')?));
            line.expect(b'}')?;
        }
        if !line.is_empty() {
            let (rest, declared) = (preview(line.0), Count(width, "attribute"));
            return Err(format!("it has {rest} after the {declared} that the header declares"));
        }
        Ok(self)
    }

    /// An attribute's value, which is `omitted` if the row is sparse and lacks it.
    pub(super) fn get<'b>(&'b self, at: usize, omitted: &'b str) -> Option<&'b [u8]> {
        match self.values.binary_search_by_key(&at, |&(at, _)| at) {
            Ok(found) => self.values[found].1.as_deref(),
            Err(_) => Some(omitted.as_bytes()),
        }
    }
}
