//! The one guard on the files that commands write outside a cache.

use std::path::Path;

use crate::error::{Error, Result};
use crate::format::CacheFile;
use crate::ingest::Provenance;
use crate::load::Dataset;
use crate::storage::{self, Folder};

impl Dataset {
    /// Fails if writing to `path` would change a cache, or replace a file that this dataset was
    /// made from, through whatever link or mount.
    pub(crate) fn check_output(&self, path: &Path) -> Result<()> {
        let refuse = |what: String| {
            Err(Error::usage(format!("{} is {what}; choose another name", path.display())))
        };
        if storage::is_url(path) {
            let problem =
                "this output must be a file on this machine, not a URL; upload it afterwards";
            return Err(Error::usage(problem));
        }
        let of_cache =
            |cache: &Folder| refuse(format!("a part of the cache {}", cache.path().display()));
        let absolute = storage::absolute(path)?;
        // A file is either written through a link at its name, or takes the link's place.
        let folder = storage::real_path(absolute.parent().unwrap_or(&absolute));
        let targets =
            [storage::real_path(&absolute), folder.join(absolute.file_name().unwrap_or_default())];
        if let Some(cache) = targets.iter().find_map(|target| Folder::owner_of(target)) {
            return of_cache(&cache);
        }
        let Ok(target) = storage::stat(path) else { return Ok(()) };
        let mut versions = Vec::new();
        self.tables(&mut |table| {
            if !versions.iter().any(|(_, version)| *version == table.version) {
                versions.push((table.folder().located(), table.version));
            }
        });
        for (cache, version) in versions {
            let is_its_file = || {
                let files = cache.named_files().unwrap_or_default().into_iter();
                let mut files = files.chain([CacheFile::Index]).filter_map(|it| cache.stat(it));
                files.any(|file| file.inode == target.inode)
            };
            if target.inode.is_some() && !cache.is_remote() && is_its_file() {
                return of_cache(&cache);
            }
            let provenance = Provenance::read(&cache, version).ok().flatten();
            if provenance.is_some_and(|it| it.has_read(&target, &cache)) {
                return refuse("a source of this cache".into());
            }
        }
        Ok(())
    }
}
