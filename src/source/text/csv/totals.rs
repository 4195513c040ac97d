//! Recognises a row that sums up the rows above it, as a spreadsheet's last row often does.

use std::ops::Range;

use super::sample::Row;
use crate::error::Location;
use crate::source::SourceFile;
use crate::source::text::cells::Cells;
use crate::source::text::number::Notation;
use crate::source::text::records::Record;

/// What such a row is called, in lower case.
const CAPTIONS: &[&str] = &[
    "total",
    "totals",
    "subtotal",
    "sum",
    "sums",
    "all",
    "overall",
    "summary",
    "count",
    "mean",
    "means",
    "average",
    "averages",
    "avg",
    "median",
    "std",
    "stdev",
    "summe",
    "gesamt",
    "gesamtergebnis",
    "insgesamt",
    "ergebnis",
    "mittelwert",
    "durchschnitt",
    "somme",
    "moyenne",
    "totale",
    "totaal",
    "totalt",
    "suma",
    "soma",
    "promedio",
    "razem",
    "celkem",
    "toplam",
    "итого",
    "итог",
    "всего",
    "合計",
    "総計",
    "合计",
    "总计",
    "平均",
    "합계",
    "총계",
];
/// Fewer rows than this add up by chance, as 0, 1 and 2 do to 3.
const MIN_ROWS_TO_ADD: usize = 4;

/// Whether a record's first field is a word for totals. This is cheap enough for every record.
pub(super) fn begins_with_total(record: &[u8], delimiter: u8) -> bool {
    let text = record.strip_prefix(b"\"").unwrap_or(record);
    let begins = |word: &&str| {
        text.split_at_checked(word.len()).is_some_and(|(start, rest)| {
            start.eq_ignore_ascii_case(word.as_bytes())
                && rest.iter().find(|byte| !b"s:\"".contains(byte)) == Some(&delimiter)
        })
    };
    ["total", "grand total", "subtotal"].iter().any(begins)
}

/// Copies of the last two records that a scan has seen.
#[derive(Default)]
pub(super) struct Tail {
    /// The last, and the one before it.
    records: [Copied; 2],
}

#[derive(Default)]
struct Copied {
    bytes: Vec<u8>,
    quotes: Vec<Range<usize>>,
    /// Its offset and line.
    start: (u64, u64),
}

impl Tail {
    pub(super) fn push(&mut self, record: &Record<'_>) {
        self.records.swap(0, 1);
        let (to, from) = (&mut self.records[0], record.range.start);
        record.bytes().clone_into(&mut to.bytes);
        to.quotes.clear();
        to.quotes.extend(record.quotes.iter().map(|it| it.start - from..it.end - from));
        to.start = (record.offset, record.line);
    }

    /// The rows, in the file's order. The scan began after `lines_before` lines.
    pub(super) fn into_rows(self, delimiter: u8, lines_before: u64) -> impl Iterator<Item = Row> {
        self.records.into_iter().rev().filter(|it| !it.bytes.is_empty()).map(move |copied| {
            let (Copied { bytes, quotes, start: (offset, line) }, mut starts) =
                (copied, Vec::new());
            Cells::split(&bytes, 0..bytes.len(), &quotes, delimiter, &mut starts);
            Row::new(bytes, starts, !quotes.is_empty(), (offset, lines_before + line))
        })
    }
}

/// The end of one file, as its scan has found it so far.
pub(super) struct FileEnd {
    pub(super) file: SourceFile,
    is_first: bool,
    /// Its last rows, in order.
    rows: Vec<Row>,
    count: u64,
}

impl FileEnd {
    pub(super) fn new(file: &SourceFile, is_first: bool) -> Self {
        Self { file: file.clone(), is_first, rows: Vec::new(), count: 0 }
    }

    /// Takes `count` more rows, of which these are the last.
    pub(super) fn extend(&mut self, count: u64, last: impl Iterator<Item = Row>) {
        self.count += count;
        self.rows.extend(last);
        self.rows.drain(..self.rows.len().saturating_sub(2));
    }

    /// Where the last row is, if it looks like totals. `sample` has the first file's first rows.
    pub(super) fn totals(&self, sample: &[&Row], notation: &Notation) -> Option<Location> {
        let (last, before) = self.rows.split_last()?;
        let above =
            &sample[..sample.partition_point(|row| !self.is_first || row.start.0 < last.start.0)];
        let count = if above.len() < sample.len() { above.len() as u64 } else { self.count - 1 };
        let others = Vec::from_iter(above.iter().copied().chain(before));
        let is_totals = has_caption(last, &others, notation)
            || (self.is_first && holds_sums(last, above, count, notation));
        is_totals.then(|| self.file.at().line(last.start.1))
    }
}

/// Whether a row has numbers, and a cell such as `Mean` or `Total (EUR)` that the others lack.
fn has_caption(last: &Row, others: &[&Row], notation: &Notation) -> bool {
    let is_alone = |at, cell: &[u8]| others.iter().all(|row| *row.cells().get(at) != *cell);
    last.iter().enumerate().any(|(at, cell)| is_caption(&cell) && is_alone(at, &cell))
        && last.iter().any(|cell| notation.read(&cell).is_number())
}

fn is_caption(cell: &[u8]) -> bool {
    let text = String::from_utf8_lossy(cell).to_lowercase();
    let words = text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
    match Vec::from_iter(words.take(4))[..] {
        [word] => CAPTIONS.contains(&word),
        ["total", _] | [_, "total"] | ["total", _, _] => true,
        _ => false,
    }
}

/// Whether most of the numbers in a file's last row are the sums of their fields. `above` are the
/// first of the `count` rows above it; if they are not all, their means stand in for the rest.
fn holds_sums(last: &Row, above: &[&Row], count: u64, notation: &Notation) -> bool {
    let number = |row: &Row, at| notation.read(&row.cells().get(at)).value();
    let is_sum = |at: usize, total: f64| {
        let values = Vec::from_iter(above.iter().filter_map(|row| number(row, at)));
        let sum: f64 = values.iter().sum();
        let largest = values.iter().fold(0.0, |largest, value| value.abs().max(largest));
        if above.len() as u64 >= count {
            total.abs() > largest && (total - sum).abs() <= total.abs() * 1e-4
        } else {
            let expected = sum / above.len() as f64 * count as f64;
            total.abs() > 20.0 * largest && (0.5..2.0).contains(&(total / expected))
        }
    };
    // A zero says nothing, and most of a sparse row is zeros.
    let totals =
        (0..last.len()).filter_map(|at| Some((at, number(last, at).filter(|&it| it != 0.0)?)));
    let sums = Vec::from_iter(totals.map(|(at, total)| is_sum(at, total)));
    let has_gap = |at| {
        last.cells().get(at).is_empty() && above.iter().all(|row| !row.cells().get(at).is_empty())
    };
    (above.len() >= MIN_ROWS_TO_ADD || (0..last.len()).any(has_gap))
        && 2 * sums.iter().filter(|&&is_sum| is_sum).count() > sums.len()
}
