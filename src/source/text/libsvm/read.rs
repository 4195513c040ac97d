//! Reading LibSVM lines into a sparse column, labels and query ids.

use super::line::{FIX_OR_SKIP, Line, LineError, Scratch};
use crate::error::Result;
use crate::schema::{Column, Kind};
use crate::source::text::builder::Builder;
use crate::source::text::number::{Notation, Parsed};
use crate::source::text::records::Text;
use crate::source::text::{preview, spans};
use crate::source::{Recipe, Sink, Span};

/// Labels may be missing in the ways that the numbers of a CSV may.
pub(super) static LABELS: Notation = Notation::new(b'.', false);

/// The settings are the index base, unless the span has its own. The columns are the features, then
/// any `label` and `qid`.
pub(super) fn read(recipe: &Recipe, span: &Span, sink: &mut dyn Sink) -> Result<()> {
    let base =
        span.detail["index_base"].as_u64().map_or(recipe.settings()?, |own| i32::from(own > 0));
    let (columns, mut scratch) = (&recipe.columns, Scratch::default());
    let text = Text::open(&span.file, &recipe.options)?;
    spans::read(text, recipe, span, spans::STEP_BYTES, sink, |record, _, builders| {
        let Some(line) = Line::new(record.text, record.range.clone()) else { return Ok(false) };
        let mut add = || {
            let [features, others @ ..] = &mut *builders else { return Ok(()) };
            let count = line.add_features(recipe.options.sort_indices, &mut scratch, features)?;
            let qid = line.query_id()?;
            if let [_, qids] = others {
                qids.push(qid.map_or(Parsed::Missing, |qid| Parsed::Whole(qid.into())));
            }
            if let [labels, ..] = others {
                add_label(&line, record.bytes()[0].is_ascii_whitespace(), &columns[1], labels)?;
            }
            // Checked last, since the survey's width ignores lines that have any other error.
            rebase(features.last_indices(count), base, columns[0].shape[0])
        };
        let at = || span.file.at().line(record.line);
        add()
            .map(|()| true)
            .map_err(|LineError { field, problem }| at().field(field).error(problem))
    })
}

fn line_error(field: &str, problem: String) -> LineError {
    LineError { field: field.into(), problem }
}

fn add_label(
    line: &Line<'_>,
    is_indented: bool,
    column: &Column,
    to: &mut Builder,
) -> Result<(), LineError> {
    let mut push = |label: &[u8]| {
        let parsed = LABELS.read(label);
        let is_gap = parsed == Parsed::Missing && column.kind == Kind::Ragged;
        Some(parsed).filter(|_| !is_gap).and_then(|parsed| to.push(parsed)).ok_or_else(|| {
            let problem = if parsed.is_number() {
                format!("does not fit {}", column.dtype)
            } else {
                "is not a number".into()
            };
            line_error("label", format!("{} {problem}; {FIX_OR_SKIP}", preview(label)))
        })
    };
    match line.label {
        _ if column.kind == Kind::Ragged => line.labels().try_for_each(push),
        // Otherwise `label:weight` would be read as a feature.
        [] if !is_indented => Err(line_error(
            "label",
            format!("the line begins with a feature or a weighted label; {FIX_OR_SKIP}"),
        )),
        label if label.contains(&b',') => Err(line_error(
            "label",
            format!("{} is not one number, as the other labels are; {FIX_OR_SKIP}", preview(label)),
        )),
        label => push(label),
    }
}

/// Makes a row's sorted indices zero-based, and checks them against the width.
fn rebase(indices: &mut [i32], base: i32, width: usize) -> Result<(), LineError> {
    indices.iter_mut().for_each(|index| *index -= base);
    match (indices.first(), indices.last()) {
        (Some(-1), _) => Err(line_error("0", "indices are counted from 1 here; give --index-base 0 to this and any cache that it is like".into())),
        (_, Some(&last)) if last as usize >= width => Err(line_error(
            &(last + base).to_string(),
            format!(
                "the index is past the width of {width}, counted from {base}; give --width {} or more to this and any cache that it is like",
                last + 1
            ),
        )),
        _ => Ok(()),
    }
}
