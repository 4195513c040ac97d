//! The digest by which a file is named.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The first 128 bits of a BLAKE3 digest. As a file name, it cannot leave its folder.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub(crate) struct Digest(u128);

impl Digest {
    pub(crate) fn of(bytes: &[u8]) -> Self {
        blake3::hash(bytes).into()
    }

    #[cfg(feature = "remote")]
    pub(crate) fn number(self) -> u128 {
        self.0
    }
}

impl From<blake3::Hash> for Digest {
    fn from(hash: blake3::Hash) -> Self {
        Self(u128::from_be_bytes(hash.as_bytes().as_chunks().0[0]))
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", self.0)
    }
}

impl From<Digest> for String {
    fn from(digest: Digest) -> Self {
        digest.to_string()
    }
}

impl TryFrom<String> for Digest {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let digest = u128::from_str_radix(&text, 16).ok().map(Self);
        digest
            .filter(|digest| digest.to_string() == text)
            .ok_or_else(|| format!("the name {text:.80} is not 32 lower-case hexadecimal digits"))
    }
}
