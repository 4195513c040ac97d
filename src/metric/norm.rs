//! The mean size of the rows.

use fearless_simd::prelude::*;
use fearless_simd::{dispatch, f64x8};
use fearless_simd_macros::simd;

use super::Metric;
use super::labels::Labels;
use super::options::{accumulate, metric, require};
use super::total::{Mean, Tiles, Total, total};
use super::vectors::{Scratch, Vectors, squeezed};
use crate::cpu;
use crate::error::Result;
use crate::value::Tensor;

metric! {
    /// The mean over rows of each row's norm.
    ///
    /// It needs no labels. If they are given, an ignored one leaves out the elements that it
    /// labels, and a row with none left is not counted.
    Norm(Mean, ignore_index = Some(-100)) {
        /// 1 for the sum of magnitudes, or 2 (the default) for the Euclidean length.
        ord: u32 = 2,
        /// Takes the norm of each vector along this axis, instead of each whole row's.
        #[setters(into)]
        axis: Option<isize> = None,
    }
}

impl Norm {
    fn check(&self) -> Result<()> {
        require(matches!(self.ord, 1 | 2), "ord must be 1 or 2")
    }

    fn score(&self, rows: &Tensor<'_>, labels: Option<&Tensor<'_>>) -> Result<Mean> {
        let shape = rows.shape();
        let (vectors, positions) = match self.axis {
            Some(axis) => Vectors::along(rows, axis)?,
            None => (Vectors::runs(rows, shape.iter().skip(1).product())?, vec![rows.len()]),
        };
        let labels = labels.map(|labels| Labels::new(Some(labels), self.ignore())).transpose()?;
        let marks = labels.map(|labels| {
            let theirs = squeezed(labels.tensor.shape());
            if labels.has_shape(&positions) {
                Vectors::runs(labels.tensor, 1)
            } else if labels.has_shape(shape) {
                Ok(vectors.of(labels.tensor))
            } else if self.axis.is_none() && squeezed(shape).starts_with(&theirs) {
                Vectors::runs(labels.tensor, theirs[1..].iter().product())
            } else {
                Err(labels.wrong_shape(format!("{positions:?} or {shape:?}, or no labels")))
            }
        });
        let marks = labels.zip(marks.transpose()?);
        total(vectors.positions(), vectors.width, |tiles| Ok(self.mean(&vectors, marks, tiles)))
    }

    /// `marks` has labels for each vector, each of which covers an equal part of it.
    fn mean(
        &self,
        vectors: &Vectors<'_>,
        marks: Option<(Labels<'_>, Vectors<'_>)>,
        tiles: Tiles,
    ) -> Mean {
        let squared = self.ord == 2;
        let norm = |sum: f64| if squared { sum.sqrt() } else { sum };
        let (mut mean, mut sums) = (Mean::default(), Vec::new());
        let (mut scratch, mut label_scratch) = (Scratch::new(), Scratch::new());
        for tile in tiles {
            let rows = vectors.floats(tile.clone(), &mut scratch);
            let masked = marks.as_ref().and_then(|(labels, marks)| {
                let values = marks.doubles(tile.clone(), &mut label_scratch);
                let any = values.iter().any(|&label| labels.ignore.skips(label));
                any.then_some((labels.ignore, values, marks.width))
            });
            let parts = masked.map_or(1, |(_, _, parts)| parts);
            sums.resize(tile.len() * parts, 0.0);
            rows.magnitudes(vectors.width / parts, squared, &mut sums);
            let Some((ignore, labels, _)) = masked else {
                let sum = dispatch!(cpu::level(), simd => sum_of_norms(simd, &mut sums, squared));
                mean.absorb(&Mean { sum, count: tile.len() as u64 });
                continue;
            };
            for (sums, labels) in sums.chunks(parts).zip(labels.chunks(parts)) {
                let kept = sums.iter().zip(labels).filter(|(_, label)| !ignore.skips(**label));
                if let Some(sum) = kept.map(|(sum, _)| *sum).reduce(|a, b| a + b) {
                    mean.push(norm(sum));
                }
            }
        }
        mean
    }
}

#[simd]
fn sum_of_norms<S: Simd>(simd: S, sums: &mut Vec<f64>, squared: bool) -> f64 {
    let mut total = f64x8::splat(simd, 0.0);
    sums.resize(sums.len().next_multiple_of(total.len()), 0.0);
    for sums in sums.as_chunks().0 {
        let sums = f64x8::load_array_ref(simd, sums);
        total += if squared { sums.sqrt() } else { sums };
    }
    total.reduce_sum()
}

impl Metric for Norm {
    type Output = f64;

    accumulate!();

    fn compute(&self) -> f64 {
        self.total.get()
    }

    fn values(&self) -> Vec<(String, f64)> {
        vec![(format!("l{}_norm", self.ord), self.compute())]
    }
}
