//! Adding columns to a cache's rows, and dropping them. No shard of the cache is rewritten.

mod drop;
mod kept;

pub use drop::DropColumnsOptions;
pub(super) use kept::kept_groups;

use crate::error::{Error, Result};
use crate::version::Version;

/// Fails unless the cache still has the rows of the version that was `opened`.
fn same_rows(opened: &Version, current: &Version) -> Result<()> {
    if opened.identity == current.identity {
        return Ok(());
    }
    let problem = "it has been appended to or ingested again since this dataset's version; open it \
                   again, with no tag";
    Err(Error::cache(opened.folder.path(), problem))
}
