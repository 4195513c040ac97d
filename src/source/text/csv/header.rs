//! What stands above the rows: titles, comments, and the names of the fields.

use std::collections::HashSet;
use std::ops::RangeInclusive;

use super::sample::{Row, uncommented, usual_width};
use crate::error::Result;
use crate::source::text::cells::SPACES;
use crate::source::text::number::{Notation, Reading};
use crate::source::text::{NOT_UTF8, shown};
use crate::source::{IngestOptions, SourceFile};

/// The top of one file.
pub(super) struct Top {
    /// What the header says, without empty names at its end.
    pub(super) names: Option<Vec<String>>,
    /// The number of fields in a row.
    pub(super) width: usize,
    /// The lines above the header, or above the first row.
    pub(super) skip_rows: u64,
    /// The first of the sample's rows that is data.
    pub(super) first_row: usize,
    /// Why the user should look at what was chosen.
    pub(super) doubt: Option<String>,
}

/// What is known before a file is looked at.
pub(super) struct Expectation<'a> {
    pub(super) options: &'a IngestOptions,
    pub(super) delimiter: u8,
    pub(super) notation: &'a Notation,
    /// Whether an earlier file or cache had a header, which settles a case of doubt.
    pub(super) had_header: Option<bool>,
    /// What the first file's header says, if this is a later one.
    pub(super) names: Option<&'a [String]>,
    /// Whether the file is one of labels, whose count will show a row that was taken for a title.
    pub(super) as_labels: bool,
}

/// A sample, with what its lower rows say about the table.
struct Table<'a> {
    rows: &'a [Row],
    expected: &'a Expectation<'a>,
    width: usize,
    /// The width without the fields at the end that are always empty.
    least: usize,
    /// The fields that hold numbers.
    numeric: Vec<usize>,
}

/// Reads the top of a sample, which has a row.
pub(super) fn top(file: &SourceFile, rows: &[Row], expected: &Expectation<'_>) -> Result<Top> {
    let table = Table::new(rows, expected);
    let (header, mut doubt) = table.header();
    let Some(at) = header else {
        let first_row = table.titles();
        if let Some(title) = rows[..first_row]
            .last()
            .filter(|row| !row.has_hash() && row.named_delimiter().is_none())
        {
            if table.could_be_decimals(title) {
                return Err(file.at().line(title.start.1).error(
                    "one name stands above rows such as 1,5; give --decimal , if each is one number, or --delimiter , if two",
                ));
            }
            let (line, text) = (title.start.1, shown(&title.text));
            doubt = Some(format!(
                "line {line}, {text}, was passed over as a title; --skip-rows says how many lines to pass over"
            ));
        }
        let skip_rows = rows[first_row].start.1 - 1;
        return Ok(Top { names: None, width: table.width, skip_rows, first_row, doubt });
    };
    let row = &rows[at];
    let mut names = Vec::new();
    for cell in row.iter().take(row.cells().filled()) {
        let name =
            str::from_utf8(&cell).map_err(|_| file.at().line(row.start.1).error(NOT_UTF8))?;
        names.push(name.trim().to_owned());
    }
    // NumPy writes a header as a comment.
    if table.is_hashed_header(row) {
        names.remove(0);
    } else if let Some(first) = names.first_mut()
        && let Some(name) = first.strip_prefix("# ")
    {
        *first = name.trim().into();
    }
    let width = if table.fits(row) { table.width } else { row.len() };
    Ok(Top { names: Some(names), width, skip_rows: row.start.1 - 1, first_row: at + 1, doubt })
}

impl<'a> Table<'a> {
    fn new(rows: &'a [Row], expected: &'a Expectation<'a>) -> Self {
        let mut lower = uncommented(rows);
        let (width, _) = usual_width(&lower);
        lower.retain(|row| row.len() == width);
        let least = lower.iter().map(|row| row.cells().filled()).max().unwrap_or(0).max(1);
        let lower = &lower[(lower.len() / 2).max(lower.len().saturating_sub(30))..];
        let mut table = Self { rows, expected, width, least, numeric: Vec::new() };
        let is_numeric = |&field: &usize| {
            let (numbers, words) = table.count(lower.iter().map(|row| (*row, field)));
            numbers > 0 && numbers >= words
        };
        table.numeric = (0..width).filter(is_numeric).collect();
        table
    }

    /// How many of these cells are numbers, and how many are words.
    fn count<'r>(&self, cells: impl Iterator<Item = (&'r Row, usize)>) -> (usize, usize) {
        cells.fold((0, 0), |(numbers, words), (row, field)| {
            let cell = row.cells().get(field);
            match self.expected.notation.read(&cell) {
                Reading::Missing => (numbers, words),
                Reading::Word if !Notation::could_be_number(&cell) => (numbers, words + 1),
                _ => (numbers + 1, words),
            }
        })
    }

    fn in_any_field(&self, row: &Row) -> (usize, usize) {
        self.count((0..row.len()).map(|field| (row, field)))
    }

    fn in_numeric_fields(&self, row: &Row) -> (usize, usize) {
        self.count(self.numeric.iter().map(|&field| (row, field)))
    }

    fn is_hashed_header(&self, row: &Row) -> bool {
        self.expected.delimiter == SPACES
            && row.len() == self.width + 1
            && *row.cells().get(0) == *b"#"
    }

    fn fits(&self, row: &Row) -> bool {
        row.fits(self.least, self.width) || self.is_hashed_header(row)
    }

    /// Whether a row that has the table's width is a comment all the same. `#DIV/0!` begins none.
    fn is_comment(&self, row: &Row) -> bool {
        let (numbers, words) = self.in_numeric_fields(row);
        row.has_hash() && words > 0 && (numbers == 0 || row.text.starts_with(b"# "))
    }

    /// Whether a row is a note or a lone phrase, and so is neither names nor values.
    fn is_title(&self, row: &Row) -> bool {
        let is_lone = row.cells().filled() == 1 && self.in_any_field(row) == (0, 1);
        let is_out_of_place = self.numeric.first() == Some(&0) && self.least > 2;
        let is_remark = row.text.starts_with(b"# ") && row.cells().filled() == 1;
        row.named_delimiter().is_some()
            || (row.has_hash() && !self.fits(row))
            || (is_lone && !self.fits(row))
            || (is_lone && self.least > 1 && (row.is_above_gap || is_out_of_place || is_remark))
            || (is_lone
                && self.least == 1
                && self.expected.as_labels
                && (is_remark || self.is_in_preamble(row)))
    }

    /// Whether a row is among a few phrases above the only gap, none of which comes again.
    fn is_in_preamble(&self, row: &Row) -> bool {
        const MOST: usize = 5;
        let is_phrase = |at| self.in_any_field(&self.rows[at]) == (0, 1) && !self.recurs(at, 1);
        self.rows.iter().take(MOST).position(|row| row.is_above_gap).is_some_and(|last| {
            row.start <= self.rows[last].start
                && !self.rows[last + 1..].iter().any(|row| row.is_above_gap)
                && (0..=last).all(is_phrase)
        })
    }

    /// How many of the first rows are titles. One row is always left.
    fn titles(&self) -> usize {
        let above_last = &self.rows[..self.rows.len() - 1];
        let is_title = |row: &&Row| {
            self.expected.options.skip_rows.is_none()
                && (self.is_title(row) || self.is_comment(row))
        };
        above_last.iter().take_while(is_title).count()
    }

    /// The row that names the fields, and any doubt about it.
    fn header(&self) -> (Option<usize>, Option<String>) {
        let (first, had_header) = (self.titles(), self.expected.had_header);
        let (row, line) = (&self.rows[first], self.rows[first].start.1);
        let as_names = |why| {
            format!(
                "line {line} {why}, and was taken to name the fields; give --header no if it is a row"
            )
        };
        let as_row = |why| {
            format!(
                "line {line} {why}, and was taken as a row; give --header yes if it names the fields"
            )
        };
        let (is_header, why) = match (self.expected.options.header, self.words_above_numbers()) {
            (Some(false), _) => return (None, None),
            (_, Some(at)) => return (Some(at), None),
            (Some(true), None) => return (Some(first), None),
            (None, None) if self.repeats_names(row) => return (Some(first), None),
            (None, None) if self.numeric.is_empty() => {
                let (numbers, words) = self.in_any_field(row);
                let differ = HashSet::<_>::from_iter(row.iter().filter(|cell| !cell.is_empty()))
                    .len()
                    >= words;
                if numbers > 0 || words == 0 || !differ || self.recurs(first, 1) {
                    return (None, None);
                }
                (true, "is text like the rows below it")
            }
            (None, None) if self.counts_alone(first) => {
                let is_named = self.in_numeric_fields(row).1 > 0 || row.cells().get(0).is_empty();
                (
                    is_named || self.has_only_fractions(first + 1),
                    "has numbers in a sequence, as a header may",
                )
            }
            (None, None) => return (None, None),
        };
        match had_header {
            Some(false) => (None, None),
            had if had.unwrap_or(is_header) => (Some(first), Some(as_names(why))),
            _ => (None, Some(as_row(why))),
        }
    }

    fn repeats_names(&self, row: &Row) -> bool {
        let cells = row.iter().take(row.cells().filled());
        let cells = cells.map(|cell| String::from_utf8_lossy(&cell).trim().to_lowercase());
        self.expected.names.is_some_and(|names| cells.eq(names.iter().map(|it| it.to_lowercase())))
    }

    /// Of the rows above the first number, the first with the most words where numbers belong.
    fn words_above_numbers(&self) -> Option<usize> {
        let is_data = |row: &Row| {
            let (numbers, words) = self.in_any_field(row);
            if self.fits(row) {
                !self.is_comment(row) && self.in_numeric_fields(row).0 > 0
            } else {
                numbers > 0 && words == 0
            }
        };
        let reach = if self.expected.options.skip_rows.is_some() { 1 } else { self.rows.len() };
        let above = self.rows[..reach].iter().enumerate().take_while(|(_, row)| !is_data(row));
        let candidates = above.filter(|&(at, row)| {
            let (numbers, words) = self.in_numeric_fields(row);
            // Names of the wrong number are still names: the rows then fail, and say why.
            let is_wordy = if self.fits(row) {
                words > 0 && numbers == 0
            } else {
                self.in_any_field(row).0 == 0
            };
            is_wordy && !self.numeric.is_empty() && !self.is_title(row) && !self.recurs(at, 2)
        });
        let rank = |&(at, row): &(usize, &Row)| {
            let is_remark = row.text.starts_with(b"# ");
            (self.fits(row), !is_remark, self.in_numeric_fields(row).1, std::cmp::Reverse(at))
        };
        candidates.max_by_key(rank).map(|(at, _)| at)
    }

    /// Whether a word of this row is in its text field in `times` lower rows, as a value would be.
    fn recurs(&self, at: usize, times: usize) -> bool {
        let row = &self.rows[at];
        // Files that were joined end to end repeat their header.
        let lower = || {
            self.rows[at + 1..]
                .iter()
                .filter(|lower| self.numeric.is_empty() || lower.text != row.text)
        };
        (0..row.len()).filter(|field| self.numeric.binary_search(field).is_err()).any(|field| {
            let cell = row.cells().get(field);
            !cell.is_empty()
                && lower().filter(|lower| lower.cells().get(field) == cell).nth(times - 1).is_some()
        })
    }

    /// Whether a row's numbers run in a way that names do, and the next row's do not.
    fn counts_alone(&self, at: usize) -> bool {
        self.rows.get(at + 1).is_some_and(|next| {
            let mut both = self.sequences(&self.rows[at]).into_iter().zip(self.sequences(next));
            both.any(|(ours, theirs)| ours && !theirs)
        })
    }

    /// Whether a row's numbers count from 0 or a year, are years in order, or go in even steps.
    fn sequences(&self, row: &Row) -> [bool; 3] {
        const YEARS: RangeInclusive<i64> = 1800..=2100;
        let readings = self.numeric.iter().map(|&field| Reading::plain(&row.cells().get(field)));
        let whole = |reading| match reading {
            Reading::Whole(whole) => i32::try_from(whole).ok().map(i64::from),
            _ => None,
        };
        let numbers = readings.filter(|reading| reading.is_number()).map(whole);
        let numbers = numbers.collect::<Option<Vec<_>>>().unwrap_or_default();
        let [first, second, ..] = numbers[..] else { return [false; 3] };
        let (step, mut steps) = (second - first, numbers.windows(2).map(|pair| pair[1] - pair[0]));
        let is_even = step != 0 && steps.clone().all(|it| it == step);
        [
            is_even && step == 1 && (first == 0 || YEARS.contains(&first)),
            steps.all(|it| it.signum() * step > 0) && numbers.iter().all(|it| YEARS.contains(it)),
            is_even && numbers.len() >= 4,
        ]
    }

    /// Whether in some field many rows from `at` on are fractions, and none is whole.
    fn has_only_fractions(&self, at: usize) -> bool {
        let is_fraction = |row: &Row, field| {
            let reading = self.expected.notation.read(&row.cells().get(field));
            reading.is_number() && reading.whole().is_none()
        };
        let lower = &self.rows[at..self.rows.len().min(at + 20)];
        let fields =
            self.numeric.iter().filter(|&&field| lower.iter().all(|row| is_fraction(row, field)));
        lower.len() >= 5 && fields.take(2).count() == 2
    }

    /// Whether `title` may be the name of a single field of numbers with decimal commas.
    fn could_be_decimals(&self, title: &Row) -> bool {
        let options = self.expected.options;
        let mut lower = self.rows.iter().filter(|row| row.start > title.start);
        (self.expected.delimiter, options.delimiter, options.decimal) == (b',', None, None)
            && !title.is_above_gap
            && lower.all(|row| Notation::could_be_number(&row.text))
    }
}
