//! Every call that differs between operating systems, and the only ones that are unsafe.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::ops::Range;

use memmap2::Mmap;

/// What is about to happen to some bytes of a file.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Advice {
    /// They will be read soon.
    Coming,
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

pub(super) fn read_at(file: &File, bytes: &mut [u8], offset: u64) -> io::Result<()> {
    std::os::unix::fs::FileExt::read_exact_at(file, bytes, offset)
}

fn page_size() -> usize {
    // SAFETY: sysconf takes no pointer and has no precondition.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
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
        Advice::Coming => map.advise_range(memmap2::Advice::WillNeed, range.start, range.len()),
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
            Advice::Coming => libc::POSIX_FADV_WILLNEED,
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
    let limits =
        groups.lines().filter_map(|line| match line.splitn(3, ':').collect::<Vec<_>>()[..] {
            [_, "", group] => Some((format!("/sys/fs/cgroup{group}"), "memory.max")),
            [_, "memory", group] => {
                Some((format!("/sys/fs/cgroup/memory{group}"), "memory.limit_in_bytes"))
            }
            _ => None,
        });
    let lowest = |(group, file): (String, &str)| {
        let limit = |group: &std::path::Path| {
            std::fs::read_to_string(group.join(file)).ok()?.trim().parse().ok()
        };
        std::path::Path::new(&group).ancestors().filter_map(limit).min()
    };
    limits.filter_map(lowest).fold(machine, u64::min)
}
