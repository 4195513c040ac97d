//! An object that a job reads as a source: only as it was listed, and with the next ones fetched ahead.

use std::fs;
use std::io::{self, ErrorKind, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use bytes::Bytes;
use futures_util::StreamExt;
use object_store::ObjectStoreExt;

use super::bucket::Revision;
use super::connect::Store;
use super::failure::describe;
use super::file::RemoteFile;
use super::job::Job;
use super::known::{Found, Known};
use super::object::Object;
use super::runtime::wait;
use super::{Remote, key_of, open};
use crate::storage::backend::{File, Hint, OpenMode, Urgency};
use crate::storage::budget::with_free_descriptor;
use crate::storage::os;

/// A file up to this size is fetched whole by one request. Of a larger one, only the start is.
const SMALL_BYTES: usize = 4 << 20;
const START_BYTES: usize = 256 << 10;
/// How far a reader's next files are fetched ahead.
const FILES_AHEAD: usize = 32;
const BYTES_AHEAD: usize = 16 << 20;
/// How many objects a job keeps open, so that their bytes stay in memory while there is room. One
/// from a web server may hold a descriptor.
const MAX_OPEN: usize = 1 << 14;
const MAX_OPEN_ON_THE_WEB: usize = 128;

pub(super) struct SourceObject {
    path: PathBuf,
    object: Arc<Object>,
    file: RemoteFile,
    job: Weak<Job>,
    /// All of it, if its server has no ranges.
    download: Mutex<Option<Arc<fs::File>>>,
}

impl Remote {
    /// Opens an object that a job has found, with no request.
    pub(super) fn open_source(
        &self,
        job: &Arc<Job>,
        path: &Path,
        revision: Revision,
    ) -> io::Result<Arc<dyn File>> {
        let most = if self.is_web() { MAX_OPEN_ON_THE_WEB } else { MAX_OPEN };
        let memory = self.memory();
        let open = |known: &mut Known, path: &Path, revision| {
            let key = key_of(path)?;
            io::Result::Ok(known.open(path, most, || {
                let shared = open::listed(self.bucket, key, revision, memory);
                let (object, job) = (shared.object.clone(), Arc::downgrade(job));
                let file = RemoteFile::new(shared, OpenMode::Stream);
                SourceObject { path: path.into(), object, file, job, download: Mutex::default() }
            }))
        };
        self.note_readable(path);
        let mut known = job.known();
        let (own, mut bytes) = (open(&mut known, path, revision)?, 0);
        let mut coming = vec![own.clone()];
        for next in known.take_following(path, FILES_AHEAD) {
            if let Some(Found::File(revision, _)) =
                known.find(&next).filter(|_| bytes < BYTES_AHEAD)
            {
                bytes += first_bytes(revision.len);
                coming.push(open(&mut known, &next, revision)?);
            }
        }
        drop(known);
        // A large file is opened again for each of its spans, which need not want its start.
        let is_large = own.object.revision.len > SMALL_BYTES;
        for SourceObject { object, file, .. } in
            coming[usize::from(is_large)..].iter().map(|it| &**it)
        {
            if object.revision.len > 0 {
                file.hint(0..first_bytes(object.revision.len), Hint::Fetch(Urgency::Soon));
            }
        }
        Ok(own)
    }
}

fn first_bytes(len: usize) -> usize {
    if len <= SMALL_BYTES { len } else { START_BYTES }
}

impl SourceObject {
    fn read(&self, bytes: &mut [u8], offset: u64) -> io::Result<usize> {
        let lock = || self.download.lock().unwrap_or_else(PoisonError::into_inner);
        if lock().is_none() {
            match self.file.read_at(bytes, offset) {
                Err(error) if error.kind() == ErrorKind::Unsupported => {}
                read => return read,
            }
        }
        let mut download = lock();
        let whole = download.take().map_or_else(|| self.download(), Ok)?;
        *download = Some(whole.clone());
        drop(download);
        let len = (bytes.len() as u64).min(self.len().saturating_sub(offset)) as usize;
        os::read_exact_at(&whole, &mut bytes[..len], offset).map(|()| len)
    }

    /// Fetches it into a nameless temporary file.
    fn download(&self) -> io::Result<Arc<fs::File>> {
        let (object, file) = (self.object.clone(), with_free_descriptor(tempfile::tempfile)?);
        wait(async move {
            let key = &object.key;
            let reply = object.bucket.call(|store: Store| async move { store.get(key).await });
            let reply = reply.await?;
            if Revision::of(&reply.meta) != object.revision {
                let problem = "it changed while it was being read; run the command again";
                return Err(io::Error::other(problem));
            }
            let mut body = reply.into_stream();
            while let Some(bytes) = body.next().await {
                (&file).write_all(&bytes.map_err(|error| describe(&error))?)?;
            }
            Ok(Arc::new(file))
        })
    }
}

impl File for SourceObject {
    fn len(&self) -> u64 {
        self.file.len()
    }

    fn mapping(&self) -> Option<Bytes> {
        None
    }

    /// A failure is the job's, since a reader may take it for a bad row or for another format.
    fn read_at(&self, bytes: &mut [u8], offset: u64) -> io::Result<usize> {
        let job = self.job.upgrade();
        self.read(bytes, offset)
            .inspect_err(|error| job.iter().for_each(|it| it.fail(&self.path, error)))
    }

    fn read_direct(&self, bytes: &mut [u8], offset: u64) -> io::Result<usize> {
        self.file.read_direct(bytes, offset)
    }

    fn is_resident(&self, at: usize) -> Option<bool> {
        self.file.is_resident(at)
    }

    fn hint(&self, range: Range<usize>, hint: Hint) {
        self.file.hint(range, hint);
    }
}
