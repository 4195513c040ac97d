//! Downloads one file. It is renamed into place only once its digest is right.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use flate2::read::MultiGzDecoder;
use md5::{Digest, Md5};
use ureq::Agent;
use ureq::http::Uri;
use ureq::tls::TlsConfig;

use super::known::Download;
use crate::error::{At, Error, Result};
use crate::progress::Progress;

/// More than the size of any known file, compressed or not.
const MAX_BYTES: u64 = 256 << 20;
const ATTEMPTS: u32 = 4;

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

/// Why one attempt failed.
enum Failure {
    /// Another attempt may succeed.
    Transient(String),
    /// Only another host can help.
    Permanent(String),
    Local(Error),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Local(error)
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
        let (path, partial) = (folder.join(file.name), folder.join(format!("{}.part", file.name)));
        if path.exists() && file.mismatch(&path).at(&path)?.is_none() {
            return Ok(());
        }
        let mut problems = Vec::new();
        for host in self.hosts {
            let url = format!("{}/{}", host.trim_end_matches('/'), file.name);
            for attempt in 1..=ATTEMPTS {
                let Err(failure) = self.attempt(&url, file, &partial) else {
                    return std::fs::rename(&partial, &path).at(&path);
                };
                // The file may not exist, and one that is left is overwritten next time.
                let _ = std::fs::remove_file(&partial);
                match failure {
                    Failure::Local(error) => return Err(error),
                    Failure::Transient(_) if attempt < ATTEMPTS => {
                        std::thread::sleep(self.retry.backoff * (1 << (attempt - 1)));
                    }
                    Failure::Transient(why) => {
                        problems.push(format!("{url}, tried {ATTEMPTS} times: {why}"))
                    }
                    Failure::Permanent(why) => {
                        problems.push(format!("{url}: {why}"));
                        break;
                    }
                }
            }
        }
        let problem = format!(
            "it could not be downloaded ({}); try again, name another --mirror, or put the file there yourself",
            problems.join("; ")
        );
        Err(io::Error::other(crate::error::printable(problem))).at(&path)
    }

    fn agent(&self, url: &Uri) -> Agent {
        #[allow(deprecated, reason = "ring builds quickly, and the files are public and checked")]
        let tls = TlsConfig::builder()
            .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()));
        let timeout = Some(self.retry.timeout);
        let mut config = Agent::config_builder()
            .tls_config(tls.build())
            .https_only(url.scheme_str() == Some("https"))
            .user_agent(concat!("rowmap/", env!("CARGO_PKG_VERSION")))
            .timeout_resolve(timeout)
            .timeout_connect(timeout)
            .timeout_per_read(timeout)
            .timeout_per_write(timeout);
        // A proxy would resolve a loopback address to itself, and not to this machine.
        if matches!(url.host(), Some("localhost" | "127.0.0.1" | "[::1]")) {
            config = config.proxy(None);
        }
        config.build().new_agent()
    }

    fn attempt(&self, url: &str, file: &Download<'_>, partial: &Path) -> Result<(), Failure> {
        self.progress.begin("connecting", 0);
        self.progress.advance(0)?;
        let url: Uri = url.parse().map_err(|_| Failure::Permanent("it is no address".into()))?;
        let mut response = self.agent(&url).get(&url).call().map_err(|error| match error {
            ureq::Error::StatusCode(400..=407 | 409..=428 | 430..=499) => {
                Failure::Permanent(error.to_string())
            }
            error => Failure::Transient(error.to_string()),
        })?;
        self.progress.begin("downloading", response.body().content_length().unwrap_or(0));
        let (mut body, mut to) =
            (response.body_mut().as_reader(), File::create(partial).at(partial)?);
        let (mut buffer, mut total) = (vec![0; 1 << 16], 0);
        while let count @ 1.. =
            body.read(&mut buffer).map_err(|it| Failure::Transient(it.to_string()))?
        {
            total += count as u64;
            if total > MAX_BYTES {
                return Err(Failure::Permanent("it is far larger than the published file".into()));
            }
            to.write_all(&buffer[..count]).at(partial)?;
            self.progress.advance(count as u64)?;
        }
        match file.mismatch(partial).at(partial)? {
            Some(found) => Err(Failure::Permanent(format!(
                "its MD5 is {found}, not the published {}",
                file.md5
            ))),
            None => Ok(()),
        }
    }
}
