//! The index base that scikit-learn's `dump_svmlight_file` states in a comment above the rows.

use crate::error::Result;
use crate::source::text::may_hold_rows;
use crate::source::text::records::Text;
use crate::source::{OldIngest, SourceFile, is_clutter};

/// The comment is a file's second line, unless others have been put above it.
const HEAD_BYTES: u64 = 4096;

pub(super) fn stated(text: Text<'_>) -> Result<Option<usize>> {
    let head = text.head(0..HEAD_BYTES)?.to_ascii_lowercase();
    let lines = head.split(|byte| b"\r\n".contains(byte)).map(<[u8]>::trim_ascii);
    let mut comments = lines.filter(|it| !it.is_empty()).map_while(|line| line.strip_prefix(b"#"));
    Ok(comments.find_map(|comment| match comment.trim_ascii() {
        b"column indices are zero-based" => Some(0),
        b"column indices are one-based" => Some(1),
        _ => None,
    }))
}

/// Whether release 1, with no `--index-base`, chose another base than one of the files states.
pub(super) fn was_ignored(old: &OldIngest<'_>) -> bool {
    let chosen = old.choices.get("index_base").and_then(|base| base.as_u64());
    let was_read =
        |file: &&SourceFile| file.depth == 0 || (may_hold_rows(file) && !is_clutter(file));
    let differs = |file| {
        let stated = Text::open(file, old.options).and_then(stated).ok().flatten();
        stated.zip(chosen).is_some_and(|(stated, chosen)| stated as u64 != chosen)
    };
    old.options.index_base.is_none() && old.files.iter().filter(was_read).any(differs)
}
