//! Which format some files have, and which of a folder's files hold rows.

use super::{FormatId, IngestOptions, OnError, SourceFile, archives, impostors};
use crate::error::{Error, Result};

/// How many files are looked at to recognise a format.
const PROBED_FILES: usize = 15;

/// Notes and markers that tools leave in a folder of data.
pub(crate) fn is_clutter(file: &SourceFile) -> bool {
    let name = file.name();
    let stem = name.split('.').next().unwrap_or_default();
    ["readme", "license", "licence", "_success", "_metadata", "_common_metadata"].contains(&stem)
        || ["thumbs.db", "desktop.ini", "lost+found"].contains(&&name[..])
}

/// The format that most of a sample of the files have. Files that were named must all agree.
fn recognise(files: &[SourceFile]) -> Result<FormatId> {
    let mut votes: Vec<(FormatId, &SourceFile)> = Vec::new();
    let mut refusal = None;
    let step = files.len().div_ceil(PROBED_FILES);
    for (at, file) in files.iter().enumerate().step_by(step) {
        // Of a Megatron pair only the index can be recognised, and a step may miss every index.
        let index = files.get(at + 1).filter(|next| {
            step > 1
                && file.name().ends_with(".bin")
                && next.path == file.path.with_extension("idx")
        });
        let file = index.unwrap_or(file);
        let format = file.probe().and_then(|probe| {
            let problem = match &probe.head[..] {
                [] => "it is empty".into(),
                _ if file.depth > 0 && archives::is_folder(file, None) => {
                    "a zip among other files is not opened; give it as the source".into()
                }
                _ if probe.name.ends_with(".zip") && !probe.head.starts_with(b"PK") => {
                    "it does not begin as a zip does; if it is a piece of a split one, join them \
                     with `zip -s 0 FILE --out whole.zip`, or else copy or download it again"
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
    let named = Vec::from_iter(votes.iter().filter(|(_, file)| file.depth == 0));
    if let Some((other, file)) = named.iter().find(|(format, _)| *format != named[0].0) {
        let (first, path) = (named[0].0.name(), named[0].1.path.display());
        return Err(file.at().error(format!(
            "it looks like {}, but {path} like {first}; the sources of one ingest share a format \
             (name it with --format, or join labels with --labels)",
            other.name()
        )));
    }
    // A file that its own format would pass over, such as a JSON note, counts only in a tie.
    let count = |format: &FormatId| {
        let files = votes.iter().filter(|vote| vote.0 == *format).map(|vote| vote.1);
        (
            files.clone().filter(|file| file.depth == 0 || format.reader().wants(file)).count(),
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
    let mut files =
        Vec::from_iter(listed.iter().filter(|file| file.depth == 0 || !is_clutter(file)).cloned());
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
        true => !is_clutter(file) && format.reader().falls_back_on(file),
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
    let warning = listed.iter().find(|file| !is_wanted(file)).map(|file| {
        let more = listed.len() - files.len() - 1;
        let others = if more > 0 { format!(" and {more} more") } else { String::new() };
        format!("passed over as holding no {} rows: {}{others}", format.name(), file.path.display())
    });
    Ok((format, files, warning))
}
