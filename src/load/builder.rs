//! Making a batch from its rows: the gather, the transforms, and filler for bad rows.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::Dataset;
use super::batch::{Batch, Indices};
use super::dataset::batch_bytes;
use super::filler::Filler;
use crate::error::{Count, Error, Result};
use crate::memory;
use crate::random::Draws;
use crate::schema::{Kind, Schema, SharedColumn};
use crate::table::{Held, Scratch};
use crate::transform::{Pipeline, Transform};
use crate::value::{BadRow, Buffer, Cells, Pool, Value};

/// Each column's rows, and which of them are null.
type Values = Vec<(Value, Vec<bool>)>;

/// How one column of a batch is made.
struct Output {
    /// The dataset's column that it is made from.
    source: usize,
    pipeline: Pipeline,
    pool: Pool,
}

pub(super) struct BatchBuilder {
    dataset: Dataset,
    /// The dataset's columns after the transforms, and then the masks of those that are padded.
    pub(super) columns: Arc<Schema>,
    outputs: Vec<Output>,
    /// The most rows for which there has been memory. Later batches reuse it.
    largest: AtomicU64,
}

impl Output {
    /// Its value for the cells of `rows`, and which of them are null.
    fn value(
        &self,
        cells: &Cells<'_>,
        rows: &[u64],
        draws: Draws<'_>,
        bad: Option<&mut Vec<BadRow>>,
    ) -> Result<(Value, Vec<bool>)> {
        let column = self.pipeline.output();
        let value = self.pipeline.run(cells, draws, &self.pool, bad)?;
        let value = value.map_err(|bad| Error::row(&column.name, rows[bad.slot], bad.problem))?;
        let mut nulls = if column.nullable { cells.nulls.clone() } else { Vec::new() };
        nulls.resize(if column.nullable { rows.len() } else { 0 }, false);
        Ok((value, nulls))
    }
}

impl BatchBuilder {
    /// `batches` is how many may exist at once.
    pub(super) fn new(
        dataset: &Dataset,
        transforms: &BTreeMap<String, Vec<Transform>>,
        batches: usize,
    ) -> Result<Self> {
        transforms.keys().try_for_each(|name| dataset.columns.position(name).map(drop))?;
        let (mut pipelines, mut masks) = (Vec::new(), Vec::new());
        for (source, column) in dataset.columns.iter().enumerate() {
            let steps = transforms.get(&column.name).map_or(&[][..], Vec::as_slice);
            let pipeline = Pipeline::compile(column, steps)?;
            if let Some(mask) = pipeline.mask()? {
                let name = &mask.output().name;
                if dataset.columns.names().find(name).is_some() {
                    return Err(Error::usage(format!(
                        "the mask of {:?} cannot be named {name:?}, since a column is; give it \
                         another name, or leave that column out with select",
                        column.name
                    )));
                }
                masks.push((source, mask));
            }
            pipelines.push((source, pipeline));
        }
        let (mut outputs, mut columns) = (Vec::new(), Vec::new());
        for (source, pipeline) in pipelines.into_iter().chain(masks) {
            let column = &dataset.columns.shared()[source];
            let [fields, classes] = pipeline.keeps_names();
            columns.push(Arc::new(SharedColumn {
                bare: pipeline.output().clone(),
                fields: if fields { column.fields.clone() } else { Arc::default() },
                classes: if classes { column.classes.clone() } else { Arc::default() },
                is_added: column.is_added,
            }));
            // A column has up to two buffers.
            outputs.push(Output { source, pipeline, pool: Pool::new(2 * batches) });
        }
        let (dataset, columns) = (dataset.clone(), Schema::new(columns));
        let masks = &columns.names()[dataset.columns.len()..];
        if let Some(at) = (1..masks.len()).find(|&at| masks[..at].contains(&masks[at])) {
            let name = &masks[at];
            return Err(Error::usage(format!("two masks are named {name:?}; ask for it once")));
        }
        Ok(Self { dataset, columns, outputs, largest: 0.into() })
    }

    /// About how much memory making a batch of this many rows takes.
    pub(super) fn mean_bytes(&self, rows: u64) -> u64 {
        let stored = (rows as f64 * self.dataset.row_bytes()) as u64;
        self.least_bytes(rows).max(stored)
    }

    fn least_bytes(&self, rows: u64) -> u64 {
        batch_bytes(self.columns.iter(), rows, self.columns.len())
    }

    /// Fails unless there is memory for a batch of this many rows.
    pub(super) fn require_room(&self, rows: u64, remedy: &str) -> Result<()> {
        if rows > self.largest.load(Relaxed) {
            let bytes = self.least_bytes(rows);
            self.dataset.confirm_huge_shapes(bytes / rows)?;
            memory::require(bytes, format_args!("a batch of {}", Count(rows, "row")), remedy)?;
            self.largest.fetch_max(rows, Relaxed);
        }
        Ok(())
    }

    /// The batch of these rows, of which the last `pad` are filler. A bad row is an error.
    pub(super) fn exact(
        &self,
        rows: Vec<u64>,
        pad: usize,
        draws: Draws<'_>,
        held: Option<&Arc<Held>>,
    ) -> Result<Batch> {
        let values = self.values(&rows, draws, held, None)?;
        Ok(self.batch(values, rows, pad))
    }

    /// The same, but each bad row makes way for filler. `row_at` gives a filler position's row.
    ///
    /// Other rows could be longer, so a batch that `has_budget` repeats its own. If it has no good
    /// one, it becomes a single row of filler.
    pub(super) fn padded(
        &self,
        rows: Vec<u64>,
        pad: usize,
        draws: Draws<'_>,
        held: Option<&Arc<Held>>,
        (filler, row_at): (&Filler, impl Fn(u64) -> u64),
        has_budget: bool,
    ) -> Result<Batch> {
        let (size, mut bad) = (rows.len(), Vec::new());
        let values = self.values(&rows, draws, held, Some(&mut bad))?;
        if bad.is_empty() {
            return Ok(self.batch(values, rows, pad));
        }
        let mut is_kept = vec![true; size];
        bad.iter().for_each(|row| is_kept[row.slot] = false);
        let kept = Vec::from_iter((0..size).filter(|&slot| is_kept[slot]));
        let pad = size - kept.partition_point(|&slot| slot < size - pad);
        let is_good = |position| {
            let (draws, mut bad) = (Draws { positions: &[position], ..draws }, Vec::new());
            self.values(&[row_at(position)], draws, None, Some(&mut bad)).map(|_| bad.is_empty())
        };
        let (count, pad) = match has_budget {
            false => (size - kept.len(), pad),
            true if kept.is_empty() => (1, 1),
            true => (0, pad),
        };
        let found = filler.positions(draws.epoch, self.dataset.rows, size, count, is_good)?;

        // Images of another size cannot join the batch. One image can be repeated, and failing
        // that the batch's own rows can.
        for positions in [&found[..], &found[..found.len().min(1)]] {
            let theirs = Vec::from_iter(positions.iter().map(|&position| row_at(position)));
            let filler = match self.values(&theirs, Draws { positions, ..draws }, None, None) {
                Ok(filler) if !theirs.is_empty() => filler,
                Ok(_) | Err(Error::Usage { .. }) => continue,
                Err(error) => return Err(error),
            };
            let slots = Vec::from_iter((0..theirs.len()).cycle().take(count));
            let rows = kept.iter().map(|&slot| rows[slot]);
            let rows = Vec::from_iter(rows.chain(slots.iter().map(|&slot| theirs[slot])));
            if let Some(values) = self.splice(&[(&values, &kept), (&filler, &slots)], &rows)? {
                return Ok(self.batch(values, rows, pad));
            }
        }
        let slots = Vec::from_iter(kept.iter().copied().cycle().take(size));
        let repeated = Vec::from_iter(slots.iter().map(|&slot| rows[slot]));
        match self.splice(&[(&values, &slots)], &repeated)?.filter(|_| !kept.is_empty()) {
            Some(values) => Ok(self.batch(values, repeated, pad)),
            // No row is good, and this names the first.
            None => self.exact(rows, pad, draws, held),
        }
    }

    fn batch(&self, values: Values, rows: Vec<u64>, pad: usize) -> Batch {
        Batch { columns: self.columns.clone(), values, indices: Indices::List(rows), pad }
    }

    /// With a list for them, bad rows are added to it, and their values mean nothing.
    fn values(
        &self,
        rows: &[u64],
        draws: Draws<'_>,
        held: Option<&Arc<Held>>,
        mut bad: Option<&mut Vec<BadRow>>,
    ) -> Result<Values> {
        let scratch = Scratch::over(held.cloned());
        let all: Vec<usize> = (0..self.dataset.columns.len()).collect();
        let cells = self.dataset.gather(&all, rows, &scratch)?;
        let outputs = self.outputs.iter();
        outputs.map(|it| it.value(&cells[it.source], rows, draws, bad.as_deref_mut())).collect()
    }

    /// Joins the rows at some slots of each part, which are `rows`, unless their shapes differ.
    fn splice(&self, parts: &[(&Values, &[usize])], rows: &[u64]) -> Result<Option<Values>> {
        let mut spliced = Vec::new();
        for (at, output @ Output { source, pipeline, pool }) in self.outputs.iter().enumerate() {
            if pipeline.pads() {
                // The rows that came and went may have changed the length.
                let (scratch, draws) =
                    (Scratch::default(), Draws { seed: 0, epoch: 0, positions: &[] });
                let cells = self.dataset.gather(&[*source], rows, &scratch)?;
                spliced.push(output.value(&cells[0], rows, draws, None)?);
                continue;
            }
            let (mut column, mut is_shaped) = (self.columns[at].clone(), false);
            let zeros;
            let mut cells = Cells::default();
            for (values, slots) in parts {
                let (value, nulls) = &values[at];
                let some = Cells { nulls: nulls.clone(), ..value.cells() }.select(slots);
                if let Value::Tensor(tensor) = value {
                    // Null images take the size of the others.
                    let has_shape = some.nulls.iter().filter(|&&null| null).count() < slots.len();
                    if !is_shaped {
                        (column.shape, is_shaped) = (tensor.shape()[1..].to_vec(), has_shape);
                    } else if has_shape && column.shape != tensor.shape()[1..] {
                        return Ok(None);
                    }
                }
                cells.append(some);
            }
            if column.kind == Kind::Tensor && cells.nulls.contains(&true) {
                zeros = Buffer::zeroed(column.item_bytes())?;
                let rows = cells.values.iter_mut().zip(&cells.nulls);
                rows.filter(|(_, null)| **null).for_each(|(cell, _)| *cell = &zeros);
            }
            let Ok(value) = cells.pack(&column, pool)?.into_value(&column) else { return Ok(None) };
            spliced.push((value, cells.nulls));
        }
        Ok(Some(spliced))
    }
}
