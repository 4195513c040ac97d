//! The file that an export writes.

use std::fs::File;
use std::io::{self, Seek, SeekFrom, Write};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::progress;
use crate::storage::start_writeback;

const STEP_BYTES: usize = 8 << 20;

/// A file whose writes fail once the job is cancelled. It goes to the disk as it grows, since the
/// sync at the end cannot be interrupted.
pub(super) struct Output<'a> {
    file: &'a File,
    written: AtomicUsize,
}

impl<'a> Output<'a> {
    pub(super) fn new(file: &'a File) -> Self {
        Self { file, written: AtomicUsize::new(0) }
    }
}

impl Write for &Output<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        progress::check_io()?;
        let len = { self.file }.write(&bytes[..bytes.len().min(STEP_BYTES)])?;
        let before = self.written.fetch_add(len, Relaxed);
        if (before + len) / STEP_BYTES > before / STEP_BYTES {
            start_writeback(self.file, 0..(before + len) as u64);
        }
        Ok(len)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Seek for &Output<'_> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        { self.file }.seek(to)
    }
}
