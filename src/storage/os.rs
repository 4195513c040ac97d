//! Every call that differs between operating systems, and the only ones that are unsafe.
#![allow(unsafe_code)]

#[cfg(feature = "remote")]
pub(super) mod sparse;

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::{AsRawFd, FromRawFd};
use std::path::{Path, PathBuf};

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
    // format-spec.md states and no mapping can enforce. A local copy is written to, but its
    // data only in blocks that nothing has verified, or with the bytes that they hold.
    unsafe { Mmap::map(file) }
}

pub(super) fn read_at(file: &File, bytes: &mut [u8], offset: u64) -> io::Result<usize> {
    std::os::unix::fs::FileExt::read_at(file, bytes, offset)
}

#[cfg(feature = "ingest")]
pub(super) fn read_exact_at(file: &File, bytes: &mut [u8], offset: u64) -> io::Result<()> {
    std::os::unix::fs::FileExt::read_exact_at(file, bytes, offset)
}

/// Whether reads of a file go through the page cache.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Caching {
    Cached,
    Direct,
}

fn flags(caching: Caching) -> libc::c_int {
    match caching {
        #[cfg(target_os = "linux")]
        Caching::Direct => libc::O_DIRECT,
        _ => 0,
    }
}

pub(super) fn open(path: &Path, caching: Caching) -> io::Result<File> {
    use std::os::unix::fs::OpenOptionsExt;
    File::options().read(true).custom_flags(flags(caching)).open(path)
}

/// Opens a file for reading, by its path within an open folder.
pub(super) fn open_in(folder: &File, name: &Path, caching: Caching) -> io::Result<File> {
    let name = std::ffi::CString::new(name.as_os_str().as_encoded_bytes())?;
    let flags = libc::O_RDONLY | libc::O_CLOEXEC | flags(caching);
    // SAFETY: the name ends in a zero and outlives the call, and the descriptor is open.
    match unsafe { libc::openat(folder.as_raw_fd(), name.as_ptr(), flags) } {
        -1 => Err(io::Error::last_os_error()),
        // SAFETY: the descriptor is new, so nothing else owns it.
        descriptor => Ok(unsafe { File::from_raw_fd(descriptor) }),
    }
}

/// Where an open folder is now, if the system tells.
pub(super) fn path_of(folder: &File) -> Option<PathBuf> {
    #[cfg(target_os = "macos")]
    {
        let mut path = [0u8; libc::PATH_MAX as usize];
        // SAFETY: F_GETPATH writes at most PATH_MAX bytes, and the descriptor is open.
        unsafe { libc::fcntl(folder.as_raw_fd(), libc::F_GETPATH, path.as_mut_ptr()) };
        let path = std::ffi::CStr::from_bytes_until_nul(&path).ok()?.to_bytes();
        Some(<std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(path).into())
    }
    #[cfg(not(target_os = "macos"))]
    std::fs::read_link(format!("/proc/self/fd/{}", folder.as_raw_fd())).ok()
}

/// The inode alone would not do, since a new folder often gets that of one just removed.
pub(super) fn folder_id(about: &std::fs::Metadata) -> (u64, u64) {
    let born = about.created().ok().and_then(|it| it.duration_since(std::time::UNIX_EPOCH).ok());
    (std::os::unix::fs::MetadataExt::ino(about), born.unwrap_or_default().as_nanos() as u64)
}

/// Turns the refusal of a file system that has no such call into `false`.
#[cfg(feature = "ingest")]
fn if_supported(result: io::Result<()>, other_refusals: &[i32]) -> io::Result<bool> {
    use libc::{EINVAL, ENOSYS, ENOTSUP, ENOTTY, EOPNOTSUPP};
    /// Linux's own code for it, which network file systems let out.
    const ENOTSUPP: i32 = 524;
    let codes = [EINVAL, ENOSYS, ENOTSUP, ENOTSUPP, ENOTTY, EOPNOTSUPP];
    let is_refusal = |code| codes.contains(&code) || other_refusals.contains(&code);
    match result {
        Err(error) if error.raw_os_error().is_some_and(is_refusal) => Ok(false),
        result => result.map(|()| true),
    }
}

/// Makes a file's bytes last through a power cut, if its file system can.
#[cfg(feature = "ingest")]
pub(crate) fn sync_file(file: &File) -> io::Result<()> {
    // "Permission denied" is no refusal here: NFS says it of writes that it has lost.
    if !if_supported(file.sync_data(), &[])? {
        if_supported(file.sync_all(), &[])?;
    }
    Ok(())
}

/// Makes a folder's entries last through a power cut, and says whether its file system can.
#[cfg(feature = "ingest")]
pub(super) fn sync_folder(path: &Path) -> io::Result<bool> {
    let refusals = [libc::EACCES, libc::EBADF, libc::EISDIR, libc::EPERM];
    if_supported(File::open(path).and_then(|folder| folder.sync_all()), &refusals)
}

/// Whether a file is known to lie where no other machine can write to it.
#[cfg(feature = "ingest")]
#[cfg_attr(not(any(target_os = "linux", target_os = "macos")), allow(unused_variables))]
pub(super) fn is_on_local_disk(path: &Path) -> bool {
    #[cfg(any(target_os = "linux", target_os = "macos"))]
    if let Ok(path) = std::ffi::CString::new(path.as_os_str().as_encoded_bytes()) {
        // SAFETY: the struct is plain integers.
        let mut about: libc::statfs = unsafe { std::mem::zeroed() };
        // SAFETY: both pointers outlive the call, and the path ends in a zero. A failure leaves zeros.
        unsafe { libc::statfs(path.as_ptr(), &raw mut about) };
        #[cfg(target_os = "macos")]
        return about.f_flags & libc::MNT_LOCAL as u32 != 0;
        // The magic numbers of ext4, XFS, Btrfs, F2FS, ZFS, tmpfs and overlayfs.
        #[cfg(target_os = "linux")]
        return [0xef53, 0x58465342, 0x9123683e, 0xf2f52010, 0x2fc12fc1, 0x01021994, 0x794c7630]
            .contains(&(about.f_type as u32));
    }
    false
}

/// A map that keeps a file open, and that no child inherits, however it is forked.
#[cfg(feature = "ingest")]
#[cfg_attr(not(target_os = "linux"), allow(unused_variables))]
pub(super) fn map_for_this_process(file: &File) -> io::Result<Mmap> {
    #[cfg(target_os = "linux")]
    {
        // SAFETY: no byte is read through this map.
        let map = unsafe { memmap2::MmapOptions::new().len(1).map_copy_read_only(file) }?;
        map.advise(memmap2::Advice::DontFork).map(|()| map)
    }
    #[cfg(not(target_os = "linux"))]
    Err(io::ErrorKind::Unsupported.into())
}

/// Has the C library call these around every `fork`.
#[cfg(feature = "parquet")]
pub(super) fn at_fork(before: extern "C" fn(), parent: extern "C" fn(), child: extern "C" fn()) {
    // SAFETY: the three are safe functions, and the C library forgets them if this one is unloaded.
    unsafe { libc::pthread_atfork(Some(before), Some(parent), Some(child)) };
}

/// A name that is the same just where process ids mean the same. Only Linux tells.
#[cfg(feature = "ingest")]
pub(super) fn process_namespace() -> Option<String> {
    let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
    Some(boot + std::fs::read_link("/proc/self/ns/pid").ok()?.to_str()?)
}

/// Whether a process is known to have ended, even if its parent has not yet waited for it.
#[cfg(feature = "ingest")]
pub(super) fn has_ended(process: i32) -> bool {
    // SAFETY: kill takes no pointer, and the signal 0 only asks whether the process exists.
    let failed = unsafe { libc::kill(process, 0) } != 0;
    let is_gone = failed && io::Error::last_os_error().raw_os_error() == Some(libc::ESRCH);
    let stat = std::fs::read_to_string(format!("/proc/{process}/stat")).unwrap_or_default();
    is_gone || stat.rsplit_once(") ").is_some_and(|(_, state)| state.starts_with('Z'))
}

/// How many descriptors the process may have open.
pub(super) fn descriptor_limit() -> usize {
    let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: libc::RLIM_INFINITY };
    // SAFETY: `limit` is a place for the answer, and stays as it is if the call fails.
    unsafe { libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit) };
    if limit.rlim_cur == libc::RLIM_INFINITY { usize::MAX } else { limit.rlim_cur as usize }
}

pub(super) fn is_out_of_descriptors(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE))
}

/// How many bytes the process has mapped or allocated. Only Linux tells; elsewhere it is 0.
pub(super) fn address_space_used() -> u64 {
    let sizes = std::fs::read_to_string("/proc/self/statm").unwrap_or_default();
    sizes.split(' ').next().and_then(|pages| pages.parse().ok()).unwrap_or(0) * page_size() as u64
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

/// A file's device, and its number there.
pub(super) fn inode(about: &std::fs::Metadata) -> (u64, u64) {
    use std::os::unix::fs::MetadataExt;
    (about.dev(), about.ino())
}

/// Refuses a FIFO, whose opening would wait for a writer, and a device.
pub(super) fn check_regular(path: &Path) -> io::Result<()> {
    let kind = path.metadata()?.file_type();
    if kind.is_file() || kind.is_dir() {
        Ok(())
    } else {
        Err(io::Error::new(io::ErrorKind::InvalidInput, "it is not a regular file"))
    }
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
///
/// From then on the system reads nothing ahead in `file` unasked. A miss would start it doing so,
/// into other ranks' rows.
#[cfg_attr(not(target_os = "linux"), allow(unused_variables))]
pub(super) fn reads_at_once(file: &File, offset: usize) -> Option<bool> {
    #[cfg(target_os = "linux")]
    {
        let (file, mut byte) = (file.as_raw_fd(), 0u8);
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
        let file = file.as_raw_fd();
        // SAFETY: posix_fadvise takes no pointer, and the descriptor is open.
        unsafe { libc::posix_fadvise(file, range.start as _, range.len() as _, advice) };
    }
}

/// A direct read may refuse an address, an offset or a length that is no multiple of this.
pub(crate) const DIRECT_ALIGNMENT: usize = 4096;

/// Zeroed memory, in huge pages if the system will.
pub(crate) fn huge_pages(len: usize) -> io::Result<MmapMut> {
    let memory = MmapMut::map_anon(len)?;
    #[cfg(target_os = "linux")]
    let _ = memory.advise(memmap2::Advice::HugePage);
    Ok(memory)
}

/// The same for direct reads.
///
/// A forked child does not get it, since a fork during such a read may lose the bytes. The child
/// must never drop it.
pub(super) fn direct_memory(len: usize) -> io::Result<MmapMut> {
    let memory = huge_pages(len)?;
    #[cfg(target_os = "linux")]
    memory.advise(memmap2::Advice::DontFork)?;
    Ok(memory)
}

/// Allocates the blocks of bytes that are about to be written, where that makes the write cheaper:
/// ext4 would reserve them one by one. A failure is left for the write to report.
#[cfg(feature = "ingest")]
#[cfg_attr(not(target_os = "linux"), allow(unused_variables))]
pub(super) fn preallocate(file: &File, range: Range<u64>) {
    #[cfg(target_os = "linux")]
    {
        const EXT4: u32 = 0xef53;
        let (file, len) = (file.as_raw_fd(), range.end - range.start);
        // SAFETY: the struct is plain integers.
        let mut about: libc::statfs = unsafe { std::mem::zeroed() };
        // SAFETY: the pointer outlives the call, and the descriptor is open. A failure leaves zeros.
        unsafe { libc::fstatfs(file, &raw mut about) };
        if about.f_type as u32 == EXT4 {
            // SAFETY: fallocate takes no pointer, and the descriptor is open.
            unsafe { libc::fallocate(file, libc::FALLOC_FL_KEEP_SIZE, range.start as _, len as _) };
        }
    }
}

/// Starts writing these bytes to disk without waiting, so that the final sync has little to do.
#[cfg(feature = "ingest")]
#[cfg_attr(not(target_os = "linux"), allow(unused_variables))]
pub(crate) fn start_writeback(file: &File, range: Range<u64>) {
    #[cfg(target_os = "linux")]
    {
        let (file, len) = (file.as_raw_fd(), range.end - range.start);
        // SAFETY: sync_file_range takes no pointer, and the descriptor is open.
        unsafe {
            libc::sync_file_range(file, range.start as _, len as _, libc::SYNC_FILE_RANGE_WRITE)
        };
    }
}
