//! One line of JSON as a flat list of tokens.
//!
//! Serde's parser cannot be used: Python writes `NaN` and `Infinity`, and an integer past 64 bits
//! must not silently become a float.

use std::ops::Range;

use memchr::memchr2;

use self::SyntaxError::{Expected, TooDeep};

pub(crate) const MAX_DEPTH: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Null,
    Bool,
    Number,
    Text,
    List,
    Object,
}

impl Kind {
    #[cfg(feature = "ingest")]
    pub(crate) const ALL: [Self; 6] =
        [Self::Null, Self::Bool, Self::Number, Self::Text, Self::List, Self::Object];

    #[cfg(feature = "ingest")]
    pub(crate) fn name(self) -> &'static str {
        ["null", "a bool", "a number", "text", "a list", "an object"][self as usize]
    }
}

#[derive(Clone, Debug)]
struct Token {
    kind: Kind,
    /// A number with no fraction or exponent, or text with no escape.
    is_plain: bool,
    bytes: Range<u32>,
    /// The index of the token after this one's children.
    next: u32,
}

/// A value in a parsed line.
#[derive(Clone, Copy)]
pub(crate) struct Json<'a> {
    line: &'a str,
    tokens: &'a [Token],
    at: usize,
}

impl<'a> Json<'a> {
    pub(crate) fn kind(self) -> Kind {
        self.tokens[self.at].kind
    }

    pub(crate) fn is_plain(self) -> bool {
        self.tokens[self.at].is_plain
    }

    /// The value as it is written.
    pub(crate) fn raw(self) -> &'a str {
        let Range { start, end } = self.tokens[self.at].bytes;
        &self.line[start as usize..end as usize]
    }

    /// A string's text.
    pub(crate) fn text(self) -> Result<std::borrow::Cow<'a, str>, String> {
        let raw = self.raw();
        if self.is_plain() {
            return Ok(raw[1..raw.len() - 1].into());
        }
        serde_json::from_str::<String>(raw).map(Into::into).map_err(|_| {
            "its text has an escape that is not JSON's, half of a surrogate pair, or a bare control character".into()
        })
    }

    /// A list's items, or an object's keys and values, alternating.
    pub(crate) fn items(self) -> impl Iterator<Item = Self> {
        let end = self.tokens[self.at].next as usize;
        let inside = move |at: usize| (at < end).then_some(Self { at, ..self });
        std::iter::successors(inside(self.at + 1), move |it| inside(it.tokens[it.at].next as usize))
    }

    pub(crate) fn members(self) -> impl Iterator<Item = (Self, Self)> {
        self.items().step_by(2).map(|key| (key, Self { at: key.at + 1, ..key }))
    }
}

/// The tokens of a line. Its allocation is reused from line to line.
#[derive(Default)]
pub(crate) struct Tape(Vec<Token>);

impl Tape {
    /// The one value that `text` spells. The error has the part of the text where parsing stopped.
    pub(crate) fn parse_value<'a>(
        &'a mut self,
        text: &'a str,
    ) -> Result<Json<'a>, (SyntaxError, &'a [u8])> {
        self.0.clear();
        let mut parser = Parser { bytes: text.as_bytes(), at: 0, tokens: &mut self.0 };
        let parsed = parser.value(0).and_then(|()| match parser.peek() {
            None => Ok(()),
            Some(_) => Err(Expected("the end of the line")),
        });
        parsed.map_err(|problem| (problem, &text.as_bytes()[parser.at..]))?;
        Ok(Json { line: text, tokens: &self.0, at: 0 })
    }
}

impl std::fmt::Display for SyntaxError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Expected(expected) => write!(f, "it lacks {expected} where JSON needs that"),
            TooDeep => write!(f, "it is nested deeper than the limit of {MAX_DEPTH}"),
        }
    }
}

pub(crate) enum SyntaxError {
    /// What JSON needs at the parser's position.
    Expected(&'static str),
    TooDeep,
}

struct Parser<'a> {
    bytes: &'a [u8],
    at: usize,
    tokens: &'a mut Vec<Token>,
}

impl Parser<'_> {
    /// The next byte that is not white space.
    fn peek(&mut self) -> Option<u8> {
        while matches!(self.bytes.get(self.at), Some(b' ' | b'\t' | b'\n' | b'\r')) {
            self.at += 1;
        }
        self.bytes.get(self.at).copied()
    }

    fn accept(&mut self, byte: u8) -> bool {
        let found = self.peek() == Some(byte);
        self.at += usize::from(found);
        found
    }

    fn value(&mut self, depth: usize) -> Result<(), SyntaxError> {
        let (first, start, number) = (self.peek(), self.at as u32, self.tokens.len());
        self.tokens.push(Token { kind: Kind::Null, is_plain: false, bytes: 0..0, next: 0 });
        let (kind, is_plain) = match first {
            Some(b'"') => (Kind::Text, self.string()?),
            Some(b'[' | b'{') if depth == MAX_DEPTH => return Err(TooDeep),
            Some(b'[') => (Kind::List, self.container(b']', depth)?),
            Some(b'{') => (Kind::Object, self.container(b'}', depth)?),
            _ => self.scalar()?,
        };
        let (bytes, next) = (start..self.at as u32, self.tokens.len() as u32);
        self.tokens[number] = Token { kind, is_plain, bytes, next };
        Ok(())
    }

    fn container(&mut self, close: u8, depth: usize) -> Result<bool, SyntaxError> {
        self.at += 1;
        let mut is_closed = self.accept(close);
        while !is_closed {
            if close == b'}' {
                if self.peek() != Some(b'"') {
                    return Err(Expected("a key in double quotes"));
                }
                self.value(depth + 1)?;
                self.accept(b':').then_some(()).ok_or(Expected("a colon"))?;
            }
            self.value(depth + 1)?;
            is_closed = !self.accept(b',');
            if is_closed && !self.accept(close) {
                return Err(Expected(if close == b'}' { "a comma or }" } else { "a comma or ]" }));
            }
        }
        Ok(false)
    }

    /// True if it has no escape.
    fn string(&mut self) -> Result<bool, SyntaxError> {
        let (mut from, mut is_plain) = (self.at + 1, true);
        while let Some(found) = self.bytes.get(from..).and_then(|rest| memchr2(b'"', b'\\', rest)) {
            if self.bytes[from + found] == b'"' {
                self.at = from + found + 1;
                return Ok(is_plain);
            }
            (from, is_plain) = (from + found + 2, false);
        }
        self.at = self.bytes.len();
        Err(Expected("a closing quote"))
    }

    fn scalar(&mut self) -> Result<(Kind, bool), SyntaxError> {
        let rest = &self.bytes[self.at..];
        let digits = |from: usize| {
            let count = rest.iter().skip(from).take_while(|byte| byte.is_ascii_digit()).count();
            (count > 0).then_some(from + count)
        };
        let sign = usize::from(rest.starts_with(b"-"));
        let number = || {
            let whole = digits(sign).filter(|&end| end == sign + 1 || rest[sign] != b'0')?;
            let mut end = if rest.get(whole) == Some(&b'.') { digits(whole + 1)? } else { whole };
            if let [b'e' | b'E', exponent @ ..] = &rest[end..] {
                end = digits(end + 1 + usize::from(matches!(exponent, [b'+' | b'-', ..])))?;
            }
            Some((Kind::Number, end == whole, end))
        };
        let words = [
            ("null", Kind::Null),
            ("true", Kind::Bool),
            ("false", Kind::Bool),
            ("NaN", Kind::Number),
            ("Infinity", Kind::Number),
            ("-Infinity", Kind::Number),
        ];
        let word = || words.iter().find(|(word, _)| rest.starts_with(word.as_bytes()));
        let found = number().or_else(|| word().map(|&(word, kind)| (kind, false, word.len())));
        let (kind, is_plain, length) = found.ok_or(Expected("a value"))?;
        self.at += length;
        Ok((kind, is_plain))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 3000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn a_line_parses_exactly_when_serde_takes_it(
            value in r#"(\[|\]|\{"k":|\}|,|:| |-|0|7|\.|e|null|true|"é"|"\\""|"){0,7}"#
        ) {
            let line = format!(r#"{{"a":{value}}}"#);
            let ours = Tape::default().parse_value(&line).is_ok();
            let theirs = serde_json::from_str::<serde::de::IgnoredAny>(&line).is_ok();
            // An escape is only checked when its text is wanted.
            prop_assert!(ours == theirs || (ours && value.contains('\\')), "{line}");
        }
    }
}
