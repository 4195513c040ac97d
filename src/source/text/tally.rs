//! What a field's values have been, and the type that holds them all.

use std::ops::BitOr;

use super::number::{Notation, Reading};
use crate::schema::DType;

/// Words that often mark a missing number, but too often mean something else to be read as one.
const PLACEHOLDERS: [&str; 9] =
    ["-", "--", "\u{2013}", "\u{2014}", ".", "none", "missing", "#n/a", "\\n"];

/// What sets some numbers apart from small whole ones.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Traits(u8);

impl Traits {
    const NEGATIVE: Self = Self(1);
    /// Written with a mark or an exponent, whatever its value.
    const DECIMAL: Self = Self(2);
    const FRACTION: Self = Self(4);
    const PAST_F32: Self = Self(8);
    const PAST_I64: Self = Self(16);
    const PAST_U64: Self = Self(32);

    pub(super) fn of(reading: Reading) -> Self {
        let when = |holds: bool, traits: Self| if holds { traits } else { Self::default() };
        let by_value = match reading.whole() {
            _ if !reading.is_number() => return Self::default(),
            Some(0..=0xff_ffff) => Self::default(),
            Some(whole) => {
                when(whole < 0, Self::NEGATIVE)
                    | when(Reading::Whole(whole).fit::<f32>().is_none(), Self::PAST_F32)
                    | when(i64::try_from(whole).is_err(), Self::PAST_I64)
                    | when(whole > u64::MAX.into(), Self::PAST_U64)
            }
            None if reading == Reading::Huge => return Self::PAST_I64 | Self::PAST_U64,
            None => Self::FRACTION | when(reading.fit::<f32>().is_none(), Self::PAST_F32),
        };
        by_value | when(matches!(reading, Reading::Decimal(..)), Self::DECIMAL)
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

impl BitOr for Traits {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

/// Counts of one field's cells.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Tally {
    /// Missing values that are spelt out, unlike an empty cell.
    pub(super) markers: u64,
    pub(super) empties: u64,
    /// These include numbers in another notation, so that reading them fails and says why.
    pub(super) numbers: u64,
    pub(super) words: u64,
    /// Words that are a number with a unit, a currency sign or brackets.
    pub(super) dressed: u64,
    /// Words that are among the [`PLACEHOLDERS`].
    placeholders: u64,
    /// Words that are `true` or `false`.
    pub(super) truths: u64,
    /// Whether a number would lose something as a number: a leading zero, or its notation.
    has_code: bool,
    pub(super) traits: Traits,
}

impl Tally {
    pub(super) fn add(&mut self, cell: &[u8], notation: &Notation) {
        match notation.read(cell) {
            Reading::Missing if cell.is_empty() => self.empties += 1,
            Reading::Missing => self.markers += 1,
            Reading::Word if !Notation::could_be_number(cell) => {
                self.words += 1;
                self.dressed += u64::from(is_dressed(cell));
                let is = |word: &&str| word.as_bytes().eq_ignore_ascii_case(cell);
                self.placeholders += u64::from(PLACEHOLDERS.iter().any(is));
                self.truths += u64::from(["true", "false"].iter().any(is));
            }
            reading => {
                self.numbers += 1;
                self.traits = self.traits | Traits::of(reading);
                self.has_code |= reading == Reading::Word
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
        self.dressed += other.dressed;
        self.placeholders += other.placeholders;
        self.truths += other.truths;
        self.has_code |= other.has_code;
        self.traits = self.traits | other.traits;
    }

    /// A field is text only if most of its values are words. Elsewhere a word is a fault.
    pub(super) fn is_text(&self) -> bool {
        // Negative numbers in brackets, or dashes for missing ones, may well outnumber the others.
        self.words > self.numbers
            && (self.numbers == 0 || self.dressed + self.placeholders < self.words)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.markers + self.numbers + self.words == 0
    }

    /// The type that holds every value as it is written, or `None` if only text does.
    pub(super) fn exact_type(&self) -> Option<DType> {
        match self.traits.has(Traits::DECIMAL) || self.numbers == 0 {
            _ if self.words > 0 || self.has_code => None,
            true => Some(DType::F64),
            false => self.traits.integer(),
        }
    }
}

fn is_dressed(cell: &[u8]) -> bool {
    let first = cell.iter().position(u8::is_ascii_digit);
    first.zip(cell.iter().rposition(u8::is_ascii_digit)).is_some_and(|(first, last)| {
        first <= 5
            && cell.len() - last <= 6
            && !cell[..first]
                .iter()
                .any(|&byte| byte.is_ascii_alphabetic() || b"<>".contains(&byte))
            && Notation::could_be_number(&cell[first..=last])
    })
}
