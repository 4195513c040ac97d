//! Every call that differs between operating systems, and the only ones that are unsafe.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::ops::Range;
use std::path::Path;

use memmap2::{Mmap, MmapMut};

/// What the page cache is told of some bytes. It may take no notice.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum PageAdvice {
    Needed,
    NotNeeded,
}

pub(super) fn map(file: &File) -> io::Result<Mmap> {
    // SAFETY: rowmap never changes a shard or a sidecar in place; it only renames and unlinks,
    // which leave a mapping intact. That nothing else writes to them is an assumption that
    // format-spec.md states and no mapping can enforce. A lazy copy is written to, but only in
    // blocks that nothing has read through the map.
    unsafe { Mmap::map(file) }
}

pub(super) fn read_at(file: &File, bytes: &mut [u8], offset: u64) -> io::Result<usize> {
    std::os::unix::fs::FileExt::read_at(file, bytes, offset)
}

#[cfg(feature = "ingest")]
pub(super) fn read_exact_at(file: &File, bytes: &mut [u8], offset: u64) -> io::Result<()> {
    std::os::unix::fs::FileExt::read_exact_at(file, bytes, offset)
}

/// Makes a folder's entries last through a power cut.
#[cfg(feature = "ingest")]
pub(super) fn sync_folder(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}

/// Whether the disk itself failed, as against a call that was refused.
pub(crate) fn is_disk_fault(error: &io::Error) -> bool {
    error.raw_os_error() == Some(libc::EIO)
}

/// When a file's content and its inode last changed, each in seconds and nanoseconds.
pub(super) fn times(about: &std::fs::Metadata) -> [(i64, i64); 2] {
    use std::os::unix::fs::MetadataExt;
    [(about.mtime(), about.mtime_nsec()), (about.ctime(), about.ctime_nsec())]
}

fn page_size() -> usize {
    // SAFETY: sysconf takes no pointer and has no precondition.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

/// The size of the machine's memory.
pub(super) fn physical_memory() -> u64 {
    // SAFETY: sysconf takes no pointer and has no precondition.
    let pages = unsafe { libc::sysconf(libc::_SC_PHYS_PAGES) as u64 };
    pages.saturating_mul(page_size() as u64)
}

/// Whether [`is_resident`] can be believed of a file. Linux answers yes for all of another user's.
pub(super) fn shows_residence(about: &std::fs::Metadata) -> bool {
    // SAFETY: geteuid takes no pointer and has no precondition.
    let user = unsafe { libc::geteuid() };
    cfg!(not(target_os = "linux")) || std::os::unix::fs::MetadataExt::uid(about) == user
}

/// Whether this byte of a file can be read without waiting, if its file system can tell.
///
/// From then on the system reads nothing ahead in `file` unasked. A miss would start it doing so,
/// into other ranks' rows.
#[cfg_attr(not(target_os = "linux"), allow(unused_variables))]
pub(super) fn reads_at_once(file: &File, offset: usize) -> Option<bool> {
    #[cfg(target_os = "linux")]
    {
        let (file, mut byte) = (std::os::fd::AsRawFd::as_raw_fd(file), 0u8);
        let room = libc::iovec { iov_base: (&raw mut byte).cast(), iov_len: 1 };
        // SAFETY: posix_fadvise takes no pointer, and the descriptor is open.
        unsafe { libc::posix_fadvise(file, 0, 0, libc::POSIX_FADV_RANDOM) };
        // SAFETY: the one iovec describes one byte that outlives the call.
        if unsafe { libc::preadv2(file, &room, 1, offset as _, libc::RWF_NOWAIT) } >= 0 {
            return Some(true);
        } else if io::Error::last_os_error().kind() == io::ErrorKind::WouldBlock {
            return Some(false);
        }
    }
    None
}

/// The size of a huge page, and of the pieces in which shards are written to get them.
pub(crate) const HUGE_PAGE: usize = 2 << 20;

/// Reads the bytes at a multiple of [`HUGE_PAGE`] into one, if the system will, and waits for it.
///
/// Advice reads into small pages. Those cost a virtual disk several times as much to fill, and
/// every later shuffle more to address.
#[cfg_attr(not(target_os = "linux"), allow(unused_variables))]
pub(super) fn read_huge_page(file: &File, start: usize) {
    #[cfg(target_os = "linux")]
    {
        use memmap2::Advice::{HugePage, PopulateRead, Random};
        // SAFETY: no byte is read through this map.
        let map =
            unsafe { memmap2::MmapOptions::new().offset(start as u64).len(HUGE_PAGE).map(file) };
        // `Random` keeps the fault from reading the next huge page too.
        let _ = map.and_then(|map| {
            map.advise(HugePage).and(map.advise(Random))?;
            map.advise_range(PopulateRead, 0, 1)
        });
    }
}

/// Whether reading the first of these mapped bytes would need no disk.
pub(super) fn is_resident(bytes: &[u8]) -> bool {
    let page = bytes.as_ptr().wrapping_sub(bytes.as_ptr().addr() % page_size());
    let mut state = 0u8;
    // SAFETY: mincore reads no memory, and writes one byte for the one page that it is asked about.
    let failed = unsafe { libc::mincore(page.cast_mut().cast(), 1, (&raw mut state).cast()) } != 0;
    failed || state & 1 == 1
}

pub(super) fn advise_map(map: &Mmap, range: Range<usize>, advice: PageAdvice) {
    let _ = match advice {
        PageAdvice::Needed => map.advise_range(memmap2::Advice::WillNeed, range.start, range.len()),
        // SAFETY: the map is a read-only view of a file, so a dropped page comes back the same.
        PageAdvice::NotNeeded => unsafe {
            map.unchecked_advise_range(memmap2::UncheckedAdvice::DontNeed, range.start, range.len())
        },
    };
}

#[cfg_attr(not(target_os = "linux"), allow(unused_variables))]
pub(super) fn advise_file(file: &File, range: Range<usize>, advice: PageAdvice) {
    #[cfg(target_os = "linux")]
    {
        let advice = match advice {
            PageAdvice::Needed => libc::POSIX_FADV_WILLNEED,
            PageAdvice::NotNeeded => libc::POSIX_FADV_DONTNEED,
        };
        let file = std::os::fd::AsRawFd::as_raw_fd(file);
        // SAFETY: posix_fadvise takes no pointer, and the descriptor is open.
        unsafe { libc::posix_fadvise(file, range.start as _, range.len() as _, advice) };
    }
}

/// A direct read may refuse an address, an offset or a length that is no multiple of this.
pub(crate) const DIRECT_ALIGNMENT: usize = 4096;

/// Memory for [`read_direct`], in huge pages if the system will.
///
/// A forked child does not get it, since a fork during such a read may lose the bytes. The child
/// must never drop it.
pub(super) fn direct_memory(len: usize) -> io::Result<MmapMut> {
    let memory = MmapMut::map_anon(len)?;
    #[cfg(target_os = "linux")]
    {
        memory.advise(memmap2::Advice::DontFork)?;
        let _ = memory.advise(memmap2::Advice::HugePage);
    }
    Ok(memory)
}

/// Reads past the page cache, and says how many bytes came.
pub(super) fn read_direct(path: &Path, bytes: &mut [u8], offset: u64) -> io::Result<usize> {
    let mut options = File::options();
    #[cfg(target_os = "linux")]
    std::os::unix::fs::OpenOptionsExt::custom_flags(&mut options, libc::O_DIRECT);
    read_at(&options.read(true).open(path)?, bytes, offset)
}

/// Starts writing these bytes to disk without waiting, so that the final sync has little to do.
#[cfg(feature = "ingest")]
#[cfg_attr(not(target_os = "linux"), allow(unused_variables))]
pub(super) fn start_writeback(file: &File, range: Range<u64>) {
    #[cfg(target_os = "linux")]
    {
        let (file, len) = (std::os::fd::AsRawFd::as_raw_fd(file), range.end - range.start);
        // SAFETY: sync_file_range takes no pointer, and the descriptor is open.
        unsafe {
            libc::sync_file_range(file, range.start as _, len as _, libc::SYNC_FILE_RANGE_WRITE)
        };
    }
}
