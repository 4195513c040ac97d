//! Every call that differs between operating systems, and the only ones that are unsafe.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::ops::Range;
use std::path::Path;

use memmap2::Mmap;

/// What is about to happen to some bytes of a file.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Advice {
    /// They will be read soon.
    Coming,
    /// They will be read soon, and what lies around them later, with room in memory for all.
    /// Whatever this brings into a map is checked at once.
    Sweeping,
    /// They have been asked for, and may be checked or decoded now.
    Imminent,
    /// They will not be read again in this epoch, but fit in memory until the next.
    Passed,
    /// They will not be read again for a long time.
    Finished,
}

pub(super) fn map(file: &File) -> io::Result<Mmap> {
    // SAFETY: rowmap never changes a shard or a sidecar in place; it only renames and unlinks,
    // which leave a mapping intact. That nothing else writes to them is an assumption that
    // format-spec.md states and no mapping can enforce.
    unsafe { Mmap::map(file) }
}

pub(crate) fn read_at(file: &File, bytes: &mut [u8], offset: u64) -> io::Result<()> {
    std::os::unix::fs::FileExt::read_exact_at(file, bytes, offset)
}

/// Makes a folder's entries last through a power cut.
#[cfg(feature = "ingest")]
pub(super) fn sync_folder(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}

/// Whether the disk itself failed, as against a call that was refused.
pub(super) fn is_disk_fault(error: &io::Error) -> bool {
    error.raw_os_error() == Some(libc::EIO)
}

/// When a file's content and its inode last changed, each in seconds and nanoseconds.
#[cfg(feature = "ingest")]
pub(crate) fn times(about: &std::fs::Metadata) -> [(i64, i64); 2] {
    use std::os::unix::fs::MetadataExt;
    [(about.mtime(), about.mtime_nsec()), (about.ctime(), about.ctime_nsec())]
}

fn page_size() -> usize {
    // SAFETY: sysconf takes no pointer and has no precondition.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

/// Whether [`is_resident`] can be believed of a file. Linux answers yes for all of another user's.
pub(super) fn shows_residence(about: &std::fs::Metadata) -> bool {
    // SAFETY: geteuid takes no pointer and has no precondition.
    let user = unsafe { libc::geteuid() };
    cfg!(not(target_os = "linux")) || std::os::unix::fs::MetadataExt::uid(about) == user
}

/// Whether this byte of a file can be read without waiting, if its file system can tell.
#[cfg_attr(not(target_os = "linux"), allow(unused_variables))]
pub(super) fn reads_at_once(file: &File, offset: usize) -> Option<bool> {
    #[cfg(target_os = "linux")]
    {
        let (file, mut byte) = (std::os::fd::AsRawFd::as_raw_fd(file), 0u8);
        let room = libc::iovec { iov_base: (&raw mut byte).cast(), iov_len: 1 };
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
pub(super) const HUGE_PAGE: usize = 2 << 20;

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

/// Advice is only a hint, so a refusal is ignored.
pub(super) fn advise_map(map: &Mmap, range: Range<usize>, advice: Advice) {
    let _ = match advice {
        Advice::Imminent | Advice::Passed => return,
        Advice::Coming | Advice::Sweeping => {
            map.advise_range(memmap2::Advice::WillNeed, range.start, range.len())
        }
        // SAFETY: the map is a read-only view of a file, so a dropped page comes back the same.
        Advice::Finished => unsafe {
            map.unchecked_advise_range(memmap2::UncheckedAdvice::DontNeed, range.start, range.len())
        },
    };
}

#[cfg_attr(not(target_os = "linux"), allow(unused_variables))]
pub(super) fn advise_file(file: &File, range: Range<usize>, advice: Advice) {
    #[cfg(target_os = "linux")]
    {
        let advice = match advice {
            Advice::Imminent | Advice::Passed => return,
            Advice::Coming | Advice::Sweeping => libc::POSIX_FADV_WILLNEED,
            Advice::Finished => libc::POSIX_FADV_DONTNEED,
        };
        let file = std::os::fd::AsRawFd::as_raw_fd(file);
        // SAFETY: posix_fadvise takes no pointer, and the descriptor is open.
        unsafe { libc::posix_fadvise(file, range.start as _, range.len() as _, advice) };
    }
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

/// The memory that this process may use: the machine's, or its control group's limit if lower.
pub(crate) fn memory_limit() -> u64 {
    // SAFETY: sysconf takes no pointer and has no precondition.
    let machine =
        unsafe { libc::sysconf(libc::_SC_PHYS_PAGES) as u64 }.saturating_mul(page_size() as u64);
    let groups = std::fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    group_limit(Path::new("/sys/fs/cgroup"), &groups).map_or(machine, |limit| limit.min(machine))
}

/// The lowest memory limit on these groups, as /proc lists them, and on those that hold them.
fn group_limit(root: &Path, groups: &str) -> Option<u64> {
    let lowest = |line: &str| {
        let (root, group, file) = match line.splitn(3, ':').collect::<Vec<_>>()[..] {
            [_, "", group] => (root.to_owned(), group, "memory.max"),
            [_, "memory", group] => (root.join("memory"), group, "memory.limit_in_bytes"),
            _ => return None,
        };
        let limit = |group: &Path| -> Option<u64> {
            let path = root.join(group).join(file);
            std::fs::read_to_string(path).ok()?.trim().parse().ok()
        };
        Path::new(group.trim_start_matches('/')).ancestors().filter_map(limit).min()
    };
    groups.lines().filter_map(lowest).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lowest_limit_above_a_control_group_counts() {
        let root = tempfile::tempdir().unwrap();
        for (file, limit) in [
            ("memory.max", "9000\n"),
            ("job/memory.max", "5000\n"),
            ("job/step/memory.max", "max\n"),
            ("memory/pod/memory.limit_in_bytes", "7000\n"),
        ] {
            let path = root.path().join(file);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, limit).unwrap();
        }
        assert_eq!(group_limit(root.path(), "0::/job/step\n"), Some(5000));
        assert_eq!(group_limit(root.path(), "0::/known/only/outside/the/container\n"), Some(9000));
        assert_eq!(group_limit(root.path(), "5:cpu:/job\n4:memory:/pod\n"), Some(7000));
        assert_eq!(group_limit(root.path(), "4:memory:/\n"), None);
    }
}
