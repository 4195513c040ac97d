//! The names that `--encoding` takes: the WHATWG Encoding Standard's labels, and Python's.

use encoding_rs::Encoding;

use crate::error::{Error, Result};

/// For a label, Python's other names of that encoding, without their hyphens and underscores.
const PYTHON_NAMES: [(&str, &[&str]); 18] = [
    ("utf-8", &["utf8sig", "utf", "u8", "cp65001"]),
    ("utf-16le", &["utf16le", "utf16", "u16"]),
    ("utf-16be", &["utf16be"]),
    ("latin1", &["latin", "8859", "iso8859"]),
    ("iso-8859-10", &["latin6"]),
    ("iso-8859-13", &["latin7", "l7"]),
    ("iso-8859-14", &["latin8", "l8"]),
    ("iso-8859-15", &["latin9"]),
    ("iso-8859-16", &["iso885916", "latin10", "l10"]),
    ("macintosh", &["macroman"]),
    ("x-mac-cyrillic", &["maccyrillic"]),
    ("windows-874", &["cp874", "tis620"]),
    ("shift_jis", &["shiftjis", "cp932", "mskanji"]),
    ("euc-jp", &["eucjp", "ujis"]),
    ("iso-2022-jp", &["iso2022jp"]),
    ("gbk", &["cp936", "ms936", "euccn"]),
    ("big5", &["big5hkscs", "cp950", "ms950"]),
    ("euc-kr", &["euckr", "cp949", "ms949", "uhc"]),
];

pub(super) fn named(name: &str) -> Result<&'static Encoding> {
    let hyphenated = name.trim().to_lowercase().replace(['_', ' '], "-");
    let bare = hyphenated.replace('-', "");
    let python = PYTHON_NAMES.iter().find(|(_, names)| names.contains(&&*bare)).map(|it| it.0);
    let labels = [name, &hyphenated, &bare, python.unwrap_or_default()];
    labels.iter().find_map(|it| Encoding::for_label_no_replacement(it.as_bytes())).ok_or_else(|| {
        Error::usage(format!(
            "there is no encoding {name:?} that rowmap reads; some are utf-8, utf-16le, latin1, \
             windows-1251, shift_jis and gbk, and iconv turns any other into utf-8"
        ))
    })
}
