//! The short way to gather tensors, once all that they lie in is mapped, checked and in memory.
//!
//! A row is then found in one table of all the store's chunks, and not through its shard.

use super::reader::{OpenShards, Store};
use super::shard::Shard;
use super::sidecar::Part;
use super::{Locator, StoreKind};
use crate::schema::Kind;
use crate::value::Cells;

/// Each gather lists the chunks' buffers, which pays only if it has this many rows for each.
const ROWS_PER_CHUNK: usize = 3;

impl Store {
    /// What [`Self::gather`] gives, or `None` if that has to go the long way.
    pub(super) fn gather_direct<'a>(
        &self,
        open: &'a OpenShards,
        columns: &[usize],
        rows: &[u64],
    ) -> Option<Vec<Cells<'a>>> {
        let (index, most) = (&self.index, rows.len() / ROWS_PER_CHUNK);
        let is_ready = |&column: &usize| {
            let about = &index.columns[column];
            about.kind == Kind::Tensor && !about.nullable && self.is_assumed_warm(column)
        };
        if index.store != StoreKind::Arrow
            || index.shards.len() > most
            || !columns.iter().all(is_ready)
        {
            return None;
        }
        let shards = (0..index.shards.len()).map(|number| self.shard_if_open(open, number));
        let shards: Vec<&Shard> = shards.collect::<Option<_>>()?;
        let count = shards.iter().map(|shard| shard.head.chunks.len()).sum();
        if !(1..=most).contains(&count) {
            return None;
        }
        let mut buffers = Vec::with_capacity(columns.len() * count);
        for (&column, shard) in columns.iter().flat_map(|it| shards.iter().map(move |s| (it, s))) {
            for chunk in 0..shard.head.chunks.len() as u32 {
                buffers.push(shard.bytes.verified_buffer(chunk, column, Part::Values)?);
            }
        }
        let lengths = shards.iter().flat_map(|shard| &shard.head.chunks).map(|chunk| chunk.rows);
        let chunks = open.chunks.get_or_init(|| Box::new(Locator::new(lengths)));
        let places = rows.iter().map(|&row| chunks.find(row));
        let places = Vec::from_iter(places.map(|(chunk, row)| (chunk as u32, row as u32)));
        let cells = |(&column, buffers): (&usize, &[&'a [u8]])| {
            self.count_as_warm(column);
            let size = index.columns[column].item_bytes();
            let cell = |&(chunk, row): &(u32, u32)| {
                &buffers[chunk as usize][row as usize * size..][..size]
            };
            Cells { values: places.iter().map(cell).collect(), ..Cells::default() }
        };
        Some(columns.iter().zip(buffers.chunks(count)).map(cells).collect())
    }
}
