//! What the four iterators' parameters share, and the caches behind them.

use std::path::{Path, PathBuf};

use crate::any_path::{from_text, to_text};
use crate::error::{Error, Result, require};
use crate::{Dataset, IngestOptions, Progress};

/// Declares an iterator's parameters, and adds those that all four have.
macro_rules! parameters {
    ($(#[$doc:meta])* $name:ident { $($(#[$about:meta])* $field:ident: $type:ty = $default:expr,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Debug, serde::Deserialize, derive_setters::Setters)]
        #[serde(default, deny_unknown_fields)]
        #[setters(strip_option)]
        #[non_exhaustive]
        pub struct $name {
            $($(#[$about])* pub $field: $type,)*
            /// The element type of the batches; `f32` by default.
            pub dtype: Option<crate::DType>,
            /// The data's name in `provide_data`.
            #[setters(into)]
            pub data_name: String,
            /// The label's name in `provide_label`.
            #[setters(into)]
            pub label_name: String,
            /// The most batches that are made ahead.
            pub prefetch_buffer: usize,
            /// A hint that changes nothing.
            #[setters(into)]
            pub ctx: Option<String>,
            /// A hint that changes nothing.
            pub device_id: i64,
            /// The folder in which caches are kept; by default `rowmap` in the user's cache folder.
            #[setters(into)]
            #[serde(with = "crate::any_path::option")]
            pub cache_dir: Option<std::path::PathBuf>,
            /// A handle through which to watch or cancel the first use's ingest.
            #[serde(skip)]
            pub progress: crate::Progress,
        }

        impl Default for $name {
            fn default() -> Self {
                Self {
                    $($field: $default,)*
                    dtype: None,
                    data_name: "data".into(),
                    label_name: "softmax_label".into(),
                    prefetch_buffer: 4,
                    ctx: None,
                    device_id: 0,
                    cache_dir: None,
                    progress: crate::Progress::default(),
                }
            }
        }

        impl $name {
            fn caches(&self) -> crate::Result<super::cached::Caches> {
                super::cached::Caches::new(self.cache_dir.as_deref(), &self.progress)
            }

            fn reading(&self, ending: super::iter::Ending) -> super::iter::Reading {
                super::iter::Reading {
                    loader: crate::LoaderOptions::new(self.batch_size).prefetch(self.prefetch_buffer),
                    ending,
                    dtype: self.dtype.unwrap_or(crate::DType::F32),
                    names: [self.data_name.clone(), self.label_name.clone()],
                    shape: None,
                    first_row: 0,
                }
            }
        }
    };
}
pub(super) use parameters;

/// A path, unless it is one of MXNet's values for no path.
pub(super) fn given(path: &Path) -> Option<&Path> {
    Some(path).filter(|path| !["", "NULL"].iter().any(|none| path.as_os_str() == *none))
}

/// Part `index` of `parts`, where the first `k` parts together have `end(k)` rows. Also returns its
/// first row.
pub(super) fn part(
    all: &Dataset,
    index: u64,
    parts: u64,
    end: impl Fn(u64) -> u64,
) -> Result<(Dataset, u64)> {
    require(index < parts, "part_index must be below num_parts")?;
    let [start, end] =
        [index, index + 1].map(|k| if k == parts { all.len() } else { end(k).min(all.len()) });
    Ok((if parts == 1 { all.clone() } else { all.range(start..end)? }, start))
}

/// A folder of caches, one for each set of sources and options.
pub(super) struct Caches {
    folder: PathBuf,
    progress: Progress,
    pub(super) warnings: Vec<String>,
}

impl Caches {
    pub(super) fn new(named: Option<&Path>, progress: &Progress) -> Result<Self> {
        let folder = named.map(Into::into).or_else(crate::storage::user_folder);
        let folder =
            folder.ok_or_else(|| Error::usage("there is no home folder, so give cache_dir"))?;
        Ok(Self { folder, progress: progress.clone(), warnings: Vec::new() })
    }

    /// Ingests the value of a parameter, which is a path or several with `;` between them.
    pub(super) fn open(
        &mut self,
        parameter: &str,
        paths: &Path,
        options: IngestOptions,
    ) -> Result<Dataset> {
        let paths = given(paths).ok_or_else(|| Error::usage(format!("{parameter} is required")))?;
        let sources = match crate::storage::exists(paths) {
            true => vec![paths.into()],
            false => Vec::from_iter(to_text(paths).split_terminator(';').map(from_text)),
        };
        let sources = sources.iter().map(|path| crate::storage::absolute(path));
        let sources = sources.collect::<Result<Vec<_>>>()?;
        let mut name = blake3::Hasher::new();
        for source in &sources {
            name.update(source.as_os_str().as_encoded_bytes()).update(b"\0");
        }
        name.update(serde_json::Value::from(options.given()).to_string().as_bytes());
        let cache = self.folder.join(format!("{:.32}.rowmap", name.finalize().to_hex().as_str()));
        let done = crate::Ingest::plan(sources, cache, &options.progress(self.progress.clone()))?
            .commit()?;
        self.warnings.extend(done.warnings);
        Ok(done.dataset)
    }
}
