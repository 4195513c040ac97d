//! What a part of a map has written so far.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::options::Settings;
use super::output::{Types, stored};
use crate::error::Result;
use crate::format::sealed::{self, Sealed};
use crate::format::{CacheFile, Digest, Index, ShardEntry, StoreKind};
use crate::ingest::part::are_present;
use crate::load::Dataset;
use crate::schema::Column;
use crate::source::BATCH_BYTES;
use crate::storage::Folder;
use crate::table::OpenOptions;
use crate::table::write::ShardWriter;
use crate::version::Version;

/// A part writes this anew after each shard, so that a second run goes on from there.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Receipt {
    /// How many of the part's batches the shards hold the results of.
    pub(super) batches: u64,
    /// What those results showed of the columns.
    pub(super) types: Types,
    /// The shards' columns. They are wider than `types` if other parts' results called for that.
    pub(super) columns: Vec<Column>,
    pub(super) shards: Vec<ShardEntry>,
}

impl Receipt {
    /// The receipt that a run of this part left, if it is whole and its shards are there.
    pub(super) fn find(folder: &Folder, key: Digest, store: StoreKind) -> Option<Self> {
        let found: Self = folder.load(Sealed::Receipt, CacheFile::Receipt(key)).ok()??;
        are_present(folder, store, &found.shards).then_some(found)
    }

    pub(super) fn put(&self, folder: &Folder, key: Digest) -> Result<()> {
        folder.put(CacheFile::Receipt(key), &sealed::seal(Sealed::Receipt, self)?)
    }

    /// Whether its shards can be those of an index with these columns. Each shard records its own
    /// nested types, and none has the names of classes or fields.
    pub(super) fn suits(&self, columns: &[Column]) -> bool {
        fn stored(it: &Column) -> impl PartialEq {
            (&it.name, it.kind, it.dtype, &it.shape, it.layout, it.image)
        }
        self.shards.is_empty() || self.columns.iter().map(stored).eq(columns.iter().map(stored))
    }

    /// Gives it these columns, which hold its rows. Shards that do not suit them are written again.
    pub(super) fn widen(
        &mut self,
        folder: &Folder,
        settings: &Settings,
        mut columns: Vec<Column>,
    ) -> Result<()> {
        for own in self.columns.iter().filter(|it| it.nullable) {
            columns.iter_mut().filter(|it| it.name == own.name).for_each(|it| it.nullable = true);
        }
        if !self.suits(&columns) {
            let index = Index::new(settings.store, self.columns.clone(), self.shards.clone());
            let index = sealed::seal(Sealed::Index, &index)?;
            let narrow = Version::open(folder, index, &OpenOptions::default())?;
            let mut writer =
                ShardWriter::new(folder, &columns, settings.store, settings.shard_size);
            Dataset::from_version(narrow).scan(BATCH_BYTES as u64, |rows| {
                let (schema, arrays, _) = rows.into_arrow()?.into_parts();
                let fields = schema.fields().iter().map(|field| field.as_ref().clone());
                writer.write(&stored(&columns, &Vec::from_iter(fields.zip(arrays)))?)
            })?;
            self.shards = writer.finish()?;
        }
        self.columns = columns;
        Ok(())
    }
}

/// The input's rows of each batch among `rows`. An empty input has one, which shows the columns.
pub(super) fn batches(rows: &Range<u64>, size: u64) -> impl Iterator<Item = Range<u64>> + use<> {
    let Range { start, end } = *rows;
    let starts = (start..end.max(start + 1)).step_by(size as usize);
    starts.map(move |start| start..end.min(start.saturating_add(size)))
}
