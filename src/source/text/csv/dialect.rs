//! Chooses the delimiter, the quoting and the decimal mark.

use super::sample::{Row, SampleSize, sample, uncommented, usual_width};
use crate::error::{Error, Result};
use crate::source::text::cells::SPACES;
use crate::source::text::delimiter::Dialect;
use crate::source::text::number::{Notation, Parsed};
use crate::source::text::preview;
use crate::source::text::records::Text;
use crate::source::{Quote, Request};

/// Each candidate delimiter, and the bias added to its score: Hive's byte 1, tabs and semicolons
/// are rare inside values, and spaces are common.
const DELIMITERS: [(u8, f64); 6] =
    [(1, 0.4), (b'\t', 0.3), (b';', 0.2), (b',', 0.0), (b'|', -0.05), (SPACES, -0.45)];
const MAX_DELIMITER_BYTES: usize = 32;

/// The dialect that the options name. An earlier cache, and then the first rows, say the rest.
pub(super) fn choose<'a>(
    text: Text<'a>,
    start: (u64, u64),
    request: &Request<'a>,
) -> Result<Dialect<'a>> {
    let (options, earlier) = (request.options, &request.like.choices);
    let has_quoting = options.quote.map_or(!earlier.contains_key("quote"), |it| it != Quote::None);
    let short = |delimiter| Dialect { delimiter, long_delimiter: None, has_quoting };
    let is_usable = |byte: &u8| {
        (byte.is_ascii_graphic() && *byte != b'"') || matches!(byte, 1..=9 | 0x1c..=b' ')
    };
    let is_found = |dialect| {
        let rows = sample(text, start, dialect, SampleSize::SMALL)?;
        Ok::<_, Error>(rows.is_empty() || rows.iter().any(|row| row.len() > 1))
    };
    let refusal = |given: &str| {
        Error::usage(format!(
            "--delimiter must be 1 to {MAX_DELIMITER_BYTES} bytes with no quote or line end, not {given:?}"
        ))
    };
    match (options.delimiter, options.long_delimiter.as_deref()) {
        (Some(_), Some(_)) => {
            return Err(Error::usage("give delimiter or long_delimiter, not both"));
        }
        (Some(given), None) if !given.is_ascii() => {
            return Err(Error::usage(format!("{given:?} is not ASCII; give it as long_delimiter")));
        }
        (Some(given), None) => {
            let byte = u8::try_from(given).ok().filter(is_usable);
            return byte.map(short).ok_or_else(|| refusal(&given.to_string()));
        }
        (None, Some(given)) => {
            if !(1..=MAX_DELIMITER_BYTES).contains(&given.len())
                || given.contains(['"', '\r', '\n'])
            {
                return Err(refusal(given));
            }
            let dialect = Dialect::long(given, has_quoting);
            return is_found(dialect)?.then_some(dialect).ok_or_else(|| {
                Error::usage(format!(
                    "--delimiter {given:?} is not in the first rows of {}; give the characters themselves and not a pattern, \"tab\", or \"space\" for any run of blanks",
                    text.file.path.display()
                ))
            });
        }
        (None, None) => {}
    }
    if let Some(long) =
        earlier.get("delimiter").and_then(|it| it.as_str()).filter(|it| it.len() > 1)
        && is_found(Dialect::long(long, has_quoting))?
    {
        return Ok(Dialect::long(long, has_quoting));
    }
    let has_decimal_commas = options.decimal == Some(',');
    let mut best = (f64::MIN, if has_decimal_commas { b';' } else { b',' });
    for (delimiter, bias) in DELIMITERS {
        // Errors are ignored here. One that matters recurs with the delimiter that is chosen.
        let rows = sample(text, start, short(delimiter), SampleSize::SMALL).unwrap_or_default();
        if let Some(named) = rows.first().and_then(Row::named_delimiter).filter(is_usable) {
            return Ok(short(named));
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
    Ok(short(best.1))
}

/// How much like a table the rows are when split at `delimiter`, if they could be one at all.
fn score(rows: &[&Row], delimiter: u8) -> Option<f64> {
    let is_names =
        |row: &Row| row.len() > 1 && !row.iter().any(|it| Notation::could_be_number(&it));
    let rows = match rows {
        [count, header, _, _, ..] if count.is_count() && is_names(header) => &rows[1..],
        _ => rows,
    };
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
