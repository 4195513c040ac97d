//! Counts a field's cells by kind, and infers the type that holds them all.

use std::ops::BitOr;

use super::number::{Notation, Parsed};
use crate::schema::DType;

/// Words that often mark a missing number, but too often mean something else to be read as one.
const PLACEHOLDERS: [&str; 9] =
    ["-", "--", "\u{2013}", "\u{2014}", ".", "none", "missing", "#n/a", "\\n"];

/// The properties of some numbers that rule out types. Small non-negative integers have none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct NumberFlags(u8);

impl NumberFlags {
    const NEGATIVE: Self = Self(1);
    /// Written with a mark or an exponent, whatever its value.
    const DECIMAL: Self = Self(2);
    const FRACTION: Self = Self(4);
    const PAST_F32: Self = Self(8);
    const PAST_I64: Self = Self(16);
    const PAST_U64: Self = Self(32);

    pub(super) fn of(parsed: Parsed) -> Self {
        let when = |holds: bool, flags: Self| if holds { flags } else { Self::default() };
        let by_value = match parsed.whole() {
            _ if !parsed.is_number() => return Self::default(),
            Some(0..=0xff_ffff) => Self::default(),
            Some(whole) => {
                when(whole < 0, Self::NEGATIVE)
                    | when(Parsed::Whole(whole).fit::<f32>().is_none(), Self::PAST_F32)
                    | when(i64::try_from(whole).is_err(), Self::PAST_I64)
                    | when(whole > u64::MAX.into(), Self::PAST_U64)
            }
            None if parsed == Parsed::TooLarge => return Self::PAST_I64 | Self::PAST_U64,
            None => Self::FRACTION | when(parsed.fit::<f32>().is_none(), Self::PAST_F32),
        };
        by_value | when(matches!(parsed, Parsed::Decimal(..)), Self::DECIMAL)
    }

    fn has(self, any: Self) -> bool {
        self.0 & any.0 != 0
    }

    fn integer(self) -> Option<DType> {
        match self.has(Self::PAST_I64) {
            false => Some(DType::I64),
            true => (!self.has(Self::NEGATIVE | Self::PAST_U64)).then_some(DType::U64),
        }
    }

    /// The float type of labels: `f32`, unless they or `--dtype` need more.
    pub(super) fn float(self, dtype: Option<DType>) -> DType {
        if self.has(Self::PAST_F32) || dtype == Some(DType::F64) { DType::F64 } else { DType::F32 }
    }

    /// The type of labels, for which `1.0` is a whole number.
    pub(super) fn label(self, dtype: Option<DType>) -> DType {
        if self.has(Self::FRACTION) {
            self.float(dtype)
        } else {
            self.integer().unwrap_or(DType::I64)
        }
    }
}

impl BitOr for NumberFlags {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

/// Counts of one field's cells.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct CellCounts {
    /// Missing values that have a marker, as opposed to empty cells.
    pub(super) markers: u64,
    pub(super) empties: u64,
    /// These include numbers in another notation, so that reading them fails and says why.
    pub(super) numbers: u64,
    pub(super) words: u64,
    /// Words that are a number with a unit, a currency sign or brackets.
    pub(super) decorated: u64,
    /// Words that are among the [`PLACEHOLDERS`].
    placeholders: u64,
    /// Words that are `true` or `false`.
    pub(super) booleans: u64,
    /// Whether parsing some number would lose a leading zero or its notation, as with a postcode.
    has_identifier: bool,
    pub(super) flags: NumberFlags,
}

impl CellCounts {
    pub(super) fn add(&mut self, cell: &[u8], notation: &Notation) {
        match notation.read(cell) {
            Parsed::Missing if cell.is_empty() => self.empties += 1,
            Parsed::Missing => self.markers += 1,
            Parsed::NotNumber if !Notation::could_be_number(cell) => {
                self.words += 1;
                self.decorated += u64::from(is_decorated(cell));
                let is = |word: &&str| word.as_bytes().eq_ignore_ascii_case(cell);
                self.placeholders += u64::from(PLACEHOLDERS.iter().any(is));
                self.booleans += u64::from(["true", "false"].iter().any(is));
            }
            parsed => {
                self.numbers += 1;
                self.flags = self.flags | NumberFlags::of(parsed);
                self.has_identifier |= parsed == Parsed::NotNumber
                    || matches!(
                        cell,
                        [b'0', b'0'..=b'9', ..] | [b'+' | b'-', b'0', b'0'..=b'9', ..]
                    );
            }
        }
    }

    pub(super) fn merge(&mut self, other: &Self) {
        self.markers += other.markers;
        self.empties += other.empties;
        self.numbers += other.numbers;
        self.words += other.words;
        self.decorated += other.decorated;
        self.placeholders += other.placeholders;
        self.booleans += other.booleans;
        self.has_identifier |= other.has_identifier;
        self.flags = self.flags | other.flags;
    }

    /// A field is text only if most of its values are words. Otherwise a word is an error.
    pub(super) fn is_text(&self) -> bool {
        // Negative numbers in brackets, or dashes for missing ones, may well outnumber the others.
        self.words > self.numbers
            && (self.numbers == 0 || self.decorated + self.placeholders < self.words)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.markers + self.numbers + self.words == 0
    }

    /// The type that holds every value as it is written, or `None` if only text does.
    pub(super) fn exact_type(&self) -> Option<DType> {
        self.number_type().filter(|_| self.words == 0 && !self.has_identifier)
    }

    /// The type that holds every number, if there is one.
    pub(super) fn number_type(&self) -> Option<DType> {
        match self.flags.has(NumberFlags::DECIMAL) || self.numbers == 0 {
            true => Some(DType::F64),
            false => self.flags.integer(),
        }
    }
}

fn is_decorated(cell: &[u8]) -> bool {
    let first = cell.iter().position(u8::is_ascii_digit);
    first.zip(cell.iter().rposition(u8::is_ascii_digit)).is_some_and(|(first, last)| {
        first <= 5
            && cell.len() - last <= 6
            // A file's name, such as 001.jpg.
            && !matches!(cell[last + 1..], [b'.', b'a'..=b'z' | b'A'..=b'Z', ..])
            && !cell[..first]
                .iter()
                .any(|&byte| byte.is_ascii_alphabetic() || b"<>".contains(&byte))
            && Notation::could_be_number(&cell[first..=last])
    })
}
