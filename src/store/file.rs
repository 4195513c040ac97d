//! An immutable file that is mapped, or read with `pread`, within the process's limits.

use std::fs::File;
use std::io::ErrorKind;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use memmap2::Mmap;

use super::os::{self, HUGE_PAGE, Hint};
use crate::error::{At, Error, Result};
use crate::value::Buffer;

/// Linux allows a process 65,530 mappings by default. Files past this many use `pread`.
static MAPPINGS: Budget = Budget(AtomicUsize::new(40_000));
/// The usual limit is 1,024 descriptors. Files past this many are opened for each read.
static DESCRIPTORS: Budget = Budget(AtomicUsize::new(128));

/// For one piece of advice Linux reads only what the disk takes at once, which may be this little.
const READ_STEP: usize = 128 << 10;

struct Budget(AtomicUsize);

/// One unit of a budget, returned when it is dropped.
struct Permit(&'static Budget);

impl Budget {
    fn take(&'static self) -> Option<Permit> {
        self.0.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1)).ok().map(|_| Permit(self))
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.0.0.fetch_add(1, Relaxed);
    }
}

struct Mapping(Mmap, #[expect(dead_code, reason = "held until the map goes")] Permit);

impl AsRef<[u8]> for Mapping {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

pub(super) struct StoredFile {
    pub(super) path: PathBuf,
    pub(super) len: usize,
    mapping: Option<Arc<Mapping>>,
    kept: Option<(File, Permit)>,
    shows_residence: bool,
}

fn open(path: &Path) -> Result<File> {
    match File::open(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Err(Error::corrupt(
            path,
            "it is missing (`rowmap gc` removes those of earlier versions)",
        )),
        file => file.at(path),
    }
}

impl StoredFile {
    pub(super) fn open(path: PathBuf, map: bool) -> Result<Self> {
        let file = open(&path)?;
        let about = file.metadata().at(&path)?;
        let (len, shows_residence) = (about.len() as usize, os::shows_residence(&about));
        Ok(match (map && len > 0).then(|| MAPPINGS.take()).flatten() {
            Some(permit) => {
                let mapping = Some(Arc::new(Mapping(os::map(&file).at(&path)?, permit)));
                Self { path, len, mapping, kept: None, shows_residence }
            }
            None => Self {
                path,
                len,
                mapping: None,
                kept: DESCRIPTORS.take().map(|permit| (file, permit)),
                shows_residence,
            },
        })
    }

    /// Fails unless the file is `len` bytes long, so that no read of a map can pass its end.
    pub(super) fn expect_len(&self, len: u64) -> Result<()> {
        if self.len as u64 == len {
            return Ok(());
        }
        Err(Error::corrupt(&self.path, format!("it is {} bytes long instead of {len}", self.len)))
    }

    #[inline(always)]
    pub(super) fn mapped(&self) -> Option<&[u8]> {
        self.mapping.as_ref().map(|mapping| &mapping.0[..])
    }

    fn with_file<T>(&self, action: impl FnOnce(&File) -> T) -> Result<T> {
        Ok(match &self.kept {
            Some((file, _)) => action(file),
            None => action(&open(&self.path)?),
        })
    }

    /// Copies bytes that lie inside the file.
    pub(super) fn read_into(&self, start: usize, bytes: &mut [u8]) -> Result<()> {
        if let Some(mapped) = self.mapped() {
            bytes.copy_from_slice(&mapped[start..][..bytes.len()]);
            return Ok(());
        }
        match self.with_file(|file| os::read_at(file, bytes, start as u64))? {
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => {
                Err(Error::corrupt(&self.path, "it was cut short while it was open"))
            }
            Err(error) if os::is_disk_fault(&error) => {
                Err(Error::corrupt(&self.path, format!("the disk cannot read it: {error}")))
            }
            read => read.at(&self.path),
        }
    }

    /// Bytes that lie inside the file. They keep its map alive, or are a copy.
    pub(super) fn share(&self, range: Range<usize>) -> Result<Buffer<'static>> {
        if let Some(mapping) = &self.mapping {
            return Ok(Buffer::Shared(mapping.clone(), range));
        }
        let mut copy = Buffer::zeroed(range.len())?;
        self.read_into(range.start, copy.to_mut())?;
        Ok(copy)
    }

    /// Whether reading this byte would need no disk, if the system can tell.
    pub(super) fn is_resident(&self, at: usize) -> Option<bool> {
        match self.mapped().filter(|_| self.shows_residence) {
            Some(mapped) => Some(os::is_resident(&mapped[at..])),
            None => self.with_file(|file| os::reads_at_once(file, at)).ok()?,
        }
    }

    /// Asks the disk for these bytes. Whole huge pages among them are read before it returns.
    pub(super) fn ask(&self, range: Range<usize>) {
        let (start, end) = (range.start, range.end);
        let last = if end == self.len { end.div_ceil(HUGE_PAGE) } else { end / HUGE_PAGE };
        let huge_pages = start.div_ceil(HUGE_PAGE)..last;
        // These are read through a map, so not where maps are shunned.
        if self.mapping.is_none() || huge_pages.is_empty() {
            return self.request(range);
        }
        self.request(start..huge_pages.start * HUGE_PAGE);
        self.request(huge_pages.end * HUGE_PAGE..end);
        for first in huge_pages.map(|page| page * HUGE_PAGE) {
            let page = first..self.len.min(first + HUGE_PAGE);
            let is_there = |at| self.shows_residence && self.is_resident(at) == Some(true);
            if !is_there(first) {
                let _ = self.with_file(|file| os::read_huge_page(file, first));
            }
            if !is_there(page.end - 1) {
                self.request(page);
            }
        }
    }

    /// Lets these bytes leave the page cache.
    pub(super) fn release(&self, range: Range<usize>) {
        if !range.is_empty() {
            self.hint([range].into_iter(), Hint::NotNeeded);
        }
    }

    /// Asks for these bytes in small pages, without waiting.
    pub(super) fn request(&self, Range { start, end }: Range<usize>) {
        // Each call starts a step further, and passes over what the one before did read.
        let steps = (start..end).step_by(READ_STEP).map(|at| at..end.min(at + 8 * READ_STEP));
        if start < end {
            self.hint(steps, Hint::Needed);
        }
    }

    fn hint(&self, ranges: impl Iterator<Item = Range<usize>> + Clone, hint: Hint) {
        if let Some(mapping) = &self.mapping {
            ranges.clone().for_each(|range| os::hint_map(&mapping.0, range, hint));
        }
        // Dropping a map's pages leaves them in the page cache; only the file can let them go.
        if self.mapping.is_none() || hint == Hint::NotNeeded {
            let _ = self.with_file(|file| ranges.for_each(|it| os::hint_file(file, it, hint)));
        }
    }
}
