//! What an append leaves out, and what an ingest that is no append loses.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use super::compare::inode;
use super::current::Current;
use super::held::{Held, Match};
use super::place::Place;
use super::provenance::Inputs;
use crate::error::{Count, Error, Result};
use crate::progress::Progress;
use crate::source::{FormatId, IngestOptions, SourceFile, Standing};

impl Current {
    fn matches(&self, files: &[SourceFile], progress: &Progress) -> Result<Vec<Option<Match<'_>>>> {
        let now = Place::new(&self.version.folder, files.iter());
        let held = Held::new(&self.provenance.ingests, &now);
        files.iter().map(|file| progress.advance(0).map(|()| held.find(file))).collect()
    }

    /// The paths of the recorded files that are among `files`, changed or not.
    fn named(&self, files: &[SourceFile], progress: &Progress) -> Result<HashSet<&Path>> {
        let recorded =
            self.matches(files, progress)?.into_iter().filter_map(|found| match found? {
                Match::Held(file) | Match::Presumed(file) | Match::Rewritten(file) => {
                    Some(&*file.path)
                }
                Match::Doubtful(_) => None,
            });
        Ok(recorded.collect())
    }

    /// Takes the files that this version holds out of an append, and says what it took.
    pub(super) fn skip_known_files(
        &self,
        inputs: &mut Inputs,
        options: &IngestOptions,
    ) -> Result<Vec<String>> {
        let mut warnings = Vec::new();
        if self.provenance.ingests.is_empty() {
            let warning = "the cache has no record of its sources, so what it already holds is not \
                           known, and choices such as the index base are made anew";
            warnings.push(warning.into());
        }
        let matches = self.matches(&inputs.files, &options.progress)?;
        let is_held = |found: &Option<Match<'_>>| found.is_some_and(Match::is_held);
        // Notes with no data beside them are an error, as in any ingest.
        let has_held = matches.iter().any(is_held);
        let is_note = |file: &SourceFile| has_held && self.provenance.is_note(file, options);
        warnings.extend(changed_table_warning(&inputs.files, &matches));
        for (file, found) in inputs.files.iter_mut().zip(&matches) {
            if !is_held(found) && !file.holds_no_rows() && is_note(file) {
                file.standing = Standing::Note;
            }
        }
        let (all, files) = (inputs.files.len(), std::mem::take(&mut inputs.files).into_iter());
        let files = Vec::from_iter(files.zip(matches));
        // Labels that are joined row for row cover all the files, so these go together or not at all.
        let has_new = files.iter().any(|(file, found)| !is_held(found) && !is_note(file));
        let has_keys = self.like().choices.get("labels").is_some_and(|it| it.get("on").is_some());
        let may_skip = inputs.label_files.is_empty() || has_keys || !has_new;
        let (skipped, added): (Vec<_>, Vec<_>) =
            files.into_iter().partition(|(_, found)| may_skip && is_held(found));

        if !skipped.is_empty() {
            warnings.push(format!(
                "the cache already holds {held} of the {}, so {} not added again",
                Count(all, "file"),
                Count(skipped.len(), "file").agree("that was", "those were"),
                held = skipped.len()
            ));
        }
        warnings.extend(warning(&skipped, |found| match found {
            Match::Presumed(earlier) => Some(format!(
                "was taken for {} after a move or a copy; if it is another file, append it under \
                 another name",
                earlier.path.display()
            )),
            _ => None,
        }));
        if !has_new {
            let passed = |file: &SourceFile| {
                format!("passed over as holding no rows: {}", file.path.display())
            };
            warnings.extend(added.first().map(|(file, _)| passed(file)));
            return Ok(warnings);
        }
        warnings.extend(warning(&added, |found| {
            (!matches!(found, Match::Doubtful(_))).then(|| {
                "was ingested before, so all its rows were added again beside its earlier ones; to \
                 replace them, ingest every source without --append"
                    .into()
            })
        }));
        warnings.extend(warning(&added, |found| match found {
            Match::Doubtful(earlier) => Some(format!(
                "was added, but may be a copy of {}, which was ingested before; if it is, its rows \
                 are there twice, so ingest every source without --append",
                earlier.path.display()
            )),
            _ => None,
        }));
        inputs.files = added.into_iter().map(|(file, _)| file).collect();
        self.skip_spent_sources(inputs, skipped.iter().map(|(file, _)| file));
        inputs.held = skipped.into_iter().map(|(file, _)| file).collect();
        warnings.extend(skip_aliases(inputs));
        Ok(warnings)
    }

    /// Takes out the sources that are on record and add nothing. A shell's `*` names them all again
    /// in each append, whose records would take space by the square of their number.
    fn skip_spent_sources<'a>(
        &self,
        inputs: &mut Inputs,
        skipped: impl Iterator<Item = &'a SourceFile>,
    ) {
        fn source_of(file: &SourceFile) -> Option<&Path> {
            file.cache().or(file.path.ancestors().nth(file.depth))
        }
        let mut spent = HashSet::<&Path>::from_iter(skipped.filter_map(source_of));
        for source in inputs.files.iter().filter_map(source_of) {
            spent.remove(source);
        }
        let recorded = self.provenance.ingests.iter().flat_map(|record| &record.inputs.sources);
        let recorded = HashSet::<_>::from_iter(recorded.filter(|it| spent.contains(it.as_path())));
        inputs.sources.retain(|source| !recorded.contains(source));
    }

    /// A warning if rows were appended to this version that an ingest of `inputs` would lack.
    pub(super) fn lost_appends(
        &self,
        inputs: &Inputs,
        progress: &Progress,
    ) -> Result<Option<String>> {
        let appends = self.provenance.ingests.get(1..).unwrap_or_default();
        if appends.is_empty()
            || inputs.files.iter().any(|file| self.is_own_index(file) && !file.is_replaced_index())
        {
            return Ok(None);
        }
        let named = self.named(&inputs.files, progress)?;
        let lacking = appends.iter().filter(|record| {
            let files = &record.inputs.files;
            files.is_empty() || files.iter().any(|file| !named.contains(&*file.path))
        });
        let rows: u64 = lacking.map(|record| record.rows).sum();
        Ok((rows > 0).then(|| {
            format!(
                "rows that were appended ({rows}) are no longer in the cache, since an ingest \
                 without --append replaces it; to use a cache as it stands, open it"
            )
        }))
    }

    fn is_own_index(&self, file: &SourceFile) -> bool {
        file.cache().is_some_and(|cache| self.version.folder.is_at(cache))
    }

    /// Takes the cache out of its own sources where a shell's `*` has put it there: beside what it
    /// was made from. Beside other caches it is joined with them.
    pub(super) fn skip_itself(
        &self,
        inputs: &mut Inputs,
        append: bool,
        progress: &Progress,
    ) -> Result<Option<String>> {
        let is_itself = |file: &SourceFile| file.pinned.is_none() && self.is_own_index(file);
        if inputs.files.len() == 1 || !inputs.files.iter().any(is_itself) {
            return Ok(None);
        }
        let others = Vec::from_iter(inputs.files.iter().filter(|it| !is_itself(it)).cloned());
        let (named, path) = (self.named(&others, progress)?, self.version.folder.path());
        if !append && others.iter().all(|file| file.cache().is_some()) {
            let is_named = |file: &SourceFile| named.contains(&*file.path);
            let mut recorded = self.provenance.ingests.iter().map(|record| &record.inputs.files);
            if named.is_empty() {
                return Ok(None);
            } else if !recorded.all(|files| !files.is_empty() && files.iter().all(is_named)) {
                let problem = "it is given as its own source, and already holds the rows of another; \
                               leave out one of the two";
                return Err(Error::cache(path, problem));
            }
        } else if !append && named.is_empty() {
            let problem = "it is given as its own source, beside files that it was not made from; \
                           give those alone to replace its rows, or --append to add theirs";
            return Err(Error::cache(path, problem));
        }
        inputs.files = others;
        Ok(Some(format!("passed over as the cache that is being made: {}", path.display())))
    }
}

/// A warning if a table has let go of a file whose rows the cache has, or has taken one back.
fn changed_table_warning(files: &[SourceFile], matches: &[Option<Match<'_>>]) -> Option<String> {
    files.iter().zip(matches).find_map(|(file, found)| match (*found)? {
        Match::Held(old)
            if old.tail(1) == file.tail(1) && old.is_unlisted() != file.is_unlisted() =>
        {
            let what = match file.is_unlisted() {
                true => "has left its table, but its rows stay in the cache",
                false => "is in its table again, but its rows are not added",
            };
            let path = file.path.display();
            Some(format!("{path} {what}; for the table as it is now, ingest it without --append"))
        }
        _ => None,
    })
}

/// One warning for all the files whose matches `describe` has words for. It names the first.
fn warning(
    files: &[(SourceFile, Option<Match<'_>>)],
    describe: impl Fn(Match<'_>) -> Option<String>,
) -> Option<String> {
    let data = files.iter().filter(|(file, _)| !file.holds_no_rows());
    let mut described = data.filter_map(|(file, found)| Some((file, describe((*found)?)?)));
    let (file, text) = described.next()?;
    let others = match described.count() {
        0 => String::new(),
        more => format!(" (like {more} more)"),
    };
    Some(format!("{}{others} {text}", file.path.display()))
}

/// Takes out each file that an earlier one of the same append is another path to. Joined labels
/// count every file, and an image's path gives it its class, so those stay.
pub(super) fn skip_aliases(inputs: &mut Inputs) -> Option<String> {
    if !inputs.label_files.is_empty() {
        return None;
    }
    let (mut first_paths, mut warning) = (HashMap::new(), None);
    inputs.files.retain(|file| {
        let Some(inode) = inode(file).filter(|_| file.pinned.is_none() && !file.holds_no_rows())
        else {
            return true;
        };
        let first = first_paths.entry(inode).or_insert_with(|| file.path.clone());
        if *first == file.path || FormatId::Images.reader().wants(file) {
            return true;
        }
        let (first, other) = (first.display(), file.path.display());
        warning.get_or_insert_with(|| {
            format!("{other} is the same file as {first}, so it was added once")
        });
        false
    });
    warning
}
