//! Blocking HTTP requests that a [`Progress`] can cancel while they wait.

use std::error::Error as _;
use std::io;
use std::pin::pin;
use std::time::Duration;

use bytes::Bytes;
use reqwest::header::{CONTENT_RANGE, RANGE};
use reqwest::{Client, Response, StatusCode, Url};
use tokio::runtime::{Builder, Runtime};

use crate::error::Error;
use crate::progress::Progress;
use crate::storage::http;

/// How often a wait looks for a cancellation.
const POLL: Duration = Duration::from_millis(50);

/// Why a request failed.
pub(super) enum Failure {
    /// Another attempt may succeed, after the pause that the server asked for, if it did.
    Transient { why: String, retry_after: Option<Duration> },
    /// Only another host can help.
    Permanent(String),
    /// No host can help: the disk failed, or the job was cancelled.
    Local(Error),
}

impl Failure {
    pub(super) fn transient(why: impl Into<String>) -> Self {
        Self::Transient { why: why.into(), retry_after: None }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Local(error)
    }
}

impl From<reqwest::Error> for Failure {
    fn from(error: reqwest::Error) -> Self {
        // The address may hold a password, and the outer errors say only "error sending request".
        let error = error.without_url();
        let cause = std::iter::successors(error.source(), |it| (*it).source()).last();
        let why = cause.map_or_else(|| error.to_string(), ToString::to_string);
        if why.contains("certificate") {
            Self::Permanent(format!("{why}; {}", http::CERTIFICATE_ADVICE))
        } else if error.is_builder() || error.is_redirect() {
            Self::Permanent(why)
        } else {
            Self::transient(why)
        }
    }
}

/// An address as it may be printed: without its user, password or query.
pub(super) fn redacted(address: &str) -> String {
    let (scheme, rest) = address.split_at(address.find("://").map_or(0, |at| at + 3));
    // This does not parse the address, since a password with a bare `/` or `#` would not parse.
    let (hidden, rest) = match rest.rsplit_once('@') {
        Some((user, rest)) if user.contains(':') || !user.contains('/') => ("***@", rest),
        _ => ("", rest),
    };
    format!("{scheme}{hidden}{}", rest.split_once('?').map_or(rest, |(path, _query)| path))
}

/// The reply to a request for a file from some offset.
pub(super) struct Reply {
    /// Where in the file the body begins: at the offset, or at 0 if the server has no ranges.
    pub(super) start: u64,
    /// The length of the whole file, if the server gave it.
    pub(super) file_len: Option<u64>,
    response: Response,
}

/// A connection to one host.
///
/// It blocks on a runtime of its own, so it must not be used on a thread that runs another.
pub(super) struct Session<'a> {
    client: Client,
    /// Taken only to be shut down.
    runtime: Option<Runtime>,
    progress: &'a Progress,
}

impl<'a> Session<'a> {
    /// `timeout` is for a connection, and for the next bytes.
    pub(super) fn new(url: &Url, timeout: Duration, progress: &'a Progress) -> io::Result<Self> {
        let client = http::client(url.scheme(), url.host_str().unwrap_or(""), timeout, timeout)?;
        let runtime = Some(Builder::new_current_thread().enable_all().build()?);
        Ok(Self { client, runtime, progress })
    }

    /// Asks for a file from `offset` on. `None` means that the server cannot begin there.
    pub(super) fn get(&self, url: &Url, offset: u64) -> Result<Option<Reply>, Failure> {
        let mut request = self.client.get(url.clone());
        if offset > 0 {
            request = request.header(RANGE, format!("bytes={offset}-"));
        }
        let response = self.wait(async { request.send().await })??;
        let header = |name| response.headers().get(name)?.to_str().ok();
        let status = response.status();
        let why = format!("the server answered {status}");
        let start = match status {
            StatusCode::RANGE_NOT_SATISFIABLE if offset > 0 => return Ok(None),
            StatusCode::PARTIAL_CONTENT if offset > 0 => {
                let expected = format!("bytes {offset}-");
                if !header(CONTENT_RANGE).is_some_and(|range| range.starts_with(&expected)) {
                    return Ok(None);
                }
                offset
            }
            _ if status.is_success() => 0,
            _ if status.is_server_error() || matches!(status.as_u16(), 408 | 429) => {
                let retry_after = http::retry_after(response.headers());
                return Err(Failure::Transient { why, retry_after });
            }
            _ => return Err(Failure::Permanent(why)),
        };
        let file_len = response.content_length().map(|rest| start.saturating_add(rest));
        Ok(Some(Reply { start, file_len, response }))
    }

    /// The next bytes of a reply, or `None` at its end.
    pub(super) fn read(&self, reply: &mut Reply) -> Result<Option<Bytes>, Failure> {
        Ok(self.wait(reply.response.chunk())??)
    }

    pub(super) fn sleep(&self, pause: Duration) -> Result<(), Error> {
        self.wait(async { tokio::time::sleep(pause).await })
    }

    fn wait<T>(&self, future: impl Future<Output = T>) -> Result<T, Error> {
        self.runtime.as_ref().expect("the session is not dropped").block_on(async {
            let mut future = pin!(future);
            loop {
                self.progress.advance(0)?;
                if let Ok(output) = tokio::time::timeout(POLL, &mut future).await {
                    return Ok(output);
                }
            }
        })
    }
}

impl Drop for Session<'_> {
    fn drop(&mut self) {
        // A runtime that is only dropped waits for a name lookup, which cannot be cancelled.
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}
