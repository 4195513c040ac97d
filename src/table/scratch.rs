//! The memory that one gather's cells borrow from.

use std::cell::OnceCell;
use std::sync::Arc;

use bumpalo::Bump;

use super::held::Held;
use super::shards::OpenShards;
use crate::error::{Error, Result};

/// Owns whatever the cells of one gather borrow.
#[derive(Default)]
pub(crate) struct Scratch {
    copies: Bump,
    kept: Kept,
    pub(super) held: Option<Arc<Held>>,
}

/// A list that can grow while its entries are borrowed.
#[derive(Default)]
struct Kept(OnceCell<(Arc<OpenShards>, Box<Kept>)>);

impl Scratch {
    /// For a gather that looks for its rows in `held` first.
    pub(crate) fn over(held: Option<Arc<Held>>) -> Self {
        Self { held, ..Self::default() }
    }

    /// Keeps these shards open for as long as the scratch lives.
    pub(super) fn keep(&self, open: Arc<OpenShards>) -> &OpenShards {
        let mut link = &self.kept;
        loop {
            let (kept, next) = link.0.get_or_init(|| (open.clone(), Box::default()));
            if Arc::ptr_eq(kept, &open) {
                return kept;
            }
            link = next;
        }
    }

    /// Room for a cell that has to be copied, aligned for any element.
    pub(crate) fn room(&self, len: usize) -> Result<&mut [u8]> {
        let words = self.copies.try_alloc_slice_fill_copy(len.div_ceil(8), 0u64);
        let words = words.map_err(|_| {
            Error::usage(format!("cannot allocate {len} bytes; ask for fewer rows"))
        })?;
        Ok(&mut bytemuck::cast_slice_mut(words)[..len])
    }
}
