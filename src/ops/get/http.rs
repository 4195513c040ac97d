//! Blocking HTTP requests that a [`Progress`] can cancel while they wait.

use std::error::Error as _;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, SystemTime};
use std::{env, io};

use bytes::Bytes;
use reqwest::header::{CONTENT_RANGE, RANGE, RETRY_AFTER};
use reqwest::{Client, Response, StatusCode, Url};
use rustls::{ClientConfig, RootCertStore};
use tokio::runtime::{Builder, Runtime};

use crate::error::Error;
use crate::progress::Progress;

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
            Self::Permanent(format!(
                "{why}; to trust a server that the system's certificates do not cover, set \
                 SSL_CERT_FILE to a PEM file of its authority"
            ))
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

/// A connection to one host. Proxies and trusted roots are the environment's.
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
        let mut client = Client::builder()
            .tls_backend_preconfigured(tls_config().map_err(io::Error::other)?)
            .https_only(url.scheme() == "https")
            .user_agent(concat!("rowmap/", env!("CARGO_PKG_VERSION")))
            .connect_timeout(timeout)
            .read_timeout(timeout);
        // A proxy would resolve a loopback address to itself, and not to this machine.
        let is_loopback = matches!(url.host_str(), Some("localhost" | "127.0.0.1" | "[::1]"));
        // reqwest's own `*` matches names, but no numeric address.
        let exempt = env::var("NO_PROXY").or_else(|_| env::var("no_proxy"));
        if is_loopback || exempt.is_ok_and(|it| it.trim() == "*") {
            client = client.no_proxy();
        }
        let client = client.build().map_err(io::Error::other)?;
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
                let retry_after = header(RETRY_AFTER).and_then(parse_retry_after);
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

/// TLS with the system's roots. reqwest's own would need a provider set for the whole process, and
/// on macOS would ignore `SSL_CERT_FILE`.
fn tls_config() -> Result<ClientConfig, rustls::Error> {
    #[allow(deprecated, reason = "ring builds quickly, and the files are public and checked")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let builder =
        ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    let are_chosen = ["SSL_CERT_FILE", "SSL_CERT_DIR"].iter().any(|it| env::var_os(it).is_some());
    // Many container images have no roots.
    if roots.is_empty() && !are_chosen {
        roots.extend(webpki_roots::TLS_SERVER_ROOTS.iter().cloned());
    }
    Ok(builder.with_root_certificates(roots).with_no_client_auth())
}

/// The header gives seconds, or a date.
fn parse_retry_after(value: &str) -> Option<Duration> {
    value
        .parse()
        .map(Duration::from_secs)
        .ok()
        .or_else(|| httpdate::parse_http_date(value).ok()?.duration_since(SystemTime::now()).ok())
}
