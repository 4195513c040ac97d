//! Small JSON files that carry their version and their own checksum.
//!
//! Three lines: `rowmap KIND VERSION`, the JSON, and the BLAKE3 digest of the first two.

use std::path::Path;

use serde::de::DeserializeOwned;

use crate::error::{Error, Result};

/// The format version that this release writes.
pub(crate) const VERSION: u32 = 1;
const DIGEST_LINE: usize = 2 * blake3::OUT_LEN + 1;

/// The kinds of sealed file.
#[derive(Clone, Copy)]
pub(crate) enum Sealed {
    Index,
    Provenance,
    Checksum,
    #[cfg(feature = "ingest")]
    Receipt,
}

impl Sealed {
    fn name(self) -> &'static str {
        match self {
            Self::Index => "index",
            Self::Provenance => "provenance",
            Self::Checksum => "checksum",
            #[cfg(feature = "ingest")]
            Self::Receipt => "receipt",
        }
    }
}

pub(crate) fn seal(kind: Sealed, body: &impl serde::Serialize) -> Result<Vec<u8>> {
    let json = serde_json::to_string(body).map_err(Error::usage)?;
    let text = format!("rowmap {} {VERSION}\n{json}\n", kind.name());
    Ok(format!("{text}{}\n", blake3::hash(text.as_bytes())).into_bytes())
}

/// The lines before the digest, if they match it.
pub(crate) fn checked(bytes: &[u8]) -> Option<&[u8]> {
    let (text, digest) = bytes.split_at(bytes.len().saturating_sub(DIGEST_LINE));
    (digest == format!("{}\n", blake3::hash(text)).as_bytes()).then_some(text)
}

/// Checks the digest and the version, and parses the JSON. `path` is for messages.
pub(crate) fn unseal<T: DeserializeOwned>(kind: Sealed, bytes: &[u8], path: &Path) -> Result<T> {
    let kind = kind.name();
    let text =
        checked(bytes).ok_or_else(|| Error::corrupt(path, "it does not match its checksum"))?;
    let (version, json) = str::from_utf8(text)
        .ok()
        .and_then(|text| text.strip_prefix(&format!("rowmap {kind} "))?.split_once('\n'))
        .ok_or_else(|| Error::corrupt(path, format!("it does not begin with \"rowmap {kind}\"")))?;
    if version != VERSION.to_string() {
        let problem = format!(
            "it has format version {version:.20}, and this rowmap reads {VERSION}; upgrade rowmap"
        );
        return Err(Error::cache(path, problem));
    }
    serde_json::from_str(json).map_err(|problem| Error::corrupt(path, problem))
}
