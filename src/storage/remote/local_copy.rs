//! The local copy of one object: a sparse file, followed by one byte for each page that is present.
//!
//! Nothing is synced. After a power cut a page may be marked and hold zeros; it then fails its
//! checksum, and is corrected. A present page is never written with unverified bytes, since another
//! process may have verified it and be reading it.

use std::fs;
use std::io::{self, ErrorKind, IoSlice, Seek, SeekFrom, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{Ordering, fence};
use std::time::SystemTime;

use bytes::Bytes;

use super::ledger::{Disk, PageLock};
use crate::format::Digest;
use crate::storage::backend::File;
use crate::storage::budget::with_free_descriptor;
use crate::storage::local::map_open_file;
use crate::storage::os;

/// Bytes are fetched, and marked as present, in pages of this size.
pub(super) const PAGE: usize = 4096;
const PRESENT: u8 = 1;

pub(super) struct LocalCopy {
    disk: Arc<Disk>,
    name: Digest,
    path: PathBuf,
    inode: (u64, u64),
    /// It takes hints for the page cache, and direct reads.
    pub(super) file: Box<dyn File>,
    /// Maps of the object's bytes, and of their marks.
    pub(super) bytes: Bytes,
    marks: Bytes,
}

/// The right and the room to write the missing pages of a range.
pub(super) struct Claim {
    copy: Arc<LocalCopy>,
    file: fs::File,
    _lock: PageLock,
}

fn pages(range: &Range<usize>) -> Range<usize> {
    range.start / PAGE..range.end.div_ceil(PAGE)
}

/// The length of the object whose copy is a file of this size.
fn object_len(size: usize) -> usize {
    size - size.div_ceil(PAGE + 1)
}

impl LocalCopy {
    /// Opens the copy of an object, and makes it if need be and the object's length is known.
    pub(super) fn open(disk: &Arc<Disk>, name: Digest, len: Option<usize>) -> io::Result<Self> {
        let (path, turn) = (disk.path_of(name), disk.turn()?);
        let open = || {
            let mut options = fs::File::options();
            options.read(true).write(true).create(len.is_some()).truncate(false);
            with_free_descriptor(|| options.open(&path))
        };
        let mut file = open()?;
        let found = object_len(file.metadata()?.len() as usize);
        let len = Some(len.unwrap_or(found)).filter(|&len| len > 0);
        if len != Some(found) {
            // It is new, or its maker was killed. A file that others may have mapped is not resized.
            fs::remove_file(&path)?;
            let len = len.ok_or(ErrorKind::NotFound)?;
            let marks = len..len + len.div_ceil(PAGE);
            file = open()?;
            // Reserving the marks keeps a read of them from faulting on a full tmpfs.
            let made = file.set_len(marks.end as u64).and_then(|()| turn.reserve(&file, &[marks]));
            made.inspect_err(|_| drop(fs::remove_file(&path)))?;
        }
        file.try_lock_shared().map_err(io::Error::from)?;
        drop(turn);
        let _ = file.set_modified(SystemTime::now());
        let inode = os::inode(&file.metadata()?);
        let file = map_open_file(file, &path)?;
        let mut bytes = file.mapping().ok_or(ErrorKind::OutOfMemory)?;
        let marks = bytes.split_off(object_len(bytes.len()));
        Ok(Self { disk: disk.clone(), name, path, inode, file, bytes, marks })
    }

    pub(super) fn has(&self, range: &Range<usize>) -> bool {
        let has = memchr::memchr(0, &self.marks[pages(range)]).is_none();
        // Bytes are written before their marks, and so must be read after them.
        fence(Ordering::Acquire);
        has
    }

    /// The runs of whole pages under a range that are present, or else those that are not.
    pub(super) fn runs(&self, range: &Range<usize>, are_present: bool) -> Vec<Range<usize>> {
        let (Range { start: mut page, end }, mut runs) = (pages(range), Vec::new());
        while page < end {
            let (marks, is_present) = (&self.marks[page..end], self.marks[page] != 0);
            let other = if is_present { 0 } else { PRESENT };
            // Another process may have set the first mark since it was read.
            let count = memchr::memchr(other, marks).unwrap_or(marks.len());
            if count > 0 && is_present == are_present {
                runs.push(page * PAGE..self.bytes.len().min((page + count) * PAGE));
            }
            page += count;
        }
        fence(Ordering::Acquire);
        runs
    }

    /// Fails if the file has been removed, whatever has its name now.
    fn open_to_write(&self) -> io::Result<fs::File> {
        let file = with_free_descriptor(|| fs::File::options().write(true).open(&self.path))?;
        (os::inode(&file.metadata()?) == self.inode)
            .then_some(file)
            .ok_or(ErrorKind::NotFound.into())
    }

    /// `None` while another process is fetching some of the range. It fails if there is no room.
    pub(super) fn claim(self: &Arc<Self>, range: &Range<usize>) -> io::Result<Option<Claim>> {
        let Some(_lock) = self.disk.lock_pages(self.name, &pages(range))? else { return Ok(None) };
        let file = self.open_to_write()?;
        self.disk.turn()?.reserve(&file, &self.runs(range, false))?;
        Ok(Some(Claim { copy: self.clone(), file, _lock }))
    }

    /// Writes verified bytes over any that are present and differ.
    pub(super) fn correct(&self, offset: usize, verified: &[u8]) -> io::Result<()> {
        let range = offset..offset + verified.len();
        for run in self.runs(&range, true) {
            let run = run.start.max(range.start)..run.end.min(range.end);
            let right = &verified[run.start - offset..run.end - offset];
            if self.bytes[run.clone()] != *right {
                self.open_to_write()?.write_all_at(right, run.start as u64)?;
            }
        }
        Ok(())
    }

    /// Those who have it mapped keep what it holds.
    pub(super) fn remove(&self) -> io::Result<()> {
        let _turn = self.disk.turn()?;
        self.open_to_write().and_then(|_| fs::remove_file(&self.path))
    }
}

impl Claim {
    /// Writes the missing pages among some whole ones, whose bytes came in `chunks`. They go in one
    /// call, since an aligned write of a whole huge page gets one in the page cache.
    pub(super) fn write(&mut self, range: &Range<usize>, chunks: &[Bytes]) -> io::Result<()> {
        for run in self.copy.runs(range, false) {
            let mut start = range.start;
            let mut slices = Vec::from_iter(chunks.iter().map(|chunk| {
                let within = |at: usize| at.saturating_sub(start).min(chunk.len());
                let slice = IoSlice::new(&chunk[within(run.start)..within(run.end)]);
                start += chunk.len();
                slice
            }));
            slices.retain(|slice| !slice.is_empty());
            self.file.seek(SeekFrom::Start(run.start as u64))?;
            let mut rest = &mut slices[..];
            while !rest.is_empty() {
                match self.file.write_vectored(rest)? {
                    0 => return Err(ErrorKind::WriteZero.into()),
                    written => IoSlice::advance_slices(&mut rest, written),
                }
            }
            let (pages, marks_at) = (pages(&run), self.copy.bytes.len());
            self.file.write_all_at(&vec![PRESENT; pages.len()], (marks_at + pages.start) as u64)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copys_size_tells_its_objects_length() {
        for len in (0..3 * PAGE + 9).chain([1 << 40, (1 << 40) + 1]) {
            assert_eq!(object_len(len + len.div_ceil(PAGE)), len);
        }
    }

    #[test]
    fn a_present_page_is_changed_only_by_a_correction() {
        let folder = tempfile::tempdir().unwrap();
        let disk = Arc::new(Disk::open(folder.path(), Some(1 << 20)).unwrap());
        let (name, all) = (Digest::of(b""), 0..2 * PAGE + 5);
        let copy = Arc::new(LocalCopy::open(&disk, name, Some(all.end)).unwrap());
        let write = |range: Range<usize>, byte| {
            let chunks = [vec![byte; 3].into(), vec![byte; range.len() - 3].into()];
            copy.claim(&range).unwrap().unwrap().write(&range, &chunks).unwrap();
        };
        write(PAGE..2 * PAGE, 1);
        assert_eq!(copy.runs(&all, false), [0..PAGE, 2 * PAGE..all.end]);
        write(all.clone(), 2);
        copy.correct(2 * PAGE - 1, &[3]).unwrap();
        let other = LocalCopy::open(&disk, name, None).unwrap();
        assert!(other.has(&all));
        let ends = [0, PAGE - 1, PAGE, 2 * PAGE - 1, all.end - 1];
        assert_eq!(ends.map(|at| other.bytes[at]), [2, 2, 1, 3, 2]);
    }
}
