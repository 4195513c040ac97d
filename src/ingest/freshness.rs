//! Whether a cache is what its sources would give. Nothing here writes or takes a lock.

use std::borrow::Cow;
use std::collections::HashSet;
use std::fmt;
use std::path::Path;

use serde::Deserialize;

use super::compare::{Content, compare};
use super::current::Current;
use super::part;
use super::place::Place;
use super::provenance::{Inputs, Record};
use super::twins::Twins;
use crate::error::{Error, Result};
use crate::progress;
use crate::source::{self, Choices, FormatId, IngestOptions, SourceFile, partitions};
use crate::version::VocabularyFile;

/// Why a cache is not fresh.
pub(super) struct Stale {
    pub(super) reason: String,
    /// The reason is only that files are [`Content::Likely`] the same, and not surely.
    pub(super) is_unproven: bool,
}

impl Stale {
    pub(super) fn new(reason: impl fmt::Display) -> Self {
        Self { reason: reason.to_string(), is_unproven: false }
    }

    pub(super) fn of(file: &SourceFile, what: impl fmt::Display) -> Self {
        Self::new(format_args!("{} {what}", file.path.display()))
    }
}

impl Current {
    /// Why ingesting `inputs` would not give this very version, if it would not. If it would, `twins`
    /// gets the files that stand in for recorded ones.
    pub(super) fn staleness(
        &self,
        inputs: &Inputs,
        options: &IngestOptions,
        twins: &mut Twins,
    ) -> Result<Option<Stale>> {
        let (index, stale) = (&self.version.index, |reason: &str| Ok(Some(Stale::new(reason))));
        let record = match &self.provenance.ingests[..] {
            // If earlier records were lost, the only one left may be of an append.
            [record] if record.rows == index.rows => record,
            [] | [_] => return stale("it has no record of its sources"),
            _ => return stale("rows were appended to it"),
        };
        let ours = &record.inputs;
        // Without a program's rows, it is not known which files other paths would lead to.
        let is_moved = |name: &&str| ours.options.get(*name) != inputs.options.get(*name);
        if ours.key != inputs.key {
            return stale(&match &ours.key {
                Some(key) => format!("it was made by a program, with the key {key:?}"),
                None => "it was made with no key".into(),
            });
        } else if ours.key.is_none() && (ours.sources.is_empty() || inputs.sources.is_empty()) {
            return stale("rows from a program are fresh only by a key");
        } else if let Some(name) = differing_option(&ours.options, &inputs.options) {
            return stale(&format!("it was made with another {}", IngestOptions::flag(name)));
        } else if let Some(name) =
            ours.key.as_ref().and(["root", "classes"].into_iter().find(is_moved))
        {
            return stale(&format!("it was made with another --{name}"));
        } else if ours.like != inputs.like {
            return stale("it was made with another --like");
        } else if !part::are_all_present(&self.version.folder, index)? {
            return stale("a shard is missing or has the wrong length");
        } else if !VocabularyFile::all(&index.columns).all(|it| it.is_in(&self.version.folder)) {
            return stale("a vocabulary is missing or has the wrong length");
        }
        let Ok(format) = record.format.parse::<FormatId>() else {
            return stale("its sources have a format that this rowmap lacks");
        };
        let (mut unproven, here) = (None, Place::new(&self.version.folder, std::iter::empty()));
        let mut check = |recorded: &[SourceFile], now: &[SourceFile], format: Option<FormatId>| {
            let stale = difference(recorded, now, format, inputs.like.is_some())?;
            Ok::<_, Error>(match stale {
                Some(stale) if stale.is_unproven => unproven.replace(stale).and(None),
                Some(stale) => Some(stale),
                None => {
                    twins.add(record, &here, recorded, now);
                    None
                }
            })
        };
        let labels_format =
            source::choose(&inputs.label_files, &IngestOptions::default()).ok().map(|it| it.0);
        if let Some(reason) = inputs.files.iter().find_map(|file| record.overlooked_rows(file)) {
            return stale(&reason);
        }
        let mut files = Cow::Borrowed(&inputs.files[..]);
        if files.iter().any(|file| record.overlooked(file)) {
            files.to_mut().retain(|file| !record.overlooked(file));
        }
        let mut found = check(&ours.files, &files, Some(format))?
            .or_else(|| ours.files.iter().zip(&*files).find_map(|it| record.reading_differs(it)));
        if found.is_none() {
            let mut pairs = ours.label_files.iter().zip(&inputs.label_files);
            found = check(&ours.label_files, &inputs.label_files, labels_format)?
                .or_else(|| pairs.find_map(|it| record.standing_differs(it)));
        }
        if found.is_none() {
            let now = match ours.key {
                // Without the program's rows, only the record says which files they led to.
                Some(_) => record.companions.iter().map(|it| SourceFile::stat(&it.path)).collect(),
                None => companions(format, labels_format, inputs, options),
            };
            found = match now {
                Err(Error::Interrupted) => return Err(Error::Interrupted),
                Err(error) => Some(Stale::new(error)),
                Ok(now) => {
                    let [recorded, now] = [(&record.companions, ours), (&now, inputs)]
                        .map(|(companions, inputs)| unlisted(companions, inputs));
                    let may_shift = format == FormatId::Lst && record.skipped > 0;
                    // A file that is joined by its name counts by it too.
                    let is_joined = format == FormatId::Images || options.files.is_some();
                    check(&recorded, &now, is_joined.then_some(FormatId::Images))?.or_else(|| {
                        may_shift.then(|| renamed_image((ours, &recorded), (inputs, &now)))?
                    })
                }
            };
        }
        Ok(found.or_else(|| record.correction(&index.columns).map(Stale::new)).or(unproven))
    }
}

impl Record {
    fn standing_differs(&self, (old, new): (&SourceFile, &SourceFile)) -> Option<Stale> {
        // Release 1 recorded no standing, and its corrections say what it should have passed over.
        (self.rules.is_some() && old.holds_no_rows() != new.holds_no_rows())
            .then(|| change_of_standing(new))
    }

    /// Why a file would give other rows than a recorded one that has its bytes, if it would.
    fn reading_differs(&self, (old, new): (&SourceFile, &SourceFile)) -> Option<Stale> {
        if let Some(stale) = self.standing_differs((old, new)) {
            return Some(stale);
        }
        let keys = Vec::deserialize(self.choices.get(partitions::KEY)?).ok()?;
        (!partitions::agree(&keys, old, new)).then(|| {
            Stale::of(new, format_args!("is in another partition than {}", old.path.display()))
        })
    }
}

pub(super) fn change_of_standing(file: &SourceFile) -> Stale {
    let what = if file.holds_no_rows() { "no longer counts" } else { "now counts" };
    Stale::of(file, format_args!("{what} as a part of its table"))
}

/// `--labels` and `--root` are left out, since they count through the files that they lead to.
/// Of `--classes` and `--masks` only the names count, since their files may lie among the sources.
fn differing_option<'a>(ours: &'a Choices, theirs: &'a Choices) -> Option<&'a String> {
    let value = |options: &'a Choices, name: &str| match options.get(name) {
        Some(path) if ["classes", "masks"].contains(&name) && path.is_string() => {
            path.as_str().and_then(|path| Path::new(path).file_name()?.to_str()).map(Into::into)
        }
        value => value.cloned(),
    };
    let differs = |name: &&String| value(ours, name) != value(theirs, name);
    ours.keys()
        .chain(theirs.keys())
        .filter(|&name| name != "labels" && name != "root")
        .find(differs)
}

/// Why two lists of files may give other rows. `format` says what of their paths counts.
fn difference(
    recorded: &[SourceFile],
    now: &[SourceFile],
    format: Option<FormatId>,
    has_like: bool,
) -> Result<Option<Stale>> {
    let pairs = || recorded.iter().zip(now);
    let is_respelt = pairs().any(|(old, new)| old.path.as_os_str() != new.path.as_os_str());
    let [old_parts, new_parts] = [recorded, now].map(|files| match format.filter(|_| is_respelt) {
        Some(format) => format.reader().significant_paths(files, has_like),
        None => Vec::new(),
    });
    let renamed = (0..recorded.len().min(now.len()))
        .find(|&at| recorded[at].depth != now[at].depth || old_parts.get(at) != new_parts.get(at));
    if recorded.len() != now.len() || renamed.is_some() {
        let is_other = |(old, new): (&SourceFile, &SourceFile)| old.tail(1) != new.tail(1);
        let shorter = recorded.len().min(now.len());
        let at = pairs().position(is_other).or(renamed.filter(|_| recorded.len() == now.len()));
        let at = at.unwrap_or(shorter);
        return Ok(Some(match now.len().cmp(&recorded.len()) {
            std::cmp::Ordering::Greater => Stale::of(&now[at], "is new"),
            std::cmp::Ordering::Less => Stale::of(&recorded[at], "is no longer among its sources"),
            _ => Stale::of(
                &now[at],
                format_args!("is given in place of {}", recorded[at].path.display()),
            ),
        }));
    }
    let mut unproven = None;
    for (old, new) in pairs() {
        progress::check()?;
        let stale = |what| Stale::of(new, format_args!("{what} {}", old.path.display()));
        match compare(old, new) {
            Content::Same => {}
            Content::Likely if unproven.is_some() => {}
            Content::Likely => {
                let stale =
                    stale("has the name, size and times, but is not known to have the bytes, of");
                unproven = Some(Stale { is_unproven: true, ..stale });
            }
            _ if old.path == new.path => return Ok(Some(Stale::of(new, "has changed"))),
            Content::Unknown => return Ok(Some(stale("is not known to be the same as"))),
            Content::Different => return Ok(Some(stale("differs from"))),
        }
    }
    Ok(unproven)
}

/// Where a list's images were missing, equal images may now belong to other lines of it.
fn renamed_image(old: (&Inputs, &[SourceFile]), new: (&Inputs, &[SourceFile])) -> Option<Stale> {
    let [old_names, new_names] = [old, new].map(|(inputs, images)| {
        let root = IngestOptions::deserialize(&inputs.options).ok().and_then(|it| it.root);
        let folders = inputs.files.iter().filter_map(|list| root.as_deref().or(list.path.parent()));
        let roots = HashSet::<&Path>::from_iter(folders);
        Vec::from_iter(images.iter().map(|SourceFile { path, .. }| {
            path.strip_prefix(path.ancestors().find(|it| roots.contains(it))?).ok()
        }))
    });
    let (old, new) = (old.1, new.1);
    let at = (0..old.len())
        .find(|&at| old[at].path != new[at].path && old_names[at] != new_names[at])?;
    Some(Stale::of(&new[at], "is new"))
}

/// The other files that an ingest of `inputs` would read now.
pub(super) fn companions(
    format: FormatId,
    labels_format: Option<FormatId>,
    inputs: &Inputs,
    options: &IngestOptions,
) -> Result<Vec<SourceFile>> {
    let of = |format: FormatId, files, options| format.reader().companions(files, options);
    let only_labels = IngestOptions::default().drop(["data"]);
    let of_labels = labels_format.map(|format| of(format, &inputs.label_files, &only_labels));
    let (ours, theirs) =
        (of(format, &inputs.files, options)?, of_labels.transpose()?.unwrap_or_default());
    // It looks for files side by side, on threads that must be this job's.
    let find = || source::join::referenced(format, &inputs.files, &inputs.label_files, options);
    let joined = match options.files {
        Some(_) => crate::threads::install(options.threads, find)?,
        None => find()?,
    };
    // A survey adds a list's images last.
    Ok(if format == FormatId::Lst { [theirs, joined, ours] } else { [ours, theirs, joined] }
        .concat())
}

/// Each of `companions` once, but for those that `inputs` list themselves.
fn unlisted(companions: &[SourceFile], inputs: &Inputs) -> Vec<SourceFile> {
    if companions.is_empty() {
        return Vec::new();
    }
    let mut seen = HashSet::<&Path>::from_iter(inputs.files.iter().map(|file| &*file.path));
    companions.iter().filter(|file| seen.insert(&file.path)).cloned().collect()
}
