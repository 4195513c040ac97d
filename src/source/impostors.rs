//! Files that a format would take for its own and misread: Git LFS pointers and HDF5.

use std::collections::HashSet;
use std::io::Read;

use super::{FormatId, OldIngest, SourceFile};
use crate::error::{Error, Result};
use crate::storage::{Reader, tar};

/// The sizes that Git LFS allows a pointer. It has at least a version, a SHA-256 and a size.
const POINTER_BYTES: std::ops::Range<u64> = 100..1024;
const HDF5_SIGNATURE: &[u8] = b"\x89HDF\r\n\x1a\n";
/// How many of a source's files are searched for HDF5's signature.
const SEARCHED_FILES: usize = 15;

/// Whether a file with this `head` is what Git leaves in place of one that LFS has not fetched.
pub(super) fn is_lfs_pointer(head: &[u8]) -> bool {
    let has = |line: &[u8]| memchr::memmem::find(head, line).is_some();
    head.starts_with(b"version https://git-lfs.github.com/spec/v1")
        && POINTER_BYTES.contains(&(head.len() as u64))
        && has(b"\noid sha256:")
        && has(b"\nsize ")
}

fn is_pointer(file: &SourceFile) -> bool {
    POINTER_BYTES.contains(&file.size) && file.probe().is_ok_and(|it| is_lfs_pointer(&it.head))
}

pub(super) fn lfs_error(file: &SourceFile) -> Error {
    file.at().error(
        "it is a Git LFS pointer, and not the data; run `git lfs install` and `git lfs pull` in its \
         repository, or download the file itself",
    )
}

/// Whether it has HDF5's signature: first, or after a user block of 512, 1024, 2048... bytes.
fn is_hdf5(file: &SourceFile, head: &[u8], size: Option<u64>) -> bool {
    let has_signature = |offset: u64| {
        let mut found = [0; HDF5_SIGNATURE.len()];
        match head.get(offset as usize..).filter(|rest| !rest.is_empty()) {
            Some(rest) => rest.starts_with(HDF5_SIGNATURE),
            None => Reader::open(&file.path).is_ok_and(|reader| {
                reader.starting_at(offset).read_exact(&mut found).is_ok() && found == HDF5_SIGNATURE
            }),
        }
    };
    // A seek in an archive's member may decode all that comes before.
    let end = size.filter(|_| file.crc.is_none()).unwrap_or(head.len() as u64);
    let offsets = (9..u64::BITS).map(|power| 1 << power).take_while(|&offset| offset < end);
    std::iter::once(0).chain(offsets).any(has_signature)
}

/// Fails if `file` is one. A file that cannot be read is left to its format to report.
fn check(file: &SourceFile) -> Result<()> {
    let Ok(probe) = file.probe() else { return Ok(()) };
    if is_lfs_pointer(&probe.head) {
        return Err(lfs_error(file));
    } else if tar::header(&probe.head).is_some() || !is_hdf5(file, &probe.head, probe.size) {
        // A tar's first member lies where a user block would end.
        return Ok(());
    }
    // MATLAB saves an array with its axes in reverse.
    let (kind, transpose) = match probe.head.starts_with(b"MATLAB") {
        true => ("a MATLAB 7.3 file, and so HDF5", ".T"),
        false => ("HDF5", ""),
    };
    Err(file.at().error(format!(
        "it is {kind}, which rowmap does not read; in Python, \
         `rowmap.ingest({{\"data\": h5py.File(PATH)[NAME][:]{transpose}}}, CACHE)` takes its array NAME, \
         and `h5py.File(PATH).visit(print)` lists the names"
    )))
}

/// Fails if one is among a sample of `files`.
pub(super) fn check_some(files: &[SourceFile]) -> Result<()> {
    files.iter().step_by(files.len().div_ceil(SEARCHED_FILES)).try_for_each(check)
}

fn extension(file: &SourceFile) -> Option<String> {
    file.name().rsplit_once('.').map(|(_, extension)| extension.into())
}

/// Fails if one is among the files that `format` has `taken`, or would be if it were what its name says.
pub(super) fn check_all(
    listed: &[SourceFile],
    taken: &[SourceFile],
    format: FormatId,
) -> Result<()> {
    if taken.is_empty() {
        return check_some(listed);
    } else if format == FormatId::Images {
        // Each file is a row, so a pointer is a bad row, and is reported when it is opened.
        return if let [only] = taken { check(only) } else { Ok(()) };
    } else if let Some(pointer) = pointer_among(listed, taken) {
        return Err(lfs_error(pointer));
    }
    check_some(taken)
}

/// The first of `listed` that is a pointer, and has the extension of a file that is `taken`.
fn pointer_among<'a>(listed: &'a [SourceFile], taken: &[SourceFile]) -> Option<&'a SourceFile> {
    let extensions = HashSet::<_>::from_iter(taken.iter().map(extension));
    let alike = listed.iter().filter(|file| extensions.contains(&extension(file)));
    alike.filter(|file| !file.holds_no_rows()).find(|file| is_pointer(file))
}

/// What release 1 got wrong in an ingest of any format, through files that it did not recognise.
pub(crate) fn correction(format: FormatId, old: &OldIngest<'_>) -> Option<&'static str> {
    let takes = |file: &SourceFile| format.reader().takes(file);
    let is_newly_read = |file: &&SourceFile| {
        file.path.extension().is_some_and(|it| it == "bz2" || it == "xz")
            && file.probe().is_ok_and(|probe| probe.size.is_none())
    };
    let is_data = |file: &SourceFile| format != FormatId::Images && is_pointer(file) && takes(file);
    if old.files.iter().any(is_data) || old.label_files.iter().any(is_pointer) {
        Some("it took a Git LFS pointer for data")
    } else if old.files.iter().filter(is_newly_read).any(takes) {
        Some("it left out files in bzip2 or xz")
    } else {
        None
    }
}
