//! Small JSON files that carry their version and their own checksum.
//!
//! Three lines: `rowmap KIND VERSION`, the JSON, and the BLAKE3 digest of the first two.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use serde::de::DeserializeOwned;

use crate::error::{At, Error, Result};

/// The format version that this release writes.
pub(crate) const VERSION: u32 = 1;
const MAX_BYTES: u64 = 1 << 30;
const DIGEST_LINE: usize = 2 * blake3::OUT_LEN + 1;

#[cfg(feature = "ingest")]
pub(crate) fn seal(kind: &str, body: &impl serde::Serialize) -> Result<Vec<u8>> {
    let json = serde_json::to_string(body).map_err(Error::usage)?;
    let text = format!("rowmap {kind} {VERSION}\n{json}\n");
    Ok(format!("{text}{}\n", blake3::hash(text.as_bytes())).into_bytes())
}

/// Reads a sealed file whole, or returns `None` if there is none.
pub(crate) fn read(path: &Path) -> Result<Option<Vec<u8>>> {
    let file = match File::open(path) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(None),
        file => file.at(path)?,
    };
    if file.metadata().at(path)?.len() > MAX_BYTES {
        return Err(Error::corrupt(path, "it is larger than the limit of 1 GiB"));
    }
    let mut bytes = Vec::new();
    file.take(MAX_BYTES).read_to_end(&mut bytes).at(path)?;
    Ok(Some(bytes))
}

/// Reads and unseals a file that grows with the number of source files, and so has no limit.
pub(crate) fn load<T: DeserializeOwned>(kind: &str, path: &Path) -> Result<Option<T>> {
    match std::fs::read(path) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(None),
        bytes => unseal(kind, &bytes.at(path)?, path).map(Some),
    }
}

/// Checks the digest and the version, and parses the JSON. `path` is for messages.
pub(crate) fn unseal<T: DeserializeOwned>(kind: &str, bytes: &[u8], path: &Path) -> Result<T> {
    let (text, digest) = bytes.split_at(bytes.len().saturating_sub(DIGEST_LINE));
    if digest != format!("{}\n", blake3::hash(text)).as_bytes() {
        return Err(Error::corrupt(path, "it does not match its checksum"));
    }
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
