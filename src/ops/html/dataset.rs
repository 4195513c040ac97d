//! A dataset's first rows, with thumbnails and class names.

use std::io::ErrorKind;

use bytesize::ByteSize;

use super::cells;
use super::markup::{self, Align, NAME_WIDTH, cell, counted, faint, line, text, warning};
use crate::error::{Error, Result};
use crate::load::Dataset;
use crate::ops::sheet::{Thumbnail, Thumbnails};
use crate::progress;
use crate::schema::{Kind, SharedColumn};

const ROWS: u64 = 10;
const ROWS_WITH_PICTURES: u64 = 5;
const COLUMNS: usize = 20;
const PICTURE_COLUMNS: usize = 4;
const CLASSES: usize = 12;
const NOTES: usize = 3;
const TYPE_WIDTH: usize = 80;
const SENTENCE_WIDTH: usize = 400;
/// A picture or a nested row is read whole, or not at all if it is larger than this.
const MAX_CELL_BYTES: u64 = 32 << 20;

impl Dataset {
    /// A table of the first rows and columns for a notebook, with thumbnails and class names.
    ///
    /// It reads only the rows that it shows, and only the start of a long text or list. What cannot
    /// be read or decoded is noted in the table, so this fails only if it is interrupted.
    pub fn to_html(&self) -> Result<String> {
        let names = self.column_names();
        let view = self.select(&names[..names.len().min(COLUMNS)])?;
        let columns = view.column_names().iter().map(|name| view.shared_column(name));
        let columns = columns.collect::<Result<Vec<_>>>()?;
        let thumbnails = Thumbnails::new(&view, &columns, MAX_CELL_BYTES);
        let drawn = (0..columns.len()).filter(|&at| thumbnails.is_drawn(at));
        let drawn = Vec::from_iter(drawn.take(PICTURE_COLUMNS));
        let count = self.len().min(if drawn.is_empty() { ROWS } else { ROWS_WITH_PICTURES });

        let rows = Vec::from_iter(0..count);
        let mut reader = Reader { rows: &rows, notes: Vec::new(), is_unreachable: false };
        let mut header = cell("th", Align::Right, "");
        let mut body = Vec::from_iter(rows.iter().map(|row| cell("th", Align::Right, faint(row))));
        for (at, column) in columns.iter().enumerate() {
            let cells = if drawn.contains(&at) {
                reader.each(|row| Ok(vec![picture(&view, &thumbnails, at, row)?]))?
            } else {
                reader.together(|rows| words(&view, column, at, rows))?
            };
            let (align, headings) = headings(column, drawn.contains(&at));
            header.extend(headings.iter().map(|html| cell("th", align, html)));
            for (row, mut cells) in body.iter_mut().zip(cells) {
                cells.resize(headings.len(), String::new());
                row.extend(cells.iter().map(|html| cell("td", align, html)));
            }
        }

        let mut html = line(format!(
            "<b>Dataset</b> of {} and {} {}",
            counted(self.len(), "row", "rows"),
            counted(names.len() as u64, "column", "columns"),
            faint(format!("· {}", text(&self.place(), SENTENCE_WIDTH)))
        ));
        html += &markup::table(&header, body);
        html.extend(left_out(self.len() - count, &names[columns.len()..]));
        html.extend(columns.iter().copied().filter_map(classes));
        html.extend(reader.notes.iter().map(|note| line(warning(text(note, SENTENCE_WIDTH)))));
        Ok(markup::fragment(&html))
    }
}

/// What stands above a column, or above each of its fields.
fn headings(column: &SharedColumn, is_drawn: bool) -> (Align, Vec<String>) {
    let (bare, fields) = (&column.bare, if is_drawn { &[] } else { cells::fields(column) });
    let name = text(&bare.name, NAME_WIDTH);
    let kind = text(&bare.to_string(), TYPE_WIDTH);
    let has_numbers = bare.kind == Kind::Tensor && (bare.shape.is_empty() || !fields.is_empty());
    let align =
        if has_numbers && column.classes.is_empty() { Align::Right } else { Align::Wrapped };
    if fields.is_empty() {
        return (align, vec![format!("{name}<br>{}", faint(kind))]);
    }
    let heading = |(at, field): (usize, &String)| {
        format!("{}<br>{}", text(field, NAME_WIDTH), faint(format!("{name}[{at}]")))
    };
    let mut all = Vec::from_iter(fields.iter().enumerate().map(heading));
    if fields.len() < column.fields.len() {
        all.push(faint(format!("…<br>{kind}")));
    }
    (align, all)
}

/// One row of one column: a cell, or one for each field.
type Cells = Vec<String>;

/// Makes the cells of a column, and turns failures into notes.
struct Reader<'a> {
    rows: &'a [u64],
    notes: Vec<String>,
    /// Once the storage has failed nothing more is asked of it, since each try could time out.
    is_unreachable: bool,
}

impl Reader<'_> {
    fn attempt<T>(&mut self, read: impl FnOnce() -> Result<T>) -> Result<Option<T>> {
        progress::check()?;
        if self.is_unreachable {
            return Ok(None);
        }
        let error = match read() {
            Ok(cells) => return Ok(Some(cells)),
            Err(Error::Interrupted) => return Err(Error::Interrupted),
            Err(error) => error,
        };
        self.is_unreachable =
            matches!(&error, Error::Io { source, .. } if source.kind() != ErrorKind::NotFound);
        let note = error.to_string();
        if self.notes.len() < NOTES && !self.notes.contains(&note) {
            self.notes.push(note);
        }
        Ok(None)
    }

    fn each(&mut self, read: impl Fn(u64) -> Result<Cells>) -> Result<Vec<Cells>> {
        let rows = self.rows;
        let html = |&row: &u64| -> Result<Cells> {
            Ok(self.attempt(|| read(row))?.unwrap_or_else(|| vec![warning("unreadable")]))
        };
        rows.iter().map(html).collect()
    }

    /// Read one by one, each row could cost a Parquet row group. So that is left for a failure.
    fn together(&mut self, read: impl Fn(&[u64]) -> Result<Vec<Cells>>) -> Result<Vec<Cells>> {
        let rows = self.rows;
        if !rows.is_empty()
            && let Some(cells) = self.attempt(|| read(rows))?
        {
            return Ok(cells);
        }
        self.each(|row| Ok(read(&[row])?.concat()))
    }
}

fn too_large(bytes: u64) -> String {
    faint(format!("{}, too large to show", ByteSize(bytes)))
}

fn words(view: &Dataset, column: &SharedColumn, at: usize, rows: &[u64]) -> Result<Vec<Cells>> {
    let kind = column.bare.kind;
    let sizes = if kind == Kind::Nested { view.row_sizes(at, rows)? } else { vec![0; rows.len()] };
    let small = rows.iter().zip(&sizes).filter(|it| *it.1 <= MAX_CELL_BYTES).map(|it| *it.0);
    let (value, lengths) = view.preview(at, &Vec::from_iter(small), cells::elements(column))?;
    let mut read = lengths.into_iter().enumerate().map(|(slot, items)| match items {
        Some(items) => cells::cells(column, &value, slot, items),
        None => vec![faint("<i>null</i>")],
    });
    let html = |size: u64| match size {
        ..=MAX_CELL_BYTES => read.next().unwrap_or_default(),
        _ => vec![too_large(size)],
    };
    Ok(sizes.into_iter().map(html).collect())
}

fn picture(view: &Dataset, thumbnails: &Thumbnails<'_>, at: usize, row: u64) -> Result<String> {
    let bytes = view.row_sizes(at, &[row])?[0];
    if bytes > MAX_CELL_BYTES {
        return Ok(too_large(bytes));
    }
    let Some(Thumbnail { subtype, file, size, given, has_boxes }) = thumbnails.draw(at, row)?
    else {
        return Ok(faint("<i>null</i>"));
    };
    // The labels of boxes are legible only at the size at which they were drawn.
    let size = size.map(|side| if has_boxes { side } else { (side * 3).div_ceil(5) });
    let mut html = markup::image(subtype, &file, size, &format!("row {row}"));
    if view.shared_column(&view.column_names()[at])?.bare.image {
        html += &format!(" {}", faint(format!("{}×{}", given[0], given[1])));
    }
    Ok(html)
}

/// The first few of some names.
fn some_of(names: &[String]) -> String {
    let shown = names.iter().take(CLASSES).map(|name| text(name, NAME_WIDTH));
    Vec::from_iter(shown).join(", ") + if names.len() > CLASSES { ", …" } else { "" }
}

fn left_out(rows: u64, columns: &[String]) -> Option<String> {
    let rows = (rows > 0).then(|| counted(rows, "more row", "more rows"));
    let count = counted(columns.len() as u64, "more column", "more columns");
    let columns = (!columns.is_empty()).then(|| format!("{count}: {}", some_of(columns)));
    let parts = Vec::from_iter(rows.into_iter().chain(columns));
    (!parts.is_empty()).then(|| line(faint(parts.join(", and "))))
}

fn classes(column: &SharedColumn) -> Option<String> {
    let (name, count) = (text(&column.bare.name, NAME_WIDTH), column.classes.len() as u64);
    let has = faint(format!("has {}:", counted(count, "class", "classes")));
    (count > 0).then(|| line(format!("<b>{name}</b> {has} {}", some_of(&column.classes))))
}
