//! Dealing whole groups of rows into parts, so that each part gets its share of every class.

use std::cmp::Reverse;

use super::apportion;
use super::classes::Omit;
use super::keys::REMEDY;
use super::sort::{Entry, NullPlacement, sort_in_steps};
use crate::error::{Count, Result};
use crate::load::Dataset;
use crate::random::{Purpose, Stream};
use crate::{memory, progress};

/// The rows of a dataset by group, and their classes.
pub(super) struct Groups {
    /// The groups one after another, in the order of their values.
    rows: Vec<Entry>,
    /// Each row's class. It is empty if there is only one.
    class_of: Vec<u32>,
    class_rows: Vec<u64>,
}

impl Groups {
    pub(super) fn new(dataset: &Dataset, group: &str, stratify: Option<&str>) -> Result<Self> {
        let (mut class_of, mut class_rows) = (Vec::new(), vec![dataset.rows]);
        if let Some(column) = stratify {
            let classes = dataset.rows_by_class(column, Omit::Nothing)?;
            class_of = memory::zeroed(dataset.rows, "each row's class", REMEDY)?;
            class_rows = Vec::from_iter(classes.iter().map(|rows| rows.len() as u64));
            for (class, mut rows) in (0..).zip(classes) {
                progress::in_chunks(&mut rows, |rows| {
                    rows.iter().for_each(|&row| class_of[row as usize] = class);
                })?;
            }
        }
        let (mut rows, _) = dataset.entries(group, false, NullPlacement::AtStart)?;
        sort_in_steps(&mut rows)?;
        Ok(Self { rows, class_of, class_rows })
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &[Entry]> {
        self.rows.chunk_by(|a, b| a.value() == b.value())
    }

    /// Sets `counts` to the classes that a group has, in rising order, each with its number of rows.
    fn count(&self, group: &[Entry], counts: &mut Vec<(usize, f64)>, zeros: &mut [u64]) {
        counts.clear();
        if self.class_of.is_empty() {
            return counts.push((0, group.len() as f64));
        }
        for class in group.iter().map(|row| self.class_of[row.position() as usize] as usize) {
            counts.extend((zeros[class] == 0).then_some((class, 0.0)));
            zeros[class] += 1;
        }
        counts.sort_unstable_by_key(|count| count.0);
        counts.iter_mut().for_each(|it| it.1 = std::mem::take(&mut zeros[it.0]) as f64);
    }

    /// By how much a group raises the sum of squares of a part's shares of the classes, if the part
    /// `has` that many rows of each.
    fn cost(&self, counts: &[(usize, f64)], has: impl Fn(usize) -> f64) -> f64 {
        let each = counts.iter().map(|&(class, rows)| {
            let all = self.class_rows[class] as f64;
            rows * (2.0 * has(class) + rows) / (all * all)
        });
        each.sum()
    }

    /// Each row's part, by rule O8a of format-spec.md.
    ///
    /// The weightiest groups go first, which leaves the small ones to even the parts out. Weights
    /// are blurred, or the seed would matter only among groups of one size.
    pub(super) fn deal(&self, fractions: &[f64], seed: u64) -> Result<Vec<u32>> {
        let (rows, classes) = (self.rows.len() as u64, self.class_rows.len());
        let what = format!("dealing the groups of {}", Count(rows, "row"));
        let (mut counts, mut zeros) = (Vec::new(), vec![0; classes]);
        let (mut order, mut start) = (Vec::new(), 0);
        let mut random = Stream::new(Purpose::GroupSplit, &[seed]);
        for group in self.iter() {
            self.count(group, &mut counts, &mut zeros);
            let weight = self.cost(&counts, |_| 0.0) * (1.0 + random.unit());
            // The bits of positive floats compare as the floats do.
            memory::push(
                &mut order,
                (Reverse(weight.to_bits()), start, group.len()),
                &what,
                REMEDY,
            )?;
            start += group.len();
            if order.len() % 256 == 0 {
                progress::check()?;
            }
        }
        sort_in_steps(&mut order)?;

        let (due, mut sizes) = (apportion(rows, fractions), vec![0; fractions.len()]);
        let cells = (fractions.len() as u64).saturating_mul(classes as u64);
        let mut has = memory::zeroed::<f64>(cells, &what, REMEDY)?;
        let mut part_of = memory::zeroed::<u32>(rows, &what, REMEDY)?;
        for (done, (_, start, len)) in order.into_iter().enumerate() {
            if done % 256 == 0 {
                progress::check()?;
            }
            let group = &self.rows[start..][..len];
            self.count(group, &mut counts, &mut zeros);
            let open = (0..fractions.len()).filter(|&part| sizes[part] < due[part]);
            let part = open.min_by_key(|&part| {
                let cost = self.cost(&counts, |class| has[part * classes + class]);
                [cost, sizes[part] as f64].map(|it| (it / fractions[part]).to_bits())
            });
            let part = part.expect("rows are left, so some part has fewer than its due");
            counts.iter().for_each(|&(class, rows)| has[part * classes + class] += rows);
            group.iter().for_each(|row| part_of[row.position() as usize] = part as u32);
            sizes[part] += len as u64;
        }
        Ok(part_of)
    }
}
