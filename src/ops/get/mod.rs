//! Downloading and ingesting a well-known dataset.

mod download;
mod http;
mod known;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};
use std::{fs, io};

use derive_setters::Setters;

use self::download::{Client, RetryPolicy};
use self::known::{KNOWN, Known, Split};
use crate::error::{At, Error, Result};
use crate::format::CacheFile;
use crate::ingest::{Ingest, Status, Writer};
use crate::load::{self, Dataset};
use crate::progress::Progress;
use crate::schema::{Column, DType};
use crate::source::{IngestOptions, SourceFile};
use crate::storage::{self, Folder};

const SPLITS: [&str; 2] = ["train", "test"];

/// The options of [`get`].
#[derive(Clone, Debug, Default, Setters)]
#[setters(strip_option)]
#[non_exhaustive]
pub struct GetOptions {
    /// The address of a folder that holds the files under their usual names, in place of the
    /// usual hosts. The digests are checked all the same.
    #[setters(into)]
    pub mirror: Option<String>,
    /// A handle through which to watch or cancel the job.
    pub progress: Progress,
}

/// What [`get`] gives.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Splits {
    /// The training rows.
    pub train: Dataset,
    /// The test rows.
    pub test: Dataset,
    /// Whether both caches were already there, so that nothing was downloaded or written.
    pub fresh: bool,
    /// What the user should know, such as that the file system has no locks.
    pub warnings: Vec<String>,
}

/// Downloads `mnist`, `fashion-mnist`, `cifar10` or `cifar100`, checks its published digests,
/// and ingests it as the caches `train` and `test` in `folder`.
///
/// The source files are kept in `downloads` there, for repairs; they may be deleted. A second
/// call only opens the caches. Many processes may call this together.
pub fn get(name: &str, folder: impl AsRef<Path>, options: &GetOptions) -> Result<Splits> {
    let bare = |name: &str| name.to_lowercase().replace(['-', '_'], "");
    let known = KNOWN.iter().find(|known| bare(known.name) == bare(name)).ok_or_else(|| {
        let names = KNOWN.map(|known| known.name).join(", ");
        Error::usage(format!("there is no dataset {name:?} to get; there are {names}"))
    })?;
    if storage::is_url(&folder) {
        let problem =
            "get needs a folder on this machine, not a URL; `rowmap copy` uploads a cache";
        return Err(Error::usage(problem));
    }
    let mirror = options.mirror.as_deref();
    if let Some(mirror) =
        mirror.filter(|it| !it.starts_with("https://") && !it.starts_with("http://"))
    {
        return Err(Error::usage(format!(
            "--mirror must begin with https:// or http://, not {:?}",
            http::redacted(mirror)
        )));
    }
    let hosts = if mirror.is_some() { mirror.as_slice() } else { known.hosts };
    let client = Client { hosts, retry: RetryPolicy::default(), progress: &options.progress };
    known.get(folder.as_ref(), &client)
}

impl Known<'_> {
    fn get(&self, folder: &Path, client: &Client<'_>) -> Result<Splits> {
        let [train, test] = SPLITS.map(|split| self.finished(&folder.join(split)));
        if let (Some(train), Some(test)) = (train?, test?) {
            return Ok(Splits { train, test, fresh: true, warnings: Vec::new() });
        }
        let downloads = folder.join(self.downloads());
        let storage = storage::at(&downloads)?;
        storage.create_folder(&downloads)?;
        let lock = storage.lock(
            &downloads.join(".lock"),
            "waiting for another download",
            client.progress,
        )?;
        let make = |at: usize| {
            let cache = folder.join(SPLITS[at]);
            match self.finished(&cache)? {
                Some(dataset) => Ok(dataset),
                None => self.ingest(self.splits[at], &cache, &downloads, client),
            }
        };
        let warnings = Vec::from_iter(lock.warning(storage.sync(&downloads)?));
        Ok(Splits { train: make(0)?, test: make(1)?, fresh: false, warnings })
    }

    fn downloads(&self) -> PathBuf {
        Path::new("downloads").join(self.name)
    }

    /// The cache, if an earlier call made it and its sources have not changed. Any other cache
    /// is somebody's own, and must not be replaced.
    fn finished(&self, cache: &Path) -> Result<Option<Dataset>> {
        if !Folder::new(cache)?.has(CacheFile::Index) {
            return Ok(None);
        }
        let dataset = load::open(cache)?;
        let info = dataset.info()?;
        let is_ours = |source: &String| {
            Path::new(source).parent().is_some_and(|it| it.ends_with(self.downloads()))
        };
        match &info.ingests[..] {
            [only] if only.sources.first().is_some_and(is_ours) => {
                Ok(Some(dataset).filter(|_| !matches!(info.status, Status::Stale(_))))
            }
            _ => Err(Error::cache(
                cache,
                format!("this cache holds other rows than {}; choose another folder", self.name),
            )),
        }
    }

    fn ingest(
        &self,
        split: Split<'_>,
        cache: &Path,
        downloads: &Path,
        client: &Client<'_>,
    ) -> Result<Dataset> {
        let mut options = IngestOptions::default().progress(client.progress.clone());
        let names = tempfile::tempdir_in(downloads).at(downloads)?;
        let sources = match split {
            Split::Idx { images, labels } => {
                [images, labels].iter().try_for_each(|file| client.fetch(file, downloads))?;
                self.write_classes(names.path())?;
                options = options.labels(downloads.join(labels.name)).like(names.path());
                vec![images.name]
            }
            Split::Cifar { archive, rows, names } => {
                client.fetch(&archive, downloads)?;
                unpack(&downloads.join(archive.name), &[rows, names].concat(), client.progress)?;
                options = options.format(self.name);
                rows.into()
            }
        };
        let sources = sources.into_iter().map(|name| downloads.join(name));
        Ok(Ingest::plan(sources, cache, &options)?.commit()?.dataset)
    }

    /// Makes a cache of no rows, from which `--like` gives the labels their names.
    fn write_classes(&self, cache: &Path) -> Result<()> {
        let classes = self.classes.iter().map(|&name| name.into()).collect();
        let mut writer = Writer::new(cache, &IngestOptions::default())?;
        writer.declare(&[Column { classes, ..Column::tensor("label", DType::I64, &[]) }])?;
        writer.commit().map(drop)
    }
}

/// Puts the members with these file names beside the archive. No path in the archive is used.
fn unpack(archive: &Path, wanted: &[&str], progress: &Progress) -> Result<()> {
    progress.begin("unpacking", 0);
    let mut members = tar::Archive::new(SourceFile::stat(archive)?.open()?);
    for member in members.entries().at(archive)? {
        let mut member = member.at(archive)?;
        let path = member.path().at(archive)?.into_owned();
        if let Some(name) = wanted.iter().find(|&name| path.ends_with(name)) {
            let (path, mut bytes) = (archive.with_file_name(name), Vec::new());
            io::copy(&mut member, &mut bytes).at(archive)?;
            // To write the same again would make the other split look stale.
            if !fs::read(&path).is_ok_and(|there| there == bytes) {
                fs::write(&path, bytes).at(&path)?;
            }
        }
        progress.advance(0)?;
    }
    Ok(())
}
