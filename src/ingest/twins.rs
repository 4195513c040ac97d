//! Keeping the record of a fresh cache up to date when its sources were touched, copied or moved.
//!
//! The rows stay as they are, but `--append`, `info` and `repair` go by the recorded paths and times.

use std::collections::HashMap;
use std::path::PathBuf;

use super::compare::inode;
use super::current::Current;
use super::place::Place;
use super::provenance::{Inputs, Record};
use super::work::Work;
use crate::error::Result;
use crate::source::SourceFile;
use crate::storage;

/// By recorded path, the files that stand in for recorded ones under another path or time.
#[derive(Default)]
pub(super) struct Twins {
    files: HashMap<PathBuf, SourceFile>,
    /// Whether the record would not lead to one of them, or would take it for rewritten.
    pub(super) outdate_record: bool,
}

impl Twins {
    /// Takes files that have the bytes of some of `record`'s, in order. The cache is now `here`.
    pub(super) fn add(
        &mut self,
        record: &Record,
        here: &Place,
        recorded: &[SourceFile],
        now: &[SourceFile],
    ) {
        for (old, new) in recorded.iter().zip(now) {
            if (old.path == new.path && old.has_stat_of(new)) || new.is_replaced_index() {
                continue;
            }
            let is_found = || {
                let path = record.place.as_ref().map(|place| place.find(&old.path, here));
                let found = storage::stat(path.as_ref().unwrap_or(&old.path));
                let is_same_url = path.as_ref().unwrap_or(&old.path) == &new.path;
                found.ok().and_then(|stat| stat.inode) == inode(new)
                    && (is_same_url || !storage::is_url(&new.path))
            };
            self.outdate_record =
                self.outdate_record || old.modified != new.modified || !is_found();
            self.files.insert(old.path.clone(), new.clone());
        }
    }

    fn replace(&self, file: &mut SourceFile) {
        if let Some(twin) = self.files.get(&file.path) {
            *file = SourceFile { digest: file.digest, depth: file.depth, ..twin.clone() };
        }
    }
}

impl Current {
    /// Records this version as made from `inputs`, for which it is fresh. It needs the lock.
    pub(super) fn record_twins(&mut self, mut inputs: Inputs, twins: &Twins) -> Result<()> {
        let (version, records) = (&self.version, &mut self.provenance.ingests);
        version.check_writable()?;
        let work = Work::decode(&records[0], records, &version.index.columns);
        let record = &mut records[0];
        if let Some(mut work) = work {
            work.files_mut().for_each(|file| twins.replace(file));
            record.work = work.encode(&[], &version.index.columns)?;
        }
        let files = inputs.files.iter_mut().chain(&mut inputs.label_files);
        files.zip(record.files()).for_each(|(new, old)| new.digest = old.digest);
        record.companions.iter_mut().for_each(|file| twins.replace(file));
        record.place =
            Some(Place::new(&version.folder, inputs.files.iter().chain(&inputs.label_files)));
        record.inputs = inputs;
        self.provenance.put(&version.folder, version.identity)
    }
}
