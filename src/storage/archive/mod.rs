//! Zips and tars as folders: the path `pets.zip/cat/1.png` leads to a member, in any storage.
//!
//! A path is looked for in an archive only when its storage has nothing there, so other files pay
//! nothing. The archive itself stays a file, which can also be listed.

mod index;
mod inflate;
mod member;
mod paths;
mod saved;
mod seekable;
pub(crate) mod tar;
mod zip;

pub(crate) use index::ArchiveKind;
pub(crate) use paths::{
    ArchiveScope, archive_kind, archive_warning, exists, is_zip, list_by_name, outer_file, stat,
};
pub(crate) use saved::SavedIndex;
