//! Finds the file that each key stands for, and reports the keys and files that find no partner.
//!
//! A key is the end of a file's path, in whole components, with or without the extension. There is
//! one hash table for each number of components that a key has, so the work is linear.

use std::borrow::Cow;
use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::fmt::Display;
use std::path::PathBuf;

use crate::any_path;
use crate::error::{Count, Error, Location, Result};
use crate::progress;
use crate::source::text::preview;
use crate::source::{MAX_RECORDED_SKIPS, OnError, SourceFile, paths};

/// How many examples of each kind of fault a message gives.
const EXAMPLES: usize = 3;
/// How many of a key's last folders are looked for, before they are ignored.
const TRIED_FOLDERS: usize = 8;

/// What a key stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Found {
    Nothing,
    File(usize),
    /// Two of the files that match it equally well.
    Ambiguous(usize, usize),
}

/// The result of [`find`].
pub(super) struct Matches {
    /// One for each key.
    pub(super) files: Vec<Found>,
    /// What of the keys was ignored, because none matched as it stands.
    pub(super) ignored: Option<&'static str>,
}

pub(super) fn without_extension(path: &str) -> &str {
    match path.rsplit_once('.') {
        Some((stem, extension)) if !extension.contains('/') && !stem.ends_with('/') => stem,
        _ => path,
    }
}

pub(super) fn base_name(key: &str) -> &str {
    key.rsplit(['/', '\\']).next().unwrap_or(key)
}

/// A key with forward slashes, and no `.` or `..` at its start.
fn normalised(key: &str) -> Cow<'_, str> {
    let mut key = key;
    while let Some(rest) = ["./", "../", ".\\", "..\\"].iter().find_map(|it| key.strip_prefix(it)) {
        key = rest;
    }
    if key.contains('\\') { key.replace('\\', "/").into() } else { key.into() }
}

/// The files by the last `parts` components of their paths. A whole path below the folder that
/// was given outranks a part of one, and a name outranks a stem.
fn index<'a>(
    paths: &'a [String],
    files: &[&SourceFile],
    parts: usize,
) -> Result<HashMap<&'a str, (u8, Found)>> {
    let mut index = HashMap::with_capacity(paths.len() * 2);
    for (at, (path, file)) in paths.iter().zip(files).enumerate() {
        progress::check()?;
        let starts = path.rmatch_indices('/').map(|(slash, _)| slash + 1);
        let Some(start) = starts.chain([0]).nth(parts - 1) else { continue };
        let (end, rank) = (&path[start..], u8::from(parts != file.depth.max(1)));
        let stem = Some(without_extension(end)).filter(|stem| stem.len() < end.len());
        for (key, rank) in [(end, rank)].into_iter().chain(stem.map(|stem| (stem, rank + 2))) {
            let best = index.entry(key).or_insert((u8::MAX, Found::Nothing));
            match *best {
                (theirs, _) if rank < theirs => *best = (rank, Found::File(at)),
                (theirs, Found::File(other)) if rank == theirs => {
                    best.1 = Found::Ambiguous(other, at)
                }
                _ => {}
            }
        }
    }
    Ok(index)
}

/// Whether the folders of a `key` show that it means another file than this one of its name: they
/// are of another split, or lead from a folder above to a file that is no copy of it.
fn means_another(key: &str, file: &SourceFile) -> bool {
    let Some((folders, _)) = key.rsplit_once('/') else { return false };
    let own = file.tail(file.depth.max(1) + 1);
    let own = own.parent().and_then(|own| paths::last_split(&own.to_string_lossy()));
    let differs = |it: SourceFile| it.size != file.size || it.hash().ok() != file.hash().ok();
    let is_another = |path: PathBuf| SourceFile::stat(&path).is_ok_and(differs);
    let starts = || folders.rmatch_indices('/').map(|(slash, _)| slash + 1).chain([0]);
    let mut above = crate::storage::ancestors(&file.path).skip(1);
    paths::last_split(folders).zip(own).is_some_and(|(theirs, own)| theirs != own)
        || above.any(|folder| {
            starts().take(TRIED_FOLDERS).any(|start| is_another(folder.join(&key[start..])))
        })
}

/// Matches keys to files. Keys that were written on another machine, or before the files were
/// converted, are tried without their folders and extensions, but only if no key matches with them.
pub(super) fn find(keys: &[Option<String>], files: &[&SourceFile]) -> Result<Matches> {
    type Reading = fn(&str) -> &str;
    const READINGS: [(Option<&str>, Reading); 5] = [
        (None, |key| key),
        (Some("extensions"), without_extension),
        (Some("folders"), |key| key.rmatch_indices('/').nth(1).map_or(key, |it| &key[it.0 + 1..])),
        (Some("folders"), base_name),
        (Some("folders and extensions"), |key| without_extension(base_name(key))),
    ];
    let paths = Vec::from_iter(files.iter().map(|file| any_path::to_text(&file.path)));
    let most_parts = paths.iter().map(|path| path.split('/').count()).max().unwrap_or(0);
    let mut indexes = HashMap::new();
    for (ignored, reading) in READINGS {
        let mut found = Vec::with_capacity(keys.len());
        for key in keys {
            progress::check()?;
            let key = normalised(key.as_deref().unwrap_or_default());
            let key = reading(&key);
            let parts = key.split('/').count();
            let index = match indexes.entry(parts) {
                Entry::Occupied(index) => index.into_mut(),
                Entry::Vacant(slot) if parts > most_parts => slot.insert(HashMap::new()),
                Entry::Vacant(slot) => slot.insert(index(&paths, files, parts)?),
            };
            found.push(index.get(key).map_or(Found::Nothing, |best| best.1));
        }
        let Some(first) = found.iter().position(|found| *found != Found::Nothing) else { continue };
        if let (Found::File(file) | Found::Ambiguous(file, _), Some(key)) =
            (found[first], &keys[first])
            && ignored.is_some_and(|it| it.contains("folders"))
            && means_another(&normalised(key), files[file])
        {
            break;
        }
        return Ok(Matches { files: found, ignored });
    }
    Ok(Matches { files: vec![Found::Nothing; keys.len()], ignored: None })
}

/// What `--on-error skip` took out of a join, and the join's warnings.
#[derive(Default)]
pub(crate) struct LeftOut {
    pub(crate) count: u64,
    /// The place and the problem of each of the first.
    pub(crate) rows: Vec<(Location, String)>,
    pub(crate) warnings: Vec<String>,
}

impl LeftOut {
    /// Leaves out one bad row, or fails with its problem.
    pub(super) fn bad_row(&mut self, at: Location, problem: String, on: OnError) -> Result<()> {
        if on == OnError::Fail {
            return Err(at.error(problem));
        }
        self.add(at, problem);
        Ok(())
    }

    fn add(&mut self, at: Location, problem: String) {
        self.count += 1;
        if self.rows.len() < MAX_RECORDED_SKIPS {
            self.rows.push((at, problem));
        }
    }
}

/// The faults of one join, by kind.
pub(super) struct Faults {
    /// What a key is called.
    noun: &'static str,
    /// Each kind's subject and its two wordings, its count and its first examples.
    kinds: Vec<([String; 3], usize, Vec<String>)>,
    left_out: LeftOut,
}

impl Faults {
    pub(super) fn new(noun: &'static str) -> Self {
        Self { noun, kinds: Vec::new(), left_out: LeftOut::default() }
    }

    fn add(&mut self, words: [&str; 3], at: Location, example: String) {
        self.left_out.add(at, format!("the {} {example} {}", words[0], words[1]));
        let known = self.kinds.iter().position(|kind| kind.0 == words);
        let kind = known.unwrap_or_else(|| {
            self.kinds.push((words.map(String::from), 0, Vec::new()));
            self.kinds.len() - 1
        });
        let (_, count, examples) = &mut self.kinds[kind];
        *count += 1;
        if examples.len() < EXAMPLES && !examples.contains(&example) {
            examples.push(example);
        }
    }

    /// Reports a key that has no file, or several.
    pub(super) fn unmatched(
        &mut self,
        at: Location,
        key: &str,
        found: Found,
        files: &[&SourceFile],
    ) {
        let key = shown(key);
        match found {
            Found::Ambiguous(one, other) => {
                let example = format!("{key} ({}, {})", named(files[one]), named(files[other]));
                self.add([self.noun, "matches several files", "match several files"], at, example);
            }
            _ => self.add([self.noun, "has no file", "have no file"], at, key),
        }
    }

    /// Fails with all the faults unless they are to be skipped, and something is left.
    pub(super) fn finish(
        self,
        at: Location,
        advice: impl Display,
        may_skip: bool,
        left_out: &mut LeftOut,
    ) -> Result<()> {
        let clause =
            |([subject, one, several], count, examples): &([String; 3], usize, Vec<String>)| {
                let (plural, verb) = if *count == 1 { ("", one) } else { ("s", several) };
                let such_as = if *count == 1 { ":" } else { ", such as" };
                format!("{count} {subject}{plural} {verb}{such_as} {}", examples.join(", "))
            };
        let clauses = Vec::from_iter(self.kinds.iter().map(clause)).join("; ");
        if !self.kinds.is_empty() && !may_skip {
            return Err(at.error(format!("{clauses}; {advice}")));
        }
        left_out.warnings.extend((self.kinds.len() > 1).then(|| format!("{at}: {clauses}")));
        left_out.count += self.left_out.count;
        let room = MAX_RECORDED_SKIPS - left_out.rows.len();
        left_out.rows.extend(self.left_out.rows.into_iter().take(room));
        Ok(())
    }
}

/// A key for a message. Of a long path, the end says more.
fn shown(key: &str) -> String {
    match key.char_indices().nth_back(39).filter(|&(start, _)| start > 0) {
        Some((start, _)) => format!("…{:?}", &key[start..]),
        None => preview(key.as_bytes()),
    }
}

fn named(file: &SourceFile) -> String {
    shown(&file.tail(file.depth.max(1)).to_string_lossy())
}

/// What a join gives a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Pairing {
    Key(usize),
    /// It has no key, and needs none.
    Alone,
    /// Its row is left out.
    Skipped,
}

/// A join in which each key has a file of its own.
pub(super) struct OneToOne<'a> {
    /// `None` for a key that could not be read, which is reported elsewhere.
    pub(super) keys: &'a [Option<String>],
    /// What a key is called, where they all are, and where each is.
    pub(super) noun: &'static str,
    pub(super) at: Location,
    pub(super) place: &'a dyn Fn(usize) -> Location,
    pub(super) needs_key: bool,
    /// What to try, besides skipping, if no key has a file.
    pub(super) advice: &'a str,
}

impl OneToOne<'_> {
    /// Pairs the first `wanted` files. The others are already in the cache, and may have keys.
    pub(super) fn run(
        &self,
        files: &[&SourceFile],
        wanted: usize,
        on_error: OnError,
        left_out: &mut LeftOut,
    ) -> Result<Vec<Pairing>> {
        let Matches { files: found, ignored } = find(self.keys, files)?;
        let (mut faults, mut pairs) = (Faults::new(self.noun), vec![Pairing::Alone; files.len()]);
        let mut keys_of = vec![0usize; files.len()];
        for found in &found {
            if let Found::File(file) = *found {
                keys_of[file] += 1;
            }
        }
        for (row, (key, &found)) in self.keys.iter().zip(&found).enumerate() {
            progress::check()?;
            let Some(key) = key else { continue };
            match found {
                Found::File(file) if keys_of[file] == 1 => pairs[file] = Pairing::Key(row),
                Found::File(file) if pairs[file] == Pairing::Skipped => {
                    let problem = format!("the {} {} is repeated", self.noun, shown(key));
                    faults.left_out.add((self.place)(row), problem);
                }
                Found::File(file) => {
                    let words = [self.noun, "is repeated", "are repeated"];
                    faults.add(words, (self.place)(row), shown(key));
                    pairs[file] = Pairing::Skipped;
                }
                _ => faults.unmatched((self.place)(row), key, found, files),
            }
        }
        for found in found {
            let Found::Ambiguous(one, other) = found else { continue };
            for file in [one, other].into_iter().filter(|&file| keys_of[file] == 0) {
                pairs[file] = Pairing::Skipped;
            }
        }
        pairs.truncate(wanted);
        let [one, several] = ["has", "have"].map(|verb| format!("{verb} no {}", self.noun));
        for (pair, file) in pairs.iter_mut().zip(files) {
            if self.needs_key && *pair == Pairing::Alone {
                faults.add(["file", &one, &several], file.at(), named(file));
                *pair = Pairing::Skipped;
            }
        }
        let has_rows = pairs.iter().any(|pair| *pair != Pairing::Skipped);
        let advice = if has_rows { SKIP_ADVICE } else { self.advice };
        faults.finish(self.at.clone(), advice, has_rows && on_error == OnError::Skip, left_out)?;
        left_out.warnings.extend(ignored.map(|it| ignored_warning(&self.at, self.noun, it)));
        Ok(pairs)
    }
}

pub(super) const SKIP_ADVICE: &str = "mend that, or leave such rows out with --on-error skip";

pub(super) fn ignored_warning(at: &Location, noun: &str, ignored: &str) -> String {
    format!(
        "{at}: no {noun} matches a file as it stands, so their {ignored} were ignored; make sure \
         that these are the right files"
    )
}

/// The error for a count that is past its limit.
pub(super) fn too_many(at: Location, limit: usize, noun: &'static str) -> Error {
    at.error(format!("it has more than {}, which is the limit", Count(limit, noun)))
}
