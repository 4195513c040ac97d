//! Where a mixture's loader stands, and how it came there.

use std::sync::Arc;

use super::stage::Stage;
use super::state::SourceStates;

/// A loader remembers this many changes of weights, and fewer if they hold more weights than this.
const MAX_STAGES: usize = 1000;
const MAX_WEIGHTS: usize = 1 << 20;

/// It is replaced as a whole, with no lock, so that a forked child can use it.
pub(super) struct Place {
    /// The first position that has not been delivered.
    pub(super) position: u64,
    pub(super) history: Arc<History>,
}

/// A pass that finds another history than its own drops what it has made ahead.
pub(super) struct History {
    /// In rising order of their starts, back to the last resume at most. There is at least one.
    stages: Vec<Arc<Stage>>,
    /// The sources that a loaded state named and this mixture lacks.
    pub(super) absent: SourceStates,
}

impl Place {
    /// The start of this stage, with nothing known before it.
    pub(super) fn new(stage: Stage, absent: SourceStates) -> Self {
        let position = stage.start;
        Self { position, history: Arc::new(History { stages: vec![stage.into()], absent }) }
    }

    pub(super) fn stage(&self) -> &Arc<Stage> {
        &self.history.stages[self.history.stages.len() - 1]
    }

    /// The stage that holds `position`, or else the first position that is remembered.
    pub(super) fn stage_at(&self, position: u64) -> Result<&Stage, u64> {
        let stages = &self.history.stages;
        let begun = &stages[..stages.partition_point(|stage| stage.start <= position)];
        begun.last().map(|stage| &**stage).ok_or(stages[0].start)
    }

    /// How many rows each source has given.
    pub(super) fn drawn(&self) -> Vec<u64> {
        self.stage().drawn(self.position)
    }

    /// The place this many positions further on.
    pub(super) fn after(&self, positions: u64) -> Self {
        Self { position: self.position + positions, history: self.history.clone() }
    }

    /// The same place, with other weights from here on.
    pub(super) fn reweighted(&self, names: &[String], weights: Vec<f64>) -> Self {
        let (position, History { stages, absent }) = (self.position, &*self.history);
        let past = &stages[..stages.partition_point(|stage| stage.start < position)];
        let forgotten = past.len().saturating_sub(MAX_STAGES.min(MAX_WEIGHTS / names.len()));
        let mut stages = past[forgotten..].to_vec();
        stages.push(Stage::new(names, weights, position, &self.drawn()).into());
        Self { position, history: Arc::new(History { stages, absent: absent.clone() }) }
    }
}
