//! What the command's text flags do can be asked for from Rust.

use rowmap::{IngestOptions, Quote, TextRow};

fn rows(text: &str, options: &IngestOptions) -> rowmap::Result<u64> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("source");
    std::fs::write(&path, text).unwrap();
    Ok(rowmap::ingest([path], folder.path().join("cache"), options)?.len())
}

#[test]
fn a_long_delimiter_and_literal_quotes() {
    let (text, plain) = ("1::\"a\n2::b\"\n3::c\n", IngestOptions::default().header(false));
    assert_eq!(rows(text, &plain.clone().long_delimiter("::")).unwrap(), 2);
    assert_eq!(rows(text, &plain.clone().delimiter_text("::").quote(Quote::None)).unwrap(), 3);
    assert!(rows(text, &plain.long_delimiter("::").delimiter(',')).is_err());
}

#[test]
fn plain_text_by_each_kind_of_row() {
    for (row, count) in [(TextRow::Line, 4), (TextRow::Paragraph, 2), (TextRow::File, 1)] {
        let options = IngestOptions::default().format("text").row(row);
        assert_eq!(rows("a\nb\n\nc\n", &options).unwrap(), count);
    }
}
