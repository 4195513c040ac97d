//! The CRC-32 of a block that is not yet in the processor's cache.

use super::{CACHE_LINE, prefetch};

/// Prefetching this much of a block starts the hardware prefetcher.
const LEAD_BYTES: usize = 8 * CACHE_LINE;

/// A block's CRC-32. The hardware prefetcher stops at each page boundary, so `next` is prefetched
/// meanwhile.
pub(crate) fn crc32(block: &[u8], next: &[u8]) -> u32 {
    // With VPCLMULQDQ, crc32fast is faster.
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("pclmulqdq")
        && !is_x86_feature_detected!("vpclmulqdq")
        && let ([first, rest @ ..], []) = block.as_chunks()
    {
        #[allow(unsafe_code)]
        // SAFETY: the processor has PCLMULQDQ, the only feature that `folded` needs.
        return unsafe { folded(first, rest, next) };
    }
    prefetch(&next[..next.len().min(LEAD_BYTES)]);
    crc32fast::hash(block)
}

/// Folds the cache lines into one with the same CRC by carry-less multiplication, and prefetches a
/// line of `next` at each step, which no library's loop allows.
#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "pclmulqdq")]
fn folded(first: &[u8; CACHE_LINE], rest: &[[u8; CACHE_LINE]], next: &[u8]) -> u32 {
    use std::arch::x86_64::{__m128i, _mm_clmulepi64_si128 as clmul, _mm_xor_si128 as xor};

    use bytemuck::cast;

    // x^544 and x^480 modulo the polynomial, reflected: they move each half on by 512 bits.
    let powers: __m128i = cast([0x1_5444_2bd4u64, 0x1_c6e4_1596]);
    let mut sums: [__m128i; 4] = cast(*first);
    sums[0] = xor(sums[0], cast([u32::MAX, 0, 0, 0]));
    super::prefetch_stream(next.as_ptr());
    for (at, &line) in (1..).zip(rest) {
        super::prefetch_stream(next.as_ptr().wrapping_add(next.len().min(at * CACHE_LINE)));
        for (sum, bytes) in sums.iter_mut().zip(cast::<_, [__m128i; 4]>(line)) {
            *sum = xor(xor(bytes, clmul::<0x00>(*sum, powers)), clmul::<0x11>(*sum, powers));
        }
    }
    // The usual initial value is in the sums already, and this one cancels crc32fast's own.
    let mut hasher = crc32fast::Hasher::new_with_initial(u32::MAX);
    hasher.update(bytemuck::bytes_of(&sums));
    hasher.finalize()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_block_gets_the_standard_crc() {
        let bytes = Vec::from_iter((0..9000u32).map(|at| (at.wrapping_mul(at) >> 5) as u8));
        assert_eq!(crc32(b"123456789", &[]), 0xcbf4_3926);
        for len in (0..300).chain([4095, 4096, 8192]) {
            let (block, next) = bytes[len % 5..].split_at(len);
            for next in [next, &[]] {
                assert_eq!(crc32(block, next), crc32fast::hash(block), "{len} bytes");
            }
        }
    }
}
