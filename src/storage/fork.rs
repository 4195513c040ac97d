//! Steps that a `fork` must not split, and files that a forked child must not keep.
//!
//! This uses `pthread_atfork`, so it sees every fork that goes through the C library.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use super::os;

/// Neither a fork nor a step waits longer than this for the other, so neither can hang it.
const LONGEST_WAIT: Duration = Duration::from_secs(1);

/// How many of each are under way.
static STEPS: AtomicUsize = AtomicUsize::new(0);
static FORKS: AtomicUsize = AtomicUsize::new(0);

/// Makes other threads' forks wait until it is dropped. Keep it briefly.
pub(super) struct Postponed(());

pub(super) fn postpone() -> Postponed {
    static IS_REGISTERED: AtomicBool = AtomicBool::new(false);
    if !IS_REGISTERED.load(SeqCst) && !IS_REGISTERED.swap(true, SeqCst) {
        os::at_fork(before_fork, in_parent, in_child);
    }
    STEPS.fetch_add(1, SeqCst);
    let mut is_patient = true;
    while is_patient && FORKS.load(SeqCst) > 0 {
        count_down(&STEPS);
        is_patient = wait_for_none(&FORKS);
        STEPS.fetch_add(1, SeqCst);
    }
    Postponed(())
}

impl Drop for Postponed {
    fn drop(&mut self) {
        count_down(&STEPS);
    }
}

fn count_down(count: &AtomicUsize) {
    let _ = count.fetch_update(SeqCst, SeqCst, |count| count.checked_sub(1));
}

/// Says whether the count reached zero in time.
fn wait_for_none(count: &AtomicUsize) -> bool {
    let start = Instant::now();
    while count.load(SeqCst) > 0 {
        if start.elapsed() > LONGEST_WAIT {
            return false;
        }
        std::thread::sleep(Duration::from_micros(50));
    }
    true
}

extern "C" fn before_fork() {
    FORKS.fetch_add(1, SeqCst);
    wait_for_none(&STEPS);
}

extern "C" fn in_parent() {
    count_down(&FORKS);
}

extern "C" fn in_child() {
    STEPS.store(0, SeqCst);
    FORKS.store(0, SeqCst);
    #[cfg(feature = "ingest")]
    private::close_all();
}

#[cfg(feature = "ingest")]
pub(super) use private::{Maker, PrivateFile};

#[cfg(feature = "ingest")]
mod private {
    use std::fs::File;
    use std::os::fd::{AsRawFd, RawFd};
    use std::sync::{Mutex, PoisonError};

    use super::{Postponed, postpone};

    /// The process that made something. A forked child that drops its copy must not clean up.
    pub(in crate::storage) struct Maker(u32);

    impl Maker {
        pub(in crate::storage) fn current() -> Self {
            Self(std::process::id())
        }

        pub(in crate::storage) fn is_current(&self) -> bool {
            self.0 == std::process::id()
        }

        /// A forked child flushes its copy of a buffer as it ends, which must not reach the file.
        pub(in crate::storage) fn check_writer(&self) -> std::io::Result<()> {
            let refusal = "only the process that began an ingest can write to it";
            self.is_current().then_some(()).ok_or_else(|| std::io::Error::other(refusal))
        }
    }

    /// It is locked only while forks are postponed.
    static FILES: Mutex<Vec<File>> = Mutex::new(Vec::new());

    /// An open file that is closed in every forked child.
    pub(in crate::storage) struct PrivateFile(RawFd, Maker);

    impl PrivateFile {
        /// Forks must have been postponed since before the file was opened.
        pub(in crate::storage) fn new(file: File, _: &Postponed) -> Self {
            let private = Self(file.as_raw_fd(), Maker::current());
            FILES.lock().unwrap_or_else(PoisonError::into_inner).push(file);
            private
        }
    }

    impl Drop for PrivateFile {
        fn drop(&mut self) {
            if self.1.is_current() {
                let _forks = postpone();
                let mut files = FILES.lock().unwrap_or_else(PoisonError::into_inner);
                // A child that the C library did not fork still shares any lock on it.
                files.extract_if(.., |it| it.as_raw_fd() == self.0).for_each(|it| _ = it.unlock());
            }
        }
    }

    pub(super) fn close_all() {
        if let Ok(mut files) = FILES.try_lock() {
            files.clear();
        }
    }
}
