//! The lock that writers take: a `flock` where there is one, and a [`Lease`] in any case.
//!
//! A `flock` cannot be relied on alone. A mount may refuse it, or keep it to one machine.

use std::fs::{File, TryLockError};
use std::io;
use std::path::Path;
use std::time::Duration;

use super::lease::{Applicant, Lease, TIMEOUT};
use crate::error::{At, Result};
use crate::progress::Progress;
use crate::random;
use crate::storage::backend::{Guard, lease_of};
use crate::storage::budget::with_free_descriptor;
use crate::storage::fork::{self, Maker, PrivateFile};
use crate::storage::os;

/// A waiter's pauses grow to about this.
const LONGEST_PAUSE: Duration = Duration::from_millis(200);

pub(super) struct FileLock {
    /// First, so that the next holder of the `flock` does not have to wait for it.
    lease: Option<Lease>,
    /// Or why the file system refused it.
    flock: io::Result<Flock>,
}

impl FileLock {
    pub(super) fn acquire(path: &Path, waiting: &'static str, progress: &Progress) -> Result<Self> {
        let mut pause = Duration::from_millis(10);
        let mut wait = || {
            progress.begin(waiting, 0);
            progress.advance(0)?;
            // Writers that collide must not try again in step.
            std::thread::sleep(pause.mul_f64(0.5 + (random::unique() % 1000) as f64 / 1000.0));
            pause = LONGEST_PAUSE.min(pause.mul_f64(1.25));
            Result::Ok(())
        };
        let flock = loop {
            match with_free_descriptor(|| Flock::try_take(path)).at(path)? {
                Ok(flock) => break Ok(flock),
                Err(TryLockError::Error(refusal)) => break Err(refusal),
                Err(TryLockError::WouldBlock) => wait()?,
            }
        };
        let folder = &lease_of(path);
        let mut applicant = Applicant::new(folder, flock.is_ok() && os::is_on_local_disk(path));
        loop {
            match applicant.try_take() {
                Ok(None) => wait()?,
                // `gc` must be able to run on a full disk.
                Err(error) if flock.is_ok() && is_full(&error) => {
                    return Ok(Self { lease: None, flock });
                }
                lease => return Ok(Self { lease: lease.at(folder)?, flock }),
            }
        }
    }
}

fn is_full(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
}

impl Guard for FileLock {
    fn fence(&self) -> Option<&Path> {
        self.lease.as_ref().map(Lease::folder)
    }

    fn weakness(&self) -> Option<String> {
        let (refusal, seconds) = (self.flock.as_ref().err()?, TIMEOUT.as_secs());
        Some(format!(
            "refuses flock ({refusal}), so a writer that stalls for {seconds} s loses its turn \
             to any that waits, and must be run again"
        ))
    }
}

/// An exclusive `flock`, which ends with its process whatever becomes of that one's children.
///
/// It belongs to the open file, which a child would share through an inherited descriptor.
enum Flock {
    /// The file is kept open by a map that no child inherits, and has no descriptor.
    Mapped(Option<memmap2::Mmap>, Maker),
    /// Where there can be no such map, children close the descriptor.
    Open { _file: PrivateFile },
}

impl Flock {
    fn try_take(path: &Path) -> io::Result<Result<Self, TryLockError>> {
        let forks = fork::postpone();
        let mut file = File::options().read(true).append(true).create(true).open(path)?;
        if let Err(refusal) = file.try_lock() {
            return Ok(Err(refusal));
        }
        if let Ok(map) = os::map_for_this_process(&file) {
            drop(file);
            // Linux keeps the lock until the map goes. An emulation of it may not.
            file = File::options().append(true).open(path)?;
            if file.try_lock().is_err() {
                return Ok(Ok(Self::Mapped(Some(map), Maker::current())));
            }
        }
        Ok(Ok(Self::Open { _file: PrivateFile::new(file, &forks) }))
    }
}

impl Drop for Flock {
    fn drop(&mut self) {
        // In a child, the map's address may have gone to something else.
        if let Self::Mapped(map, maker) = self
            && !maker.is_current()
        {
            std::mem::forget(map.take());
        }
    }
}
