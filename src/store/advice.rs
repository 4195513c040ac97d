//! What a reader that knows its future tells the store.

use super::held::Holder;

/// What is about to happen to some rows.
#[derive(Clone, Copy)]
pub(crate) enum Advice<'a> {
    /// They will be read soon.
    Coming,
    /// They will be read soon, and what lies around them later, with room in memory for all.
    /// Whatever this brings into a map is checked at once.
    Sweeping,
    /// They will be read soon, and then not for a long time, so this holder is to keep them.
    /// What it turns down counts as [`Self::Coming`].
    Holding(&'a Holder),
    /// They have been asked for, and may be checked or decoded now.
    Imminent,
    /// They will not be read again in this epoch, but fit in memory until the next.
    Passed,
    /// They will not be read again for a long time.
    Finished,
}
