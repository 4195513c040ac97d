//! A file system's metadata, as every storage reports it.

use std::fs::{FileType, Metadata};
use std::time::UNIX_EPOCH;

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
        let age = about.created().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        let created = age
            .filter(|it| !it.is_zero())
            .map(|it| (it.as_secs() as i64, it.subsec_nanos().into()));
        let (kind, inode) = (about.file_type().into(), Some(os::inode(about)));
        Self { kind, size: about.len(), modified, changed, inode, created, crc: None }
    }
}
