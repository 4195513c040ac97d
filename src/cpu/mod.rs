//! Processor features: vector instructions, chosen at run time, and prefetching.

mod crc;
mod stream;

pub(crate) use crc::crc32;
use fearless_simd::Level;
pub(crate) use stream::{STREAM_UNIT, Streamer, with_streaming};

pub(crate) const CACHE_LINE: usize = 64;

/// Keeps a value that threads write away from its neighbours. Processors fetch lines in pairs.
#[derive(Default)]
#[repr(align(128))]
pub(crate) struct OwnLine<T>(pub(crate) T);

/// The widest vector instructions that this processor has.
#[inline]
pub(crate) fn level() -> Level {
    #[cfg(test)]
    if let Some(level) = FORCED.get() {
        return level;
    }
    Level::new()
}

/// Prefetches `bytes` into the processor's cache.
#[inline(always)]
pub(crate) fn prefetch(bytes: &[u8]) {
    // The number of iterations depends only on the length, so rows of one size never mispredict.
    for at in (0..bytes.len()).step_by(CACHE_LINE) {
        prefetch_line(bytes.as_ptr().wrapping_add(at));
    }
    prefetch_line(bytes.as_ptr().wrapping_add(bytes.len().saturating_sub(1)));
}

/// Prefetches a line of a random access into L2, which allows more outstanding misses than L1.
#[inline(always)]
pub(crate) fn prefetch_line(address: *const u8) {
    prefetch_into::<false>(address);
}

/// Prefetches into L1 a line of a sequential read that is about to be used.
#[inline(always)]
pub(crate) fn prefetch_stream(address: *const u8) {
    prefetch_into::<true>(address);
}

#[inline(always)]
#[allow(unsafe_code, unused_variables)]
fn prefetch_into<const FIRST_LEVEL: bool>(address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch reads nothing and cannot fault, and every x86-64 processor has it.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _MM_HINT_T1, _mm_prefetch};
        match FIRST_LEVEL {
            true => _mm_prefetch::<_MM_HINT_T0>(address.cast()),
            false => _mm_prefetch::<_MM_HINT_T1>(address.cast()),
        }
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch reads nothing and cannot fault.
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
}

#[cfg(test)]
thread_local!(static FORCED: std::cell::Cell<Option<Level>> = const { std::cell::Cell::new(None) });

/// Runs `test` once for each instruction set of this processor, with [`level`] returning it.
#[cfg(test)]
pub(crate) fn at_every_level(mut test: impl FnMut()) {
    let best = Level::new();
    let levels = [
        Some(Level::baseline()),
        #[cfg(target_arch = "x86_64")]
        best.as_sse4_2().map(Level::Sse4_2),
        #[cfg(target_arch = "x86_64")]
        best.as_avx2().map(Level::Avx2),
        Some(best),
    ];
    for level in levels.into_iter().flatten() {
        FORCED.set(Some(level));
        test();
    }
    FORCED.set(None);
}
