//! Opening objects. Threads that open the same one share it, and its first request.

use std::collections::HashMap;
use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::Duration;

use bytes::Bytes;
use object_store::path::Path as Key;

use super::bucket::{Bucket, Revision};
use super::file::Shared;
use super::ledger::Disk;
use super::local_copy::LocalCopy;
use super::object::Object;
use super::runtime::wait;
use crate::format::Digest;
use crate::progress;
use crate::storage::backend::Content;
use crate::threads::PerProcess;

/// The request that finds an object's length also fetches this much: all of a usual sidecar.
const FIRST_BYTES: usize = 1 << 20;

fn share(object: Object, start: Bytes) -> Arc<Shared> {
    let object = Arc::new(object);
    object.keep_start(start);
    Arc::new(Shared { object, is_discarded: false.into() })
}

fn read_start(bucket: &'static Bucket, key: &Key) -> io::Result<(Revision, Bytes)> {
    let key = key.clone();
    wait(async move { bucket.read_start(&key, FIRST_BYTES).await })
}

/// An object as it is now. Nothing checks its bytes, so they are kept in memory alone.
pub(super) fn current(bucket: &'static Bucket, key: Key, memory: u64) -> io::Result<Arc<Shared>> {
    let (revision, start) = read_start(bucket, &key)?;
    let id = Digest::of(&crate::random::unique().to_le_bytes());
    Ok(share(Object { id, bucket, key, revision, local: None, memory }, start))
}

/// An object as it was when it was listed. That takes no request.
pub(super) fn listed(
    bucket: &'static Bucket,
    key: Key,
    revision: Revision,
    memory: u64,
) -> Arc<Shared> {
    let id = Digest::of(&crate::random::unique().to_le_bytes());
    share(Object { id, bucket, key, revision, local: None, memory }, Bytes::new())
}

/// An object that never changes. It takes no request if its length is known, or it has a local copy.
pub(super) fn content(
    bucket: &'static Bucket,
    key: Key,
    Content { digest, len }: Content,
    disk: Option<&Arc<Disk>>,
    memory: u64,
) -> io::Result<Arc<Shared>> {
    let location = format!("{:p}/{key}", std::ptr::from_ref(bucket));
    let id = match disk {
        Some(disk) => Digest::of(disk.path_of(digest).as_os_str().as_encoded_bytes()),
        None => Digest::of(location.as_bytes()),
    };
    let open = || {
        // Without a copy, whatever the reason, its bytes pass through memory.
        let copy = |len| LocalCopy::open(disk?, digest, len).ok().map(Arc::new);
        let (mut len, mut start) = (len.map(|len| len as usize), Bytes::new());
        let mut local = copy(len);
        if local.is_none() && len.is_none() {
            let revision;
            (revision, start) = read_start(bucket, &key)?;
            (len, local) = (Some(revision.len), copy(Some(revision.len)));
        }
        let len = len.or(local.as_ref().map(|it| it.bytes.len())).unwrap_or(0);
        let revision = Revision { len, tag: None };
        Ok(share(Object { id, bucket, key, revision, local, memory }, start))
    };
    once((location, id, disk.map(|disk| disk.limit), memory), open)
}

/// The same object in the same copy, under the same limits.
type Alike = (String, Digest, Option<u64>, u64);

/// The object that is open already, or else a new one.
fn once(alike: Alike, open: impl FnOnce() -> io::Result<Arc<Shared>>) -> io::Result<Arc<Shared>> {
    /// Locked while its object is being opened.
    type Slot = Arc<Mutex<Weak<Shared>>>;
    static OPEN: PerProcess<Mutex<HashMap<Alike, Slot>>> = PerProcess::new();
    let mut all = OPEN.get_or_init(Mutex::default).lock().unwrap_or_else(PoisonError::into_inner);
    if all.len() == all.capacity() {
        let is_open = |slot: &Slot| slot.try_lock().is_ok_and(|it| it.strong_count() > 0);
        all.retain(|_, slot| Arc::strong_count(slot) > 1 || is_open(slot));
        // So that it is long before the next such pass.
        let len = all.len();
        all.reserve(len);
    }
    let slot = all.entry(alike).or_default().clone();
    drop(all);
    let mut known = loop {
        slot.clear_poison();
        match slot.try_lock() {
            Ok(known) => break known,
            Err(_) => std::thread::sleep(Duration::from_millis(1)),
        }
        progress::check_io()?;
    };
    let usable = known.upgrade().filter(|shared| !shared.is_discarded.load(Relaxed));
    usable.map_or_else(open, Ok).inspect(|shared| *known = Arc::downgrade(shared))
}
