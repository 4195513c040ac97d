//! Accumulates the statistics of some rows, for each kind of column.

use std::collections::BTreeMap;
use std::ops::Range;

use super::{ClassCount, FlaggedRows, Stats};
use crate::error::{Error, Result};
use crate::load::{Batch, Dataset};
use crate::metric::{Moments, Piecewise, add_to_channels};
use crate::ops::present_runs;
use crate::schema::{Channels, Column, Kind, with_number};
use crate::value::{Number, Sparse, Value};

const LISTED_ROWS: usize = 100;
/// A wider row, such as one of hashed features, is summarised as one channel.
const MAX_CHANNELS: usize = 1 << 21;
/// A label with more distinct values than this is not counted as classes.
const MAX_LABEL_CLASSES: usize = 1 << 20;
/// Likewise for any other column of integers.
const MAX_OTHER_CLASSES: usize = 256;
const RGB: [&str; 3] = ["red", "green", "blue"];

/// Which statistics are collected for one column.
pub(super) struct StatsSpec<'a> {
    column: &'a Column,
    pub(super) channels: Channels,
    range: (f64, f64),
    /// 0 if the column cannot hold class ids.
    max_classes: usize,
}

impl<'a> StatsSpec<'a> {
    pub(super) fn new(column: &'a Column, range: Option<(f64, f64)>) -> Result<Self> {
        if let Some((low, high)) = range.filter(|(low, high)| !(..=*high).contains(low)) {
            return Err(Error::usage(format!("the range from {low} to {high} holds nothing")));
        }
        if column.image && !cfg!(feature = "image") {
            return Err(Error::usage("statistics of encoded images need the feature `image`"));
        }
        let channels = match column.kind {
            _ if column.image => Channels { count: RGB.len(), run: 1 },
            Kind::Text | Kind::Bytes | Kind::Nested => Channels { count: 0, run: 1 },
            _ if column.channels().count > MAX_CHANNELS => Channels { count: 1, run: 1 },
            _ => column.channels(),
        };
        let is_label = column.name == "label" || !column.classes.is_empty();
        let max_classes = match column.kind {
            _ if column.item_elements() > 1 => 0,
            Kind::Tensor | Kind::Ragged if is_label => MAX_LABEL_CLASSES.max(column.classes.len()),
            Kind::Tensor if !column.dtype.is_float() => MAX_OTHER_CLASSES,
            _ => 0,
        };
        let range = range.unwrap_or(match column.classes.len() {
            0 => (f64::MIN, f64::MAX),
            classes => (0.0, (classes - 1) as f64),
        });
        Ok(Self { column, channels, range, max_classes })
    }

    pub(super) fn accumulator_bytes(&self) -> usize {
        self.channels.count * size_of::<Moments>()
    }

    fn excludes(&self, value: f64) -> bool {
        value < self.range.0 || value > self.range.1
    }
}

impl FlaggedRows {
    fn flag_if(&mut self, flagged: bool, row: u64) {
        self.count += u64::from(flagged);
        if flagged && self.first.len() < LISTED_ROWS {
            self.first.push(row);
        }
    }

    fn merge(&mut self, later: &Self) {
        self.count += later.count;
        self.first.extend(later.first.iter().take(LISTED_ROWS - self.first.len()));
    }
}

pub(super) struct StatsAccumulator<'a> {
    spec: &'a StatsSpec<'a>,
    moments: Vec<Moments>,
    /// Present while a segment of lists is read in pieces.
    piecewise: Option<Piecewise>,
    /// `None` once the values have turned out not to be class ids.
    classes: Option<BTreeMap<i64, u64>>,
    null: FlaggedRows,
    blank: FlaggedRows,
    out_of_range: FlaggedRows,
    undecodable: FlaggedRows,
}

impl<'a> StatsAccumulator<'a> {
    pub(super) fn new(spec: &'a StatsSpec<'a>) -> Self {
        Self {
            spec,
            moments: vec![Moments::default(); spec.channels.count],
            piecewise: None,
            classes: (spec.max_classes > 0).then(BTreeMap::new),
            null: FlaggedRows::default(),
            blank: FlaggedRows::default(),
            out_of_range: FlaggedRows::default(),
            undecodable: FlaggedRows::default(),
        }
    }

    /// Counts one segment of a view of the one column. How it is cut does not show in the result.
    pub(super) fn add_segment(&mut self, view: &Dataset, rows: Range<u64>) -> Result<()> {
        let pieces = view.pieces(rows)?;
        let is_cut = pieces.len() > 1 && self.spec.column.kind == Kind::Ragged;
        self.piecewise = is_cut.then(Piecewise::default);
        pieces.into_iter().try_for_each(|rows| self.add(&view.slice(rows.clone())?, rows.start))?;
        self.end_run();
        Ok(())
    }

    /// Ends a run of rows that are not null.
    fn end_run(&mut self) {
        if let Some(piecewise) = &mut self.piecewise {
            piecewise.finish(&mut self.moments, self.spec.channels);
        }
    }

    /// Counts a batch that starts at row `first`.
    fn add(&mut self, batch: &Batch, first: u64) -> Result<()> {
        let name = &self.spec.column.name;
        let (value, nulls) = (batch.get(name)?, batch.nulls(name)?);
        for (row, &is_null) in (first..).zip(nulls.unwrap_or_default()) {
            self.null.flag_if(is_null, row);
        }
        for slots in present_runs(batch.len(), nulls) {
            if slots.start > 0 {
                self.end_run();
            }
            self.add_present(value, slots, first)?;
        }
        if nulls.is_some_and(|nulls| nulls.last() == Some(&true)) {
            self.end_run();
        }
        Ok(())
    }

    fn add_present(&mut self, value: &Value, slots: Range<usize>, first: u64) -> Result<()> {
        let (column, first) = (self.spec.column, first + slots.start as u64);
        let size = column.item_elements();
        match value {
            Value::Tensor(tensor) => with_number!(column.dtype, T => {
                let values = &tensor.buffer.cast::<T>()[slots.start * size..slots.end * size];
                self.add_rows(values, values.chunks_exact(size), first);
            }),
            Value::Ragged(ragged) => with_number!(column.dtype, T => {
                let all = ragged.values.buffer.cast::<T>();
                let start = |slot: usize| ragged.offsets[slot] as usize * size;
                let rows = slots.clone().map(|slot| &all[start(slot)..start(slot + 1)]);
                self.add_rows(&all[start(slots.start)..start(slots.end)], rows, first);
            }),
            Value::Sparse(sparse) => {
                with_number!(column.dtype, T => self.add_sparse::<T>(sparse, slots, first));
            }
            Value::Nested(nested) => {
                for (row, item) in (first..).zip(slots.filter_map(|slot| nested.get(slot))) {
                    self.blank.flag_if(item.is_empty(), row);
                }
            }
            Value::Bytes(blobs) | Value::Text(crate::Text(blobs)) => {
                for (row, bytes) in (first..).zip(slots.filter_map(|slot| blobs.get(slot))) {
                    self.add_blob(bytes, row)?;
                }
            }
        }
        Ok(())
    }

    /// `rows` are `values`, split into rows.
    fn add_rows<'v, T: Number>(
        &mut self,
        values: &[T],
        rows: impl Iterator<Item = &'v [T]>,
        first: u64,
    ) {
        let StatsSpec { column, channels, .. } = *self.spec;
        let (min, max) = match &mut self.piecewise {
            None => add_to_channels(&mut self.moments, channels, values),
            Some(piecewise) => {
                piecewise.add(&mut self.moments, channels, values);
                (f64::NEG_INFINITY, f64::INFINITY)
            }
        };
        let some_are_outside = min <= max && (self.spec.excludes(min) || self.spec.excludes(max));
        let is_scalar = column.item_elements() == 1 && column.kind == Kind::Tensor;
        // A row of class ids that are 0 is not blank, and neither is a single 0.
        let holds_classes = self.spec.max_classes > 0;
        if some_are_outside || !is_scalar {
            for (row, values) in (first..).zip(rows) {
                let numbers = || values.iter().map(|value| value.to_f64());
                let may_be_blank = values.is_empty() || (values.len() > 1 && !holds_classes);
                self.blank.flag_if(may_be_blank && numbers().all(|x| x == 0.0), row);
                let is_outside = some_are_outside && numbers().any(|x| self.spec.excludes(x));
                self.out_of_range.flag_if(is_outside, row);
            }
        }
        self.classes = self.classes.take().and_then(|mut classes| {
            for value in values.iter().filter(|value| !value.to_f64().is_nan()) {
                *classes.entry(value.to_whole()?.try_into().ok()?).or_default() += 1;
                (classes.len() <= self.spec.max_classes).then_some(())?;
            }
            Some(classes)
        });
    }

    /// Counts the stored values. [`Self::finish`] adds the zeros between them.
    fn add_sparse<T: Number>(&mut self, sparse: &Sparse, slots: Range<usize>, first: u64) {
        let (values, indices) =
            (sparse.data.buffer.cast::<T>(), sparse.indices.buffer.cast::<u32>());
        let last_channel = self.moments.len() - 1;
        for (row, slot) in (first..).zip(slots) {
            let entries = sparse.indptr[slot] as usize..sparse.indptr[slot + 1] as usize;
            let mut is_outside = entries.len() < sparse.width && self.spec.excludes(0.0);
            let mut is_blank = sparse.width > 1;
            for (&index, value) in indices[entries.clone()].iter().zip(&values[entries]) {
                let value = value.to_f64();
                self.moments[last_channel.min(index as usize)].push(value, 1);
                is_blank &= value == 0.0;
                is_outside |= self.spec.excludes(value);
            }
            self.blank.flag_if(is_blank, row);
            self.out_of_range.flag_if(is_outside, row);
        }
    }

    fn add_blob(&mut self, bytes: &[u8], row: u64) -> Result<()> {
        #[cfg(feature = "image")]
        if self.spec.column.image {
            use crate::decode::{Color, pixels};
            match pixels(bytes, Some(Color::Rgb), false) {
                Ok(image) => self.add_rows(&image.data, [&image.data[..]].into_iter(), row),
                Err(_) => self.undecodable.flag_if(true, row),
            }
            return crate::progress::check();
        }
        self.blank.flag_if(bytes.is_empty(), row);
        Ok(())
    }

    pub(super) fn merge(&mut self, later: &StatsAccumulator<'_>) {
        self.moments.iter_mut().zip(&later.moments).for_each(|(ours, theirs)| ours.merge(theirs));
        self.classes = self.classes.take().and_then(|mut classes| {
            for (&id, count) in later.classes.as_ref()? {
                *classes.entry(id).or_default() += count;
            }
            Some(classes).filter(|classes| classes.len() <= self.spec.max_classes)
        });
        self.null.merge(&later.null);
        self.blank.merge(&later.blank);
        self.out_of_range.merge(&later.out_of_range);
        self.undecodable.merge(&later.undecodable);
    }

    /// How many zeros of each channel lie between a sparse column's values. Empty for other columns.
    pub(super) fn unstored_zeros(&self, rows: u64) -> Vec<u64> {
        let StatsSpec { column, channels, .. } = *self.spec;
        if column.kind != Kind::Sparse {
            return Vec::new();
        }
        let elements_per_channel = (column.shape[0] / channels.count) as u64;
        let all = (rows - self.null.count).saturating_mul(elements_per_channel);
        let stored = self.moments.iter().map(|field| field.finite + field.nans + field.infinite);
        stored.map(|stored| all.saturating_sub(stored)).collect()
    }

    pub(super) fn finish(mut self, rows: u64, unstored_zeros: &[u64]) -> Stats {
        let StatsSpec { column, channels, .. } = *self.spec;
        for (field, &zeros) in self.moments.iter_mut().zip(unstored_zeros) {
            field.push(0.0, zeros);
        }
        let mut classes = self.classes.take().unwrap_or_default();
        if self.spec.max_classes > 0 {
            (0..column.classes.len() as i64).for_each(|id| _ = classes.entry(id).or_default());
        }
        let name = |id| column.classes.get(usize::try_from(id).ok()?).cloned();
        let class = |(id, count)| ClassCount { id, name: name(id), count };
        let counts = |count: fn(&Moments) -> u64| self.moments.iter().map(count).collect();
        let summary = |at: usize| self.moments.iter().map(|m| m.summary()[at]).collect();
        let mut overall = Moments::default();
        self.moments.iter().for_each(|channel| overall.merge(channel));
        Stats {
            column: column.name.clone(),
            r#type: column.to_string(),
            rows,
            fields: match column.fields.len() {
                _ if column.image => RGB.map(String::from).into(),
                fields if fields == channels.count => column.fields.clone(),
                _ => Vec::new(),
            },
            count: counts(|moments| moments.finite),
            nans: counts(|moments| moments.nans),
            infinities: counts(|moments| moments.infinite),
            min: summary(0),
            max: summary(1),
            mean: summary(2),
            std: summary(3),
            quantiles: Vec::new(),
            histograms: Vec::new(),
            class_counts: classes.into_iter().map(class).collect(),
            null_rows: self.null,
            blank_rows: self.blank,
            out_of_range_rows: self.out_of_range,
            undecodable_rows: self.undecodable,
            overall,
        }
    }
}
