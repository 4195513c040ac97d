//! Paths that are URLs.

use std::fmt;
use std::path::Path;

use crate::error::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Scheme {
    S3,
    Google,
    Azure,
    Http,
    Https,
}

const SCHEMES: [(&str, Scheme); 5] = [
    ("s3", Scheme::S3),
    ("gs", Scheme::Google),
    ("az", Scheme::Azure),
    ("http", Scheme::Http),
    ("https", Scheme::Https),
];

impl Scheme {
    fn named(name: &str) -> Option<Self> {
        SCHEMES.iter().find(|(known, _)| known.eq_ignore_ascii_case(name)).map(|it| it.1)
    }

    pub(super) fn is_web(self) -> bool {
        matches!(self, Self::Http | Self::Https)
    }
}

/// A bucket, a container or a web server.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Root {
    pub(super) scheme: Scheme,
    pub(super) name: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Url {
    pub(super) root: Root,
    /// It has no empty part, no `.` and no `..`. It is empty for the root itself.
    pub(super) key: String,
}

/// Whether a path is a URL, even one that rowmap cannot use. A known scheme needs only one slash,
/// since path libraries drop the second.
pub fn is_url(path: impl AsRef<Path>) -> bool {
    let path = path.as_ref().as_os_str().as_encoded_bytes();
    let is_in_scheme = |byte: &&u8| byte.is_ascii_alphanumeric() || b"+-".contains(byte);
    let (scheme, rest) = path.split_at(path.iter().take_while(is_in_scheme).count());
    let is_known = || str::from_utf8(scheme).is_ok_and(|name| Scheme::named(name).is_some());
    (!scheme.is_empty() && rest.starts_with(b"://"))
        || ((rest == b":" || rest.starts_with(b":/")) && is_known())
}

/// A path and the folders above it. Those of a URL end with its bucket or host, since a name that
/// was joined to its scheme would be taken for another.
#[cfg(feature = "ingest")]
pub(crate) fn ancestors(path: &Path) -> impl Iterator<Item = &Path> {
    let is_local = !is_url(path);
    path.ancestors().take_while(move |it| is_local || it.iter().nth(1).is_some())
}

impl Url {
    /// `None` for a local path. No error shows more of a URL than its scheme, for it may hold a key.
    pub(super) fn parse(path: &Path) -> Result<Option<Self>> {
        if !is_url(path) {
            return Ok(None);
        }
        let text = path.to_str().ok_or_else(|| Error::usage("a URL must be valid UTF-8"))?;
        let (name, rest) = text.split_once(':').unwrap_or_default();
        let refuse = |problem: &str| Error::usage(format!("{name}://…: {problem}"));
        let scheme = Scheme::named(name).ok_or_else(|| {
            refuse("rowmap takes local paths, s3://, gs://, az://, http:// and https://")
        })?;
        let mut parts = rest.split('/').filter(|part| !matches!(*part, "" | "."));
        let root = parts.next().ok_or_else(|| refuse("it names no bucket or host"))?;
        // Azure's long form is container@account.dfs.core.windows.net.
        let has_user = root.contains('@') && (scheme != Scheme::Azure || root.contains(':'));
        if has_user || (scheme.is_web() && rest.contains(['?', '#'])) {
            return Err(refuse(
                "a URL is kept in records and shown in messages, so it may have no password and \
                 no query; give keys in storage_options or the environment",
            ));
        }
        let mut key = Vec::new();
        for part in parts {
            if part != ".." {
                key.push(part);
            } else if key.pop().is_none() {
                return Err(refuse("its `..` leads out of the bucket"));
            }
        }
        Ok(Some(Self { root: Root { scheme, name: root.into() }, key: key.join("/") }))
    }
}

impl fmt::Display for Root {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scheme = SCHEMES.iter().find(|it| it.1 == self.scheme).map_or("", |it| it.0);
        write!(f, "{scheme}://{}", self.name)
    }
}

impl fmt::Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}{}", self.root, if self.key.is_empty() { "" } else { "/" }, self.key)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parsed(path: &str) -> Result<Option<String>, String> {
        let url = Url::parse(Path::new(path)).map_err(|error| error.to_string())?;
        Ok(url.map(|url| url.to_string()))
    }

    #[test]
    fn each_spelling_of_a_url_means_the_same() {
        for path in ["s3://b/x/y", "S3://b/x/y/", "s3:/b/x/y", "s3://b//x/./z/../y"] {
            assert_eq!(parsed(path), Ok(Some("s3://b/x/y".into())), "{path}");
        }
        for path in ["/s3://b", "./s3://b", "s3", "s3:b", "c:/data", "data/s3://b", ""] {
            assert_eq!(parsed(path), Ok(None), "{path}");
        }
    }

    #[test]
    fn a_url_that_cannot_be_used_is_refused_and_not_shown() {
        let urls = ["ftp://secret/a", "s3:", "s3://b/../secret", "s3://key:secret@b/a"];
        for path in urls.into_iter().chain(["https://host/a?secret", "http://me:secret@host/a"]) {
            assert!(!parsed(path).unwrap_err().contains("secret"), "{path}");
        }
    }
}
