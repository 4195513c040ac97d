//! Letting a job clean up before a signal ends the command.

use std::time::{Duration, Instant};

use rowmap::Progress;

use crate::output::{Failure, Result};
use crate::watch;

/// Programs such as `timeout` send one signal twice. A later one means that the user insists.
const REPEAT_WINDOW: Duration = Duration::from_secs(1);

/// Runs a job that shows its progress, and that Ctrl-C, SIGTERM or a hang-up cancels.
///
/// Once the job has stopped, the signal takes its usual effect, so that a shell sees it.
pub(crate) fn run_job<T: Send>(
    progress: &Progress,
    job: impl FnOnce() -> rowmap::Result<T> + Send,
) -> Result<T> {
    let (mut handlers, mut first) = (os::Handlers::install(), None);
    let result = watch(progress, job, || match (os::take_signal(), first) {
        (Some(signal), None) => {
            progress.cancel();
            first = Some((signal, Instant::now()));
        }
        (Some(signal), Some((_, since))) if since.elapsed() > REPEAT_WINDOW => {
            handlers.restore();
            os::raise(signal);
        }
        _ => {}
    });
    handlers.restore();
    match os::take_signal().or(first.map(|(signal, _)| signal)) {
        None => Ok(result?),
        Some(signal) => {
            os::raise(signal);
            Err(Failure::Signal(signal))
        }
    }
}

#[cfg(unix)]
#[allow(unsafe_code)]
mod os {
    use std::sync::atomic::{AtomicI32, Ordering::Relaxed};

    use libc::{c_int, sigaction, sighandler_t};

    /// The last signal that nobody has taken, or 0.
    static RECEIVED: AtomicI32 = AtomicI32::new(0);

    extern "C" fn note(signal: c_int) {
        RECEIVED.store(signal, Relaxed);
    }

    pub(super) fn take_signal() -> Option<i32> {
        Some(RECEIVED.swap(0, Relaxed)).filter(|&signal| signal != 0)
    }

    pub(super) fn raise(signal: i32) {
        // SAFETY: it takes no pointer.
        unsafe { libc::raise(signal) };
    }

    /// Sets a signal's action if one is given, and returns the one before.
    fn swap(signal: c_int, action: Option<&sigaction>) -> sigaction {
        // SAFETY: zeros are a valid `sigaction`, and both pointers are valid or null. An action is
        // one that the system gave, or has `note` as its handler, which only stores a number.
        unsafe {
            let mut before = std::mem::zeroed();
            sigaction(signal, action.map_or(std::ptr::null(), std::ptr::from_ref), &mut before);
            before
        }
    }

    /// The actions that ours have replaced.
    pub(super) struct Handlers(Vec<(c_int, sigaction)>);

    impl Handlers {
        pub(super) fn install() -> Self {
            let ours = note as extern "C" fn(c_int) as sighandler_t;
            let replace = |signal| {
                let before = swap(signal, None);
                let action = sigaction { sa_sigaction: ours, sa_flags: libc::SA_RESTART, ..before };
                // A signal that is ignored, as under `nohup`, stays so.
                (![libc::SIG_IGN, ours].contains(&before.sa_sigaction))
                    .then(|| (signal, swap(signal, Some(&action))))
            };
            let signals = [libc::SIGINT, libc::SIGTERM, libc::SIGHUP];
            Self(signals.into_iter().filter_map(replace).collect())
        }

        pub(super) fn restore(&mut self) {
            self.0.drain(..).for_each(|(signal, action)| _ = swap(signal, Some(&action)));
        }
    }
}

/// Elsewhere Ctrl-C ends the command at once.
#[cfg(not(unix))]
mod os {
    pub(super) fn take_signal() -> Option<i32> {
        None
    }

    pub(super) fn raise(_: i32) {}

    pub(super) struct Handlers;

    impl Handlers {
        pub(super) fn install() -> Self {
            Self
        }

        pub(super) fn restore(&mut self) {}
    }
}
