//! The end of a sidecar's head: each nested column's type in the shard, and where its arrays lie.

use std::ops::Range;

use super::digest::Digest;
use crate::schema::{Contents, NestedType, Node};

/// Every buffer that is read in place starts at a multiple of this.
pub(crate) const ALIGNMENT: usize = 64;

/// How one shard stores a nested column. An append may have widened the index's type since.
pub(crate) struct Tree {
    #[cfg_attr(not(feature = "parquet"), expect(dead_code, reason = "only a decoder needs it"))]
    pub(crate) r#type: NestedType,
    pub(crate) nodes: Vec<Node>,
    /// Equal for shards that store it alike.
    pub(crate) key: Digest,
}

impl Tree {
    pub(super) fn parse(json: &[u8]) -> Option<Self> {
        let r#type: NestedType = serde_json::from_slice(json).ok()?;
        r#type.check().ok()?;
        Some(Self { nodes: r#type.nodes(), r#type, key: Digest::of(json) })
    }

    #[cfg(feature = "ingest")]
    pub(crate) fn new(r#type: &NestedType) -> Self {
        let r#type = r#type.without_classes();
        Self { nodes: r#type.nodes(), key: Digest::of(&Self::json(&r#type)), r#type }
    }

    #[cfg(feature = "ingest")]
    pub(super) fn json(r#type: &NestedType) -> Vec<u8> {
        serde_json::json!(r#type).to_string().into_bytes()
    }

    /// The column's number of items in a chunk that has these arrays.
    pub(crate) fn items(&self, arrays: &[ArrayExtents]) -> u64 {
        let items = |(node, array): (&Node, &ArrayExtents)| {
            node.items(array.len, if node.holds_strings() { array.values.len() } else { 0 }) as u64
        };
        self.nodes.iter().zip(arrays).map(items).fold(0, u64::saturating_add)
    }

    /// Whether a chunk's arrays have the lengths that this type and its rows give them, and
    /// their pages lie within the `stored` bytes of the column.
    pub(super) fn fits(&self, arrays: &[ArrayExtents], rows: u64, stored: usize) -> bool {
        /// No shard is so large, and sizes that are worked out from less cannot overflow.
        const MAX_LEN: usize = 1 << 48;
        let fits = |(node, array): (&Node, &ArrayExtents)| {
            let len = match node.parent {
                None => rows as usize,
                Some(at) if self.nodes[at].contents == Contents::Struct => arrays[at].len,
                Some(_) => array.len.min(MAX_LEN),
            };
            let [validity, offsets, values] = ArrayExtents::within_buffers(node, &(0..len));
            array.len == len
                && (array.validity.is_empty() || array.validity.len() == validity.len())
                && array.offsets.len() == offsets.len()
                && (node.holds_strings() || array.values.len() == values.len())
                && array
                    .buffers()
                    .iter()
                    .all(|it| it.start.is_multiple_of(ALIGNMENT) && it.end <= MAX_LEN)
                && array.pages.end <= stored
        };
        self.nodes.iter().zip(arrays).all(fits)
    }
}

/// One array of a nested column in one chunk. Its buffers lie in the column's values.
#[derive(Clone, Debug, Default)]
pub(crate) struct ArrayExtents {
    /// Its number of entries.
    pub(crate) len: usize,
    pub(crate) validity: Range<usize>,
    pub(crate) offsets: Range<usize>,
    pub(crate) values: Range<usize>,
    /// A Parquet leaf's column chunk, within the bytes that the shard stores for the column.
    pub(crate) pages: Range<usize>,
}

impl ArrayExtents {
    pub(crate) fn buffers(&self) -> [&Range<usize>; 3] {
        [&self.validity, &self.offsets, &self.values]
    }

    /// The bytes of these entries in each of a node's buffers. Its offsets say those of strings.
    #[inline]
    fn within_buffers(node: &Node, entries: &Range<usize>) -> [Range<usize>; 3] {
        if entries.is_empty() {
            return Default::default();
        }
        let bits = |each: usize| entries.start * each / 8..(entries.end * each).div_ceil(8);
        let size = node.offset_bytes();
        [bits(1), entries.start * size..(entries.end + 1) * size, bits(node.value_bits())]
    }

    /// Where these entries' validity, offsets and values of a fixed size lie in the column's values.
    #[inline]
    pub(crate) fn locate(&self, node: &Node, entries: &Range<usize>) -> [Range<usize>; 3] {
        let [validity, offsets, values] = Self::within_buffers(node, entries);
        let validity = if self.validity.is_empty() { 0..0 } else { validity };
        [(&self.validity, validity), (&self.offsets, offsets), (&self.values, values)]
            .map(|(buffer, bytes)| buffer.start + bytes.start..buffer.start + bytes.end)
    }

    /// Where these bytes of its strings lie in the column's values.
    #[inline]
    pub(crate) fn locate_strings(&self, bytes: &Range<usize>) -> Range<usize> {
        self.values.start + bytes.start..self.values.start + bytes.end
    }
}
