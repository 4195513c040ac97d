//! Parses a cell as a number, and checks that an element type can hold it.

use serde::{Deserialize, Serialize};

use crate::schema::DType;
use crate::value::Number;

/// The default markers of a missing value, in any letter case. An empty cell and `NaN` are missing
/// even with other markers.
const DEFAULT_MARKERS: [&str; 5] = ["NA", "N/A", "NaN", "null", "?"];

/// The result of parsing a cell as a number.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Parsed {
    /// Written with digits alone.
    Whole(i128),
    /// Correctly rounded to both `f64` and `f32`.
    Decimal(f64, f32),
    /// Too large for any type.
    TooLarge,
    Missing,
    NotNumber,
}

impl Parsed {
    /// Parses a number that has only a sign, digits, a point and an exponent.
    pub(super) fn plain(cell: &[u8]) -> Self {
        let digits = cell.strip_prefix(b"-").or(cell.strip_prefix(b"+")).unwrap_or(cell);
        if !digits.is_empty() && digits.iter().all(u8::is_ascii_digit) {
            return match str::from_utf8(cell).ok().and_then(|whole| whole.parse().ok()) {
                Some(0) if cell[0] == b'-' => Self::Decimal(-0.0, -0.0),
                whole => whole.map_or(Self::TooLarge, Self::Whole),
            };
        }
        match fast_float2::parse::<f64, _>(cell) {
            Err(_) => Self::NotNumber,
            Ok(wide) if wide.is_nan() => Self::Missing,
            Ok(wide) if wide.is_infinite() && cell.iter().any(u8::is_ascii_digit) => Self::TooLarge,
            Ok(wide) if is_f32_tie(wide) || wide.abs() < f32::MIN_POSITIVE.into() => {
                Self::Decimal(wide, fast_float2::parse(cell).unwrap_or(wide as f32))
            }
            Ok(wide) => Self::Decimal(wide, wide as f32),
        }
    }

    pub(super) fn is_number(self) -> bool {
        !matches!(self, Self::Missing | Self::NotNumber)
    }

    /// Its value if that is certainly whole, as that of `3.0` is.
    pub(super) fn whole(self) -> Option<i128> {
        match self {
            Self::Whole(whole) => Some(whole),
            Self::Decimal(wide, _) => {
                let whole = wide as i64;
                (whole as f64 == wide && whole.unsigned_abs() < 1 << 53).then_some(whole.into())
            }
            _ => None,
        }
    }

    pub(super) fn value(self) -> Option<f64> {
        match self {
            Self::Whole(whole) => Some(whole as f64),
            Self::Decimal(wide, _) => Some(wide),
            _ => None,
        }
    }

    /// Converts to `T`. A decimal may be rounded to a float type; any other conversion must be
    /// exact.
    pub(super) fn fit<T: Number>(self) -> Option<T> {
        match self {
            Self::Missing if T::DTYPE.is_float() => Some(T::from_f64(f64::NAN)),
            Self::Decimal(wide, narrow) if T::DTYPE.is_float() => {
                let rounded = T::from_f64(match T::DTYPE {
                    DType::F64 => wide,
                    DType::F32 => narrow.into(),
                    _ => rounded_to_odd(wide).into(),
                });
                (rounded.to_f64().is_finite() == wide.is_finite()).then_some(rounded)
            }
            _ => {
                let whole = self.whole()?;
                Some(T::from_whole(whole)).filter(|element| element.to_whole() == Some(whole))
            }
        }
    }
}

/// Whether this lies halfway between two normal `f32`s, where rounding a second time may err.
fn is_f32_tie(wide: f64) -> bool {
    wide.to_bits() & 0x1fff_ffff == 0x1000_0000
}

/// Rounds to odd, so that a second rounding to a 16-bit float gives what rounding `wide` would.
fn rounded_to_odd(wide: f64) -> f32 {
    let near = wide as f32;
    let towards_zero = near.to_bits() - u32::from(f64::from(near).abs() > wide.abs());
    f32::from_bits(towards_zero | u32::from(f64::from(near) != wide))
}

/// How a file writes numbers and missing values.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Notation {
    /// The decimal mark.
    pub(super) mark: u8,
    /// The user gave the mark, so the other one can only be a thousands separator.
    is_certain: bool,
    /// The markers of a missing value, if they are not the default ones.
    markers: Option<Vec<String>>,
    /// The markers that are numbers, such as -999, which match however they are written.
    marker_values: Vec<f64>,
}

impl Notation {
    pub(super) const fn new(mark: u8, is_certain: bool) -> Self {
        Self { mark, is_certain, markers: None, marker_values: Vec::new() }
    }

    pub(super) fn with_markers(self, markers: Option<Vec<String>>) -> Self {
        let value = |marker: &String| {
            self.parse_number(marker.as_bytes())
                .value()
                .or(Parsed::plain(marker.as_bytes()).value())
        };
        let values = markers.iter().flatten().filter_map(value).filter(|value| value.is_finite());
        Self { marker_values: values.collect(), markers, ..self }
    }

    pub(super) fn markers(&self) -> Option<&[String]> {
        self.markers.as_deref()
    }

    /// The numbers that mark a missing value.
    pub(super) fn marker_values(&self) -> &[f64] {
        &self.marker_values
    }

    /// Whether the user gave this as a marker of a missing value. Such markers apply to text too.
    pub(super) fn is_custom_marker(&self, cell: &[u8]) -> bool {
        self.markers.iter().flatten().any(|marker| marker.as_bytes() == cell)
    }

    pub(super) fn is_default_marker(cell: &[u8]) -> bool {
        DEFAULT_MARKERS.iter().any(|marker| marker.as_bytes().eq_ignore_ascii_case(cell))
    }

    pub(super) fn read(&self, cell: &[u8]) -> Parsed {
        let cell = cell.trim_ascii();
        if cell.is_empty() || self.is_custom_marker(cell) {
            return Parsed::Missing;
        }
        let parsed = self.parse_number(cell);
        let is_missing = match parsed {
            Parsed::NotNumber => self.markers.is_none() && Self::is_default_marker(cell),
            _ => self.marker_values.iter().any(|&value| Some(value) == parsed.value()),
        };
        if is_missing { Parsed::Missing } else { parsed }
    }

    fn parse_number(&self, cell: &[u8]) -> Parsed {
        let may_be_plain = self.mark == b'.' || !cell.contains(&b'.');
        match if may_be_plain { Parsed::plain(cell) } else { Parsed::NotNumber } {
            Parsed::NotNumber => {
                self.normalise(cell).map_or(Parsed::NotNumber, |it| Parsed::plain(it.as_bytes()))
            }
            parsed => parsed,
        }
    }

    /// Rewrites a decimal comma, thousands separators and a Unicode minus as a plain number, where
    /// they are unambiguous.
    fn normalise(&self, cell: &[u8]) -> Option<String> {
        let cell = str::from_utf8(cell).ok()?.trim();
        let unsigned = cell.strip_prefix(['-', '\u{2212}']);
        let (sign, cell) =
            unsigned.map_or(("", cell.strip_prefix('+').unwrap_or(cell)), |rest| ("-", rest));
        let (mark, other) = if self.mark == b',' { (',', '.') } else { ('.', ',') };
        if !cell.starts_with(|first: char| first.is_ascii_digit() || first == mark) {
            return None;
        }
        let (whole, fraction) = cell.split_once(mark).map_or((cell, None), |(a, b)| (a, Some(b)));
        let mut whole = whole.to_owned();
        let ambiguous = [other, ' '];
        let is_separator =
            |c: &char| ambiguous.contains(c) || "\u{a0}\u{202f}'\u{2019}".contains(*c);
        if let Some(separator) = whole.chars().find(is_separator) {
            let is_group = |(at, group): (usize, &str)| {
                let fits = if at == 0 { (1..=3).contains(&group.len()) } else { group.len() == 3 };
                fits && group.bytes().all(|byte| byte.is_ascii_digit())
            };
            let is_unambiguous =
                self.is_certain || fraction.is_some() || !ambiguous.contains(&separator);
            if !is_unambiguous
                || whole.starts_with('0')
                || !whole.split(separator).enumerate().all(is_group)
            {
                return None;
            }
            whole.retain(|c| c != separator);
        }
        Some(
            [sign, &whole, if fraction.is_some() { "." } else { "" }, fraction.unwrap_or("")]
                .concat(),
        )
    }

    /// Whether this is a number under either decimal mark.
    pub(super) fn could_be_number(cell: &[u8]) -> bool {
        [b'.', b','].iter().any(|&mark| Self::new(mark, true).parse_number(cell).is_number())
    }

    /// The decimal mark that this cell implies, if it parses under only one.
    pub(super) fn implied_mark(cell: &[u8]) -> Option<u8> {
        let reads = |mark, is_certain| Self::new(mark, is_certain).parse_number(cell).is_number();
        let needs = |&(mark, other): &(u8, u8)| {
            cell.contains(&mark) && reads(mark, false) && !reads(other, true)
        };
        [(b'.', b','), (b',', b'.')].into_iter().find(needs).map(|(mark, _)| mark)
    }
}

#[cfg(test)]
mod tests {
    use half::f16;

    use super::*;

    #[test]
    fn a_decimal_is_rounded_once() {
        // Each lies just above a tie of its type, and on the tie once it is rounded to a wider one.
        assert_eq!(Parsed::plain(b"1.00000005960464477540").fit(), Some(1.0 + f32::EPSILON));
        assert_eq!(Parsed::plain(b"1.0004882813").fit(), Some(f16::ONE + f16::EPSILON));
    }

    #[test]
    fn thousands_are_read_only_where_they_cannot_be_decimals() {
        let read = |mark, is_certain, cell: &str| {
            Notation::new(mark, is_certain).read(cell.as_bytes()).value()
        };
        assert_eq!(read(b'.', false, "1,234.5"), Some(1234.5));
        assert_eq!(read(b',', false, "\u{2212}1.234,5"), Some(-1234.5));
        assert_eq!(read(b',', false, "1\u{a0}234"), Some(1234.0));
        assert_eq!(read(b'.', true, "1,234"), Some(1234.0));
        for word in ["1,234", "1 234", "12,34.5", "0,123.5", "1,234.5.6", "--1", "1,", "1.5,5"] {
            assert_eq!(read(b'.', false, word), None, "{word}");
        }
        assert_eq!(read(b',', false, "1.234"), None);
        assert_eq!(read(b',', true, "1.5"), None);
    }
}
