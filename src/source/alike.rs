//! Finds near-duplicate names, which were probably meant to be the same.

use std::collections::HashMap;

use crate::schema::Column;

/// The first two names that differ only in letter case, spacing or a final point. Single letters
/// are skipped, since `a` and `A` are often meant to differ.
pub(crate) fn pair<'a>(names: impl IntoIterator<Item = &'a String>) -> Option<[&'a String; 2]> {
    let mut seen = HashMap::new();
    names.into_iter().find_map(|name| {
        let words = name.split(|c: char| c.is_whitespace() || c.is_control());
        let words = Vec::from_iter(words.filter(|word| !word.is_empty())).join(" ");
        let plain = words.trim_end_matches('.').to_lowercase();
        plain.chars().nth(1)?;
        seen.insert(plain, name).filter(|&other| other != name).map(|other| [other, name])
    })
}

/// A warning if two of a column's classes are nearly the same.
pub(crate) fn classes(column: &Column) -> Option<String> {
    pair(&column.classes).map(|[one, other]| {
        format!(
            "{one:?} and {other:?} are two classes of {:?}; if they are one, spell them alike",
            column.name
        )
    })
}
