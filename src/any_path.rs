//! Serde for a path that need not be UTF-8: text where it is, and its bytes where it is not.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

#[derive(Serialize, Deserialize)]
#[serde(untagged, expecting = "a path")]
enum Spelling {
    Text(String),
    Bytes(OsString),
}

impl From<&Path> for Spelling {
    fn from(path: &Path) -> Self {
        path.to_str().map_or_else(|| Self::Bytes(path.into()), |text| Self::Text(text.into()))
    }
}

impl From<Spelling> for PathBuf {
    fn from(spelling: Spelling) -> Self {
        match spelling {
            Spelling::Text(text) => text.into(),
            Spelling::Bytes(bytes) => bytes.into(),
        }
    }
}

pub(crate) fn serialize<S: Serializer>(path: &Path, to: S) -> Result<S::Ok, S::Error> {
    Spelling::from(path).serialize(to)
}

pub(crate) fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<PathBuf, D::Error> {
    Spelling::deserialize(from).map(Into::into)
}

macro_rules! inside {
    ($module:ident, $holder:ident, $collect:ident) => {
        #[cfg(feature = "ingest")]
        pub(crate) mod $module {
            use super::*;

            #[allow(clippy::ptr_arg)]
            pub(crate) fn serialize<S: Serializer>(
                paths: &$holder<PathBuf>,
                to: S,
            ) -> Result<S::Ok, S::Error> {
                let spelt: $holder<_> = paths.iter().map(|path| Spelling::from(&**path)).$collect();
                spelt.serialize(to)
            }

            pub(crate) fn deserialize<'de, D: Deserializer<'de>>(
                from: D,
            ) -> Result<$holder<PathBuf>, D::Error> {
                Ok($holder::<Spelling>::deserialize(from)?.into_iter().map(Into::into).$collect())
            }
        }
    };
}
inside!(option, Option, next);
inside!(list, Vec, collect);
