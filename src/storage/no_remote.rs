//! What stands in for `remote::job` in a build that reaches no store.

use std::path::Path;

use crate::error::Result;

pub(crate) struct JobScope;

impl JobScope {
    pub(crate) fn new(_: &Path) -> Self {
        Self
    }

    pub(crate) fn run<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        work()
    }
}

pub(crate) fn will_read<'a>(_: impl IntoIterator<Item = &'a Path>) {}

pub(crate) fn will_walk(_: &Path) -> Result<()> {
    Ok(())
}
