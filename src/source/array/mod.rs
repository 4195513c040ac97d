//! Arrays: files whose rows all have the same shape.

mod cifar;
mod dense;
mod elements;
mod idx;
mod npy;
mod npz;
mod scipy;
mod tokens;

use super::table::Typed;
use super::{Format, SourceFile};
use crate::error::Result;

pub(super) const FORMATS: &[&dyn Format] = &[
    &npy::Npy,
    &Typed(&npz::Npz),
    &tokens::Tokens,
    // A row of CIFAR can begin with the bytes that IDX does.
    &Typed(&cifar::TEN),
    &Typed(&cifar::HUNDRED),
    &idx::Idx,
];

/// CIFAR and token folders keep training rows beside held-out ones. To take both from a folder
/// is an error. If they were named, it is worth a warning.
fn mixed_splits(files: &[SourceFile]) -> Result<Option<String>> {
    let named = |words: &[&str]| {
        let has_word = |name: String| name.split(['_', '-', '.']).any(|it| words.contains(&it));
        files.iter().find(|file| has_word(file.name()))
    };
    let (Some(train), Some(held_out)) =
        (named(&["train", "data"]), named(&["test", "val", "valid", "validation"]))
    else {
        return Ok(None);
    };
    let problem = format!("it would be mixed with training rows, such as {}", train.path.display());
    match held_out.depth {
        _ if train == held_out => Ok(None),
        0 => Ok(Some(format!("{} is mixed with training rows", held_out.path.display()))),
        _ => Err(held_out
            .at()
            .error(format!("{problem}; name the files of one split, not their folder"))),
    }
}
