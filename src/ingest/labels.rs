//! Gives a source's rows those of a table. The table is first written to a temporary cache, from
//! which any part can take any rows.

use std::collections::{HashMap, VecDeque};
use std::path::PathBuf;

use arrow_array::{BooleanArray, RecordBatch};
use arrow_schema::SchemaRef;
use arrow_select::filter::filter_record_batch;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::skipped::SkippedRow;
use crate::any_path;
use crate::error::{Count, Error, Result};
use crate::format::{Digest, Index, StoreKind};
use crate::load::{self, Dataset};
use crate::progress::Progress;
use crate::schema::Column;
use crate::source::{BATCH_BYTES, MAX_RECORDED_SKIPS, OnError, Recipe, Sink, Span};
use crate::storage::{Folder, TemporaryFolder};
use crate::table::write::ShardWriter;
use crate::value::arrow::batch_of;
use crate::version::Lock;

const SPOOL_SHARD_BYTES: u64 = 1 << 30;
/// The most rows of the table that are taken at once for files, which come one by one.
const ROWS_AHEAD: usize = 1024;

/// Where the parts find their labels.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Labels {
    #[serde(with = "any_path")]
    cache: PathBuf,
    /// The source's rows that were skipped, in order. Their rows of data are left out too.
    bad: Vec<u64>,
}

/// Where a column of the cache comes from, by its number there.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) enum Origin {
    Source(usize),
    Table(usize),
    /// The source's only column; or where that is null, this one of the table.
    FileOr(usize),
}

/// Labels that have been read. They are removed when this is dropped.
pub(super) struct Spool {
    _folder: TemporaryFolder,
    pub(super) labels: Labels,
    pub(super) columns: Vec<Column>,
    /// Bad ones included.
    pub(super) rows: u64,
    /// The digest of the labels.
    pub(super) digest: Digest,
    pub(super) skipped_rows: Vec<SkippedRow>,
}

/// Counts a source's rows, and hands the good ones on.
struct RowCounter<'a> {
    take: &'a mut dyn FnMut(RecordBatch) -> Result<()>,
    on_error: OnError,
    progress: &'a Progress,
    rows: u64,
    span_start: u64,
    bad: Vec<u64>,
    skipped_rows: Vec<SkippedRow>,
}

impl<'a> RowCounter<'a> {
    fn of(
        recipe: &Recipe,
        spans: &[Span],
        progress: &'a Progress,
        take: &'a mut dyn FnMut(RecordBatch) -> Result<()>,
    ) -> Result<Self> {
        let (on_error, bad, skipped_rows) = (recipe.options.on_error, Vec::new(), Vec::new());
        let mut counter =
            Self { take, on_error, progress, rows: 0, span_start: 0, bad, skipped_rows };
        for span in spans {
            counter.span_start = counter.rows;
            let read = recipe.format.reader().read(recipe, span, &mut counter);
            span.file.check_unchanged().and(read)?;
            progress.advance(span.bytes)?;
        }
        Ok(counter)
    }
}

impl Sink for RowCounter<'_> {
    fn rows(&mut self, batch: RecordBatch) -> Result<()> {
        self.rows += batch.num_rows() as u64;
        (self.take)(batch).and_then(|()| self.reached(0.0))
    }

    fn bad_row(&mut self, row: u64, error: Error) -> Result<()> {
        let skipped = SkippedRow::unless_fatal(error, self.on_error)?;
        self.skipped_rows.extend(Some(skipped).filter(|_| self.bad.len() < MAX_RECORDED_SKIPS));
        self.bad.push(self.span_start + row);
        self.rows += 1;
        Ok(())
    }

    fn reached(&mut self, _: f64) -> Result<()> {
        self.progress.advance(0)
    }
}

/// Counts the rows of each span that its survey did not.
pub(super) fn count_rows(recipe: &Recipe, spans: &mut [Span], progress: &Progress) -> Result<()> {
    let mut unknown = Vec::from_iter(spans.iter_mut().filter(|span| span.rows.is_none()));
    progress.begin("counting rows", unknown.iter().map(|span| span.bytes).sum());
    let count = |span: &mut &mut Span| {
        span.rows = Some(
            RowCounter::of(recipe, std::slice::from_ref(span), progress, &mut |_| Ok(()))?.rows,
        );
        Ok(())
    };
    unknown.par_iter_mut().map(count).find_first(Result::is_err).unwrap_or(Ok(()))
}

impl Spool {
    /// Reads the label, or if `is_whole` every column.
    pub(super) fn write(
        cache: &Folder,
        recipe: &Recipe,
        spans: &[Span],
        is_whole: bool,
        progress: &Progress,
    ) -> Result<Self> {
        let at = match &recipe.columns[..] {
            _ if is_whole => 0,
            [_] => 0,
            several => several.iter().position(|it| it.name == "label").ok_or_else(|| {
                let names = Vec::from_iter(several.iter().map(|column| &column.name));
                Error::usage(format!(
                    "--labels needs a source with one column, or one named \"label\", not {names:?}"
                ))
            })?,
        };
        let own = match is_whole {
            true => recipe.columns.clone(),
            false => vec![Column { name: "label".into(), ..recipe.columns[at].clone() }],
        };
        let columns = Vec::from_iter(own.iter().map(|it| Column { nullable: true, ..it.clone() }));
        let temporary = cache.temporary_folder()?;
        let lock = Lock::acquire(&temporary, progress)?;

        progress.begin("reading labels", spans.iter().map(|span| span.bytes).sum());
        let mut writer =
            ShardWriter::new(&lock.folder, &columns, StoreKind::Arrow, SPOOL_SHARD_BYTES);
        let mut take = |batch: RecordBatch| {
            writer.write(&batch_of(&columns, batch.columns()[at..at + own.len()].into())?)
        };
        let RowCounter { rows, bad, skipped_rows, .. } =
            RowCounter::of(recipe, spans, progress, &mut take)?;
        let shards = writer.finish()?;
        let index = Index::new(StoreKind::Arrow, columns, shards);
        let index = lock.commit(&index, Default::default(), |_| Ok(()))?;
        let digest = Digest::of(&[&index, bytemuck::cast_slice(&bad)].concat());
        let labels = Labels { cache: temporary.path().into(), bad };
        Ok(Self { _folder: temporary, labels, columns: own, rows, digest, skipped_rows })
    }

    pub(super) fn skipped(&self) -> u64 {
        self.labels.bad.len() as u64
    }
}

/// Gives one part's batches their labels.
pub(super) struct Join<'a> {
    bad: &'a [u64],
    labels: Dataset,
    schema: SchemaRef,
    origins: &'a [Origin],
    /// The table's row for each of the source's from `first_row` on. Empty if they are the same.
    table_rows: &'a [u64],
    first_row: u64,
    /// The source's row at which the present span begins, and the next row to come.
    span_start: u64,
    next: u64,
    /// Rows from `next` on that will not come.
    absent: VecDeque<u64>,
    /// The coming files' rows, and the place among them of each row of the spool.
    ahead: Option<(RecordBatch, HashMap<u64, usize>)>,
}

impl<'a> Join<'a> {
    pub(super) fn new(
        labels: &'a Labels,
        (columns, origins): (&'a [Column], &'a [Origin]),
        first_row: u64,
        table_rows: &'a [u64],
    ) -> Result<Self> {
        let (bad, labels) = (&labels.bad[..], load::open(&labels.cache)?);
        Ok(Self {
            bad,
            labels,
            schema: Column::arrow_schema(columns),
            origins,
            table_rows,
            first_row,
            span_start: first_row,
            next: first_row,
            absent: VecDeque::new(),
            ahead: None,
        })
    }

    fn table_row(&self, row: u64) -> u64 {
        self.table_rows.get((row - self.first_row) as usize).copied().unwrap_or(row)
    }

    /// The spool's row for one of the table, unless that is bad.
    fn spooled(&self, row: u64) -> Option<u64> {
        self.bad.binary_search(&row).err().map(|bad_before| row - bad_before as u64)
    }

    /// These rows of the spool. A join by key asks for one at a time, that of the source's row
    /// before `next`, so the coming ones are read with it.
    fn take(&mut self, rows: &[u64]) -> Result<RecordBatch> {
        let (&[row], [_, ..]) = (rows, self.table_rows) else {
            return self.labels.take(rows)?.into_arrow();
        };
        if let Some((batch, places)) = &self.ahead
            && let Some(&at) = places.get(&row)
        {
            return Ok(batch.slice(at, 1));
        }
        let count = ((BATCH_BYTES as f64 / self.labels.row_bytes()) as usize).clamp(1, ROWS_AHEAD);
        let coming =
            self.table_rows[(self.next - 1 - self.first_row) as usize..].iter().take(count);
        let rows = Vec::from_iter(coming.filter_map(|&row| self.spooled(row)));
        let batch = self.labels.take(&rows)?.into_arrow()?;
        Ok(self.ahead.insert((batch, rows.into_iter().zip(0..).collect())).0.slice(0, 1))
    }

    /// Says that a row of the span was skipped, and whether that was known from its label.
    pub(super) fn skip_row(&mut self, row: u64) -> bool {
        self.absent.push_back(self.span_start + row);
        self.bad.binary_search(&self.table_row(self.span_start + row)).is_ok()
    }

    pub(super) fn attach(&mut self, batch: &RecordBatch) -> Result<RecordBatch> {
        let (mut wanted, mut kept) = (Vec::new(), Vec::new());
        for _ in 0..batch.num_rows() {
            while self.absent.front() == Some(&self.next) {
                self.absent.pop_front();
                self.next += 1;
            }
            let row = self.spooled(self.table_row(self.next));
            wanted.extend(row);
            kept.push(row.is_some());
            self.next += 1;
        }
        let batch = match kept.contains(&false) {
            true => &filter_record_batch(batch, &BooleanArray::from(kept)).map_err(Error::usage)?,
            false => batch,
        };
        let labels = self.take(&wanted)?;
        let by_name = |name: &str| labels.column_by_name(name).or(batch.column_by_name(name));
        // The span of a file has one row.
        let is_inline = |at: usize| {
            let (file, own) = (batch.column(0), labels.column(at));
            file.null_count() > 0 && file.data_type() == own.data_type()
        };
        let by_origin = |origin: &Origin| match *origin {
            Origin::Source(at) => batch.column(at),
            Origin::FileOr(at) if !is_inline(at) => batch.column(0),
            Origin::Table(at) | Origin::FileOr(at) => labels.column(at),
        };
        let arrays = match self.origins {
            [] => {
                self.schema.fields().iter().filter_map(|it| by_name(it.name())).cloned().collect()
            }
            origins => origins.iter().map(by_origin).cloned().collect(),
        };
        RecordBatch::try_new(self.schema.clone(), arrays).map_err(Error::usage)
    }

    /// Fails unless the span had the rows that were counted, since labels would then be shifted.
    pub(super) fn end_span(&mut self, span: &Span) -> Result<()> {
        self.next += self.absent.drain(..).len() as u64;
        let rows = self.next - std::mem::replace(&mut self.span_start, self.next);
        match span.rows {
            Some(counted) if counted != rows => Err(span.file.at().error(format!(
                "reading gave {}, but counting gave {counted}",
                Count(rows, "row")
            ))),
            _ => Ok(()),
        }
    }
}
