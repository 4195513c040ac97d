//! Element-wise functions, written without branches so that they vectorise.

use std::f64::consts::{FRAC_1_SQRT_2, LN_2};

use fearless_simd::{Simd, dispatch};
use fearless_simd_macros::simd;

use crate::cpu;

pub(crate) fn square_roots(values: &mut [f64]) {
    #[simd]
    fn run<S: Simd>(_: S, values: &mut [f64]) {
        values.iter_mut().for_each(|x| *x = x.sqrt());
    }
    dispatch!(cpu::level(), simd => run(simd, values));
}

/// Replaces each `x`, which is NaN or else finite and not negative, by `ln(1 + x)`.
pub(crate) fn ln_1p(values: &mut [f64]) {
    const FRACTION_BITS: u32 = f64::MANTISSA_DIGITS - 1;
    #[simd]
    fn run<S: Simd>(_: S, values: &mut [f64]) {
        for x in values {
            // 1 + x = 2^power * (1 + rest), with 1 + rest between √½ and √2.
            let bits = (1.0 + *x).to_bits();
            let power = bits.wrapping_sub(FRAC_1_SQRT_2.to_bits()) >> FRACTION_BITS;
            let scaled = f64::from_bits(bits.wrapping_sub(power << FRACTION_BITS));
            let rest = if (power == 0) | x.is_nan() { *x } else { scaled - 1.0 };
            // ln(1 + rest) = 2 atanh(s), whose series needs ten terms there.
            let s = rest / (2.0 + rest);
            let (square, mut series) = (s * s, 0.0);
            for n in [17.0, 13.0, 9.0, 5.0, 1.0] {
                series = series * (square * square) + (2.0 / n + square * (2.0 / (n + 2.0)));
            }
            *x = f64::from(power as i32) * LN_2 + s * series;
        }
    }
    dispatch!(cpu::level(), simd => run(simd, values));
}
