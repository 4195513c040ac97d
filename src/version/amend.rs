//! Committing another version of the same rows, which differs only in its amendments.

use super::commit::Lock;
use super::open::Version;
use crate::error::Result;
use crate::format::{Amendments, Index};
use crate::progress::Progress;
use crate::storage::Folder;
use crate::table::OpenOptions;

/// The right to amend a cache's current version.
pub(crate) struct Amending {
    /// It may be later than the version that the caller had open, and have other rows.
    pub(crate) current: Version,
    /// New files go into its folder before the commit.
    pub(crate) lock: Lock,
}

impl Amending {
    /// Waits for any other writer. An open version gives its own folder and options.
    pub(crate) fn begin(
        folder: &Folder,
        options: &OpenOptions,
        progress: &Progress,
    ) -> Result<Self> {
        // Fail now with the reason: taking the lock would turn any folder into a cache.
        folder.read_index()?;
        let lock = Lock::acquire(&folder.located(), progress)?;
        let current = Version::current(folder, options)?;
        current.check_writable()?;
        Ok(Self { current, lock })
    }

    /// Commits the same rows with these amendments. Returns that version, and any warning.
    pub(crate) fn commit(self, amendments: Amendments) -> Result<(Version, Option<String>)> {
        let Version { folder, index, identity, options, .. } = &self.current;
        let index = Index { amendments, ..Index::clone(index) };
        let bytes = folder.job(|| self.lock.commit_as(index, *identity))?;
        Ok((Version::open(folder, bytes, options)?, self.lock.warning()))
    }
}
