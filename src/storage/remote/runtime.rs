//! The threads on which requests run, and how other threads wait for them.

use std::io;
use std::sync::mpsc::{RecvTimeoutError, sync_channel};
use std::time::Duration;

use tokio::runtime::{Builder, Runtime};

use crate::progress;
use crate::threads::{self, PerProcess};

/// How often a wait looks for a cancellation.
pub(super) const POLL: Duration = Duration::from_millis(50);
/// Each thread can decrypt and store about a GB a second.
const MAX_THREADS: usize = 8;

/// A forked child makes its own, and never drops its parent's.
pub(super) fn runtime() -> io::Result<&'static Runtime> {
    static RUNTIME: PerProcess<Runtime> = PerProcess::new();
    RUNTIME.get_or_try_init(|| {
        let threads = threads::cores().min(MAX_THREADS);
        let mut builder = Builder::new_multi_thread();
        builder.worker_threads(threads).thread_name("rowmap-network").enable_all().build()
    })
}

/// Runs requests, and gives them up if the caller's job is cancelled first.
pub(super) fn wait<T: Send + 'static>(
    requests: impl Future<Output = io::Result<T>> + Send + 'static,
) -> io::Result<T> {
    let (sender, receiver) = sync_channel(1);
    let task = runtime()?.spawn(async move { drop(sender.send(requests.await)) });
    loop {
        match receiver.recv_timeout(POLL) {
            Ok(result) => return result,
            Err(RecvTimeoutError::Disconnected) => return Err(panicked()),
            Err(RecvTimeoutError::Timeout) => progress::check_io().inspect_err(|_| task.abort())?,
        }
    }
}

pub(super) fn panicked() -> io::Error {
    io::Error::other("the request ended in a panic")
}
