//! Detects splits and partitions from the paths of a source's files.

use std::borrow::Cow;

use super::SourceFile;
use crate::error::Result;

const TRAINING: [&str; 3] = ["train", "training", "trainval"];
const HELD_OUT: [&str; 8] =
    ["test", "testing", "t10k", "val", "valid", "validation", "dev", "eval"];

/// Whether this word, in lower case, names a split.
pub(super) fn is_split(word: &str) -> bool {
    TRAINING.contains(&word) || HELD_OUT.contains(&word)
}

/// Each file, with the components of its path after the prefix that was given for all the files.
fn own_parts(files: &[SourceFile]) -> impl Iterator<Item = (&SourceFile, Vec<Cow<'_, str>>)> {
    let shared = |file: &SourceFile| {
        file.path.iter().zip(&files[0].path).take_while(|(ours, theirs)| ours == theirs).count()
    };
    let shared = files.iter().map(shared).min().unwrap_or(0);
    files.iter().map(move |file| {
        let given = shared.min(file.path.iter().count().saturating_sub(file.depth));
        (file, file.path.iter().skip(given).map(|part| part.to_string_lossy()).collect())
    })
}

/// A file of held-out rows and one of training rows, if there are both.
fn splits(files: &[SourceFile]) -> Option<(&SourceFile, &SourceFile)> {
    let (mut held_out, mut training) = (None, None);
    for (file, parts) in own_parts(files) {
        let path = parts.join("/").to_lowercase();
        let words = path.rsplit(|c: char| !c.is_alphanumeric());
        let mut words = words.map(|word| word.trim_end_matches(|c: char| c.is_ascii_digit()));
        // CIFAR's training files are named `data_batch_1.bin` and so on.
        match words.clone().find(|word| is_split(word)).or(words.find(|&word| word == "data")) {
            Some(word) if HELD_OUT.contains(&word) => held_out = held_out.or(Some(file)),
            Some(_) => training = training.or(Some(file)),
            None => {}
        }
    }
    held_out.zip(training)
}

/// A warning if training rows and held-out ones are read together.
pub(crate) fn mixed_splits_warning(files: &[SourceFile]) -> Option<String> {
    splits(files).map(|(held_out, training)| {
        format!(
            "{} is mixed with training rows, such as {}; to keep them apart, name the files of one split",
            held_out.path.display(),
            training.path.display()
        )
    })
}

/// Fails for a folder that mixes splits. For formats whose folders always hold both.
pub(super) fn refuse_folder_of_splits(files: &[SourceFile]) -> Result<()> {
    match splits(files) {
        Some((held_out, training)) if held_out.depth > 0 => Err(held_out.at().error(format!(
            "it would be mixed with training rows, such as {}; name the files of one split, not their folder",
            training.path.display()
        ))),
        _ => Ok(()),
    }
}

/// A warning if a field is only in the names of folders, as Hive and Spark partition a table.
pub(super) fn partition_warning<'a>(
    files: &[SourceFile],
    fields: impl Iterator<Item = &'a String> + Clone,
) -> Option<String> {
    own_parts(files).find_map(|(_, parts)| {
        parts.split_last()?.1.iter().find_map(|folder| {
            let (key, _) = folder.split_once('=')?;
            fields.clone().all(|field| field != key).then(|| {
                format!(
                    "{key:?} is only in the names of folders, such as {folder:?}, and is not read; to have it, save it in the files too"
                )
            })
        })
    })
}
