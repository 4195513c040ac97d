//! Bytes, and no rows: the places where caches and sources are kept.

#[cfg(feature = "ingest")]
mod archive;
mod backend;
pub(crate) mod budget;
#[cfg(feature = "ingest")]
mod compression;
#[cfg(test)]
#[cfg(feature = "ingest")]
mod conformance;
mod folder;
#[cfg(feature = "parquet")]
mod fork;
#[cfg(feature = "get")]
pub(crate) mod http;
#[cfg(feature = "ingest")]
mod links;
mod local;
#[cfg(test)]
#[cfg(feature = "ingest")]
pub(crate) mod memory;
#[cfg(all(feature = "ingest", not(feature = "remote")))]
mod no_remote;
mod options;
mod os;
#[cfg(feature = "ingest")]
mod reader;
#[cfg(feature = "remote")]
mod remote;
mod resolve;
#[cfg(feature = "ingest")]
mod spliced;
mod url;

#[cfg(feature = "ingest")]
pub(crate) use archive::{
    ArchiveKind, ArchiveScope, SavedIndex, archive_kind, archive_warning, exists, is_zip,
    list_by_name, outer_file, stat, tar,
};
pub(crate) use backend::{Content, File, Hint, OpenMode, Room, Trail, Urgency};
#[cfg(feature = "ingest")]
pub(crate) use backend::{Durability, FileKind, Guard, NewFile, Stat, lease_of};
#[cfg(feature = "ingest")]
pub(crate) use compression::{Compression, Decoder};
pub(crate) use folder::Folder;
#[cfg(feature = "ingest")]
pub(crate) use folder::TemporaryFolder;
#[cfg(feature = "ingest")]
pub(crate) use links::{is_link, real_path};
#[cfg(feature = "ingest")]
pub(crate) use local::user_folder;
#[cfg(all(feature = "ingest", not(feature = "remote")))]
pub(crate) use no_remote::{JobScope, will_read, will_walk};
pub(crate) use options::LocalOptions;
pub use options::{StorageOptions, StorageScope};
pub(crate) use os::{DIRECT_ALIGNMENT, HUGE_PAGE, huge_pages, is_disk_fault};
#[cfg(feature = "ingest")]
pub(crate) use os::{start_writeback, sync_file};
#[cfg(feature = "ingest")]
pub(crate) use reader::{Reader, unreadable};
#[cfg(feature = "remote")]
pub(crate) use remote::{JobScope, will_read, will_walk};
#[cfg(feature = "ingest")]
pub(crate) use resolve::{absolute, at};
#[cfg(feature = "ingest")]
pub(crate) use spliced::Splices;
#[cfg(feature = "ingest")]
pub(crate) use url::ancestors;
pub use url::is_url;
