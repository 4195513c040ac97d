//! A group of added columns: a table of its own, whose rows each belong to one row of the cache.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::shard::{ShardEntry, StoreKind};
use crate::schema::{Column, DType};

/// The columns that one call added. They have values for some of the cache's rows, or all.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Group {
    pub(crate) store: StoreKind,
    /// All that its shards hold. `nullable` speaks only of the rows that have been computed.
    pub(crate) columns: Vec<Column>,
    /// The names of those that are no longer the cache's.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) dropped: Vec<String>,
    /// In the order in which they were computed.
    pub(crate) shards: Vec<PlacedShard>,
    /// One null row, which stands for each row that is in no shard. Absent if there is none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) null: Option<ShardEntry>,
    /// How it was made. Reading never needs this, and only the writer knows its form.
    #[serde(default, skip_serializing_if = "serde_json::Value::is_null")]
    pub(crate) made: serde_json::Value,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct PlacedShard {
    pub(crate) shard: ShardEntry,
    pub(crate) at: RowsOf,
}

/// Which of the cache's rows a shard's rows are.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum RowsOf {
    /// Consecutive ones from this row on.
    From(u64),
    /// Those in this shard of [`Group::list_column`].
    Listed(ShardEntry),
}

impl PlacedShard {
    /// The cache's rows that it holds, if they are consecutive.
    pub(crate) fn range(&self) -> Option<Range<u64>> {
        let RowsOf::From(first) = self.at else { return None };
        Some(first..first.saturating_add(self.shard.rows))
    }

    pub(crate) fn list(&self) -> Option<&ShardEntry> {
        if let RowsOf::Listed(list) = &self.at { Some(list) } else { None }
    }

    /// The shard, and its list of rows if it has one.
    pub(crate) fn entries(&self) -> impl Iterator<Item = &ShardEntry> {
        std::iter::once(&self.shard).chain(self.list())
    }
}

impl Group {
    /// The one column of a list of rows.
    pub(crate) fn list_column() -> Column {
        Column::tensor("row", DType::U64, &[])
    }

    /// The columns that the cache has from it, each with its number in the shards.
    pub(crate) fn live_columns(&self) -> impl Iterator<Item = (usize, &Column)> {
        self.columns.iter().enumerate().filter(|(_, it)| !self.dropped.contains(&it.name))
    }

    /// How many rows have been computed.
    pub(crate) fn rows(&self) -> u64 {
        self.shards.iter().fold(0, |rows, it| it.shard.rows.saturating_add(rows))
    }

    /// Every shard that it names.
    pub(crate) fn entries(&self) -> impl Iterator<Item = &ShardEntry> {
        self.shards.iter().flat_map(PlacedShard::entries).chain(&self.null)
    }

    /// Fails, with the reason, if its rows cannot be some of those of a cache with this many.
    pub(super) fn check(&self, rows: u64) -> Result<(), String> {
        let mut ranges = Vec::from_iter(self.shards.iter().filter_map(PlacedShard::range));
        ranges.sort_unstable_by_key(|range| range.start);
        let is_placed = self.rows() <= rows
            && ranges.windows(2).all(|pair| pair[0].end <= pair[1].start)
            && ranges.last().is_none_or(|last| last.end <= rows)
            && self.shards.iter().all(|it| it.entries().all(|entry| entry.rows == it.shard.rows));
        let null_rows = self.null.as_ref().map_or(0, |null| null.rows);
        if !is_placed {
            Err("its rows are not distinct rows of the cache".into())
        } else if null_rows != u64::from(self.rows() < rows) {
            Err("it needs one null row if it lacks some of the cache's, and otherwise none".into())
        } else if self.live_columns().next().is_none() {
            Err("all its columns are dropped".into())
        } else {
            Ok(())
        }
    }
}
