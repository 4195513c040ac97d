//! Detects the delimiter and the decimal mark.

use super::sample::{Row, SampleSize, sample, uncommented, usual_width};
use crate::error::{Error, Result};
use crate::source::text::cells::SPACES;
use crate::source::text::number::{Notation, Parsed};
use crate::source::text::preview;
use crate::source::text::records::Text;
use crate::source::{IngestOptions, Request};

/// Each candidate delimiter, and the bias added to its score: Hive's byte 1, tabs and semicolons
/// are rare inside values, and spaces are common.
const DELIMITERS: [(u8, f64); 6] =
    [(1, 0.4), (b'\t', 0.3), (b';', 0.2), (b',', 0.0), (b'|', -0.05), (SPACES, -0.45)];

pub(super) fn delimiter(text: Text<'_>, start: (u64, u64), options: &IngestOptions) -> Result<u8> {
    let is_usable = |byte: &u8| {
        (byte.is_ascii_graphic() && *byte != b'"') || matches!(byte, 1..=9 | 0x1c..=b' ')
    };
    if let Some(given) = options.delimiter {
        return u8::try_from(given).ok().filter(is_usable).ok_or_else(|| {
            Error::usage(format!("--delimiter must be an ASCII character other than a quote or a line end, not {given:?}"))
        });
    }
    let has_decimal_commas = options.decimal == Some(',');
    let mut best = (f64::MIN, if has_decimal_commas { b';' } else { b',' });
    for (delimiter, bias) in DELIMITERS {
        // Errors are ignored here. One that matters recurs with the delimiter that is chosen.
        let rows = sample(text, start, delimiter, SampleSize::SMALL).unwrap_or_default();
        if let Some(named) = rows.first().and_then(Row::named_delimiter).filter(is_usable) {
            return Ok(named);
        }
        if delimiter == b',' && has_decimal_commas && !rows.iter().any(|row| row.has_quotes) {
            continue;
        }
        if let Some(score) =
            score(&uncommented(&rows), delimiter).filter(|score| score + bias > best.0)
        {
            best = (score + bias, delimiter);
        }
    }
    Ok(best.1)
}

/// How much like a table the rows are when split at `delimiter`, if they could be one at all.
fn score(rows: &[&Row], delimiter: u8) -> Option<f64> {
    let split = Vec::from_iter(rows.iter().copied().filter(|row| row.len() > 1));
    let (width, count) = usual_width(&split);
    if split.is_empty() || split.len() * 2 < rows.len() {
        return None;
    }
    let (mut cells, mut numbers, mut rows_with_others) = (0, 0, 0);
    for row in &split {
        let mut has_other = false;
        for cell in row.iter().take(200).filter(|cell| !cell.is_empty()) {
            let is_number = Notation::could_be_number(&cell);
            (cells, numbers) = (cells + 1, numbers + usize::from(is_number));
            has_other |= !is_number && cell.iter().any(|byte| b",;|".contains(byte));
        }
        rows_with_others += usize::from(has_other);
    }
    let (evenness, numeric) =
        (count as f64 / rows.len() as f64, numbers as f64 / cells.max(1) as f64);
    let is_prose =
        numbers == 0 || (evenness < 0.8 && numeric < 0.5) || rows_with_others * 2 > split.len();
    let top_fits = f64::from(u8::from(rows[0].len() == width));
    (delimiter != SPACES || !is_prose).then_some(2.0 * evenness + numeric + top_fits / 2.0)
}

/// Detects how the sampled rows write numbers. The decimal mark is a point unless they imply a
/// comma.
pub(super) fn notation(rows: &[Row], request: &Request<'_>) -> Result<Notation> {
    let (options, earlier) = (request.options, &request.like.choices);
    let mark = match options.decimal {
        Some('.') => b'.',
        Some(',') => b',',
        Some(other) => {
            return Err(Error::usage(format!(
                "--decimal must be a point or a comma, not {other:?}"
            )));
        }
        None => {
            let cells = || rows.iter().flat_map(Row::iter);
            let showing = |mark| {
                cells().filter(move |cell| {
                    cell.contains(&mark) && Notation::implied_mark(cell) == Some(mark)
                })
            };
            let (commas, had_commas) =
                (showing(b',').count(), earlier.get("decimal").is_some_and(|it| it == ","));
            let points = showing(b'.').take(commas + 1).count();
            if commas > points || (commas == points && had_commas) { b',' } else { b'.' }
        }
    };
    let markers =
        options.na.clone().or_else(|| serde_json::from_value(earlier.get("na")?.clone()).ok());
    Ok(Notation::new(mark, options.decimal.is_some()).with_markers(markers))
}

/// A warning if every point in the rows' numbers could equally be a thousands separator.
pub(super) fn ambiguous_point_warning(rows: &[&Row]) -> Option<String> {
    let cells = rows.iter().flat_map(|row| row.iter());
    let mut pointed = cells.filter(|it| it.contains(&b'.') && Parsed::plain(it).is_number());
    let first = pointed.next().filter(|cell| Notation::implied_mark(cell).is_none())?;
    pointed.all(|cell| Notation::implied_mark(&cell).is_none()).then(|| {
        format!(
            "{} was read with a decimal point; give --decimal , if points separate thousands, or --decimal . to say that they do not",
            preview(&first)
        )
    })
}
