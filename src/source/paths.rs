//! What the paths of a source's files say of their rows.

use std::borrow::Cow;

use super::SourceFile;
use crate::error::Result;
use crate::storage;

const TRAINING: [&str; 3] = ["train", "training", "trainval"];
const HELD_OUT: [&str; 8] =
    ["test", "testing", "t10k", "val", "valid", "validation", "dev", "eval"];

/// Whether this word, in lower case, names a split.
pub(super) fn is_split(word: &str) -> bool {
    TRAINING.contains(&word) || HELD_OUT.contains(&word)
}

/// Each file, with the components of its path after the prefix that was given for all the files.
pub(super) fn own_parts(
    files: &[SourceFile],
) -> impl Iterator<Item = (&SourceFile, Vec<Cow<'_, str>>)> {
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

/// The split that a word names. These are the Hugging Face Hub's keywords, and two more.
fn keyword(word: &str) -> Option<&'static str> {
    match word {
        "val" | "valid" | "validation" | "dev" => Some("validation"),
        "evaluation" => Some("test"),
        _ if TRAINING.contains(&word) => Some("train"),
        _ => HELD_OUT.contains(&word).then_some("test"),
    }
}

/// The last split that a word of a path names.
pub(super) fn last_split(path: &str) -> Option<&'static str> {
    path.to_lowercase().rsplit(|c: char| !c.is_alphabetic()).find_map(keyword)
}

/// The `SPLIT` of a name such as `SPLIT-00000-of-00008.parquet`.
fn shard_prefix(name: &str) -> Option<&str> {
    let (before, after) = name.rsplit_once("-of-")?;
    let (prefix, number) = before.rsplit_once('-')?;
    let is_number = |text: &str| text.bytes().take_while(u8::is_ascii_digit).count() == 5;
    (number.len() == 5 && is_number(number) && is_number(after)).then_some(prefix)
}

/// The split that a file belongs to, as the Hub would tell from these `parts` of its path.
fn split_of(file: &SourceFile, parts: &[Cow<'_, str>]) -> Option<String> {
    let name = file.name();
    let named = match shard_prefix(&name) {
        // A saved `DatasetDict` has a folder for each split.
        Some("data") => file.path.parent().and_then(|folder| {
            let is_split =
                storage::exists(&storage::ancestors(folder).nth(1)?.join("dataset_dict.json"));
            Some(folder.file_name().filter(|_| is_split)?.to_string_lossy().to_lowercase())
        }),
        prefix => prefix.map(Into::into),
    };
    let is_generic = |name: &String| ["part", "shard"].contains(&&name[..]);
    match named.filter(|name| !is_generic(name)) {
        Some(name) => Some(keyword(&name).map_or(name, Into::into)),
        None => last_split(&parts.join("/")).map(Into::into),
    }
}

/// A warning if two splits are read together.
pub(crate) fn mixed_splits_warning(files: &[SourceFile]) -> Option<String> {
    let (file, other, rows) = match splits(files) {
        Some((held_out, training)) => (held_out, training, "training rows".into()),
        None => {
            let each = own_parts(files);
            let mut each = each.filter_map(|(file, parts)| Some((file, split_of(file, &parts)?)));
            let (first, split) = each.next()?;
            let (file, _) = each.find(|(_, other)| *other != split)?;
            (file, first, format!("rows of the split {split:?}"))
        }
    };
    Some(format!(
        "{} is mixed with {rows}, such as {}; to keep them apart, name the files of one split",
        file.path.display(),
        other.path.display()
    ))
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

/// The text that `%` and two hexadecimal digits escape bytes in. Any other `%` stands for itself.
pub(super) fn unescape(text: &str) -> Option<String> {
    let (mut bytes, mut rest) = (Vec::new(), text.as_bytes());
    while let [first, after @ ..] = rest {
        let digit = |at: usize| char::from(*after.get(at)?).to_digit(16);
        match digit(0).zip(digit(1)).filter(|_| *first == b'%') {
            Some((high, low)) => {
                bytes.push((high * 16 + low) as u8);
                rest = &after[2..];
            }
            None => {
                bytes.push(*first);
                rest = after;
            }
        }
    }
    String::from_utf8(bytes).ok()
}
