//! Delimited text, LibSVM, ARFF and plain text. Each is split into records, and most into cells.

pub(super) mod arff;
mod builder;
mod cells;
mod counts;
pub(super) mod csv;
mod delimiter;
mod encoding;
mod fast_number;
pub(super) mod framing;
pub(super) mod libsvm;
mod number;
pub(super) mod plain;
pub(super) mod records;
pub(super) mod spans;

use std::io::Read;

use super::{SourceFile, notes};

pub(super) const NOT_UTF8: &str =
    "it is not UTF-8; name the file's encoding with --encoding, such as latin1";

/// The most characters of a value that a message shows.
const PREVIEW_CHARS: usize = 40;

/// A value for a message: quoted, and truncated if it is long.
pub(super) fn preview(value: &[u8]) -> String {
    let text = String::from_utf8_lossy(&value[..value.len().min(4 * PREVIEW_CHARS + 4)]);
    match text.char_indices().nth(PREVIEW_CHARS) {
        Some((end, _)) => format!("{:?}…", &text[..end]),
        None => format!("{text:?}"),
    }
}

/// A field's name for an error's location. The limit is far above any real name's length.
fn truncated_name(name: &[u8]) -> String {
    String::from_utf8_lossy(&name[..name.len().min(8 * PREVIEW_CHARS)]).into()
}

/// Whether these bytes hold too many control characters to be text. Byte 1 is Hive's delimiter.
fn is_binary(bytes: &[u8]) -> bool {
    let is_control = |byte: &&u8| matches!(byte, 0 | 2..=8 | 0x0e..=0x19);
    bytes.iter().filter(is_control).count() > 1 + bytes.len() / 100
}

/// The text of a file's first bytes, unless they are binary.
pub(super) fn decode_head(head: &[u8]) -> Option<Vec<u8>> {
    let mut text = Vec::new();
    records::decoder(head, None).read_to_end(&mut text).ok()?;
    (!text.is_empty() && !is_binary(&text)).then_some(text)
}

/// Whether a file in a folder of text may hold rows, and is not a note, a script or a side file.
pub(super) fn may_hold_rows(file: &SourceFile) -> bool {
    const OTHERS: &[&str] =
        &["json", "xml", "crc", "query", "group", "weight", "xls", "xlsx", "zip", "bak"];
    let name = file.name();
    !(notes::is_document(&name)
        || notes::is_figure(&name)
        || OTHERS.contains(&notes::split_name(&name).1))
}
