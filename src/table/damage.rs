//! From damaged bytes to the columns and rows that cannot be read.

use std::fmt::Display;
use std::ops::Range;

use super::shard::{Place, Shard};
use crate::error::{Damage, Error, Result};
use crate::format::OFFSET_BYTES;
use crate::format::sidecar::{CRC_BYTES, Part};
use crate::schema::Kind;
use crate::value::INDEX_BYTES;

/// `verify` compares this many bytes at a time.
const STRIDE: usize = 4 << 20;

impl Place<'_> {
    fn damage(&self, column: usize, rows: Range<u64>, problem: impl Display) -> Damage {
        Damage {
            path: self.shard.bytes.file.path.clone(),
            column: Some(self.shard.index.columns[column].name.clone()),
            rows: Some(self.shard.index.cache_rows(rows)),
            problem: problem.to_string(),
        }
    }

    #[cold]
    pub(super) fn damaged_chunk(&self, column: usize, problem: impl Display) -> Error {
        Error::Corrupt(Box::new(self.damage(column, self.chunk_rows(), problem)))
    }

    #[cold]
    pub(super) fn damaged_block(&self, column: usize, block: usize) -> Error {
        let bytes = self.shard.bytes.byte_range(block..block + 1);
        let rows = self.rows_under(column, &bytes).unwrap_or_else(|| self.chunk_rows());
        let damage = self.damage(column, rows, mismatch(&bytes));
        Error::Corrupt(Box::new(match self.shard.verify_crc_table() {
            // The damage may be in the block's CRC, and not in the block.
            Err(Error::Corrupt(table)) => {
                Damage { column: damage.column, rows: damage.rows, ..*table }
            }
            _ => damage,
        }))
    }

    /// The table's rows, within this chunk, whose cells in `column` need any of these bytes.
    fn rows_under(&self, column: usize, bytes: &Range<usize>) -> Option<Range<u64>> {
        let (about, chunk) = (&self.shard.index.columns[column], self.chunk_rows());
        let count = (chunk.end - chunk.start) as usize;
        let rows_in = |part: Part| {
            let extent = &self.extents(column).parts[part as usize];
            let (start, end) = (bytes.start.max(extent.start), bytes.end.min(extent.end));
            let units =
                |size: usize| (start - extent.start) / size..(end - extent.start).div_ceil(size);
            (start < end).then(|| match part {
                _ if !self.shard.index.store.is_read_in_place() => 0..count,
                Part::Validity => units(1).start * 8..units(1).end * 8,
                Part::Offsets => {
                    units(OFFSET_BYTES).start.saturating_sub(1)..units(OFFSET_BYTES).end
                }
                Part::Values if about.kind == Kind::Nested => 0..count,
                Part::Values if about.kind == Kind::Tensor => units(about.item_bytes()),
                Part::Values => {
                    self.rows_holding(column, units(about.item_bytes())).unwrap_or(0..count)
                }
                Part::Indices => self.rows_holding(column, units(INDEX_BYTES)).unwrap_or(0..count),
            })
        };
        let rows = Part::ALL
            .into_iter()
            .filter_map(rows_in)
            .reduce(|a, b| a.start.min(b.start)..a.end.max(b.end))?;
        Some(chunk.start + rows.start.min(count) as u64..chunk.start + rows.end.min(count) as u64)
    }

    /// The chunk's rows that hold these items, unless its offsets are damaged too.
    fn rows_holding(&self, column: usize, items: Range<usize>) -> Option<Range<usize>> {
        let extent = self.extents(column).parts[Part::Offsets as usize].clone();
        let bytes = &self.shard.bytes;
        let is_intact = bytes.first_damaged(bytes.blocks(&extent), &[]).ok()?.is_none();
        let offsets = is_intact.then(|| bytes.file.share(extent).ok())??;
        let before =
            |item: usize| offsets.cast::<i64>().partition_point(|&offset| offset < item as i64);
        Some(before(items.start + 1).saturating_sub(1)..before(items.end))
    }
}

fn mismatch(bytes: &Range<usize>) -> String {
    format!("bytes {} to {} do not match their checksum", bytes.start, bytes.end - 1)
}

impl Shard {
    /// The runs of blocks that [`Self::damage_in`] should be asked about to cover the shard.
    pub(super) fn strides(&self) -> impl Iterator<Item = Range<usize>> + use<> {
        let (blocks, step) = (self.head.blocks(), STRIDE.div_ceil(self.head.block_size as usize));
        (0..blocks).step_by(step).map(move |first| first..blocks.min(first + step))
    }

    /// Fails if the sidecar's CRCs are themselves damaged.
    pub(super) fn verify_crc_table(&self) -> Result<()> {
        let table = self.bytes.crc_offset..self.bytes.crc_offset + self.head.blocks() * CRC_BYTES;
        let (sidecar, is_right) =
            (&self.bytes.sidecar, |it: &[u8]| blake3::hash(it) == self.head.table_digest);
        if is_right(&sidecar.share(table.clone())?)
            || (sidecar.is_remote && is_right(&sidecar.refetch(table)?))
        {
            return Ok(());
        }
        Err(Error::corrupt(
            &self.bytes.sidecar.path,
            "its table of CRCs does not match its checksum",
        ))
    }

    /// Verifies these blocks, and says which rows each run of damaged ones makes unreadable.
    pub(super) fn damage_in(&self, base: u64, mut blocks: Range<usize>) -> Result<Vec<Damage>> {
        let mut runs: Vec<Range<usize>> = Vec::new();
        while !blocks.is_empty()
            && let Some(block) = self.bytes.first_damaged(blocks.clone(), &[])?
        {
            match runs.last_mut() {
                Some(run) if run.end == block => run.end += 1,
                _ => runs.push(block..block + 1),
            }
            blocks.start = block + 1;
        }
        Ok(runs
            .into_iter()
            .flat_map(|run| self.damage_of(base, &self.bytes.byte_range(run)))
            .collect())
    }

    fn damage_of(&self, base: u64, bytes: &Range<usize>) -> Vec<Damage> {
        let mut found = Vec::new();
        for chunk in 0..self.head.chunks.len() as u32 {
            let place = Place { shard: self, base, chunk, row: 0 };
            let in_column = |column| {
                Some(place.damage(column, place.rows_under(column, bytes)?, mismatch(bytes)))
            };
            found.extend((0..self.index.columns.len()).filter_map(in_column));
        }
        if found.is_empty() {
            found.push(Damage {
                path: self.bytes.file.path.clone(),
                column: None,
                rows: None,
                problem: mismatch(bytes),
            });
        }
        found
    }
}
