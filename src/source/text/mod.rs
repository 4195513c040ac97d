//! Delimited text and LibSVM. Both are cut into records, and those into cells of numbers.

mod builder;
mod cells;
mod csv;
mod libsvm;
mod number;
pub(super) mod records;
mod short;
pub(super) mod spans;
mod tally;

use std::io::Read;

use super::{Format, SourceFile};

/// Nearly any text can be read as delimited, so that is asked last.
pub(super) const FORMATS: &[&dyn Format] = &[&libsvm::LibSvm, &csv::Csv];

pub(super) const NOT_UTF8: &str =
    "it is not UTF-8; name the file's encoding with --encoding, such as latin1";

/// The most characters of a value that a message shows.
const SHOWN: usize = 40;

/// A value as a message shows it.
pub(super) fn shown(value: &[u8]) -> String {
    let text = String::from_utf8_lossy(&value[..value.len().min(4 * SHOWN + 4)]);
    match text.char_indices().nth(SHOWN) {
        Some((end, _)) => format!("{:?}…", &text[..end]),
        None => format!("{text:?}"),
    }
}

/// A name as a message's place holds it. One that is cut is no name that anybody gave.
fn clipped(name: &[u8]) -> String {
    String::from_utf8_lossy(&name[..name.len().min(8 * SHOWN)]).into()
}

/// Whether these bytes hold too many control characters to be text. Byte 1 is Hive's delimiter.
fn is_binary(bytes: &[u8]) -> bool {
    let is_control = |byte: &&u8| matches!(byte, 0 | 2..=8 | 0x0e..=0x19);
    bytes.iter().filter(is_control).count() > 1 + bytes.len() / 100
}

/// The text of a file's first bytes, unless they are binary.
pub(super) fn text_of(head: &[u8]) -> Option<Vec<u8>> {
    let mut text = Vec::new();
    records::decoder(head, None).read_to_end(&mut text).ok()?;
    (!text.is_empty() && !is_binary(&text)).then_some(text)
}

/// Whether a file in a folder of text may hold rows, and is not a note, a script or a side file.
fn may_hold_rows(file: &SourceFile) -> bool {
    const OTHERS: &[&str] = &[
        "md", "rst", "names", "html", "pdf", "json", "yaml", "yml", "toml", "xml", "py", "ipynb",
        "sh", "crc", "md5", "sha256", "query", "group", "weight", "xls", "xlsx", "zip", "png",
        "jpg", "bak",
    ];
    !file.name().rsplit_once('.').is_some_and(|(_, extension)| OTHERS.contains(&extension))
}
