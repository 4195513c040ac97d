//! Which format some files have, and which of a folder's files hold rows.

use std::collections::HashSet;

use super::array::megatron::stated_dtype;
use super::tools::and_more;
use super::{
    FormatId, IngestOptions, OnError, Probe, SourceFile, Standing, archives, impostors, notes,
};
use crate::error::{Error, Result};

/// How many files are looked at to recognise a format, and how many more for their extensions.
const PROBED_FILES: usize = 15;

/// Evenly spaced files, and the first with each extension that those lack, since a step may miss
/// every Megatron index. Documents and scripts are among them only if there is nothing else.
fn sample(files: &[SourceFile]) -> Vec<&SourceFile> {
    let mut others = Vec::from_iter(files.iter().filter(|file| !notes::is_document(&file.name())));
    if others.is_empty() {
        others.extend(files);
    }
    let step = others.len().div_ceil(PROBED_FILES);
    let mut sample = Vec::from_iter(others.iter().copied().step_by(step));
    let mut seen = HashSet::<_>::from_iter(sample.iter().map(|file| file.path.extension()));
    others.retain(|file| seen.insert(file.path.extension()));
    sample.extend(others.into_iter().take(PROBED_FILES));
    sample
}

/// Whether it is a short text file of words.
fn is_prose(file: &SourceFile) -> bool {
    let is_short_and_wordy = |Probe { head, .. }| {
        head.len() as u64 == file.size
            && head.iter().filter(|byte| byte.is_ascii_digit()).count() * 4 < head.len()
    };
    matches!(notes::split_name(&file.name()).1, "" | "txt")
        && file.probe().is_ok_and(is_short_and_wordy)
}

/// Whether it is named like the text of offsets that some tools keep beside each file of records.
fn is_index(file: &SourceFile) -> bool {
    matches!(notes::split_name(&file.name()).1, "idx" | "index" | "tfindex")
}

/// The format that most of a sample of the files have. Files that were named must all agree.
fn recognise(files: &[SourceFile]) -> Result<FormatId> {
    let mut votes: Vec<(FormatId, &SourceFile)> = Vec::new();
    let mut refusal = None;
    let sample = sample(files);
    crate::storage::will_read(sample.iter().map(|file| &*file.path));
    for file in sample {
        // Tokens can look like anything, so their index speaks for them.
        let index = file.name().ends_with(".bin").then(|| file.path.with_extension("idx"));
        let index = index.and_then(|path| files.iter().find(|file| file.path == path));
        let file = index.filter(|index| stated_dtype(index).is_some()).unwrap_or(file);
        let format = file.probe().and_then(|probe| {
            let problem = match &probe.head[..] {
                [] => "it is empty".into(),
                [b'7', b'z', 0xbc, 0xaf, ..] | [b'R', b'a', b'r', b'!', 0x1a, ..] => {
                    "it is a 7z or RAR archive, which rowmap does not read; unpack it, and give \
                     the folder"
                        .into()
                }
                _ if file.depth > 0 && archives::is_folder(file, None) => {
                    "a zip among other files is not opened; give it as the source".into()
                }
                _ if probe.name.ends_with(".zip") && !probe.head.starts_with(b"PK\x03\x04") => {
                    "it does not begin as a zip does; if it is a piece of a split one, join them \
                     with `zip -s 0 FILE --out whole.zip`, or else copy or download it again"
                        .into()
                }
                _ if file.sibling("idx").is_some_and(|it| stated_dtype(&it).is_some()) => {
                    "a Megatron index lies beside it; give that .idx file to have documents as rows, \
                     or --format tokens with --dtype for one stream"
                        .into()
                }
                _ => format!(
                    "its format is not recognised; if it is one of {}, say which with --format",
                    FormatId::names()
                ),
            };
            let found = FormatId::ALL.iter().find(|format| format.reader().recognises(&probe));
            found.copied().ok_or_else(|| file.at().error(problem))
        });
        match format {
            Ok(format) => votes.push((format, file)),
            Err(error) => refusal = refusal.or(Some(error)),
        }
    }
    let named = Vec::from_iter(votes.iter().filter(|(_, file)| file.is_named()));
    if let Some((other, file)) = named.iter().find(|(format, _)| *format != named[0].0) {
        let (first, path) = (named[0].0.name(), named[0].1.path.display());
        return Err(file.at().error(format!(
            "it looks like {}, but {path} like {first}; the sources of one ingest share a format \
             (name it with --format, or join labels with --labels)",
            other.name()
        )));
    }
    // Prose and indexes look like delimited text. They have no say beside a file that is surely something
    // else, and that the reader of delimited text would not pass over.
    let is_other = |(format, file): &(FormatId, &SourceFile)| {
        ![FormatId::Csv, FormatId::LibSvm].contains(format)
            && [*format, FormatId::Csv].iter().all(|format| format.reader().takes(file))
    };
    if votes.iter().any(is_other) {
        votes.retain(|(format, file)| {
            *format != FormatId::Csv || file.is_named() || !(is_prose(file) || is_index(file))
        });
    }
    // A file that its own format would pass over, such as a JSON note, counts only in a tie.
    let count = |format: &FormatId| {
        let files = votes.iter().filter(|vote| vote.0 == *format).map(|vote| vote.1);
        (
            files.clone().filter(|file| file.is_named() || format.reader().wants(file)).count(),
            files.count(),
        )
    };
    // Of equals, `max_by_key` takes the last, and the first in the list should win.
    let winner = FormatId::ALL.iter().copied().rev().max_by_key(count).filter(|it| count(it).1 > 0);
    winner.ok_or_else(|| refusal.unwrap_or_else(|| Error::usage("no source was given")))
}

/// The files' format and those that hold its rows, with a warning if any are passed over.
pub(crate) fn choose(
    listed: &[SourceFile],
    options: &IngestOptions,
) -> Result<(FormatId, Vec<SourceFile>, Option<String>)> {
    let first = listed.first().ok_or_else(|| Error::usage("no source was given"))?;
    let nothing = || first.at().error("its folder holds no file of data");
    let mut files = Vec::from_iter(listed.iter().filter(|file| !file.holds_no_rows()).cloned());
    let format = match &options.format {
        Some(name) => name.parse()?,
        None if files.is_empty() => return Err(nothing()),
        None if super::join::is_yolo(&files) => FormatId::Images,
        None => recognise(&files).or_else(|error| impostors::check_some(&files).and(Err(error)))?,
    };
    // Release 1 read an ARFF file's rows as CSV, below --skip-rows lines.
    let format = match (format, &options.format, options.skip_rows) {
        (FormatId::Arff, None, Some(_)) => FormatId::Csv,
        _ => format,
    };
    let falls_back = !files.iter().any(|file| format.reader().takes(file));
    let is_wanted = |file: &SourceFile| match falls_back {
        true => !file.holds_no_rows() && format.reader().falls_back_on(file),
        false => format.reader().takes(file),
    };
    files.retain(is_wanted);
    // An image's file is one row, and so can be skipped as one.
    if (format, options.on_error) != (FormatId::Images, OnError::Skip) {
        files.iter().try_for_each(SourceFile::check_regular)?;
    }
    impostors::check_all(listed, &files, format)?;
    if files.is_empty() {
        return Err(nothing());
    }
    // Those that a tool does not count have a warning of their own, with the reason.
    let counted = || listed.iter().filter(|file| file.standing != Standing::Unlisted);
    let warning = counted().find(|file| !is_wanted(file)).map(|file| {
        let passed = and_more(&file.path, counted().count() - files.len());
        format!("passed over as holding no rows in the format {}: {passed}", format.name())
    });
    Ok((format, files, warning))
}
