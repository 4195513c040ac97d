//! What ties the requests of one job together: the answers that it has had, and its first failure.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, Weak};

use super::Remote;
use super::known::Known;
use crate::error::{Error, Result};
use crate::progress::{self, Progress};
use crate::storage::options::LocalOptions;
use crate::storage::url::{Url, is_url};
use crate::threads::PerProcess;

pub(super) struct Job {
    /// The job's threads are in its scope, and a failure cancels it.
    handle: Progress,
    /// The cache that it works on. Nothing there is remembered.
    cache: PathBuf,
    failure: OnceLock<(PathBuf, ErrorKind, String)>,
    known: Mutex<Known>,
}

type Jobs = Vec<(Progress, Weak<Job>)>;

fn jobs() -> MutexGuard<'static, Jobs> {
    static JOBS: PerProcess<Mutex<Jobs>> = PerProcess::new();
    JOBS.get_or_init(Mutex::default).lock().unwrap_or_else(PoisonError::into_inner)
}

impl Job {
    /// The innermost that this thread is working for.
    pub(super) fn current() -> Option<Arc<Self>> {
        let (scopes, jobs) = (progress::scopes(), jobs());
        scopes.iter().rev().find_map(|scope| jobs.iter().find(|it| it.0.is(scope))?.1.upgrade())
    }

    /// The same, if it remembers what is at this absolute path.
    pub(super) fn remembering(path: &Path) -> Option<Arc<Self>> {
        Self::current().filter(|job| !path.starts_with(&job.cache))
    }

    pub(super) fn known(&self) -> MutexGuard<'_, Known> {
        self.known.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Makes this the job's error, unless it has one or this only reports a cancellation.
    pub(super) fn fail(&self, path: &Path, error: &io::Error) {
        if !error.get_ref().is_some_and(|inner| inner.is::<Error>()) {
            self.failure.get_or_init(|| (path.into(), error.kind(), error.to_string()));
            self.handle.cancel();
        }
    }

    pub(super) fn check(&self) -> Result<()> {
        self.failure.get().map_or(Ok(()), |(path, kind, problem)| {
            Err(Error::io(path, io::Error::new(*kind, problem.clone())))
        })
    }
}

/// Held by a job that looks at a cache or at its sources, any of which may be remote.
///
/// Within [`Self::run`], a source is asked about once, and is read only as it was then. A question
/// that a store fails to answer cancels the job and becomes its error. So the code above may take
/// any failed `stat` for a missing file, as it does on a disk, and will commit nothing on that.
pub(crate) struct JobScope(Arc<Job>);

impl JobScope {
    /// `cache` is absolute.
    pub(crate) fn new(cache: &Path) -> Self {
        let (handle, failure, known) = Default::default();
        let job = Arc::new(Job { handle, cache: cache.into(), failure, known });
        let mut jobs = jobs();
        jobs.retain(|it| it.1.strong_count() > 0);
        jobs.push((job.handle.clone(), Arc::downgrade(&job)));
        Self(job)
    }

    pub(crate) fn run<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let result = self.0.handle.scope(work);
        self.0.check().and(result)
    }
}

/// Says that the job will open these files in this order. Opening one then fetches the next few.
pub(crate) fn will_read<'a>(paths: impl IntoIterator<Item = &'a Path>) {
    let mut paths = paths.into_iter().filter(|path| is_url(path)).peekable();
    if let Some(job) = paths.peek().and_then(|_| Job::current()) {
        job.known().set_order(paths);
    }
}

/// Says that the job will look at everything below a folder, which a bucket lists at one go.
pub(crate) fn will_walk(folder: &Path) -> Result<()> {
    let Ok(Some(url)) = Url::parse(folder) else { return Ok(()) };
    match Job::remembering(folder).filter(|_| !url.root.scheme.is_web()) {
        Some(job) => Remote::new(&url, &LocalOptions::default())?.list_ahead(&job, folder),
        None => Ok(()),
    }
}
