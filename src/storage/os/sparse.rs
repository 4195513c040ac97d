//! The calls for a sparse file that several processes fill.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;

fn set_lock(file: &File, range: &Range<u64>, kind: libc::c_short) -> io::Result<()> {
    // SAFETY: the struct is plain integers.
    let mut lock: libc::flock = unsafe { std::mem::zeroed() };
    (lock.l_type, lock.l_whence) = (kind, libc::SEEK_SET as _);
    (lock.l_start, lock.l_len) = (range.start as _, (range.end - range.start) as _);
    // SAFETY: the pointer outlives the call, and the descriptor is open.
    match unsafe { libc::fcntl(file.as_raw_fd(), libc::F_SETLK, &raw const lock) } {
        -1 => Err(io::Error::last_os_error()),
        _ => Ok(()),
    }
}

/// Locks some bytes, which need not exist, unless another process has locked any of them.
///
/// The lock is the process's. No child inherits it, and it ends with the process, or when that
/// closes any descriptor of the file.
pub(in crate::storage) fn try_lock_range(file: &File, range: &Range<u64>) -> io::Result<bool> {
    match set_lock(file, range, libc::F_WRLCK as _) {
        Err(error) if matches!(error.raw_os_error(), Some(libc::EAGAIN | libc::EACCES)) => {
            Ok(false)
        }
        locked => locked.map(|()| true),
    }
}

pub(in crate::storage) fn unlock_range(file: &File, range: &Range<u64>) {
    let _ = set_lock(file, range, libc::F_UNLCK as _);
}

/// Takes the disk's blocks for these bytes now, if the file system can.
#[cfg_attr(not(target_os = "linux"), allow(unused_variables))]
pub(in crate::storage) fn allocate(file: &File, range: &Range<usize>) -> io::Result<()> {
    #[cfg(target_os = "linux")]
    // SAFETY: fallocate takes no pointer, and the descriptor is open.
    if unsafe { libc::fallocate(file.as_raw_fd(), 0, range.start as _, range.len() as _) } != 0 {
        super::if_supported(Err(io::Error::last_os_error()), &[])?;
    }
    Ok(())
}

/// The free bytes of a file's disk, and all of its bytes.
pub(in crate::storage) fn disk_space(file: &File) -> io::Result<(u64, u64)> {
    // SAFETY: the struct is plain integers.
    let mut about: libc::statvfs = unsafe { std::mem::zeroed() };
    // SAFETY: the pointer outlives the call, and the descriptor is open.
    if unsafe { libc::fstatvfs(file.as_raw_fd(), &raw mut about) } != 0 {
        return Err(io::Error::last_os_error());
    }
    let bytes = |blocks: libc::fsblkcnt_t| (blocks as f64 * about.f_frsize as f64) as u64;
    Ok((bytes(about.f_bavail), bytes(about.f_blocks)))
}
