//! Detects the preamble above the data: titles, comments and the header.

use std::collections::HashSet;
use std::ops::RangeInclusive;

use super::sample::{Row, uncommented, usual_width};
use crate::error::Result;
use crate::source::text::cells::SPACES;
use crate::source::text::number::{Notation, Parsed};
use crate::source::text::{NOT_UTF8, preview};
use crate::source::{IngestOptions, SourceFile};

/// What precedes the data in one file.
pub(super) struct Preamble {
    /// The header's field names, without trailing empty ones.
    pub(super) names: Option<Vec<String>>,
    /// Whether the header lacks the first field's name, as R writes one. That name is then empty.
    pub(super) has_row_names: bool,
    /// The number of fields in a row.
    pub(super) width: usize,
    /// The lines above the header, or above the first row.
    pub(super) skip_rows: u64,
    /// The first of the sample's rows that is data.
    pub(super) first_row: usize,
    /// A warning, if the guess about the header or a title is uncertain.
    pub(super) warning: Option<String>,
    /// A way out, if the rows do not fit the header.
    pub(super) advice: Option<String>,
}

/// What is known before a file is read.
pub(super) struct HeaderHints<'a> {
    pub(super) options: &'a IngestOptions,
    pub(super) delimiter: u8,
    pub(super) notation: &'a Notation,
    /// Whether an earlier file or cache had a header, which decides an ambiguous case.
    pub(super) had_header: Option<bool>,
    /// Whether that header lacked the first field's name.
    pub(super) had_row_names: bool,
    /// What the first file's header says, if this is a later one.
    pub(super) names: Option<&'a [String]>,
    /// Whether the file is `--labels`. There a row mistaken for a title is caught by the row count.
    pub(super) as_labels: bool,
}

/// A sample, with the table's width and numeric fields as inferred from its lower rows.
struct Detector<'a> {
    rows: &'a [Row],
    hints: &'a HeaderHints<'a>,
    width: usize,
    /// The width without the fields at the end that are always empty.
    least: usize,
    /// The fields that hold numbers.
    numeric: Vec<usize>,
}

/// Detects the preamble of a sample, which must not be empty.
pub(super) fn detect_preamble(
    file: &SourceFile,
    rows: &[Row],
    hints: &HeaderHints<'_>,
) -> Result<Preamble> {
    if begins_with_count(rows, hints) {
        let preamble = detect_preamble(file, &rows[1..], hints)?;
        return Ok(Preamble { first_row: preamble.first_row + 1, ..preamble });
    }
    let detector = Detector::new(rows, hints);
    let (header, mut warning) = detector.header();
    let Some(at) = header else {
        let first_row = detector.title_count();
        if let Some(title) = rows[..first_row]
            .last()
            .filter(|row| !row.has_hash() && row.named_delimiter().is_none())
        {
            if detector.could_be_decimals(title) {
                return Err(file.at().line(title.start.1).error(
                    "one name stands above rows such as 1,5; give --decimal , if each is one number, or --delimiter , if two",
                ));
            }
            let (line, text) = (title.start.1, preview(&title.text));
            warning = Some(format!(
                "line {line}, {text}, was passed over as a title; --skip-rows says how many lines to pass over"
            ));
        }
        let skip_rows = rows[first_row].start.1 - 1;
        let (names, has_row_names, width) = (None, false, detector.width);
        return Ok(Preamble {
            names,
            has_row_names,
            width,
            skip_rows,
            first_row,
            warning,
            advice: None,
        });
    };
    let row = &rows[at];
    let mut names = Vec::new();
    for cell in row.iter().take(row.cells().trimmed_len()) {
        let name =
            str::from_utf8(&cell).map_err(|_| file.at().line(row.start.1).error(NOT_UTF8))?;
        names.push(name.trim().to_owned());
    }
    // NumPy writes a header as a comment.
    if detector.is_hashed_header(row) {
        names.remove(0);
    } else if let Some(first) = names.first_mut()
        && let Some(name) = first.strip_prefix("# ")
    {
        *first = name.trim().into();
    }
    let is_short = detector.is_one_name_short(at);
    let is_told = hints.options.header == Some(true) || hints.had_row_names;
    let has_row_names = is_short && (is_told || detector.begin_with_row_names(&rows[at + 1..]));
    if has_row_names {
        names.insert(0, String::new());
        warning = (!is_told).then(|| {
            format!(
                "line {} has one name fewer than the rows have fields, so the first field was taken to name the rows; --header yes confirms that",
                row.start.1
            )
        });
    }
    let advice = (is_short && !has_row_names)
        .then(|| "if the header lacks only the first field's name, give --header yes".into());
    let width = if detector.fits(row) || has_row_names { detector.width } else { row.len() };
    Ok(Preamble {
        names: Some(names),
        has_row_names,
        width,
        skip_rows: row.start.1 - 1,
        first_row: at + 1,
        warning,
        advice,
    })
}

/// Whether a lone whole number stands above a header, as the number of rows does in CelebA's lists.
fn begins_with_count(rows: &[Row], hints: &HeaderHints<'_>) -> bool {
    let [count, header, _, ..] = rows else { return false };
    hints.options.skip_rows.is_none()
        && hints.options.header != Some(false)
        && count.is_count()
        && header.len() > 1
        && Detector::new(&rows[1..], hints).words_above_numbers() == Some(0)
}

impl<'a> Detector<'a> {
    fn new(rows: &'a [Row], hints: &'a HeaderHints<'a>) -> Self {
        let mut lower = uncommented(rows);
        let (width, _) = usual_width(&lower);
        lower.retain(|row| row.len() == width);
        let least = lower.iter().map(|row| row.cells().trimmed_len()).max().unwrap_or(0).max(1);
        let lower = &lower[(lower.len() / 2).max(lower.len().saturating_sub(30))..];
        let mut detector = Self { rows, hints, width, least, numeric: Vec::new() };
        let is_numeric = |&field: &usize| {
            let (numbers, words) = detector.count(lower.iter().map(|row| (*row, field)));
            numbers > 0 && numbers >= words
        };
        detector.numeric = (0..width).filter(is_numeric).collect();
        detector
    }

    /// How many of these cells are numbers, and how many are words.
    fn count<'r>(&self, cells: impl Iterator<Item = (&'r Row, usize)>) -> (usize, usize) {
        cells.fold((0, 0), |(numbers, words), (row, field)| {
            let cell = row.cells().get(field);
            match self.hints.notation.read(&cell) {
                Parsed::Missing => (numbers, words),
                Parsed::NotNumber if !Notation::could_be_number(&cell) => (numbers, words + 1),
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
        self.hints.delimiter == SPACES
            && row.len() == self.width + 1
            && *row.cells().get(0) == *b"#"
    }

    fn fits(&self, row: &Row) -> bool {
        row.fits(self.least, self.width) || self.is_hashed_header(row)
    }

    /// Whether a header has one field fewer than most rows, and no row has as few.
    fn is_one_name_short(&self, at: usize) -> bool {
        let (header, lower) = (&self.rows[at], &self.rows[at + 1..]);
        header.len() + 1 == self.width
            && self.least == self.width
            && !header.has_hash()
            && !lower.iter().any(|row| row.len() == header.len())
    }

    /// Whether the first cells all differ, and are words, are quoted, or count from 0 or 1.
    fn begin_with_row_names(&self, rows: &[Row]) -> bool {
        let (mut seen, firsts) = (HashSet::new(), rows.iter().map(|row| row.cells().get(0)));
        let is_name =
            |row: &Row| row.text.starts_with(b"\"") || self.count([(row, 0)].into_iter()) == (0, 1);
        let counts_from = |first: i128| {
            firsts.clone().zip(first..).all(|(cell, at)| Parsed::plain(&cell) == Parsed::Whole(at))
        };
        firsts.clone().all(|cell| seen.insert(cell))
            && (rows.iter().all(is_name) || counts_from(0) || counts_from(1))
    }

    /// Whether a row is a comment even though it has the table's width. `#DIV/0!` does not begin
    /// one.
    fn is_comment(&self, row: &Row) -> bool {
        let (numbers, words) = self.in_numeric_fields(row);
        row.has_hash() && words > 0 && (numbers == 0 || row.text.starts_with(b"# "))
    }

    /// Whether a row is a note or a lone phrase, and so is neither names nor values.
    fn is_title(&self, row: &Row) -> bool {
        let is_lone = row.cells().trimmed_len() == 1 && self.in_any_field(row) == (0, 1);
        let is_out_of_place = self.numeric.first() == Some(&0) && self.least > 2;
        let is_remark = row.text.starts_with(b"# ") && row.cells().trimmed_len() == 1;
        row.named_delimiter().is_some()
            || (row.has_hash() && !self.fits(row))
            || (is_lone && !self.fits(row))
            || (is_lone && self.least > 1 && (row.is_above_blank || is_out_of_place || is_remark))
            || (is_lone
                && self.least == 1
                && self.hints.as_labels
                && (is_remark || self.is_in_preamble(row)))
    }

    /// Whether a row is one of a few phrases above the only blank line, none of which recurs.
    fn is_in_preamble(&self, row: &Row) -> bool {
        const MOST: usize = 5;
        let is_phrase = |at| self.in_any_field(&self.rows[at]) == (0, 1) && !self.recurs(at, 1);
        self.rows.iter().take(MOST).position(|row| row.is_above_blank).is_some_and(|last| {
            row.start <= self.rows[last].start
                && !self.rows[last + 1..].iter().any(|row| row.is_above_blank)
                && (0..=last).all(is_phrase)
        })
    }

    /// How many of the first rows are titles. One row is always left.
    fn title_count(&self) -> usize {
        let above_last = &self.rows[..self.rows.len() - 1];
        let is_title = |row: &&Row| {
            self.hints.options.skip_rows.is_none() && (self.is_title(row) || self.is_comment(row))
        };
        above_last.iter().take_while(is_title).count()
    }

    /// The index of the header row, and a warning if the guess is uncertain.
    fn header(&self) -> (Option<usize>, Option<String>) {
        let (first, had_header) = (self.title_count(), self.hints.had_header);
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
        let (is_header, why) = match (self.hints.options.header, self.words_above_numbers()) {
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
            (None, None) if self.is_sequence_unlike_next(first) => {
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
        let cells = row.iter().take(row.cells().trimmed_len());
        let cells = cells.map(|cell| String::from_utf8_lossy(&cell).trim().to_lowercase());
        self.hints.names.is_some_and(|names| cells.eq(names.iter().map(|it| it.to_lowercase())))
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
        let reach = if self.hints.options.skip_rows.is_some() { 1 } else { self.rows.len() };
        let above = self.rows[..reach].iter().enumerate().take_while(|(_, row)| !is_data(row));
        let candidates = above.filter(|&(at, row)| {
            let (numbers, words) = self.in_numeric_fields(row);
            // A header of the wrong width is still a header: the rows then fail, and say why.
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

    /// Whether a text cell of this row recurs in the same field of `times` lower rows, as data
    /// would.
    fn recurs(&self, at: usize, times: usize) -> bool {
        let row = &self.rows[at];
        // Concatenated files repeat their header.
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

    /// Whether a row's numbers form a sequence, as numeric names do, and the next row's do not.
    fn is_sequence_unlike_next(&self, at: usize) -> bool {
        self.rows.get(at + 1).is_some_and(|next| {
            let mut both = self.sequences(&self.rows[at]).into_iter().zip(self.sequences(next));
            both.any(|(ours, theirs)| ours && !theirs)
        })
    }

    /// Whether a row's numbers count from 0 or a year, are years in order, or go in even steps.
    fn sequences(&self, row: &Row) -> [bool; 3] {
        const YEARS: RangeInclusive<i64> = 1800..=2100;
        let parsed = self.numeric.iter().map(|&field| Parsed::plain(&row.cells().get(field)));
        let whole = |parsed| match parsed {
            Parsed::Whole(whole) => i32::try_from(whole).ok().map(i64::from),
            _ => None,
        };
        let numbers = parsed.filter(|parsed| parsed.is_number()).map(whole);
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
            let parsed = self.hints.notation.read(&row.cells().get(field));
            parsed.is_number() && parsed.whole().is_none()
        };
        let lower = &self.rows[at..self.rows.len().min(at + 20)];
        let fields =
            self.numeric.iter().filter(|&&field| lower.iter().all(|row| is_fraction(row, field)));
        lower.len() >= 5 && fields.take(2).count() == 2
    }

    /// Whether `title` may be the name of a single field of numbers with decimal commas.
    fn could_be_decimals(&self, title: &Row) -> bool {
        let options = self.hints.options;
        let mut lower = self.rows.iter().filter(|row| row.start > title.start);
        (self.hints.delimiter, options.delimiter, options.decimal) == (b',', None, None)
            && !title.is_above_blank
            && lower.all(|row| Notation::could_be_number(&row.text))
    }
}
