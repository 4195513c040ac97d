//! What a reader that knows its future tells the store.

use super::held::Holder;

/// What is about to happen to some rows.
#[derive(Clone, Copy)]
pub(crate) enum Advice<'a> {
    /// They will be read soon.
    Prefetch,
    /// They will be read soon, and what lies around them later, with room in memory for all.
    /// Whatever this brings into a map is checked at once.
    Populate,
    /// They will be read soon, and then not for a long time, so this holder is to keep them.
    /// What it turns down counts as [`Self::Prefetch`].
    Hold(&'a Holder),
    /// They have been asked for, and may be checked or decoded now.
    VerifyAhead,
    /// They will not be read again in this epoch, but fit in memory until the next.
    DropDecoded,
    /// They will not be read again for a long time.
    Evict,
}
