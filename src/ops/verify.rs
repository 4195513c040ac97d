//! Checking every byte of a cache.

use std::fmt;
use std::path::{Path, PathBuf};

use bytesize::ByteSize;
use derive_setters::Setters;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use crate::error::{Count, Damage, Error, Result, lossy_path, printable};
use crate::format::CacheFile;
use crate::format::sealed::Sealed;
use crate::load::Dataset;
use crate::progress::Progress;
use crate::storage::Folder;
use crate::table::{Access, OpenOptions};
use crate::threads;
use crate::version::{Version, current_index};

/// The most places of damage that the text shows.
const SHOWN: usize = 100;

/// The options of [`verify`].
#[derive(Clone, Debug, Default, Deserialize, Setters)]
#[serde(default, deny_unknown_fields)]
#[setters(strip_option)]
#[non_exhaustive]
pub struct VerifyOptions {
    /// How many threads to use: one a core by default.
    pub threads: Option<usize>,
    /// How shards are read: by default as the dataset reads them. With [`Access::Pread`], a
    /// failing disk gives an error instead of a signal.
    pub access: Option<Access>,
    /// A handle through which to watch or cancel.
    #[serde(skip)]
    pub progress: Progress,
}

/// What [`verify`] found. It prints as `rowmap verify` does.
#[derive(Clone, Debug, Default, Serialize)]
#[must_use = "damage is reported here, and not as an error; see `Verification::into_result`"]
#[non_exhaustive]
pub struct Verification {
    /// The cache's folder.
    #[serde(serialize_with = "lossy_path")]
    pub path: PathBuf,
    /// Whether there is no damage.
    pub ok: bool,
    /// The number of rows. This and the next two are 0 if the index cannot be read.
    pub rows: u64,
    /// The number of shards.
    pub shards: usize,
    /// The shards' total size.
    pub bytes: u64,
    /// Each damaged place, in the order of the rows.
    pub damage: Vec<Damage>,
    /// What the user should know, though it is not damage.
    pub warnings: Vec<String>,
}

impl Verification {
    /// The first damage as an [`Error::Corrupt`], or else the report.
    pub fn into_result(self) -> Result<Self> {
        match self.damage.first() {
            Some(damage) => Err(Error::Corrupt(Box::new(damage.clone()))),
            None => Ok(self),
        }
    }
}

/// Checks every byte of a cache against its checksums: index, shards, sidecars and provenance.
///
/// Damage is listed in the report. An error means that the check could not be made.
pub fn verify(cache: impl AsRef<Path>, options: &VerifyOptions) -> Result<Verification> {
    let folder = Folder::new(cache.as_ref())?;
    let reading = OpenOptions::default().access(options.access.unwrap_or_default());
    match Version::current(&folder, &reading) {
        Ok(version) => check(&version, options),
        Err(error) => {
            let damage = vec![damage_in(error)?];
            Ok(Verification { path: folder.path().into(), damage, ..Verification::default() })
        }
    }
}

fn damage_in(error: Error) -> Result<Damage> {
    match error {
        Error::Corrupt(damage) => Ok(*damage),
        other => Err(other),
    }
}

impl Dataset {
    /// Does what [`verify`] does, to the version that this dataset opened. A view has no cache.
    pub fn verify(&self, options: &VerifyOptions) -> Result<Verification> {
        let open = self.whole_cache("verify")?;
        let reading = open.options.clone().access(options.access.unwrap_or(open.options.access));
        let version = Version::open(&open.folder, open.index_bytes.clone(), &reading)?;
        let mut found = check(&version, options)?;
        found.damage.extend(current_index(&open.folder).err().map(damage_in).transpose()?);
        Ok(Verification { ok: found.damage.is_empty(), ..found })
    }
}

/// Checks the files that an index names.
fn check(version: &Version, options: &VerifyOptions) -> Result<Verification> {
    let Version { folder, index, digest, identity, table, .. } = version;
    let mut damage = threads::install(options.threads, || {
        let mut damage = table.verify(&options.progress)?.concat();
        for added in &version.added {
            damage.extend(added.verify(&options.progress)?.into_iter().flat_map(|it| it.1));
        }
        Ok(damage)
    })?;

    let mut warnings = Vec::new();
    let load = |name| folder.load::<IgnoredAny>(Sealed::Provenance, CacheFile::Provenance(name));
    if digest != identity {
        damage.extend(load(*digest).err().map(damage_in).transpose()?);
    }
    let provenance = load(*identity);
    // Appends remove the provenance of earlier versions, since their own repeats it.
    let is_current = || current_index(folder).is_ok_and(|(_, current)| current == *digest);
    if matches!(provenance, Ok(None)) && is_current() {
        warnings.push("the cache has no record of its sources, so it cannot be repaired".into());
    }
    damage.extend(provenance.err().map(damage_in).transpose()?);
    let (path, rows) = (folder.path().into(), index.rows);
    let (shards, bytes) = index.all_shards();
    Ok(Verification { path, ok: damage.is_empty(), rows, shards, bytes, damage, warnings })
}

impl fmt::Display for Verification {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { path, rows, bytes, damage, .. } = self;
        if damage.is_empty() {
            let (path, size) = (printable(path.display()), ByteSize(*bytes));
            return write!(f, "{path} is intact: {rows}, {size}", rows = Count(rows, "row"));
        }
        let mut lines = Vec::from_iter(damage.iter().take(SHOWN).map(printable));
        if damage.len() > SHOWN {
            lines.push(format!("and {}", Count(damage.len() - SHOWN, "more place")));
        }
        write!(f, "{}", lines.join("\n"))
    }
}
