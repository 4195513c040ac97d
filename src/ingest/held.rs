//! Which of the files that a cache was made from a file is, by whatever path it is reached.
//!
//! Content alone never says so, since two days' logs may be equal.

use std::cell::OnceCell;
use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use super::compare::{Content, compare, inode};
use super::place::Place;
use super::provenance::Record;
use crate::format::Digest;
use crate::source::{FileId, SourceFile};
use crate::storage;

/// A file is compared with at most this many that have its name and size, or its size and time.
const MAX_LOOKALIKES: usize = 16;

/// What a file is to a cache, with the record that says so.
#[derive(Clone, Copy)]
pub(super) enum Match<'a> {
    /// The cache has its rows.
    Held(&'a SourceFile),
    /// The same, but it was taken for a moved or copied file that nothing else identifies.
    Presumed(&'a SourceFile),
    /// The cache has the rows that it had before it was written again.
    Rewritten(&'a SourceFile),
    /// It may be a copy, or another file with the same content.
    Doubtful(&'a SourceFile),
}

impl Match<'_> {
    /// Whether the cache has the file's present rows.
    pub(super) fn is_held(self) -> bool {
        matches!(self, Self::Held(_) | Self::Presumed(_))
    }
}

#[derive(Clone, Copy)]
struct Entry<'a> {
    file: &'a SourceFile,
    place: Option<&'a Place>,
    /// Later ingests have higher numbers.
    ingest: usize,
}

#[derive(PartialEq, Eq, Hash)]
enum Likeness<'a> {
    Named(u64, Option<&'a OsStr>),
    Dated(u64, (i64, i64)),
}

fn likenesses(file: &SourceFile) -> [Likeness<'_>; 2] {
    [Likeness::Dated(file.size, file.modified), Likeness::Named(file.size, file.path.file_name())]
}

/// The files of a cache's ingests. In each map the latest record of a file wins.
pub(super) struct Held<'a, 'now> {
    by_id: HashMap<FileId, Entry<'a>>,
    by_path: HashMap<&'a Path, Entry<'a>>,
    entries: Vec<Entry<'a>>,
    /// What is needed only for a file that has no known id or path.
    others: OnceCell<Others<'a>>,
    now: &'now Place,
}

#[derive(Default)]
struct Others<'a> {
    by_real_path: HashMap<PathBuf, Entry<'a>>,
    /// By the inode that its path leads to now, for a file that has no id.
    by_inode: HashMap<(u64, u64), Entry<'a>>,
    /// By where it is if it moved with the cache.
    by_moved_path: HashMap<PathBuf, Entry<'a>>,
    by_likeness: HashMap<Likeness<'a>, Vec<&'a SourceFile>>,
    by_digest: HashMap<Digest, &'a SourceFile>,
    digested_sizes: HashSet<u64>,
}

impl<'a, 'now> Held<'a, 'now> {
    /// `now` is the place of the cache and of the files that will be looked up.
    pub(super) fn new(records: &'a [Record], now: &'now Place) -> Self {
        let of_record = |(ingest, record): (usize, &'a Record)| {
            let place = record.place.as_ref();
            record.inputs.files.iter().map(move |file| Entry { file, place, ingest })
        };
        let entries = Vec::from_iter(records.iter().enumerate().flat_map(of_record));
        Self {
            by_id: entries.iter().filter_map(|&it| Some((it.file.id?, it))).collect(),
            by_path: entries.iter().map(|&it| (it.file.path.as_path(), it)).collect(),
            entries,
            others: OnceCell::new(),
            now,
        }
    }

    fn others(&self) -> &Others<'a> {
        self.others.get_or_init(|| {
            let mut all = Others::default();
            for &entry @ Entry { file, place, .. } in &self.entries {
                if let Some(place) = place {
                    all.by_real_path.insert(place.real(&file.path), entry);
                    all.by_moved_path
                        .extend(place.moved(&file.path, self.now).map(|it| (it, entry)));
                }
                if file.id.is_none() {
                    all.by_inode.extend(inode(file).map(|inode| (inode, entry)));
                }
                for likeness in likenesses(file) {
                    all.by_likeness.entry(likeness).or_default().push(file);
                }
                if let Some(digest) = file.digest {
                    all.by_digest.insert(digest, file);
                    all.digested_sizes.insert(file.size);
                }
            }
            all
        })
    }

    /// `None` if the file is new.
    pub(super) fn find(&self, file: &SourceFile) -> Option<Match<'a>> {
        let is_held = |entry: &&Entry<'_>| is_as_ingested(entry.file, file);
        let known = [file.id.and_then(|id| self.by_id.get(&id)), self.by_path.get(&*file.path)];
        if let Some(entry) = known.into_iter().flatten().find(is_held) {
            return Some(Match::Held(entry.file));
        }
        let (others, real) = (self.others(), self.now.real(&file.path));
        let live = (!others.by_inode.is_empty()).then(|| others.by_inode.get(&inode(file)?));
        let aliases = [others.by_real_path.get(&real), live.flatten()];
        if let Some(entry) = aliases.into_iter().flatten().find(is_held) {
            return Some(Match::Held(entry.file));
        }
        let earlier = known.into_iter().chain(aliases).flatten().filter(|it| !it.file.is_irregular);
        if let Some(entry) = earlier.max_by_key(|it| it.ingest) {
            return Some(Match::Rewritten(entry.file));
        }
        match others.by_moved_path.get(&real) {
            Some(&entry) => Some(match_moved(entry, file)),
            None => others.lookalike(file),
        }
    }
}

/// Whether a file that is known to be the recorded one has not been written since.
fn is_as_ingested(recorded: &SourceFile, file: &SourceFile) -> bool {
    // An open dataset's index has no times once it is replaced, and is then known by its bytes. So is
    // a zip's member, whose times change with every other's, and a tar's that was given no time.
    let is_undated_member = file.modified.0 == 0 && storage::outer_file(&file.path) != file.path;
    let is_timeless = file.is_replaced_index() || file.crc.is_some() || is_undated_member;
    // An index is written again for each tag.
    let is_timeless = is_timeless || file.has_tags || recorded.has_tags;
    if is_timeless || (file.pinned.is_some() && recorded.changed == (0, 0)) {
        return compare(recorded, file) == Content::Same;
    }
    recorded.modified == file.modified && compare(recorded, file) != Content::Different
}

/// For a file that lies to the cache as the recorded one did before the cache was moved or copied.
fn match_moved<'a>(Entry { file: recorded, place, .. }: Entry<'a>, file: &SourceFile) -> Match<'a> {
    let is_left_behind = place.is_some_and(|place| place.left_behind(&recorded.path));
    match compare(recorded, file) {
        Content::Different => Match::Rewritten(recorded),
        _ if is_left_behind => Match::Doubtful(recorded),
        _ if recorded.modified == file.modified => Match::Held(recorded),
        Content::Same => Match::Presumed(recorded),
        _ => match begins_alike(recorded, file) {
            Some(true) => Match::Presumed(recorded),
            Some(false) => Match::Rewritten(recorded),
            None => Match::Doubtful(recorded),
        },
    }
}

impl<'a> Others<'a> {
    /// For a file that nothing identifies.
    fn lookalike(&self, file: &SourceFile) -> Option<Match<'a>> {
        let keys = likenesses(file);
        let by_likeness: &HashMap<Likeness<'_>, Vec<&'a SourceFile>> = &self.by_likeness;
        let alike = keys.iter().filter_map(|key| by_likeness.get(key));
        let alike =
            Vec::from_iter(alike.flat_map(|all| all.iter().rev().take(MAX_LOOKALIKES).copied()));
        let is_renamed = |recorded: &&&SourceFile| {
            recorded.id.is_none()
                && recorded.has_stat_of(file)
                && recorded.tail(1) == file.tail(1)
                && file.has_fine_time()
                && !storage::exists(&recorded.path)
                && compare(recorded, file) <= Content::Likely
        };
        if let Some(recorded) = alike.iter().find(is_renamed) {
            return Some(Match::Presumed(recorded));
        }
        let digest = self.digested_sizes.contains(&file.size).then(|| file.hash().ok()).flatten();
        let may_be_equal = |recorded: &&SourceFile| match recorded.digest.zip(digest) {
            Some((theirs, ours)) => theirs == ours,
            None => begins_alike(recorded, file) != Some(false),
        };
        // Under another name and with another time, it is suspect only if the recorded file is gone.
        let equal = digest.and_then(|digest| self.by_digest.get(&digest).copied());
        let moved = || equal.filter(|recorded| !storage::exists(&recorded.path));
        alike.into_iter().find(may_be_equal).or_else(moved).map(Match::Doubtful)
    }
}

/// Whether the recorded file's first bytes are those of `file`, if it is still there to be read.
fn begins_alike(recorded: &SourceFile, file: &SourceFile) -> Option<bool> {
    let head = |file: &SourceFile| file.probe().ok().map(|probe| probe.head);
    recorded.check_unchanged().ok()?;
    Some(head(recorded)? == head(file)?)
}
