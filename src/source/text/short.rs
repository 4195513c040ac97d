//! The fast path for numbers: a sign, then up to 16 digits and marks, read eight bytes at a time.
//!
//! It gives up on anything else, and on any value that it cannot round correctly.

use std::ops::Range;

use super::cells::unpadded;
use crate::schema::DType;
use crate::value::Number;

const ONES: u64 = 0x0101_0101_0101_0101;
const POWERS: [f64; 16] =
    [1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15];

/// Eight bytes as digits' values, and the top bit of each byte that is no digit.
#[inline(always)]
fn digits(word: u64) -> (u64, u64) {
    let values = word ^ (ONES * u64::from(b'0'));
    (values, (((values & (ONES * 0x7f)) + ONES * 0x76) | values) & (ONES * 0x80))
}

/// The number that eight digits' values make. The lowest byte is the first digit.
#[inline(always)]
fn join(values: u64) -> u64 {
    let twos = (values.wrapping_mul(10 << 8 | 1) >> 8) & 0x00ff_00ff_00ff_00ff;
    let fours = (twos.wrapping_mul(100 << 16 | 1) >> 16) & 0x0000_ffff_0000_ffff;
    fours.wrapping_mul(10_000 << 32 | 1) >> 32
}

/// Digits with at most one decimal mark among them.
struct Digits {
    value: u64,
    has_mark: bool,
    /// How many follow the mark.
    scale: u32,
}

/// Reads the last `len` bytes of `text`, which are 1 to 8.
#[inline(always)]
fn last_word(text: &[u8], len: usize, mark: u8) -> Option<Digits> {
    let (values, others) = digits(u64::from_le_bytes(*text.last_chunk()?));
    let own = u64::MAX << (64 - 8 * len);
    let (values, others) = (values & own, others & own);
    let (before, at_mark) = ((others >> 7).saturating_sub(1), (others >> 7) * 0xff);
    let wrong = (values ^ (ONES * u64::from(mark ^ b'0'))) & at_mark;
    (wrong | (others & others.wrapping_sub(1)) == 0).then(|| Digits {
        value: join((values & before) << 8 | values & !(before | at_mark)),
        has_mark: others != 0,
        scale: others.leading_zeros() / 8 % 8,
    })
}

/// The number in `text[range]`, exactly as the general path would give it.
#[inline(always)]
pub(super) fn number<T: Number>(text: &[u8], range: Range<usize>, mark: u8) -> Option<T> {
    let text = text.get(..range.end)?;
    let is_negative = *text.get(range.start)? == b'-';
    let len = range.end - range.start - usize::from(is_negative);
    let Digits { value, has_mark, scale } = match len {
        1..=8 => last_word(text, len, mark).filter(|digits| len > usize::from(digits.has_mark))?,
        9..=16 => {
            let (high, low) =
                (last_word(&text[..text.len() - 8], len - 8, mark)?, last_word(text, 8, mark)?);
            (!(high.has_mark && low.has_mark)).then(|| Digits {
                value: high.value * if low.has_mark { 10_000_000 } else { 100_000_000 } + low.value,
                has_mark: high.has_mark | low.has_mark,
                scale: if high.has_mark { high.scale + 8 } else { low.scale },
            })?
        }
        _ => return None,
    };
    // With a mark there are at most 15 digits, so both sides are exact and one division rounds.
    let wide = value as i64 as f64 / POWERS[scale as usize % 16];
    let wide = f64::from_bits(wide.to_bits() | u64::from(is_negative) << 63);
    match T::DTYPE {
        DType::F32 => {
            ((has_mark | (value <= 1 << 24)) & !is_f32_tie(wide)).then(|| T::from_f64(wide))
        }
        DType::F64 => (has_mark | (value <= 1 << 53)).then(|| T::from_f64(wide)),
        DType::F16 | DType::BF16 => None,
        _ => {
            let whole = if is_negative { -i128::from(value) } else { value.into() };
            Some(T::from_whole(whole)).filter(|it| !has_mark && it.to_whole() == Some(whole))
        }
    }
}

/// The number in a cell that [`number`] gave up on, if it is only padded, long or has an exponent.
#[inline(never)]
pub(super) fn long_number<T: Number>(text: &[u8], range: Range<usize>, mark: u8) -> Option<T> {
    let bare = unpadded(text, range.clone());
    if bare != range
        && let Some(number) = number(text, bare.clone(), mark)
    {
        return Some(number);
    }
    if mark != b'.' || !matches!(T::DTYPE, DType::F32 | DType::F64) {
        return None;
    }
    let number = match T::DTYPE {
        DType::F32 => f64::from(fast_float2::parse::<f32, _>(&text[bare]).ok()?),
        _ => fast_float2::parse(&text[bare]).ok()?,
    };
    // A larger one may be an integer that was rounded.
    (number.abs() < f64::from(1 << 24)).then(|| T::from_f64(number))
}

/// Whether this lies halfway between two normal `f32`s, where rounding a second time may err.
#[inline(always)]
pub(super) fn is_f32_tie(wide: f64) -> bool {
    wide.to_bits() & 0x1fff_ffff == 0x1000_0000
}

/// The 1 to 7 digits that begin `text` and end at a colon, and how many they are.
#[inline(always)]
pub(super) fn index(text: &[u8]) -> Option<(u32, usize)> {
    let word = text.first_chunk()?;
    let (values, others) = digits(u64::from_le_bytes(*word));
    let len = others.trailing_zeros() as usize / 8;
    (len > 0 && word.get(len) == Some(&b':')).then(|| (join(values << (64 - 8 * len)) as u32, len))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::random::{Purpose, Stream};

    #[test]
    fn whatever_it_reads_is_what_the_standard_library_reads() {
        let (mut random, mut read) = (Stream::new(Purpose::Split, &[2]), 0);
        for _ in 0..200_000 {
            let alphabet = b"01234567890123456789012345678901234567890123456789....-e/: \xb9";
            let mut text = b"9.9-9999999999,-".to_vec();
            let start = text.len() - random.below(2) as usize;
            text.extend(
                (0..random.below(18))
                    .map(|_| alphabet[random.below(alphabet.len() as u64) as usize]),
            );
            let (range, cell) = (start..text.len(), String::from_utf8_lossy(&text[start..]));
            if let Some(number) = number::<f32>(&text, range.clone(), b'.') {
                assert_eq!(cell.parse().map(f32::to_bits), Ok(number.to_bits()), "{cell}");
                read += 1;
            }
            if let Some(number) = number::<f64>(&text, range.clone(), b'.') {
                assert_eq!(cell.parse().map(f64::to_bits), Ok(number.to_bits()), "{cell}");
            }
            if let Some(number) = number::<i16>(&text, range, b'.') {
                assert_eq!(cell.parse(), Ok(number), "{cell}");
            }
        }
        assert!(read > 60_000, "only {read} took the fast path");
    }
}
