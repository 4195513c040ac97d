//! Further passes over every number of a column, once its ranges are known.

use std::ops::Range;

use crate::error::Result;
use crate::load::{Batch, Dataset};
use crate::metric::reduce_in_order;
use crate::ops::present_runs;
use crate::progress::{self, Progress};
use crate::schema::{Channels, Column, with_number};
use crate::value::{Number, Value};

/// Each thread has its own bins, and fewer threads are used than would exceed this.
const ALL_BINS_BYTES: usize = 256 << 20;

/// The column to read.
#[derive(Clone, Copy)]
pub(super) struct Source<'a> {
    /// A view of that column alone.
    pub(super) view: &'a Dataset,
    pub(super) segments: &'a [Range<u64>],
    pub(super) channels: Channels,
    /// For a sparse column, how many zeros of each channel are not stored.
    pub(super) zeros: &'a [u64],
    pub(super) progress: &'a Progress,
}

/// What one pass finds. The order of the values must not show in it.
pub(super) trait Binning: Sync {
    type Bin: Copy + Send;
    const STAGE: &'static str;

    fn bins(&self) -> usize;
    fn empty(&self) -> Result<Vec<Self::Bin>>;
    /// Counts a value this many times.
    fn add(&self, bins: &mut [Self::Bin], channel: usize, value: f64, count: u64);
    fn merge(ours: &mut Self::Bin, theirs: Self::Bin);
}

impl Source<'_> {
    /// Reads the whole column, on the current pool.
    pub(super) fn count<B: Binning>(&self, binning: &B) -> Result<Vec<B::Bin>> {
        let Self { view, segments, zeros, progress, .. } = *self;
        let affordable = ALL_BINS_BYTES / binning.bins().saturating_mul(size_of::<B::Bin>());
        let parts = rayon::current_num_threads().min(segments.len()).min(affordable).max(1);
        progress.begin(B::STAGE, view.len());
        let part = |at: usize| {
            let mut bins = binning.empty()?;
            for segment in segments.iter().skip(at).step_by(parts) {
                for rows in view.pieces(segment.clone())? {
                    self.add_batch(binning, &mut bins, &view.slice(rows)?, &view.columns()[0])?;
                }
                progress.advance(segment.end - segment.start)?;
            }
            Ok(bins)
        };
        let merge = |ours: &mut Vec<B::Bin>, theirs: &Vec<B::Bin>| {
            ours.iter_mut().zip(theirs).for_each(|(ours, theirs)| B::merge(ours, *theirs));
            Ok(())
        };
        let mut bins = reduce_in_order(parts, part, merge)?;
        for (channel, &count) in zeros.iter().enumerate().filter(|(_, count)| **count > 0) {
            binning.add(&mut bins, channel, 0.0, count);
        }
        Ok(bins)
    }

    fn add_rows<B: Binning, T: Number>(
        &self,
        binning: &B,
        bins: &mut [B::Bin],
        values: &[T],
    ) -> Result<()> {
        let Channels { count, run } = self.channels;
        let (mut channel, mut left) = (0, run);
        for block in values.chunks(1 << 16) {
            progress::check()?;
            for value in block {
                binning.add(bins, channel, value.to_f64(), 1);
                left -= 1;
                if left == 0 {
                    (channel, left) = (if channel + 1 == count { 0 } else { channel + 1 }, run);
                }
            }
        }
        Ok(())
    }

    fn add_batch<B: Binning>(
        &self,
        binning: &B,
        bins: &mut [B::Bin],
        batch: &Batch,
        column: &Column,
    ) -> Result<()> {
        let (value, size) = (batch.get(&column.name)?, column.item_elements());
        for slots in present_runs(batch.len(), batch.nulls(&column.name)?) {
            match value {
                Value::Tensor(tensor) => with_number!(column.dtype, T => {
                    self.add_rows(binning, bins, &tensor.buffer.cast::<T>()[slots.start * size..slots.end * size])?;
                }),
                Value::Ragged(ragged) => with_number!(column.dtype, T => {
                    let start = |slot: usize| ragged.offsets[slot] as usize * size;
                    let values = ragged.values.buffer.cast::<T>();
                    self.add_rows(binning, bins, &values[start(slots.start)..start(slots.end)])?;
                }),
                Value::Sparse(sparse) => with_number!(column.dtype, T => {
                    let entries = sparse.indptr[slots.start] as usize..sparse.indptr[slots.end] as usize;
                    let indices = &sparse.indices.buffer.cast::<u32>()[entries.clone()];
                    for (&index, value) in indices.iter().zip(&sparse.data.buffer.cast::<T>()[entries]) {
                        let channel = (self.channels.count - 1).min(index as usize);
                        binning.add(bins, channel, value.to_f64(), 1);
                    }
                }),
                #[cfg(feature = "image")]
                Value::Bytes(blobs) => {
                    use crate::decode::{Color, pixels};
                    for bytes in slots.filter_map(|slot| blobs.get(slot)) {
                        if let Ok(image) = pixels(bytes, Some(Color::Rgb), false) {
                            self.add_rows(binning, bins, &image.data[..])?;
                        }
                    }
                }
                _ => {}
            }
        }
        Ok(())
    }
}
