//! What a program says about an object store, and which URLs that applies to.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use arc_swap::ArcSwapOption;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::{Map, Value};

use super::url::Url;
use crate::error::Result;

/// Options whose names end like these hold no secret. Any other may.
const PUBLIC: [&str; 23] = [
    "account",
    "account_name",
    "allow_http",
    "anon",
    "checksum_algorithm",
    "conditional_put",
    "disable_bulk_delete",
    "emulator",
    "endpoint",
    "endpoint_url",
    "endpoint_url_s3",
    "max_requests",
    "profile",
    "region",
    "region_name",
    "request_payer",
    "requester_pays",
    "s3_express",
    "skip_signature",
    "timeout",
    "unsigned_payload",
    "use_azure_cli",
    "virtual_hosted_style_request",
];

pub(super) fn is_secret(name: &str, value: &str) -> bool {
    !PUBLIC.iter().any(|public| name.ends_with(public)) || value.contains(['@', '?'])
}

/// How to reach an object store: its endpoint, its keys and so on, under the names that the
/// `object_store` crate gives them. What is not given comes from the environment.
///
/// Printing or serialising it leaves out every option that may be a secret.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct StorageOptions(pub(super) BTreeMap<String, String>);

impl StorageOptions {
    /// Sets one option, such as `"endpoint_url"`.
    #[must_use]
    pub fn set(mut self, name: &str, value: impl fmt::Display) -> Self {
        self.0.insert(name.to_ascii_lowercase(), value.to_string());
        self
    }

    /// Makes the process use these options for the buckets of these URLs, until the result is
    /// dropped. A dataset that is opened meanwhile keeps them. Local paths are passed over.
    ///
    /// Where several scopes have one bucket, the last whose URL leads to a file applies to it, or
    /// else the last of all.
    pub fn scope(&self, urls: impl IntoIterator<Item = impl AsRef<Path>>) -> Result<StorageScope> {
        let urls = urls.into_iter().filter_map(|url| Url::parse(url.as_ref()).transpose());
        let (urls, maker) = (urls.collect::<Result<_>>()?, Arc::new(()));
        let given = Arc::new(Given { urls, options: self.clone(), maker: Arc::downgrade(&maker) });
        SCOPES.rcu(|scopes| {
            let live = scopes.iter().flat_map(|it| it.iter()).filter(|it| it.strong_count() > 0);
            Some(Arc::new(Vec::from_iter(live.cloned().chain([Arc::downgrade(&given)]))))
        });
        Ok(StorageScope { given, _maker: Some(maker) })
    }

    /// Those of the scope that applies to this path, if one does.
    #[doc(hidden)]
    pub fn in_scope(path: impl AsRef<Path>) -> Option<Self> {
        Some(StorageScope::of(&Url::parse(path.as_ref()).ok()??)?.options().clone())
    }

    /// Those for opening a dataset at this path, if any are in scope. Options that only another
    /// dataset has kept there do not count, since when that is dropped may be a matter of chance.
    pub(crate) fn for_opening(path: &Path) -> Option<Self> {
        let url = Url::parse(path).ok()??;
        let made = StorageScope::best(&url, |given| given.maker.strong_count() > 0);
        StorageScope::of(&url).map(|_| made.map(|it| it.options().clone()).unwrap_or_default())
    }

    fn public(&self) -> impl Iterator<Item = (&String, &String)> {
        self.0.iter().filter(|(name, value)| !is_secret(name, value))
    }

    /// Nested options, as fsspec's `client_kwargs` are, count as if they were not.
    fn with_values(self, values: Map<String, Value>) -> Self {
        values.into_iter().fold(self, |options, (name, value)| match value {
            Value::Null => options,
            Value::Object(inner) => options.with_values(inner),
            Value::String(text) => options.set(&name, text),
            other => options.set(&name, other),
        })
    }
}

impl fmt::Debug for StorageOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.public()).finish()
    }
}

impl Serialize for StorageOptions {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_map(self.public())
    }
}

impl<'de> Deserialize<'de> for StorageOptions {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        // The usual error would quote the value.
        match Value::deserialize(from)? {
            Value::Object(values) => Ok(Self::default().with_values(values)),
            _ => Err(serde::de::Error::custom("storage options are a map from names to values")),
        }
    }
}

#[derive(Debug)]
struct Given {
    urls: Vec<Url>,
    options: StorageOptions,
    /// It is alive while whoever made the scope holds it.
    maker: Weak<()>,
}

/// The oldest comes first. It takes no lock, so a forked child keeps it.
static SCOPES: ArcSwapOption<Vec<Weak<Given>>> = ArcSwapOption::const_empty();

/// Keeps [`StorageOptions`] in force. See [`StorageOptions::scope`].
#[derive(Clone, Debug)]
#[must_use]
pub struct StorageScope {
    given: Arc<Given>,
    _maker: Option<Arc<()>>,
}

impl StorageScope {
    pub(super) fn of(url: &Url) -> Option<Self> {
        Self::best(url, |_| true)
    }

    fn best(url: &Url, counts: impl Fn(&Given) -> bool) -> Option<Self> {
        let scopes = SCOPES.load_full()?;
        let fit = |given: &Given| {
            let in_bucket = given.urls.iter().filter(|it| it.root == url.root);
            in_bucket.map(|it| Path::new(&url.key).starts_with(&it.key)).max()
        };
        let fitting =
            scopes.iter().filter_map(Weak::upgrade).filter(|it| counts(it) && fit(it).is_some());
        fitting.max_by_key(|it| fit(it)).map(|given| Self { given, _maker: None })
    }

    pub(super) fn options(&self) -> &StorageOptions {
        &self.given.options
    }
}

/// Where the bytes that are fetched from an object store are kept, and how many.
#[derive(Clone, Debug, Default)]
#[cfg_attr(not(feature = "remote"), expect(dead_code))]
pub(crate) struct LocalOptions {
    pub(crate) folder: Option<PathBuf>,
    pub(crate) size: Option<u64>,
    /// For those that the folder has no room for.
    pub(crate) memory: Option<u64>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_are_neither_printed_nor_serialised() {
        let given = r#"{"Key": "hidden", "anon": true, "token": null, "proxy_endpoint": "a:hidden@b",
                        "client_kwargs": {"endpoint_url": "http://localhost"}}"#;
        let options: StorageOptions = serde_json::from_str(given).unwrap();
        assert_eq!(options.0["key"], "hidden");
        let shown = r#"{"anon":"true","endpoint_url":"http://localhost"}"#;
        assert_eq!(serde_json::to_string(&options).unwrap(), shown);
        assert_eq!(format!("{options:?}").replace(' ', ""), shown);
    }

    #[test]
    fn the_last_scope_that_leads_to_a_file_applies_while_it_lives() {
        let scope = |url| StorageOptions::default().set("region", url).scope([url]).unwrap();
        let region = |url| StorageOptions::in_scope(url).map(|it| it.0["region"].clone());
        let (train, test) = (scope("s3://scopes/train"), scope("s3://scopes/test"));
        assert_eq!(region("s3://scopes/train/shards").unwrap(), "s3://scopes/train");
        assert_eq!(region("s3://scopes/other").unwrap(), "s3://scopes/test");
        assert_eq!(region("gs://scopes/train"), None);
        drop((train, test));
        assert_eq!(region("s3://scopes/train"), None);
    }
}
