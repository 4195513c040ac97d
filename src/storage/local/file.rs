//! An open local file: mapped, or read with `pread`, within the process's budget.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::{fs, io};

use bytes::Bytes;
use memmap2::Mmap;

use super::anchor::LocalAnchor;
use crate::storage::backend::{File, Hint, OpenMode};
use crate::storage::budget::{FILES, Kept, MapPermit, with_free_descriptor};
use crate::storage::os::{self, Caching, HUGE_PAGE, PageAdvice};

/// For one piece of advice Linux reads only what the disk takes at once, which may be this little.
const READ_STEP: usize = 128 << 10;

/// A map that is shared by its file and by the bytes that are lent from it.
#[derive(Clone)]
struct Map(Arc<(Mmap, MapPermit)>);

impl AsRef<[u8]> for Map {
    fn as_ref(&self) -> &[u8] {
        &self.0.0
    }
}

/// Where a file can be opened again.
pub(super) struct Address {
    pub(super) anchor: Option<Arc<LocalAnchor>>,
    /// Within the anchor's folder, if there is one.
    pub(super) path: PathBuf,
}

impl Address {
    fn open(&self, caching: Caching) -> io::Result<fs::File> {
        match &self.anchor {
            Some(anchor) => anchor.open_file(&self.path, caching),
            None => os::open(&self.path, caching),
        }
    }
}

enum Descriptor {
    Own(fs::File),
    /// Without one, the file is opened again for each call that needs it.
    Pooled(Option<Kept>),
}

pub(super) struct LocalFile {
    address: Address,
    len: usize,
    map: Option<Map>,
    descriptor: Descriptor,
    shows_residence: bool,
}

impl LocalFile {
    pub(super) fn open(address: Address, mode: OpenMode) -> io::Result<Self> {
        let file = with_free_descriptor(|| address.open(Caching::Cached))?;
        Self::new(file, address, mode)
    }

    pub(super) fn new(file: fs::File, address: Address, mode: OpenMode) -> io::Result<Self> {
        let about = file.metadata()?;
        let is_mapped = mode == OpenMode::Mapped && about.len() > 0;
        let permit = is_mapped.then(|| MapPermit::take(about.len())).flatten();
        // Whatever the reason that a map is refused for, `pread` gives the same bytes.
        let map = permit.and_then(|permit| Some(Map(Arc::new((os::map(&file).ok()?, permit)))));
        let shows_residence = map.is_some() && os::shows_residence(&about);
        let descriptor = match mode {
            OpenMode::Stream => Descriptor::Own(file),
            _ => Descriptor::Pooled(map.is_none().then(|| FILES.keep(file)).flatten()),
        };
        Ok(Self { address, len: about.len() as usize, map, descriptor, shows_residence })
    }

    fn with_descriptor<T>(&self, mut action: impl FnMut(&fs::File) -> T) -> io::Result<T> {
        let done = match &self.descriptor {
            Descriptor::Own(file) => Some(action(file)),
            Descriptor::Pooled(kept) => kept.as_ref().and_then(|kept| kept.with(&mut action)),
        };
        done.map_or_else(|| Ok(action(&self.address.open(Caching::Cached)?)), Ok)
    }

    /// Reads the whole huge pages among these bytes before it returns, and starts on the rest.
    fn read_huge_pages(&self, range: Range<usize>) {
        let (start, end) = (range.start, range.end);
        let last = if end == self.len { end.div_ceil(HUGE_PAGE) } else { end / HUGE_PAGE };
        let huge_pages = start.div_ceil(HUGE_PAGE)..last;
        // A huge page is read through a map, which a file that is opened without one must avoid.
        if self.map.is_none() || huge_pages.is_empty() {
            return self.read_async(range);
        }
        self.read_async(start..huge_pages.start * HUGE_PAGE);
        self.read_async(huge_pages.end * HUGE_PAGE..end);
        for first in huge_pages.map(|page| page * HUGE_PAGE) {
            let page = first..self.len.min(first + HUGE_PAGE);
            let is_resident = |at| self.shows_residence && self.is_resident(at) == Some(true);
            if !is_resident(first) {
                let _ = self.with_descriptor(|file| os::read_huge_page(file, first));
            }
            if !is_resident(page.end - 1) {
                self.read_async(page);
            }
        }
    }

    /// Asks for these bytes in small pages, without waiting.
    fn read_async(&self, Range { start, end }: Range<usize>) {
        // Each call starts a step further, and skips what the one before did read.
        let steps = (start..end).step_by(READ_STEP).map(|at| at..end.min(at + 8 * READ_STEP));
        if start < end {
            self.advise(steps, PageAdvice::Needed);
        }
    }

    fn advise(&self, ranges: impl Iterator<Item = Range<usize>> + Clone, advice: PageAdvice) {
        if let Some(map) = &self.map {
            ranges.clone().for_each(|range| os::advise_map(&map.0.0, range, advice));
        }
        // Dropping a map's pages leaves them in the page cache; only the file can evict them.
        if self.map.is_none() || advice == PageAdvice::NotNeeded {
            let _ = self.with_descriptor(|file| {
                ranges.clone().for_each(|range| os::advise_file(file, range, advice));
            });
        }
    }
}

impl File for LocalFile {
    fn len(&self) -> u64 {
        self.len as u64
    }

    fn mapping(&self) -> Option<Bytes> {
        self.map.clone().map(Bytes::from_owner)
    }

    fn read_at(&self, bytes: &mut [u8], offset: u64) -> io::Result<usize> {
        with_free_descriptor(|| self.with_descriptor(|file| os::read_at(file, bytes, offset)))?
    }

    fn read_direct(&self, bytes: &mut [u8], offset: u64) -> io::Result<usize> {
        os::read_at(&self.address.open(Caching::Direct)?, bytes, offset)
    }

    fn is_resident(&self, at: usize) -> Option<bool> {
        match self.map.as_ref().filter(|_| self.shows_residence) {
            Some(map) => Some(os::is_resident(&map.as_ref()[at..])),
            None => self.with_descriptor(|file| os::reads_at_once(file, at)).ok()?,
        }
    }

    fn hint(&self, range: Range<usize>, hint: Hint) {
        match hint {
            Hint::ReadAsync => self.read_async(range),
            Hint::ReadHugePages => self.read_huge_pages(range),
            Hint::Fetch(_) => {}
            Hint::Evict => self.advise([range].into_iter(), PageAdvice::NotNeeded),
        }
    }
}
