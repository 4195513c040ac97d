//! Serde for a path that need not be UTF-8: a string if it is, and its bytes otherwise.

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
