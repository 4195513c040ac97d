//! The vocabularies of a column's fields. They lie beside the index, and are read on demand.

use std::fmt;
use std::sync::Arc;

use once_cell::race::OnceBox;

use crate::error::{Count, Damage, Error, Result};
use crate::format::{CacheFile, Digest, ValueList, hashed_id};
use crate::memory;
use crate::progress;
use crate::schema::{Column, FieldIds};
use crate::storage::Folder;

/// The folder that has a column's vocabularies, and those that have been read.
struct Home {
    folder: Folder,
    read: Vec<OnceBox<Arc<ValueList>>>,
}

/// Turns one field's values into their ids, and back. Clones are cheap.
///
/// ```
/// use rowmap::IngestOptions;
/// # let folder = tempfile::tempdir()?;
/// # let (log, cache) = (folder.path().join("log.csv"), folder.path().join("log.rowmap"));
/// std::fs::write(&log, "click,site,ad\n1,news,a7\n0,blog,\n0,news,c2\n")?;
/// let options = IngestOptions::default().label("click").categorical(["1-2"]);
/// let dataset = rowmap::ingest([log], cache, &options.pack_categorical("cat"))?;
///
/// let column = dataset.column("cat")?;
/// assert_eq!(column.cardinalities(), [3, 3]);
/// let sites = column.vocabulary(0)?;
/// assert_eq!(sites.encode(["news", "shop"]), [2, 0]);
/// assert_eq!(sites.value(1)?, Some("blog"));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Vocabulary {
    last_id: u32,
    /// `None` if values are hashed.
    list: Option<Arc<ValueList>>,
}

impl Vocabulary {
    /// The number of ids, with 0.
    pub fn cardinality(&self) -> usize {
        self.last_id as usize + 1
    }

    /// The id that ingest gives a value: 0 if it is empty, or was rare or unseen.
    pub fn id(&self, value: &str) -> i32 {
        match &self.list {
            Some(list) => list.find(value.as_bytes()).map_or(0, |at| at as i32 + 1),
            None => hashed_id(value.as_bytes(), self.last_id) as i32,
        }
    }

    /// The [`id`](Self::id) of each value.
    pub fn encode(&self, values: impl IntoIterator<Item = impl AsRef<str>>) -> Vec<i32> {
        values.into_iter().map(|value| self.id(value.as_ref())).collect()
    }

    /// Whether ids are hashes, which do not lead back to values.
    pub fn is_hashed(&self) -> bool {
        self.list.is_none()
    }

    /// The value that an id stands for, or `None` for 0. It fails if ids are hashes.
    pub fn value(&self, id: impl Into<i64>) -> Result<Option<&str>> {
        let (id, Some(list)) = (id.into(), &self.list) else {
            return Err(Error::usage(
                "these ids are hashes, which do not lead back to values; ingest without --hash",
            ));
        };
        match usize::try_from(id) {
            Ok(0) => Ok(None),
            Ok(id) if id <= list.len() => Ok(str::from_utf8(list.get(id - 1)).ok()),
            _ => Err(Error::usage(format!("the field's ids are 0 to {}, not {id}", self.last_id))),
        }
    }

    /// The [`value`](Self::value) of each id.
    pub fn decode(
        &self,
        ids: impl IntoIterator<Item = impl Into<i64>>,
    ) -> Result<Vec<Option<&str>>> {
        ids.into_iter().map(|id| self.value(id)).collect()
    }
}

impl fmt::Debug for Vocabulary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let what = if self.is_hashed() { "bucket" } else { "value" };
        write!(f, "Vocabulary({})", Count(self.last_id, what))
    }
}

impl Column {
    /// The vocabulary of the field at this place among its [`cardinalities`](Self::cardinalities).
    /// The first call for a field reads that field's file, and checks it.
    pub fn vocabulary(&self, field: usize) -> Result<Vocabulary> {
        let (name, fields) = (&self.name, self.field_ids());
        let ids = fields.get(field).ok_or_else(|| match fields.len() {
            0 => Error::usage(format!(
                "{name:?} has no vocabulary; that takes --pack-categorical, --min-count or --hash, \
                 and the names of plain classes are in `classes`"
            )),
            count => Error::usage(format!(
                "{name:?} has {}, counted from 0, and no field {field}",
                Count(count, "field")
            )),
        })?;
        let read = || self.read_values(field).map(|list| Box::new(Arc::new(list)));
        let list = match ids {
            FieldIds::Listed { .. } => {
                Some(self.home()?.read[field].get_or_try_init(read)?.clone())
            }
            FieldIds::Hashed { .. } => None,
        };
        Ok(Vocabulary { last_id: ids.last_id(), list })
    }

    /// Says where its vocabularies are, unless it knows.
    pub(crate) fn locate_vocabularies(&self, folder: &Folder) {
        let Some(categories) = &self.categories else { return };
        categories.home.get_or_init(|| {
            let read = categories.fields.iter().map(|_| OnceBox::new()).collect();
            Box::new(Box::new(Home { folder: folder.clone(), read }))
        });
    }

    fn home(&self) -> Result<&Home> {
        let home = self.categories.as_ref().and_then(|it| it.home.get()?.downcast_ref());
        home.ok_or_else(|| {
            Error::usage(format!("{:?} is only a description, and belongs to no cache", self.name))
        })
    }

    /// The values of a field that has a list of them, read afresh.
    pub(crate) fn read_values(&self, field: usize) -> Result<ValueList> {
        let (folder, ids) = (&self.home()?.folder, &self.field_ids()[field]);
        let file = VocabularyFile::of(ids).ok_or_else(|| Error::usage("a hash has no values"))?;
        file.parse(folder)
    }
}

/// The file of one field's values.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct VocabularyFile {
    pub(crate) name: Digest,
    values: u32,
    bytes: u64,
}

impl VocabularyFile {
    fn of(ids: &FieldIds) -> Option<Self> {
        let &FieldIds::Listed { ref vocabulary, values, bytes } = ids else { return None };
        Some(Self { name: vocabulary.clone().try_into().ok()?, values, bytes })
    }

    /// Those that these columns name.
    pub(crate) fn all<'a>(
        columns: impl IntoIterator<Item = &'a Column>,
    ) -> impl Iterator<Item = Self> {
        columns.into_iter().flat_map(Column::field_ids).filter_map(Self::of)
    }

    pub(crate) fn file(self) -> CacheFile {
        CacheFile::Vocabulary(self.name)
    }

    /// Whether it exists, and has its length.
    pub(crate) fn is_in(self, folder: &Folder) -> bool {
        folder.stat(self.file()).is_some_and(|stat| stat.size == self.bytes)
    }

    fn read(self, folder: &Folder) -> Result<Vec<u8>> {
        progress::check()?;
        if self.is_in(folder) {
            memory::require(self.bytes, "a vocabulary", "ingest with --min-count or --hash")?;
        }
        folder.read_named(self.file(), self.name, self.bytes)
    }

    fn parse(self, folder: &Folder) -> Result<ValueList> {
        ValueList::parse(self.read(folder)?, self.values as usize)
            .map_err(|problem| Error::corrupt(&folder.path_of(self.file()), problem))
    }

    /// What is wrong with it, if anything is.
    pub(crate) fn damage(self, folder: &Folder) -> Result<Option<Damage>> {
        match self.parse(folder) {
            Err(Error::Corrupt(damage)) => Ok(Some(*damage)),
            other => other.map(|_| None),
        }
    }
}

/// Gives a cache its own sound copy of each vocabulary of these columns, which may come from others.
#[cfg(feature = "ingest")]
pub(crate) fn copy_vocabularies(columns: &[Column], to: &Folder) -> Result<()> {
    for column in columns {
        for file in VocabularyFile::all([column]) {
            match file.read(to) {
                Err(Error::Corrupt(_)) => {
                    to.put(file.file(), &file.read(&column.home()?.folder)?)?
                }
                own => drop(own?),
            }
        }
    }
    Ok(())
}
