//! Rows that are lists, structs and maps of any values.
//!
//! A shard keeps such a column as a tree of Arrow arrays. In memory each row is one run of bytes that
//! describes itself (`encoding.rs`), so rows are gathered, joined and cut as text is, and rows from
//! shards of different types can share a batch.

#[cfg(feature = "arrow")]
pub(crate) mod arrays;
mod buffers;
mod encoding;
#[cfg(feature = "ingest")]
mod inference;
mod item;
mod json;

use std::sync::Arc;

pub(crate) use buffers::Buffers;
pub use encoding::{Container, NestedBuilder};
#[cfg(feature = "ingest")]
pub(crate) use inference::Inference;
pub use item::{Entries, Item, Items, Members, RawItem};

use super::{Blobs, Text};
use crate::error::{Error, Result};
use crate::schema::NestedType;

/// The rows of a nested column.
///
/// ```
/// let chats = rowmap::Nested::from_json([r#"[{"role": "user", "content": "Hello"}]"#])?;
/// for turn in chats.iter().flat_map(|chat| chat.items()) {
///     assert_eq!(turn.get("content").and_then(|it| it.as_str()), Some("Hello"));
/// }
/// # Ok::<(), rowmap::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Nested {
    /// Each row's encoding. That of a null is empty.
    pub(crate) rows: Blobs,
    /// The type of the column that they came from, if they came from one.
    #[cfg_attr(not(feature = "ingest"), expect(dead_code, reason = "only a writer needs it"))]
    pub(crate) r#type: Option<Arc<NestedType>>,
}

impl PartialEq for Nested {
    fn eq(&self, other: &Self) -> bool {
        self.rows == other.rows
    }
}

impl Nested {
    /// One row from each text, which is any JSON value. `NaN` and `Infinity` are read too.
    pub fn from_json(rows: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self> {
        let mut builder = NestedBuilder::default();
        for (row, text) in (0..).zip(rows) {
            let added = builder.push_json_text(text.as_ref()).and_then(|()| builder.end_row());
            added.map_err(|problem| Error::row("the JSON", row, problem))?;
        }
        Ok(builder.finish())
    }

    /// The number of rows.
    pub fn len(&self) -> usize {
        self.rows.len()
    }

    /// Whether there are no rows.
    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    /// The bytes that all the rows take in memory.
    pub fn byte_len(&self) -> usize {
        self.rows.byte_len()
    }

    /// One row, or `None` past the end.
    pub fn get(&self, row: usize) -> Option<Item<'_>> {
        self.rows.get(row).map(Item::of_row)
    }

    /// Each row.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = Item<'_>> {
        self.rows.iter().map(Item::of_row)
    }

    /// Their column's type, or else one that gives them back unchanged.
    #[cfg(feature = "ingest")]
    pub(crate) fn r#type(&self) -> Result<NestedType, String> {
        if let Some(known) = &self.r#type {
            return Ok(NestedType::clone(known));
        }
        let mut seen = Inference::default();
        self.iter().for_each(|row| seen.add(row));
        seen.r#type()
    }

    /// Each row as JSON, as an [`Item`] prints. A null row is empty.
    pub fn to_json(&self) -> Text {
        let (mut bytes, mut offsets) = (Vec::new(), vec![0]);
        for row in self.iter() {
            if row != Item::Null {
                bytes.extend(row.to_string().into_bytes());
            }
            offsets.push(bytes.len() as i64);
        }
        Text(Blobs { bytes: super::Buffer::copy_of(&bytes), offsets })
    }
}
