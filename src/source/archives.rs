//! Which archives stand for the folders inside them. `storage` reads them.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use super::image::has_image_name;
use super::{FormatId, SourceFile};
use crate::error::{Location, Result};
use crate::storage::{self, ArchiveKind, FileKind};

/// Members that mark a zip as a document or a model: Office, OpenDocument, PyTorch and Keras.
const MARKERS: [&str; 4] = ["[Content_Types].xml", "mimetype", "data.pkl", "model.weights.h5"];
/// How many archives may lie one inside the other. A zip can hold itself.
const MAX_NESTING: usize = 2;

/// Whether a name has the extension of an archive or a compression.
fn is_packed(name: &Path) -> bool {
    const EXTENSIONS: [&str; 11] =
        ["zip", "tar", "tgz", "tbz", "tbz2", "txz", "tzst", "gz", "bz2", "xz", "zst"];
    name.extension().is_some_and(|own| EXTENSIONS.iter().any(|it| own.eq_ignore_ascii_case(it)))
}

/// Whether `file` stands for a folder, given the format that was asked for.
pub(super) fn is_folder(file: &SourceFile, format: Option<FormatId>) -> bool {
    let is_other_than = |own| format.is_some_and(|format| format != own);
    let name = file.name();
    // Most files are no archives. Finding that out should not open every image, decompress each
    // file, or decompress a tar as far as a member.
    let is_plain_member =
        || !is_packed(name.as_ref()) && storage::outer_file(&file.path) != file.path;
    // Nor should it cost a request for each remote file whose extension says what it is.
    let is_plain_object = || {
        let name = Path::new(&name);
        file.is_known_by_tag() && name.extension().is_some() && !is_packed(name)
    };
    let is_remote_tar = || file.is_known_by_tag() && name.ends_with(".tar");
    if file.is_irregular
        || is_plain_object()
        || (is_remote_tar() && !is_other_than(FormatId::WebDataset))
        || has_image_name(&name)
        || is_plain_member()
        || !(is_other_than(FormatId::WebDataset) || storage::is_zip(&file.path))
    {
        return false;
    }
    match storage::archive_kind(&file.path) {
        None => false,
        Some(ArchiveKind::Tar) => is_other_than(FormatId::WebDataset),
        Some(ArchiveKind::Zip) if name.ends_with(".npz") => false,
        Some(ArchiveKind::Zip) => {
            let is_npz = || file.probe().is_ok_and(|it| FormatId::Npz.reader().recognises(&it));
            // Raw tokens may begin with a zip's four bytes.
            let is_of_files = || {
                storage::list_by_name(&file.path).is_ok()
                    && !MARKERS.iter().any(|marker| storage::exists(&file.path.join(marker)))
            };
            (is_other_than(FormatId::Npz) || !is_npz()) && (name.ends_with(".zip") || is_of_files())
        }
    }
}

/// A folder's name. An archive has that of the folder which it would be unpacked to.
pub(super) fn folder_name(folder: &Path) -> Option<&OsStr> {
    let mut name = folder.file_name()?;
    if is_packed(folder) && storage::stat(folder).is_ok_and(|stat| stat.kind == FileKind::File) {
        while is_packed(name.as_ref()) {
            name = Path::new(name).file_stem()?;
        }
    }
    Some(name)
}

/// Whether archives in the folder or archive at `path` are within the limit on nesting.
pub(super) fn may_hold_archives(path: &Path) -> bool {
    let outer = storage::outer_file(path);
    let within = path.ancestors().take_while(|it| it.starts_with(outer));
    within.filter(|it| storage::archive_kind(it).is_some()).count() < MAX_NESTING
}

/// Takes any cache's files out of those of `archive`, which begin at `start`. As in a folder they
/// are no sources, and a cache cannot be opened there.
pub(super) fn leave_out_caches(
    files: &mut Vec<SourceFile>,
    start: usize,
    archive: &Path,
) -> Result<()> {
    let caches = files[start..].iter().filter_map(SourceFile::cache);
    let caches = Vec::from_iter(caches.map(PathBuf::from));
    files.retain(|file| !caches.iter().any(|cache| file.path.starts_with(cache)));
    if files.len() == start && !caches.is_empty() {
        let problem = "it holds a cache, which is mapped and so cannot be read in an archive; \
                       unpack it, and give the folder";
        return Err(Location::file(archive).error(problem));
    }
    Ok(())
}
