//! Why a request failed, in words that hold no key and no signed address.

use std::error::Error;
use std::io::{self, ErrorKind};
use std::iter::successors;

use crate::storage::http::CERTIFICATE_ADVICE;

/// A failure that `object_store` must not try again.
#[derive(Clone, Debug, thiserror::Error)]
pub(super) enum Failure {
    /// A new client may do better, with fresh keys, or in the region that the server named.
    #[error("{why}; check the keys, their permissions and the region")]
    Refused { why: String, region: Option<String> },
    #[error("it is shorter than it was")]
    PastTheEnd,
    #[error(
        "the server ignores requests for a range of bytes, which rowmap needs; use one that \
         serves ranges, as nginx does, or download the files"
    )]
    NoRanges,
    #[error("the server cannot be reached: {0}")]
    Unreachable(String),
}

fn causes<'a>(
    error: &'a (dyn Error + 'static),
) -> impl Iterator<Item = &'a (dyn Error + 'static)> + Clone {
    successors(Some(error), |&error| error.source())
}

impl Failure {
    pub(super) fn within(error: &object_store::Error) -> Option<&Self> {
        causes(error).find_map(|cause| cause.downcast_ref())
    }
}

/// The outer errors hold the request's address, and add nothing else.
pub(super) fn innermost(error: &(dyn Error + 'static)) -> String {
    let why = causes(error).last().unwrap_or(error).to_string();
    if why.contains("certificate") { format!("{why}; {CERTIFICATE_ADVICE}") } else { why }
}

pub(super) fn missing() -> io::Error {
    io::Error::from_raw_os_error(libc::ENOENT)
}

/// A condition that did not hold is of the kind `AlreadyExists`.
pub(super) fn describe(error: &object_store::Error) -> io::Error {
    use object_store::Error::{AlreadyExists, NotFound, NotModified, Precondition};
    if let Some(failure) = Failure::within(error) {
        let kind = match failure {
            Failure::Refused { .. } => ErrorKind::PermissionDenied,
            Failure::PastTheEnd => ErrorKind::UnexpectedEof,
            Failure::NoRanges => ErrorKind::Unsupported,
            Failure::Unreachable(_) => ErrorKind::NotConnected,
        };
        return io::Error::new(kind, failure.clone());
    }
    let why = innermost(error);
    if ["NoSuchBucket", "ContainerNotFound"].iter().any(|code| why.ends_with(code)) {
        return io::Error::new(ErrorKind::NotFound, "there is no such bucket");
    }
    let kind = match error {
        NotFound { .. } => return missing(),
        AlreadyExists { .. } | NotModified { .. } | Precondition { .. } => ErrorKind::AlreadyExists,
        _ if why.contains("timed out") => ErrorKind::TimedOut,
        _ => ErrorKind::Other,
    };
    let why = match why.strip_prefix("Server returned non-2xx status code: ") {
        Some(status) => format!("the server answered {}", status.trim_end_matches([':', ' '])),
        None => format!("the request failed: {why}"),
    };
    io::Error::new(kind, why)
}
