//! What every request passes through on its way from `object_store` to the network.
//!
//! That crate signs, parses and tries again. This adds what it lacks: a pause that the server asks
//! for, fewer requests at once after one, a quick error where nothing has ever answered, and errors
//! without the reply's body, which may repeat a key.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use http::header::{AUTHORIZATION, CONTENT_LENGTH, CONTENT_RANGE, RANGE};
use http::{HeaderValue, StatusCode};
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService,
};
use object_store::{ClientConfigKey, ClientOptions};

use super::failure::{Failure, innermost};
use super::settings::parse_seconds;
use crate::storage::http::{client, retry_after};

const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// A host that has never answered gets this many tries.
const FIRST_TRIES: usize = 3;
/// The wait for a reply includes sending the request, so a long one waits this many times as long.
const LONG_REQUEST_BYTES: usize = 256 << 10;
const LONG_REQUEST_FACTOR: u32 = 15;
/// S3 sends these with the status 400.
const STALE_KEYS: [&str; 4] =
    ["AuthorizationHeaderMalformed", "ExpiredToken", "InvalidToken", "TokenRefreshRequired"];

/// How many requests a bucket is sent at once. A 429 or a 503 takes a quarter off, and a few
/// successes add one.
#[derive(Debug)]
pub(super) struct Throttle {
    most: usize,
    /// In successes.
    allowance: AtomicUsize,
    /// It outlasts a client, and a forked child inherits it.
    has_answered: AtomicBool,
}

impl Throttle {
    const SUCCESSES_A_REQUEST: usize = 4;

    pub(super) fn new(max_requests: usize) -> Self {
        let most = max_requests * Self::SUCCESSES_A_REQUEST;
        Self { most, allowance: most.into(), has_answered: false.into() }
    }

    /// At least 2.
    pub(super) fn requests(&self) -> usize {
        self.allowance.load(Relaxed) / Self::SUCCESSES_A_REQUEST
    }

    fn adjust(&self, change: impl Fn(usize) -> usize) {
        let within = |now| Some(change(now).clamp(2 * Self::SUCCESSES_A_REQUEST, self.most));
        let _ = self.allowance.fetch_update(Relaxed, Relaxed, within);
    }
}

#[derive(Clone)]
pub(super) struct Connector {
    pub(super) timeout: Duration,
    pub(super) throttle: Arc<Throttle>,
    pub(super) bearer: Option<String>,
}

impl std::fmt::Debug for Connector {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Connector").finish_non_exhaustive()
    }
}

impl HttpConnector for Connector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        // It is short for a metadata service, which most machines lack.
        let asked = options.get_config_value(&ClientConfigKey::ConnectTimeout);
        let connect_timeout = asked.and_then(|it| parse_seconds(&it)).unwrap_or(self.timeout);
        let (clients, failures) = Default::default();
        let connector = self.clone();
        Ok(HttpClient::new(Transport { connector, connect_timeout, clients, failures }))
    }
}

#[derive(Debug)]
struct Transport {
    connector: Connector,
    connect_timeout: Duration,
    /// By scheme, by host, and by whether the request is long.
    clients: Mutex<HashMap<(String, String, bool), reqwest::Client>>,
    failures: AtomicUsize,
}

fn final_error(error: impl std::error::Error + Send + Sync + 'static) -> HttpError {
    HttpError::new(HttpErrorKind::Unknown, error)
}

/// The word in a reply's `<Code>`.
fn error_code(body: &[u8]) -> String {
    let body = String::from_utf8_lossy(body);
    let code = body.split_once("<Code>").map_or("", |(_, rest)| rest);
    code.chars().take_while(char::is_ascii_alphanumeric).take(80).collect()
}

/// A server may answer a request for a range with the whole file. That will do if the range covers it.
fn as_partial(mut reply: HttpResponse, range: &HeaderValue) -> Option<HttpResponse> {
    let last: u64 = range.to_str().ok()?.strip_prefix("bytes=0-")?.parse().ok()?;
    let len: u64 = reply.headers().get(CONTENT_LENGTH)?.to_str().ok()?.parse().ok()?;
    let covered = format!("bytes 0-{}/{len}", len.checked_sub(1).filter(|&end| end <= last)?);
    reply.headers_mut().insert(CONTENT_RANGE, covered.parse().ok()?);
    *reply.status_mut() = StatusCode::PARTIAL_CONTENT;
    Some(reply)
}

impl Transport {
    fn client(&self, request: &HttpRequest) -> std::io::Result<reqwest::Client> {
        let (scheme, host) = (request.uri().scheme_str(), request.uri().host());
        let is_long = request.body().content_length() > LONG_REQUEST_BYTES;
        let key = (scheme.unwrap_or("").to_owned(), host.unwrap_or("").to_owned(), is_long);
        let mut clients = self.clients.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(client) = clients.get(&key) {
            return Ok(client.clone());
        }
        let timeout = self.connector.timeout * if is_long { LONG_REQUEST_FACTOR } else { 1 };
        let made = client(&key.0, &key.1, self.connect_timeout, timeout)?;
        Ok(clients.entry(key).or_insert(made).clone())
    }

    async fn send(&self, mut request: HttpRequest) -> Result<HttpResponse, HttpError> {
        // `object_store` would panic on it.
        if reqwest::Url::parse(&request.uri().to_string()).is_err() {
            let why = "its endpoint is no address; begin that with https:// or http://";
            return Err(final_error(Failure::Unreachable(why.into())));
        }
        if let Some(token) = &self.connector.bearer {
            let mut value =
                HeaderValue::try_from(format!("Bearer {token}")).map_err(final_error)?;
            value.set_sensitive(true);
            request.headers_mut().insert(AUTHORIZATION, value);
        }
        let reply = self.client(&request).map_err(final_error)?.call(request).await;
        match &reply {
            Ok(_) => self.connector.throttle.has_answered.store(true, Relaxed),
            Err(error)
                if matches!(error.kind(), HttpErrorKind::Connect | HttpErrorKind::Timeout)
                    && !self.connector.throttle.has_answered.load(Relaxed)
                    && self.failures.fetch_add(1, Relaxed) + 1 >= FIRST_TRIES =>
            {
                return Err(final_error(Failure::Unreachable(innermost(error))));
            }
            Err(_) => {}
        }
        reply
    }

    /// A reply of failure, with only its code for a body.
    async fn failed(&self, reply: HttpResponse) -> Result<HttpResponse, HttpError> {
        let (head, body) = reply.into_parts();
        let (status, code) = (head.status, error_code(&body.bytes().await.unwrap_or_default()));
        let region = head.headers.get("x-amz-bucket-region").and_then(|it| it.to_str().ok());
        // It becomes a part of a host's name.
        let region = region.filter(|it| it.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'-'));
        match status.as_u16() {
            416 => return Err(final_error(Failure::PastTheEnd)),
            429 | 503 => {
                self.connector.throttle.adjust(|now| now * 3 / 4);
                let pause = retry_after(&head.headers).unwrap_or_default();
                tokio::time::sleep(pause.min(LONGEST_PAUSE)).await;
            }
            // A reply to HEAD has no body to say why.
            400 if !code.is_empty() && !STALE_KEYS.contains(&&*code) => {}
            301 | 400 | 401 | 403 => {
                let why = format!("the server answered {status} {code}").trim_end().to_owned();
                return Err(final_error(Failure::Refused { why, region: region.map(Into::into) }));
            }
            _ => {}
        }
        Ok(HttpResponse::from_parts(head, code.into()))
    }
}

#[async_trait::async_trait]
impl HttpService for Transport {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let range = request.headers().get(RANGE).cloned();
        let reply = self.send(request).await?;
        if !reply.status().is_success() {
            return self.failed(reply).await;
        }
        self.connector.throttle.adjust(|now| now + 1);
        let is_empty = reply.headers().get(CONTENT_LENGTH).is_some_and(|len| len == "0");
        match range.filter(|_| reply.status() == StatusCode::OK) {
            Some(_) if is_empty => Err(final_error(Failure::PastTheEnd)),
            Some(range) => as_partial(reply, &range).ok_or_else(|| final_error(Failure::NoRanges)),
            None => Ok(reply),
        }
    }
}
