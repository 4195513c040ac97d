//! A part of an ingest: some spans that become shards by themselves, on any thread or machine.

use std::path::PathBuf;
use std::slice;
use std::sync::Arc;

use arrow_array::RecordBatch;
use serde::{Deserialize, Serialize};

use super::categories::{Coding, Encoder};
use super::classes::Renumbering;
use super::in_order::{Outcome, run_in_order};
use super::labels::{Join, Labels, Origin};
use super::skipped::SkippedRow;
use crate::any_path;
use crate::error::{Error, Location, Result};
use crate::format::sealed::{self, Sealed};
use crate::format::{CacheFile, Digest, Index, ShardEntry, StoreKind};
use crate::progress::Progress;
use crate::schema::Column;
use crate::source::{MAX_RECORDED_SKIPS, OnError, Recipe, Sink, Span, classes};
use crate::storage::{self, Folder};
use crate::table::write::{Paging, ShardWriter};
use crate::threads;

/// The chunks of an ingest that gives ids. Even its smallest parts fill them, so its memory does
/// not grow with the rows.
const CODED_CHUNK_BYTES: u64 = 4 << 20;

/// What all the parts of one ingest share.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Shared {
    pub(super) recipe: Recipe,
    /// Those of the cache: the recipe's columns and any joined labels, after any `coding`.
    pub(super) columns: Vec<Column>,
    pub(super) store: StoreKind,
    pub(super) shard_size: u64,
    /// Where each column comes from, if a joined table gives more than `label`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) origins: Vec<Origin>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) renumbering: Option<Renumbering>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) coding: Option<Coding>,
}

/// What one part has of its own.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Task {
    /// The digest of everything that decides its shards.
    pub(super) key: Digest,
    pub(super) spans: Vec<Span>,
    /// How many of the sources' rows come before it, if labels are joined.
    pub(super) first_row: u64,
    /// The joined table's row for each of its rows, unless that is joined row for row.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) table_rows: Vec<u64>,
}

/// What a finished part leaves.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Receipt {
    pub(super) shards: Vec<ShardEntry>,
    /// Whether each column has a null.
    pub(super) nulls: Vec<bool>,
    /// The columns with class names in which an id is -1.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) unlabelled: Vec<usize>,
    /// For each categorical field, how many values an earlier cache's vocabulary lacked, if any did.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) unseen: Vec<u64>,
    pub(super) skipped: u64,
    pub(super) skipped_rows: Vec<SkippedRow>,
    /// Whether its Parquet pages were allowed to end within a row.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) split_rows: bool,
}

impl Receipt {
    /// The receipt that an earlier run of this part left, if it is whole.
    pub(super) fn find(folder: &Folder, key: Digest) -> Option<Self> {
        folder.load(Sealed::Receipt, CacheFile::Receipt(key)).ok()?
    }
}

/// Whether these shards and their sidecars exist, and the shards have their lengths.
pub(super) fn are_present(folder: &Folder, store: StoreKind, shards: &[ShardEntry]) -> bool {
    shards.iter().all(|shard| {
        let [file, sidecar] = shard.files(store);
        folder.stat(file).is_some_and(|stat| stat.size == shard.bytes) && folder.has(sidecar)
    })
}

/// [`are_present`] for all the shards of a cache, which may be thousands.
pub(super) fn are_all_present(folder: &Folder, index: &Index) -> Result<bool> {
    let folder = &folder.listed()?;
    let is_present =
        |shard: &ShardEntry| Ok(are_present(folder, index.store, slice::from_ref(shard)));
    Ok(!folder.each(&index.shards, is_present)?.contains(&false))
}

/// A share of an [`Ingest`](crate::Ingest) that any process can run, given the same version of
/// rowmap and the same paths to the sources and the cache. Serde carries it there.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Part {
    #[serde(with = "any_path")]
    pub(super) cache: PathBuf,
    pub(super) shared: Arc<Shared>,
    pub(super) labels: Option<Arc<Labels>>,
    pub(super) task: Task,
    #[serde(skip)]
    pub(super) paging: Paging,
}

impl Part {
    /// Writes its shards on one thread, and leaves a receipt for the commit. It may be run twice.
    pub fn run(&self) -> Result<()> {
        let progress = &Progress::default();
        let write = || self.write(progress, &|| false)?().map(drop);
        Folder::new(&self.cache)?.job(|| threads::install_for(progress, Some(1), write))
    }

    pub(super) fn bytes(&self) -> u64 {
        self.task.spans.iter().fold(0, |bytes, span| span.bytes.saturating_add(bytes))
    }

    /// Writes its rows, and returns the call that syncs the last shard and leaves the receipt.
    fn write(
        &self,
        progress: &Progress,
        is_abandoned: &dyn Fn() -> bool,
    ) -> Result<impl FnOnce() -> Result<Receipt> + Send + use<>> {
        let Shared { recipe, columns, store, shard_size, origins, renumbering, coding } =
            &*self.shared;
        let read = coding.as_ref().map_or(columns, |coding| &coding.read);
        let (format, folder) = (recipe.format.reader(), Folder::new(&self.cache)?);
        let mut sink = PartSink {
            writer: ShardWriter::new(&folder, columns, *store, *shard_size)
                .paging(self.paging)
                .max_chunk_bytes(coding.as_ref().map(|_| CODED_CHUNK_BYTES)),
            join: self
                .labels
                .as_ref()
                .map(|labels| {
                    Join::new(labels, (read, origins), self.task.first_row, &self.task.table_rows)
                })
                .transpose()?,
            receipt: Receipt { nulls: vec![false; columns.len()], ..Receipt::default() },
            renumbering: renumbering.as_ref().map(|it| (it, &read[..], Location::default())),
            encoder: coding.as_ref().map(|it| Encoder::new(it, columns, &folder)).transpose()?,
            columns,
            on_error: recipe.options.on_error,
            progress,
            is_abandoned,
            span_bytes: 0,
            counted: 0,
        };
        let files = self.task.spans.iter().flat_map(|it| [Some(&it.file), it.paired.as_deref()]);
        storage::will_read(files.flatten().map(|file| &*file.path));
        for span in &self.task.spans {
            (sink.span_bytes, sink.counted) = (span.bytes, 0);
            sink.renumbering.iter_mut().for_each(|(.., at)| *at = span.file.at());
            let read = format.read(recipe, span, &mut sink);
            span.file.check_unchanged()?;
            read?;
            sink.reached(1.0)?;
            sink.join.as_mut().map_or(Ok(()), |join| join.end_span(span))?;
        }
        let split_rows = *store == StoreKind::Parquet && self.paging == Paging::SplitRows;
        let (shards, last) = sink.writer.end()?;
        let unseen = sink.encoder.map(Encoder::unseen).unwrap_or_default();
        let receipt = Receipt { shards, split_rows, unseen, ..sink.receipt };
        let (folder, file) = (folder.clone(), CacheFile::Receipt(self.task.key));
        Ok(move || {
            last.map_or(Ok(()), |shard| shard.publish(&folder))?;
            folder.put(file, &sealed::seal(Sealed::Receipt, &receipt)?)?;
            Ok(receipt)
        })
    }
}

/// Runs parts on the current thread pool. The error is the first in the sources' order.
pub(super) fn write_all(parts: &[&Part], progress: &Progress) -> Result<Vec<Receipt>> {
    progress
        .begin("writing", parts.iter().fold(0, |bytes, part| part.bytes().saturating_add(bytes)));
    run_in_order(parts, |part, is_abandoned| {
        Ok(Outcome::Unsynced(Box::new(part.write(progress, is_abandoned)?)))
    })
}

struct PartSink<'a> {
    writer: ShardWriter<'a>,
    join: Option<Join<'a>>,
    /// With the columns, and the present span's file.
    renumbering: Option<(&'a Renumbering, &'a [Column], Location)>,
    encoder: Option<Encoder<'a>>,
    receipt: Receipt,
    columns: &'a [Column],
    on_error: OnError,
    progress: &'a Progress,
    is_abandoned: &'a dyn Fn() -> bool,
    /// The size of the present span, and how much of that has been counted as done.
    span_bytes: u64,
    counted: u64,
}

impl Sink for PartSink<'_> {
    fn rows(&mut self, mut batch: RecordBatch) -> Result<()> {
        self.reached(0.0)?;
        if let Some(join) = &mut self.join {
            batch = join.attach(&batch)?;
        }
        if let Some((renumbering, columns, at)) = &self.renumbering {
            batch = renumbering.apply(&batch, columns, at)?;
        }
        if let Some(encoder) = &mut self.encoder {
            batch = encoder.apply(&batch)?;
        }
        for (nulls, array) in self.receipt.nulls.iter_mut().zip(batch.columns()) {
            *nulls |= array.null_count() > 0;
        }
        for (at, (column, array)) in self.columns.iter().zip(batch.columns()).enumerate() {
            if !self.receipt.unlabelled.contains(&at) && classes::has_unlabelled(column, array) {
                self.receipt.unlabelled.push(at);
            }
        }
        self.writer.write(&batch)
    }

    fn bad_row(&mut self, row: u64, error: Error) -> Result<()> {
        let skipped = SkippedRow::unless_fatal(error, self.on_error)?;
        if !self.join.as_mut().is_some_and(|join| join.skip_row(row)) {
            self.receipt.skipped += 1;
            if self.receipt.skipped_rows.len() < MAX_RECORDED_SKIPS {
                self.receipt.skipped_rows.push(skipped);
            }
        }
        self.reached(0.0)
    }

    fn reached(&mut self, fraction: f64) -> Result<()> {
        let done = ((fraction.min(1.0) * self.span_bytes as f64) as u64).max(self.counted);
        self.progress.advance(done - std::mem::replace(&mut self.counted, done))?;
        if (self.is_abandoned)() { Err(Error::Interrupted) } else { Ok(()) }
    }
}
