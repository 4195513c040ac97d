//! The SIMD fast path for parsing numbers: a sign, digits and a decimal mark, many cells at a time.
//!
//! Each cell's first 16 bytes become 15 digits and a power of ten, which an `f64` holds exactly.
//! Any other cell, and any value that this cannot round correctly, is left to the general path.

use std::ops::Range;

use fearless_simd::prelude::*;
use fearless_simd::{dispatch, i16x32, i32x16, u8x16, u8x64, u16x32};
use fearless_simd_macros::simd;

use super::cells::trim_padding;
use super::number::Parsed;
use crate::cpu;
use crate::schema::DType;
use crate::value::Number;

/// The most cells that are read at once.
pub(super) const BATCH_CELLS: usize = 64;

/// The power of ten that scales 15 digits, indexed by how many of them precede the decimal mark.
const DIVISORS: [f64; 16] =
    [1e15, 1e14, 1e13, 1e12, 1e11, 1e10, 1e9, 1e8, 1e7, 1e6, 1e5, 1e4, 1e3, 1e2, 1e1, 1e0];

/// For each position of the decimal mark, the shuffle that moves it to the front.
static MARK_FIRST: [[u8; 16]; 16] = {
    let (mut orders, mut at) = ([[0; 16]; 16], 0);
    while at < 256 {
        let (mark, byte) = (at / 16, at % 16);
        let from = if byte == 0 { mark } else { byte - (byte <= mark) as usize };
        orders[mark][byte] = from as u8;
        at += 1;
    }
    orders
};

/// From index `32 - len` on, the mask of a cell of `len` bytes.
static LENGTH_MASK: [u8; 48] = {
    let mut mask = [0; 48];
    *mask.first_chunk_mut().expect("it is longer") = [0xff; 32];
    mask
};

/// Scratch space for a batch of cells that are parsed together.
pub(super) struct NumberBatch {
    digits: [[u8; 16]; BATCH_CELLS],
    /// The numbers that each cell's first and last eight digits make.
    eights: [[i32; 2]; BATCH_CELLS],
    /// With the number's sign. NaN if the cell is left to the general path.
    divisors: [f64; BATCH_CELLS],
    /// 1 if the digits and divisor only approximate the number.
    is_inexact: [i32; BATCH_CELLS],
    wide: [f64; BATCH_CELLS],
}

impl Default for NumberBatch {
    fn default() -> Self {
        let (digits, eights, divisors) =
            ([[0; 16]; BATCH_CELLS], [[0; 2]; BATCH_CELLS], [1.0; BATCH_CELLS]);
        Self { digits, eights, divisors, is_inexact: [0; BATCH_CELLS], wide: [0.0; BATCH_CELLS] }
    }
}

impl NumberBatch {
    /// Loads `text[range]` as the batch's cell number `slot`.
    #[inline(always)]
    pub(super) fn load<S: Simd>(
        &mut self,
        simd: S,
        slot: usize,
        text: &[u8],
        range: Range<usize>,
        mark: u8,
    ) {
        if self.load_plain(simd, slot, text, range.clone(), mark) {
            return;
        }
        let mut bare = trim_padding(text, range);
        if let [b'"', .., b'"'] = text[bare.clone()] {
            bare = bare.start + 1..bare.end - 1;
        }
        let mut power = None;
        if let [.., b'e' | b'E', sign @ (b'+' | b'-'), tens @ b'0'..=b'1', ones @ b'0'..=b'9'] =
            text[bare.clone()]
            && let Some(&size) =
                DIVISORS.iter().nth_back(usize::from((tens - b'0') * 10 + (ones - b'0')))
        {
            (power, bare.end) = (Some(if sign == b'-' { size } else { 1.0 / size }), bare.end - 4);
        }
        if self.load_plain(simd, slot, text, bare, mark)
            && let Some(power) = power
        {
            (self.divisors[slot], self.is_inexact[slot]) = (self.divisors[slot] * power, 1);
        }
    }

    /// Leaves the batch's cell number `slot` to the general path.
    #[inline(always)]
    pub(super) fn defer(&mut self, slot: usize) {
        self.divisors[slot] = f64::NAN;
    }

    /// Fills `to` with the loaded cells as elements of `dtype`. `general` reads those that are left.
    pub(super) fn finish<T: Number, E>(
        &mut self,
        dtype: DType,
        to: &mut [T],
        mut general: impl FnMut(usize) -> Result<T, E>,
    ) -> Result<(), E> {
        if T::DTYPE == DType::F32 {
            if !dispatch!(cpu::level(), simd => to_f32s(simd, self, bytemuck::cast_slice_mut(to))) {
                for (slot, to) in to.iter_mut().enumerate().filter(|(_, to)| to.to_f32().is_nan()) {
                    *to = general(slot)?;
                }
            }
            return Ok(());
        }
        dispatch!(cpu::level(), simd => to_f64s(simd, self, to.len()));
        for (slot, (to, &wide)) in to.iter_mut().zip(&self.wide).enumerate() {
            *to = T::from_f64(wide);
            if to.to_f64() != wide || (dtype == DType::Bool && wide > 1.0) {
                let is_fraction = dtype.is_float() && wide.fract().abs() > 0.0;
                let rounded = Parsed::Decimal(wide, wide as f32).fit().filter(|_| is_fraction);
                *to = rounded.map_or_else(|| general(slot), Ok)?;
            }
        }
        Ok(())
    }

    /// Loads a cell that has no padding, quotes or exponent, and says whether it could.
    #[inline(always)]
    fn load_plain<S: Simd>(
        &mut self,
        simd: S,
        slot: usize,
        text: &[u8],
        range: Range<usize>,
        mark: u8,
    ) -> bool {
        let (slot, len) = (slot % BATCH_CELLS, range.end.wrapping_sub(range.start));
        let Some(window) = text.get(range.start..range.start + 32).filter(|_| len <= 32) else {
            self.defer(slot);
            return false;
        };
        let (bytes, mask) = (u8x16::from_slice(simd, &window[..16]), (1u64 << len) - 1);
        let (values, sign) = (bytes - b'0', u64::from(window[0] == b'-'));
        let (is_digit, marks) = (values.simd_le(9), bytes.simd_eq(mark).to_bitmask());
        let mut digits = is_digit.to_bitmask();
        if len > 16 {
            digits |= (u8x16::from_slice(simd, &window[16..]) - b'0').simd_le(9).to_bitmask() << 16;
        }
        // A whole number's mark is where it ends. A sign becomes a leading zero.
        let before_mark = (marks | !mask).trailing_zeros() as usize;
        if before_mark > 15 || mask & !digits & !(1 << before_mark) != sign || mask & digits == 0 {
            self.defer(slot);
            return false;
        }
        let values = is_digit.select(values, u8x16::splat(simd, 0))
            & u8x16::from_slice(simd, &LENGTH_MASK[32 - len..][..16]);
        self.digits[slot] = values
            .swizzle_dyn_within_blocks(u8x16::from_slice(simd, &MARK_FIRST[before_mark]))
            .into();
        self.divisors[slot] = f64::from_bits(DIVISORS[before_mark].to_bits() | sign << 63);
        self.is_inexact[slot] = i32::from(len > 16);
        true
    }

    /// Computes `eights` for the first `count` cells.
    #[inline(always)]
    fn combine_digits<S: Simd>(&mut self, simd: S, count: usize) {
        let groups = self.digits.as_chunks::<8>().0.iter().zip(self.eights.as_chunks_mut::<8>().0);
        for (digits, eights) in groups.take(count.div_ceil(8)) {
            let fours =
                simd.saturating_narrow_i32x16(fours(simd, &digits[..4]), fours(simd, &digits[4..]));
            join_pairs(simd, fours, 10_000).store_slice(eights.as_flattened_mut());
        }
    }
}

fn digits([high, low]: [i32; 2]) -> f64 {
    f64::from(high) * 1e8 + f64::from(low)
}

/// Fills `to` with the cells' values, or NaN where the rounding is uncertain. True if there is no
/// NaN.
#[simd]
fn to_f32s<S: Simd>(simd: S, batch: &mut NumberBatch, to: &mut [f32]) -> bool {
    batch.combine_digits(simd, to.len());
    let (cells, mut is_always_sure) =
        (batch.eights.iter().zip(&batch.is_inexact).zip(&batch.divisors), true);
    for (to, ((&eights, &is_inexact), divisor)) in to.iter_mut().zip(cells) {
        // The true value lies between these two, so if they round alike, so does it.
        let (digits, scale, error) = (digits(eights), 1.0 / divisor, 8.0 * f64::EPSILON);
        let low = (digits * (1.0 - error) * scale) as f32;
        let high = ((digits + f64::from(is_inexact)) * (1.0 + error) * scale) as f32;
        // A larger one may be an integer that was rounded.
        let is_sure = (low == high) & (low.abs() < 16_777_216.0);
        *to = if is_sure { low } else { f32::NAN };
        is_always_sure &= is_sure;
    }
    is_always_sure
}

/// Computes the first `count` cells' values, or NaN. Both operands of the division are exact.
#[simd]
fn to_f64s<S: Simd>(simd: S, batch: &mut NumberBatch, count: usize) {
    batch.combine_digits(simd, count);
    let cells = batch.eights.iter().zip(&batch.is_inexact).zip(&batch.divisors);
    for (to, ((&eights, &is_inexact), &divisor)) in batch.wide[..count].iter_mut().zip(cells) {
        *to = digits(eights) / if is_inexact == 0 { divisor } else { f64::NAN };
    }
}

/// The number that each four digits make, in four cells.
#[inline(always)]
fn fours<S: Simd>(simd: S, digits: &[[u8; 16]]) -> i32x16<S> {
    let pairs: u16x32<S> = u8x64::from_slice(simd, digits.as_flattened()).bitcast();
    join_pairs(simd, ((pairs * (10 << 8 | 1)) >> 8).bitcast(), 100)
}

/// The first of each pair times `weight`, plus the second.
#[inline(always)]
fn join_pairs<S: Simd>(simd: S, pairs: i16x32<S>, weight: i32) -> i32x16<S> {
    pairs.pairwise_dot_product(i32x16::splat(simd, 1 << 16 | weight).bitcast::<i16x32<S>>())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::random::{Purpose, Stream};

    /// What the fast path alone makes of a cell.
    fn read<T: Number>(cell: &str) -> Option<T> {
        let (text, mut batch, mut to) =
            (format!("{cell:.<60}"), NumberBatch::default(), [T::zeroed()]);
        dispatch!(cpu::level(), simd => batch.load(simd, 0, text.as_bytes(), 0..cell.len(), b'.'));
        batch.finish(T::DTYPE, &mut to, |_| Err(())).ok().map(|()| to[0])
    }

    #[test]
    fn whatever_any_vector_path_reads_is_what_the_standard_library_reads() {
        cpu::at_every_level(|| {
            let (mut random, mut taken) = (Stream::new(Purpose::Split, &[2]), 0);
            for _ in 0..10_000 {
                let (longest, mut cell) = ([4, 12, 36][random.below(3) as usize], String::new());
                let len = random.below(longest);
                let mut add =
                    |parts: &[&str]| cell += parts[random.below(parts.len() as u64) as usize];
                add(&["", "", "", "-", "-", "0.", "-1.", "."]);
                (0..len).for_each(|_| {
                    add(&["0", "0", "1", "2", "3", "4", "5", "6", "7", "8", "9", "00"])
                });
                add(&["", "", "", "", ".", ".5", "e-07", "E+15", "e+16", "-", "/", ":1", "é"]);
                if let Some(number) = read::<f32>(&cell) {
                    assert_eq!(cell.parse().map(f32::to_bits), Ok(number.to_bits()), "{cell}");
                    taken += 1;
                }
                if let Some(number) = read::<f64>(&cell) {
                    assert_eq!(cell.parse().map(f64::to_bits), Ok(number.to_bits()), "{cell}");
                }
                if let Some(number) = read::<i16>(&cell) {
                    assert_eq!(cell.parse(), Ok(f64::from(number)), "{cell}");
                }
            }
            assert!(taken > 3000, "only {taken} took the fast path");
        });
    }
}
