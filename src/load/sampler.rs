//! Batches that the caller chooses.

use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use crate::error::SamplerError;

/// One epoch of a [`BatchSampler`]: each batch's row numbers.
pub type RowLists = Box<dyn Iterator<Item = Result<Vec<u64>, SamplerError>> + Send + Sync>;

/// Chooses the rows of each batch, in place of a loader's own order. Its lists are this rank's
/// batches, and are never divided.
///
/// It is only called on the thread that asks for batches, a few lists ahead. A resume skips an
/// epoch's first lists, so the same epoch should give the same lists. A `Vec` of lists is a
/// sampler, and so is a function from the epoch to lists:
///
/// ```
/// let pairs = |epoch: u64| (0..5).map(move |row| vec![row, (row + epoch) % 5]);
/// let options = rowmap::LoaderOptions::default().batch_sampler(pairs);
/// ```
pub trait BatchSampler: Send + Sync {
    /// Begins an epoch.
    fn lists(&self, epoch: u64) -> Result<RowLists, SamplerError>;

    /// The number of lists in an epoch, if that is known.
    fn count(&self) -> Option<u64> {
        None
    }

    /// An epoch that was given to the sampler directly since its last one began. The loader's next
    /// pass then goes there.
    fn picked_epoch(&self) -> Option<u64> {
        None
    }
}

impl BatchSampler for Vec<Vec<u64>> {
    fn lists(&self, _: u64) -> Result<RowLists, SamplerError> {
        Ok(Box::new(self.clone().into_iter().map(Ok)))
    }

    fn count(&self) -> Option<u64> {
        Some(self.len() as u64)
    }
}

impl<F, I> BatchSampler for F
where
    F: Fn(u64) -> I + Send + Sync,
    I: IntoIterator<Item = Vec<u64>, IntoIter: Send + Sync + 'static>,
{
    fn lists(&self, epoch: u64) -> Result<RowLists, SamplerError> {
        Ok(Box::new(self(epoch).into_iter().map(Ok)))
    }
}

/// A sampler with the traits that a loader's options have.
pub(crate) struct AnySampler(pub(super) AssertUnwindSafe<Arc<dyn BatchSampler>>);

impl Clone for AnySampler {
    fn clone(&self) -> Self {
        Self(AssertUnwindSafe(Arc::clone(&self.0)))
    }
}

impl fmt::Debug for AnySampler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("BatchSampler")
    }
}
