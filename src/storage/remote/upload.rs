//! Writing objects: new files, and the swap of an index.

use std::fs;
use std::io::{self, ErrorKind, Write};
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::path::Path as Key;
use object_store::{
    Attribute, Attributes, GetOptions, MultipartUpload, ObjectStoreExt, PutMode, PutOptions,
    UpdateVersion,
};

use super::bucket::Bucket;
use super::connect::Store;
use super::runtime::{runtime, wait};
use crate::error::{At, Result};
use crate::format::MAX_INDEX_BYTES;
use crate::storage::backend::NewFile;
use crate::storage::budget::with_free_descriptor;
use crate::storage::fork::Maker;
use crate::storage::os;

/// A longer file goes in parts of this size, or larger ones if it would have too many.
const PART_BYTES: u64 = 8 << 20;
const MAX_PARTS: u64 = 10_000;
const PARTS_AT_ONCE: usize = 8;
/// How often bytes are sent to a server that says they were damaged on the way.
const SENDS: usize = 3;
/// The metadata by which a writer knows its own index.
const WRITER: Attribute = Attribute::Metadata(std::borrow::Cow::Borrowed("rowmapwriter"));

/// A file's name is its digest, so it waits in a nameless temporary file until it is complete.
pub(super) struct Upload {
    bucket: &'static Bucket,
    spool: Arc<fs::File>,
    len: u64,
    maker: Maker,
}

impl Upload {
    pub(super) fn new(bucket: &'static Bucket) -> Result<Self> {
        let spool = with_free_descriptor(tempfile::tempfile).at(&std::env::temp_dir())?;
        Ok(Self { bucket, spool: Arc::new(spool), len: 0, maker: Maker::current() })
    }
}

impl Write for Upload {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.maker.check_writer()?;
        let len = (&*self.spool).write(bytes).map_err(|error| {
            let folder = std::env::temp_dir();
            let problem = format!("{error}, in {}; set TMPDIR to another folder", folder.display());
            io::Error::new(error.kind(), problem)
        })?;
        self.len += len as u64;
        Ok(len)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl NewFile for Upload {
    fn read_exact_at(&self, bytes: &mut [u8], offset: u64) -> io::Result<()> {
        os::read_exact_at(&self.spool, bytes, offset)
    }

    fn publish(self: Box<Self>, path: &Path) -> Result<()> {
        let (Self { bucket, spool, len, .. }, key) = (*self, super::key_of(path).at(path)?);
        wait(async move { until_intact(bucket, |store| send(store, &key, &spool, len)).await })
            .at(path)
    }
}

/// [`Bucket::call`] for requests with bodies, whose digests S3 checks.
async fn until_intact<T, F>(bucket: &Bucket, requests: impl Fn(Store) -> F) -> io::Result<T>
where
    F: Future<Output = object_store::Result<T>>,
{
    let is_damage = |error: &io::Error| {
        ["BadDigest", "Mismatch"].iter().any(|code| error.to_string().ends_with(code))
    };
    for _ in 1..SENDS {
        match bucket.call(&requests).await {
            Err(error) if is_damage(&error) => {}
            sent => return sent,
        }
    }
    bucket.call(&requests).await
}

/// Tells the server to forget its parts, unless it has been taken out.
struct Unfinished(Option<Box<dyn MultipartUpload>>);

impl Drop for Unfinished {
    fn drop(&mut self) {
        if let Some((mut upload, runtime)) = self.0.take().zip(runtime().ok()) {
            runtime.spawn(async move { upload.abort().await });
        }
    }
}

async fn send(store: Store, key: &Key, spool: &fs::File, len: u64) -> object_store::Result<()> {
    let part_bytes = PART_BYTES.max(len.div_ceil(MAX_PARTS));
    let read = |start: u64| {
        let mut part = vec![0; part_bytes.min(len - start) as usize];
        let failed =
            |error: io::Error| object_store::Error::Generic { store: "", source: error.into() };
        os::read_exact_at(spool, &mut part, start).map(|()| part).map_err(failed)
    };
    if len <= part_bytes {
        return store.put(key, read(0)?.into()).await.map(drop);
    }
    let mut unfinished = Unfinished(None);
    let upload = unfinished.0.insert(store.put_multipart(key).await?);
    let starts = stream::iter((0..len).step_by(part_bytes as usize));
    let parts = starts.map(|start| read(start).map(|part| upload.put_part(part.into())));
    parts.try_buffer_unordered(PARTS_AT_ONCE).try_collect::<()>().await?;
    upload.complete().await?;
    unfinished.0 = None;
    Ok(())
}

/// See [`Storage::swap`](crate::storage::backend::Storage::swap).
pub(super) async fn swap(
    bucket: &Bucket,
    key: &Key,
    expected: Option<Vec<u8>>,
    bytes: Bytes,
) -> io::Result<bool> {
    let read = |store: Store| async move {
        let reply = store.get(key).await?;
        let version =
            UpdateVersion { e_tag: reply.meta.e_tag.clone(), version: reply.meta.version.clone() };
        let is_index = reply.meta.size <= MAX_INDEX_BYTES;
        Ok((PutMode::Update(version), if is_index { Some(reply.bytes().await?) } else { None }))
    };
    let (mode, found) = match bucket.call(read).await {
        Err(error) if error.kind() == ErrorKind::NotFound => (PutMode::Create, None),
        found => found?,
    };
    if found.as_deref() != expected.as_deref() {
        return Ok(false);
    }
    let writer = format!("{:016x}", crate::random::unique());
    let attributes = Attributes::from_iter([(WRITER, writer.clone())]);
    let (options, bytes) = (&PutOptions { mode, attributes, ..PutOptions::default() }, &bytes);
    let put = |store: Store| async move {
        store.put_opts(key, bytes.clone().into(), options.clone()).await
    };
    let Err(error) = until_intact(bucket, put).await else { return Ok(true) };

    // The put may have succeeded and its reply been lost. A second try is then refused.
    let head = || GetOptions { head: true, ..GetOptions::default() };
    let now = bucket.call(|store| async move { store.get_opts(key, head()).await }).await;
    match now {
        Ok(now) if now.attributes.get(&WRITER).is_some_and(|it| it.as_ref() == writer) => Ok(true),
        Err(unknown) if unknown.kind() != ErrorKind::NotFound => {
            let problem = format!(
                "{unknown}; it is not known whether the commit took place, so look with `rowmap \
                 info` before you append the same rows again"
            );
            Err(io::Error::other(problem))
        }
        _ if error.kind() == ErrorKind::AlreadyExists => Ok(false),
        _ => Err(error),
    }
}
