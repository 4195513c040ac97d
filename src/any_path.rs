//! Paths that need not be UTF-8. Serde gets a string if one is, and its bytes otherwise.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

#[derive(Serialize, Deserialize)]
#[serde(untagged, expecting = "a path")]
enum Encoded {
    Text(String),
    Bytes(OsString),
}

impl From<&Path> for Encoded {
    fn from(path: &Path) -> Self {
        path.to_str().map_or_else(|| Self::Bytes(path.into()), |text| Self::Text(text.into()))
    }
}

impl From<Encoded> for PathBuf {
    fn from(encoded: Encoded) -> Self {
        match encoded {
            Encoded::Text(text) => text.into(),
            Encoded::Bytes(bytes) => bytes.into(),
        }
    }
}

pub(crate) fn serialize<S: Serializer>(path: &Path, to: S) -> Result<S::Ok, S::Error> {
    Encoded::from(path).serialize(to)
}

pub(crate) fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<PathBuf, D::Error> {
    Encoded::deserialize(from).map(Into::into)
}

/// The private-use character for byte 0. Those for the other bytes follow it.
#[cfg(feature = "ingest")]
const BYTE_CHARS: u32 = 0x10_ff00;

/// A path as text that can be cut and matched. A byte that is not UTF-8 becomes one character.
#[cfg(feature = "ingest")]
pub(crate) fn to_text(path: &Path) -> String {
    let byte_char = |byte: &u8| char::from_u32(BYTE_CHARS + u32::from(*byte));
    let mut text = String::new();
    for chunk in path.as_os_str().as_encoded_bytes().utf8_chunks() {
        for c in chunk.valid().chars() {
            match u32::from(c) < BYTE_CHARS {
                true => text.push(c),
                false => text.extend(c.to_string().as_bytes().iter().filter_map(byte_char)),
            }
        }
        text.extend(chunk.invalid().iter().filter_map(byte_char));
    }
    text
}

/// The path that some of [`to_text`]'s text stands for.
#[cfg(feature = "ingest")]
pub(crate) fn from_text(text: &str) -> PathBuf {
    let mut bytes = Vec::new();
    for c in text.chars() {
        match u32::from(c).checked_sub(BYTE_CHARS) {
            Some(byte) => bytes.push(byte as u8),
            None => bytes.extend(c.encode_utf8(&mut [0; 4]).as_bytes()),
        }
    }
    from_bytes(bytes)
}

/// The path that has these bytes.
#[cfg(feature = "ingest")]
pub(crate) fn from_bytes(bytes: Vec<u8>) -> PathBuf {
    #[cfg(unix)]
    let path: OsString = std::os::unix::ffi::OsStringExt::from_vec(bytes);
    #[cfg(not(unix))]
    let path = String::from_utf8_lossy(&bytes).into_owned();
    path.into()
}

macro_rules! container_module {
    ($module:ident, $container:ident, $collect:ident) => {
        #[cfg(feature = "ingest")]
        pub(crate) mod $module {
            use super::*;

            #[allow(clippy::ptr_arg)]
            pub(crate) fn serialize<S: Serializer>(
                paths: &$container<PathBuf>,
                to: S,
            ) -> Result<S::Ok, S::Error> {
                let encoded: $container<_> =
                    paths.iter().map(|path| Encoded::from(&**path)).$collect();
                encoded.serialize(to)
            }

            pub(crate) fn deserialize<'de, D: Deserializer<'de>>(
                from: D,
            ) -> Result<$container<PathBuf>, D::Error> {
                Ok($container::<Encoded>::deserialize(from)?.into_iter().map(Into::into).$collect())
            }
        }
    };
}
container_module!(option, Option, next);
container_module!(list, Vec, collect);
