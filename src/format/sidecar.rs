//! The sidecar: where a shard's buffers lie, and a CRC for each block of its bytes.

use std::ops::Range;

use super::arrays::{ALIGNMENT, ArrayExtents, Tree};
use super::digest::Digest;
use super::shard::{OFFSET_BYTES, ShardEntry, StoreKind};
use crate::error::Count;
use crate::schema::{Column, Kind};
use crate::value::INDEX_BYTES;

const MAGIC: &[u8; 8] = b"ROWMAPSC";
pub(crate) const FIXED_BYTES: usize = 64;
pub(crate) const CRC_BYTES: usize = size_of::<u32>();
const WORDS_PER_COLUMN: usize = 9;
const BLOCK_SIZES: Range<u32> = 1 << 6..1 << 25;
const MAX_CHUNK_ROWS: u64 = u32::MAX as u64;
/// One column of one Parquet row group decodes to no more, which leaves room in a page of 2 GiB.
pub(crate) const MAX_DECODED_BYTES: u64 = 1 << 30;

/// The buffers that a column may have in a chunk.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Part {
    Validity,
    Offsets,
    Values,
    Indices,
}

impl Part {
    pub(crate) const ALL: [Self; 4] = [Self::Validity, Self::Offsets, Self::Values, Self::Indices];
}

/// One column of one chunk.
#[derive(Clone, Debug, Default)]
pub(crate) struct Extents {
    pub(crate) items: u64,
    /// Where each [`Part`] lies in the shard; empty if the column has none.
    pub(crate) parts: [Range<usize>; 4],
    /// One for each node of a nested column's [`Tree`].
    pub(crate) arrays: Box<[ArrayExtents]>,
}

/// A record batch, or a Parquet row group.
#[derive(Clone, Debug)]
pub(crate) struct Chunk {
    pub(crate) rows: u64,
    pub(crate) columns: Vec<Extents>,
}

/// All of a sidecar but its table of CRCs.
pub(crate) struct Head {
    pub(crate) block_size: u32,
    pub(crate) shard_bytes: u64,
    pub(crate) table_digest: [u8; 32],
    pub(crate) chunks: Vec<Chunk>,
    /// One for each column, if any is nested.
    pub(crate) trees: Vec<Option<Tree>>,
}

/// A count, and then the start and length of each of four ranges.
type Words = [[u8; 8]; WORDS_PER_COLUMN];

fn parse_words(words: &Words) -> (usize, [Range<usize>; 4]) {
    let words = words.map(|word| u64::from_le_bytes(word) as usize);
    (words[0], [1, 3, 5, 7].map(|at| words[at]..words[at].saturating_add(words[at + 1])))
}

#[cfg(feature = "ingest")]
fn encode_words(count: u64, ranges: [&Range<usize>; 4]) -> impl Iterator<Item = u8> {
    let words = ranges.into_iter().flat_map(|range| [range.start as u64, range.len() as u64]);
    [count].into_iter().chain(words).flat_map(u64::to_le_bytes)
}

fn has_nested(columns: &[Column]) -> bool {
    columns.iter().any(|column| column.kind == Kind::Nested)
}

impl Head {
    /// The length of the head of a sidecar of `len` bytes that begins with these.
    pub(crate) fn len_from(
        fixed: &[u8; FIXED_BYTES],
        len: usize,
        columns: &[Column],
    ) -> Option<usize> {
        let least = Self::end_of_chunks(fixed)?;
        if !has_nested(columns) {
            return Some(least);
        }
        // The trees take up all that the CRCs leave.
        let block_size = u32::from_le_bytes(fixed.as_chunks().0[2]).max(BLOCK_SIZES.start);
        let blocks = u64::from_le_bytes(fixed.as_chunks().0[3]).div_ceil(block_size.into());
        Some(len.saturating_sub(blocks as usize * CRC_BYTES).max(least))
    }

    fn end_of_chunks(fixed: &[u8]) -> Option<usize> {
        let columns = u32::from_le_bytes(fixed.as_chunks().0[3]) as usize;
        let chunks = u64::from_le_bytes(fixed.as_chunks().0[2]) as usize;
        chunks.checked_mul((1 + columns * WORDS_PER_COLUMN) * 8)?.checked_add(FIXED_BYTES)
    }

    pub(crate) fn blocks(&self) -> usize {
        self.shard_bytes.div_ceil(self.block_size.into()) as usize
    }

    /// Parses a head of the length that it declares, and checks it against the index.
    pub(crate) fn parse(
        bytes: &[u8],
        entry: &ShardEntry,
        columns: &[Column],
        store: StoreKind,
    ) -> Result<Self, String> {
        if Digest::of(bytes) != entry.sidecar {
            return Err("it does not match its checksum".into());
        }
        let (fixed, rest) = bytes.split_at(FIXED_BYTES);
        let [block_size, width] = [2, 3].map(|at| u32::from_le_bytes(fixed.as_chunks().0[at]));
        let shard_bytes = u64::from_le_bytes(fixed.as_chunks().0[3]);
        if !fixed.starts_with(MAGIC)
            || !block_size.is_power_of_two()
            || !BLOCK_SIZES.contains(&block_size)
        {
            return Err("it has the wrong magic, or an impossible block size".into());
        }
        if width as usize != columns.len() || shard_bytes != entry.bytes {
            return Err(
                "it disagrees with the index on the columns or on the shard's length".into()
            );
        }
        let end = Self::end_of_chunks(fixed).unwrap_or(usize::MAX) - FIXED_BYTES;
        let (chunks, trees) = rest.split_at(end.min(rest.len()));
        let extents = |words: &Words| {
            let (items, parts) = parse_words(words);
            Extents { items: items as u64, parts, arrays: Box::default() }
        };
        let chunks = chunks.as_chunks().0.chunks_exact(1 + columns.len() * WORDS_PER_COLUMN);
        let chunks = chunks.map(|words| Chunk {
            rows: u64::from_le_bytes(words[0]),
            columns: words[1..].as_chunks().0.iter().map(extents).collect(),
        });
        let mut head = Self {
            block_size,
            shard_bytes,
            table_digest: fixed.as_chunks().0[1],
            chunks: chunks.collect(),
            trees: Vec::new(),
        };
        head.parse_trees(trees, columns).ok_or("the arrays of its nested columns are malformed")?;
        head.check(entry, columns, store)?;
        Ok(head)
    }

    /// Reads the rest of the head, which has each nested column's type and then its arrays.
    fn parse_trees(&mut self, mut bytes: &[u8], columns: &[Column]) -> Option<()> {
        self.trees.resize_with(if has_nested(columns) { columns.len() } else { 0 }, || None);
        for at in (0..columns.len()).filter(|&at| columns[at].kind == Kind::Nested) {
            let len = u64::from_le_bytes(*bytes.split_off(..8)?.first_chunk()?) as usize;
            let tree = Tree::parse(bytes.split_off(..len)?)?;
            for chunk in &mut self.chunks {
                let array = |words: &Words| {
                    let (len, [validity, offsets, values, pages]) = parse_words(words);
                    ArrayExtents { len, validity, offsets, values, pages }
                };
                let words = bytes.split_off(..tree.nodes.len() * size_of::<Words>())?.as_chunks().0;
                let Extents { items, parts, arrays } = &mut chunk.columns[at];
                *arrays = words.as_chunks().0.iter().map(array).collect();
                let fits = tree.fits(arrays, chunk.rows, parts[Part::Values as usize].len());
                (fits && tree.items(arrays) == *items).then_some(())?;
            }
            self.trees[at] = Some(tree);
        }
        bytes.is_empty().then_some(())
    }

    fn check(
        &self,
        entry: &ShardEntry,
        columns: &[Column],
        store: StoreKind,
    ) -> Result<(), String> {
        let total = |count: &dyn Fn(&Chunk) -> u64| {
            self.chunks.iter().try_fold(0u64, |sum, chunk| sum.checked_add(count(chunk)))
        };
        let sized = self.chunks.iter().all(|chunk| (1..=MAX_CHUNK_ROWS).contains(&chunk.rows));
        if !sized || total(&|chunk| chunk.rows) != Some(entry.rows) {
            return Err(format!("its chunks do not add up to {}", Count(entry.rows, "row")));
        }
        for (at, column) in columns.iter().enumerate() {
            let fits =
                |chunk: &Chunk| chunk.columns[at].fit(column, chunk.rows, self.shard_bytes, store);
            if total(&|chunk| chunk.columns[at].items) != Some(entry.items[at])
                || !self.chunks.iter().all(fits)
            {
                return Err(format!(
                    "the extents of column {:?} do not fit its rows or the shard",
                    column.name
                ));
            }
        }
        Ok(())
    }

    #[cfg(feature = "ingest")]
    pub(crate) fn encode(&self, columns: usize) -> Vec<u8> {
        let mut bytes = MAGIC.to_vec();
        bytes.extend([self.block_size, columns as u32].map(u32::to_le_bytes).as_flattened());
        bytes.extend(
            [self.chunks.len() as u64, self.shard_bytes].map(u64::to_le_bytes).as_flattened(),
        );
        bytes.extend(self.table_digest);
        for chunk in &self.chunks {
            bytes.extend(chunk.rows.to_le_bytes());
            for Extents { items, parts, .. } in &chunk.columns {
                bytes.extend(encode_words(*items, parts.each_ref()));
            }
        }
        for (at, tree) in
            self.trees.iter().enumerate().filter_map(|(at, it)| Some((at, it.as_ref()?)))
        {
            let json = Tree::json(&tree.r#type);
            bytes.extend((json.len() as u64).to_le_bytes().into_iter().chain(json));
            for array in self.chunks.iter().flat_map(|chunk| &chunk.columns[at].arrays) {
                let ArrayExtents { len, validity, offsets, values, pages } = array;
                bytes.extend(encode_words(*len as u64, [validity, offsets, values, pages]));
            }
        }
        bytes
    }
}

impl Extents {
    /// The length of a part once it is in memory, or `None` if that overflows.
    pub(crate) fn len_of(&self, part: Part, column: &Column, rows: u64) -> Option<usize> {
        let (rows, items) = (rows as usize, self.items as usize);
        match part {
            Part::Validity => Some(rows.div_ceil(8)),
            Part::Offsets if column.has_offsets() => Some((rows + 1) * OFFSET_BYTES),
            Part::Values if column.kind == Kind::Nested => {
                self.arrays.iter().flat_map(ArrayExtents::buffers).map(|buffer| buffer.end).max()
            }
            Part::Values => items.checked_mul(column.item_bytes()),
            Part::Indices if column.kind == Kind::Sparse => items.checked_mul(INDEX_BYTES),
            Part::Offsets | Part::Indices => Some(0),
        }
    }

    /// The length of all its parts once they are in memory.
    pub(crate) fn decoded_bytes(&self, column: &Column, rows: u64) -> u64 {
        let len = |part| self.len_of(part, column, rows).unwrap_or(usize::MAX) as u64;
        Part::ALL.map(len).into_iter().fold(0, u64::saturating_add).max(self.items)
    }

    fn fit(&self, column: &Column, rows: u64, shard_bytes: u64, store: StoreKind) -> bool {
        let part_fits = |(part, range): (Part, &Range<usize>)| {
            let Some(len) = self.len_of(part, column, rows) else { return false };
            let sized = match part {
                Part::Validity => range.is_empty() || range.len() == len,
                _ => range.len() == len,
            };
            let in_place = sized && range.start.is_multiple_of(ALIGNMENT);
            range.end as u64 <= shard_bytes && (in_place || !store.is_read_in_place())
        };
        (column.kind != Kind::Tensor || self.items == rows)
            && (column.nullable || self.parts[Part::Validity as usize].is_empty())
            && (store.is_read_in_place() || self.decoded_bytes(column, rows) <= MAX_DECODED_BYTES)
            && Part::ALL.into_iter().zip(&self.parts).all(part_fits)
    }
}
