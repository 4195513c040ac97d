//! A file system's metadata, as every storage reports it.

use std::fs::{FileType, Metadata};

use crate::storage::backend::{FileKind, Stat};
use crate::storage::os;

impl From<FileType> for FileKind {
    fn from(kind: FileType) -> Self {
        match (kind.is_file(), kind.is_dir()) {
            (true, _) => Self::File,
            (_, true) => Self::Folder,
            _ => Self::Other,
        }
    }
}

impl From<&Metadata> for Stat {
    fn from(about: &Metadata) -> Self {
        let [modified, changed] = os::times(about);
        Self { kind: about.file_type().into(), size: about.len(), modified, changed }
    }
}
