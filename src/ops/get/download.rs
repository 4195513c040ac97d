//! Downloads one file. It grows as `NAME.part`, from whose end a later attempt or call goes on,
//! and is renamed into place only once its digest is right.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::Path;
use std::time::Duration;

use flate2::read::MultiGzDecoder;
use md5::{Digest, Md5};
use reqwest::Url;

use super::http::{Failure, Session, redacted};
use super::known::Download;
use crate::error::{At, Result};
use crate::progress::Progress;

/// More than the size of any known file, compressed or not.
const MAX_BYTES: u64 = 256 << 20;
/// How many attempts in a row may fail without adding to the file.
const ATTEMPTS: u32 = 4;
/// A host whose `Retry-After` is longer than this is given up.
const MAX_PAUSE: Duration = Duration::from_secs(300);

/// A download's timeout, and its backoff between attempts.
#[derive(Clone, Copy)]
pub(super) struct RetryPolicy {
    /// For a connection, or for the next bytes.
    pub(super) timeout: Duration,
    /// Before the second attempt. Each later pause is twice the last.
    pub(super) backoff: Duration,
}

impl Default for RetryPolicy {
    fn default() -> Self {
        Self { timeout: Duration::from_secs(30), backoff: Duration::from_millis(500) }
    }
}

fn md5(content: impl Read) -> io::Result<String> {
    let mut hasher = Md5::new();
    io::copy(&mut content.take(MAX_BYTES), &mut hasher)?;
    Ok(format!("{:x}", hasher.finalize()))
}

impl Download<'_> {
    /// The MD5 of the file at `path`, if it is not the expected file.
    fn mismatch(&self, path: &Path) -> io::Result<Option<String>> {
        let found = md5(File::open(path)?)?;
        let content = || md5(MultiGzDecoder::new(File::open(path).ok()?)).ok();
        let is_same = found == self.md5
            || self.content_md5.is_some_and(|it| content().as_deref() == Some(it));
        Ok((!is_same).then_some(found))
    }
}

pub(super) struct Client<'a> {
    /// The addresses of folders, in the order in which they are tried.
    pub(super) hosts: &'a [&'a str],
    pub(super) retry: RetryPolicy,
    pub(super) progress: &'a Progress,
}

impl Client<'_> {
    /// Makes sure that `folder` has the file.
    pub(super) fn fetch(&self, file: &Download<'_>, folder: &Path) -> Result<()> {
        let path = folder.join(file.name);
        if path.exists() && file.mismatch(&path).at(&path)?.is_none() {
            return Ok(());
        }
        // A `Session` needs a thread that runs no async runtime, and the caller's may run one.
        std::thread::scope(|scope| {
            let thread = std::thread::Builder::new()
                .spawn_scoped(scope, || self.try_each_host(file, &path))
                .at(&path)?;
            thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    }

    fn try_each_host(&self, file: &Download<'_>, path: &Path) -> Result<()> {
        let partial = path.with_file_name(format!("{}.part", file.name));
        let mut problems = Vec::new();
        for host in self.hosts {
            let address = format!("{}/{}", host.trim_end_matches('/'), file.name);
            match self.try_host(&address, file, &partial) {
                Ok(()) => return fs::rename(&partial, path).at(path),
                Err(Failure::Local(error)) => return Err(error),
                Err(Failure::Transient { why, .. } | Failure::Permanent(why)) => {
                    problems.push(format!("{}: {why}", redacted(&address)));
                }
            }
        }
        let problem = format!(
            "it could not be downloaded ({}); try again, name another --mirror, or put the file there yourself",
            problems.join("; ")
        );
        Err(io::Error::other(crate::error::printable(problem))).at(path)
    }

    fn try_host(&self, address: &str, file: &Download<'_>, partial: &Path) -> Result<(), Failure> {
        let url = Url::parse(address)
            .map_err(|why| Failure::Permanent(format!("it is no address ({why})")))?;
        let session = Session::new(&url, self.retry.timeout, self.progress).at(partial)?;
        let (mut failures, mut longest) = (0, len(partial));
        loop {
            let (why, retry_after) = match self.attempt(&session, &url, file, partial) {
                Err(Failure::Transient { why, retry_after }) => (why, retry_after),
                done => return done,
            };
            failures = if len(partial) > longest { 1 } else { failures + 1 };
            longest = longest.max(len(partial));
            let pause =
                retry_after.unwrap_or_default().max(self.retry.backoff * (1 << (failures - 1)));
            if pause > MAX_PAUSE {
                let seconds = pause.as_secs();
                return Err(Failure::transient(format!("{why}, and asks to wait {seconds} s")));
            }
            if failures == ATTEMPTS {
                return Err(Failure::transient(format!("{why}, tried {ATTEMPTS} times")));
            }
            self.progress.begin("waiting to try again", 0);
            session.sleep(pause)?;
        }
    }

    /// Completes `partial`, and removes it if it proves to be another file.
    fn attempt(
        &self,
        session: &Session<'_>,
        url: &Url,
        file: &Download<'_>,
        partial: &Path,
    ) -> Result<(), Failure> {
        self.progress.begin("connecting", 0);
        let mut resumed = true;
        if let Some(mut reply) = session.get(url, len(partial))? {
            resumed = reply.start > 0;
            self.progress.begin("downloading", reply.file_len.unwrap_or(0));
            self.progress.advance(reply.start)?;
            let mut to = File::options()
                .write(true)
                .create(true)
                .truncate(!resumed)
                .open(partial)
                .at(partial)?;
            let mut written = to.seek(SeekFrom::Start(reply.start)).at(partial)?;
            while let Some(bytes) = session.read(&mut reply)? {
                written += bytes.len() as u64;
                if written > MAX_BYTES {
                    fs::remove_file(partial).at(partial)?;
                    return Err(Failure::Permanent(
                        "it is far larger than the published file".into(),
                    ));
                }
                to.write_all(&bytes).at(partial)?;
                self.progress.advance(bytes.len() as u64)?;
            }
        }
        let Some(found) = file.mismatch(partial).at(partial)? else { return Ok(()) };
        fs::remove_file(partial).at(partial)?;
        let why = format!("its MD5 is {found}, not the published {}", file.md5);
        // The earlier bytes may be the wrong ones, such as those of another host's copy.
        Err(if resumed { Failure::transient(why) } else { Failure::Permanent(why) })
    }
}

/// How much of a file is there.
fn len(path: &Path) -> u64 {
    fs::metadata(path).map_or(0, |metadata| metadata.len())
}
