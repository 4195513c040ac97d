//! A lock that is made of folders. It needs no `flock`, no hard links and no clocks that agree.
//!
//! A writer makes a folder of a unique name, its *claim*, and then lists the claims. It holds the
//! lease if its own is the only one; of two that overlap, the later to list sees the other's.
//!
//! A waiter removes the claim of a holder that seems dead. It may be wrong, so a holder commits by
//! a rename out of its claim, and removes by a rename into it. Both fail once the claim has gone.

use std::collections::HashMap;
use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use crate::format::Digest;
use crate::random;
use crate::storage::budget::with_free_descriptor;
use crate::storage::fork::Maker;
use crate::storage::os;

/// A holder whose heartbeat does not change for this long is taken for dead.
pub(super) const TIMEOUT: Duration = Duration::from_secs(30);
const HEARTBEAT_PERIOD: Duration = Duration::from_secs(1);
const HEARTBEAT: &str = "heartbeat";

/// How the name of a claim begins.
const CLAIM: &str = "writer-";
const UNKNOWN_MACHINE: &str = "unknown";
/// An applicant gives up when it has been denied permission to claim this often.
const MAX_DENIALS: u32 = 20;

pub(super) struct Lease {
    claim: PathBuf,
    maker: Maker,
    /// The thread ends when the sender is dropped.
    heart: Option<(Sender<()>, JoinHandle<()>)>,
}

impl Lease {
    pub(super) fn folder(&self) -> &Path {
        &self.claim
    }

    fn start_heartbeat(&mut self) {
        let ((stop, stopped), path) = (mpsc::channel(), self.claim.join(HEARTBEAT));
        let beat = move || {
            let mut count = 0u64;
            while stopped.recv_timeout(HEARTBEAT_PERIOD) == Err(RecvTimeoutError::Timeout) {
                count += 1;
                let _ = fs::write(&path, count.to_string());
            }
        };
        // Without a heartbeat the lease is still safe, and only easier to lose.
        let thread = std::thread::Builder::new().name("rowmap-lease".into()).spawn(beat);
        self.heart = thread.ok().map(|thread| (stop, thread));
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if !self.maker.is_current() {
            return std::mem::forget(self.heart.take());
        }
        if let Some((stop, thread)) = self.heart.take() {
            drop(stop);
            let _ = thread.join();
        }
        let _ = revoke(&self.claim);
        let _ = self.claim.parent().map(fs::remove_dir);
    }
}

/// Whether another writer's change to the same folders explains this error.
fn is_race(error: &io::Error) -> bool {
    use ErrorKind::{DirectoryNotEmpty, NotFound, StaleNetworkFileHandle};
    matches!(error.kind(), NotFound | StaleNetworkFileHandle | DirectoryNotEmpty)
}

/// The entries of a folder whose names begin with `prefix`.
fn entries(folder: &Path, prefix: &str) -> io::Result<Vec<PathBuf>> {
    match super::find::list(folder, prefix) {
        Err(error) if is_race(&error) => Ok(Vec::new()),
        entries => Ok(entries?.into_iter().map(|(path, _)| path).collect()),
    }
}

/// Where a claim that cannot be removed is put: beside the lease's folder.
fn void(folder: &Path, claim: &str) -> PathBuf {
    folder.with_extension(format!("void-{claim}"))
}

fn name_of(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

fn revoke(claim: &Path) -> io::Result<()> {
    let folder = claim.parent().unwrap_or(claim);
    let void = void(folder, name_of(claim));
    // NFS keeps a removed file, and so its folder, for as long as a reader has it open.
    match with_free_descriptor(|| fs::remove_dir_all(claim)).or_else(|_| fs::rename(claim, &void)) {
        // Another user's folder can still be renamed. A second waiter finds the name taken, and so
        // spares the next holder's folder.
        Err(error) if error.kind() == ErrorKind::PermissionDenied => fs::rename(folder, void),
        revoked => revoked,
    }
}

/// A writer that wants the lease, and what it has seen of the others.
pub(super) struct Applicant<'a> {
    folder: &'a Path,
    /// Whether it holds a `flock` that every writer would have to hold.
    is_alone: bool,
    machine: String,
    /// Each claim's last heartbeat, and how long that has stayed the same.
    silences: HashMap<PathBuf, (Vec<u8>, Duration)>,
    last_look: Instant,
    denials: u32,
}

impl<'a> Applicant<'a> {
    pub(super) fn new(folder: &'a Path, is_alone: bool) -> Self {
        let digest = |name: String| Digest::of(name.as_bytes()).to_string();
        let machine = os::process_namespace().map_or(UNKNOWN_MACHINE.into(), digest);
        let (silences, last_look) = (HashMap::new(), Instant::now());
        Self { folder, is_alone, machine, silences, last_look, denials: 0 }
    }

    /// `None` while another writer has the lease, or wants it at the same moment.
    pub(super) fn try_take(&mut self) -> io::Result<Option<Lease>> {
        // A stall of this process, or of the file system, is not the holder's silence.
        let waited = std::mem::replace(&mut self.last_look, Instant::now()).elapsed();
        let mut is_free = true;
        for claim in entries(self.folder, CLAIM)? {
            is_free &= self.seems_dead(&claim, waited.min(HEARTBEAT_PERIOD))
                && match revoke(&claim) {
                    Err(error) if is_race(&error) => false,
                    revoked => revoked.map(|()| true)?,
                };
        }
        if is_free { self.claim() } else { Ok(None) }
    }

    fn claim(&mut self) -> io::Result<Option<Lease>> {
        match fs::create_dir(self.folder) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            made => made?,
        }
        let (process, unique) = (std::process::id(), random::unique());
        let claim = self.folder.join(format!("{CLAIM}{}-{process}-{unique:016x}", self.machine));
        match fs::create_dir(&claim) {
            Err(error) if is_race(&error) && !self.folder.is_symlink() => return Ok(None),
            // The folder is that of another user, who was killed or is about to claim it.
            Err(error)
                if error.kind() == ErrorKind::PermissionDenied && self.denials < MAX_DENIALS =>
            {
                self.denials += 1;
                let _ = fs::remove_dir(self.folder);
                return Ok(None);
            }
            made => made?,
        }
        let mut lease = Lease { claim, maker: Maker::current(), heart: None };
        if entries(self.folder, CLAIM)? != [lease.folder()] {
            return Ok(None);
        }
        if !self.is_alone {
            lease.start_heartbeat();
        }
        let prefix = void(self.folder, "");
        let voids = prefix.parent().and_then(|parent| entries(parent, name_of(&prefix)).ok());
        voids.into_iter().flatten().for_each(|it| _ = fs::remove_dir_all(it));
        Ok(Some(lease))
    }

    fn seems_dead(&mut self, claim: &Path, waited: Duration) -> bool {
        match self.process_of(claim) {
            Some(process) if os::has_ended(process) => return true,
            None if self.is_alone => return true,
            _ => {}
        }
        // NFS remembers for up to a minute that a file was missing, unless its folder is opened.
        let _ = fs::read_dir(claim);
        let heartbeat = fs::read(claim.join(HEARTBEAT)).unwrap_or_default();
        let (last, silence) = self.silences.entry(claim.into()).or_default();
        *silence = if *last == heartbeat { *silence + waited } else { Duration::ZERO };
        *last = heartbeat;
        *silence >= TIMEOUT
    }

    /// The process that made a claim, if its id means the same here.
    fn process_of(&self, claim: &Path) -> Option<i32> {
        let mut words = name_of(claim).split('-').skip(1);
        words.next().filter(|&machine| machine == self.machine && machine != UNKNOWN_MACHINE)?;
        words.next()?.parse().ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_claim_from_another_machine_lasts_while_its_heart_beats() {
        let folder = tempfile::tempdir().unwrap();
        let claim = folder.path().join("writer-elsewhere-1-0");
        fs::create_dir(&claim).unwrap();
        let (mut applicant, most) = (Applicant::new(folder.path(), false), TIMEOUT * 2 / 3);
        for count in 0..5 {
            fs::write(claim.join(HEARTBEAT), [count]).unwrap();
            assert!(!applicant.seems_dead(&claim, most) && !applicant.seems_dead(&claim, most));
            assert!(applicant.try_take().unwrap().is_none());
        }
        assert!(applicant.seems_dead(&claim, most));
        assert!(applicant.try_take().unwrap().is_some() && !claim.exists());
    }

    #[test]
    fn one_applicant_at_a_time_holds_the_lease() {
        use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
        let (parent, holders) = (tempfile::tempdir().unwrap(), AtomicUsize::new(0));
        let folder = parent.path().join("lease");
        let take_turn = |_| {
            let mut applicant = Applicant::new(&folder, false);
            let _lease = loop {
                match applicant.try_take().unwrap() {
                    Some(lease) => break lease,
                    None => std::thread::sleep(Duration::from_micros(random::unique() % 2000)),
                }
            };
            assert_eq!(holders.fetch_add(1, SeqCst), 0);
            std::thread::sleep(Duration::from_micros(300));
            holders.fetch_sub(1, SeqCst);
        };
        std::thread::scope(|scope| {
            (0..6).for_each(|_| _ = scope.spawn(|| (0..30).for_each(take_turn)))
        });
        assert!(!folder.exists());
    }
}
