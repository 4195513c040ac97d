//! Where a loader stands. Its passes move it as they deliver.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use arc_swap::ArcSwapOption;

use crate::order::{Cut, Layout};

/// A place in the epochs.
#[derive(Clone, Copy)]
pub(super) struct Place {
    pub(super) epoch: u64,
    pub(super) position: u64,
}

impl Place {
    pub(super) fn start_of(epoch: u64) -> Self {
        Self { epoch, position: 0 }
    }
}

/// It holds no lock, so that a forked child can use it.
#[derive(Default)]
pub(super) struct Cursor {
    epoch: AtomicU64,
    /// The positions of this epoch that have been delivered.
    position: AtomicU64,
    /// Where a new pass over this epoch begins: 0, or a restored position.
    resume: AtomicU64,
    /// Where other ranks stand in the epoch before, if this rank has just left it a step sooner
    /// than they can; otherwise 0.
    others: AtomicU64,
    /// In a grouped order, the pools from `resume` on, and those that a pass last moved in.
    resumed: ArcSwapOption<Layout>,
    reached: ArcSwapOption<Layout>,
}

impl Cursor {
    pub(super) fn epoch(&self) -> u64 {
        self.epoch.load(Relaxed)
    }

    /// Where a new pass would begin.
    pub(super) fn start(&self) -> Place {
        Place { epoch: self.epoch(), position: self.resume.load(Relaxed) }
    }

    /// The place to save, which ranks that have taken the same steps share.
    pub(super) fn saved(&self) -> Place {
        match self.others.load(Relaxed) {
            0 => Place { epoch: self.epoch(), position: self.position.load(Relaxed) },
            position => Place { epoch: self.epoch().wrapping_sub(1), position },
        }
    }

    /// The pools of a new pass, if it resumes a grouped order.
    pub(super) fn resumed(&self) -> Option<Arc<Layout>> {
        (self.resume.load(Relaxed) > 0).then(|| self.resumed.load_full())?
    }

    /// What a grouped order's state records beside the [`Self::saved`] place.
    pub(super) fn cuts(&self, Place { epoch, position }: Place) -> Vec<Cut> {
        let resumed = self.resumed().filter(|layout| layout.start == position);
        let layout = resumed.or_else(|| self.reached.load_full());
        let layout = layout.filter(|layout| layout.epoch == epoch && position > 0);
        layout.map_or_else(Vec::new, |layout| layout.cuts_at(position))
    }

    /// Goes to the start of a grouped order's layout, at which new passes then begin.
    pub(super) fn resume(&self, layout: Layout) {
        let place = Place { epoch: layout.epoch, position: layout.start };
        self.resumed.store(Some(Arc::new(layout)));
        self.set(place);
    }

    /// Notes the pools in which a pass is about to [`Self::advance`].
    pub(super) fn reach(&self, layout: Arc<Layout>) {
        if self.reached.load().as_ref().is_none_or(|reached| !Arc::ptr_eq(reached, &layout)) {
            self.reached.store(Some(layout));
        }
    }

    /// Goes to a place, at which new passes then begin.
    pub(super) fn set(&self, Place { epoch, position }: Place) {
        self.epoch.store(epoch, Relaxed);
        self.position.store(position, Relaxed);
        self.resume.store(position, Relaxed);
        self.others.store(0, Relaxed);
    }

    /// Goes to where a pass over this epoch begins, and returns that place.
    pub(super) fn set_epoch(&self, epoch: u64) -> Place {
        let place = if epoch == self.epoch() { self.start() } else { Place::start_of(epoch) };
        self.set(place);
        place
    }

    /// Follows a pass. A new one still begins where this epoch did.
    pub(super) fn advance(&self, Place { epoch, position }: Place) {
        if epoch != self.epoch() {
            self.set(Place::start_of(epoch));
        }
        self.position.store(position, Relaxed);
        self.others.store(0, Relaxed);
    }

    /// Notes where in the epoch before the other ranks have a step left, if they do.
    pub(super) fn set_others(&self, position: Option<u64>) {
        self.others.store(position.unwrap_or(0), Relaxed);
    }
}
