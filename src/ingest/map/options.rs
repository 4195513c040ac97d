//! What a map can be asked for, and which of that decides its result.

use derive_setters::Setters;
use serde::{Deserialize, Serialize};

use crate::error::{Result, require};
use crate::format::StoreKind;
use crate::ingest::source::MAX_DEFAULT_SHARD_BYTES;
use crate::progress::Progress;
use crate::threads;

/// The options of [`Dataset::map`](crate::Dataset::map).
#[derive(Clone, Debug, Deserialize, Setters)]
#[serde(default, deny_unknown_fields)]
#[setters(strip_option)]
#[non_exhaustive]
pub struct MapOptions {
    /// Stands for what the function does. With none, every call computes again and nothing resumes.
    #[setters(into)]
    pub key: Option<String>,
    /// The rows that the function is given at a time: 1,024 by default.
    pub batch_size: u64,
    /// How shards are stored.
    pub store: StoreKind,
    /// About the most bytes of rows in a shard: 256 MiB by default.
    #[serde(deserialize_with = "crate::schema::optional_byte_size")]
    pub shard_size: Option<u64>,
    /// How many threads to use: one a core by default. The result never depends on it.
    pub threads: Option<usize>,
    /// A digest of the function's source, where the language can give one.
    #[doc(hidden)]
    #[setters(skip)]
    pub fingerprint: Option<String>,
    /// A handle through which to watch or cancel.
    #[serde(skip)]
    pub progress: Progress,
}

impl Default for MapOptions {
    fn default() -> Self {
        let (key, store, shard_size, threads, fingerprint, progress) = Default::default();
        Self { key, batch_size: 1024, store, shard_size, threads, fingerprint, progress }
    }
}

/// All that decides a function's shards, besides its input.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Settings {
    pub(crate) key: Option<String>,
    pub(crate) fingerprint: Option<String>,
    pub(crate) batch_size: u64,
    pub(crate) store: StoreKind,
    pub(crate) shard_size: u64,
}

impl Settings {
    pub(crate) fn new(options: &MapOptions) -> Result<Self> {
        let MapOptions { key, fingerprint, batch_size, store, .. } = options.clone();
        let shard_size = options.shard_size.unwrap_or(MAX_DEFAULT_SHARD_BYTES);
        require(batch_size > 0, "batch_size must be at least 1")?;
        require(shard_size > 0, "shard_size must be at least 1 byte")?;
        threads::count(options.threads)?;
        Ok(Self { key, fingerprint, batch_size, store, shard_size })
    }

    /// Why a result that was made with the `recorded` settings does not do for these, if so.
    pub(crate) fn difference(&self, recorded: &Self) -> Option<String> {
        let Self { key, fingerprint, batch_size, store, shard_size } = recorded;
        Some(match key {
            None => "it was made with no key".into(),
            Some(own) if *key != self.key => format!("it was made with the key {own:?}"),
            _ if *fingerprint != self.fingerprint => {
                "the function's source or arguments have changed".into()
            }
            _ if *batch_size != self.batch_size => format!("its batch_size was {batch_size}"),
            _ if *store != self.store => format!("its store was {store}"),
            _ if *shard_size != self.shard_size => format!("its shard_size was {shard_size}"),
            _ => return None,
        })
    }
}
