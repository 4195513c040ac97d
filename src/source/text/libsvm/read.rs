//! Reading LibSVM lines into a sparse column, labels and query ids.

use super::line::{Fault, Line, Scratch, WAY_OUT};
use crate::error::Result;
use crate::schema::{Column, Kind};
use crate::source::text::builder::Builder;
use crate::source::text::number::{Notation, Reading};
use crate::source::text::records::Text;
use crate::source::text::{shown, spans};
use crate::source::{Recipe, Sink, Span};

/// Labels may be missing in the ways that the numbers of a CSV may.
pub(super) static LABELS: Notation = Notation::new(b'.', false);

/// The settings are the index base. The columns are the features, then any `label` and `qid`.
pub(super) fn read(recipe: &Recipe, span: &Span, sink: &mut dyn Sink) -> Result<()> {
    let (base, columns, mut scratch) =
        (recipe.settings::<i32>()?, &recipe.columns, Scratch::default());
    let text = Text::open(&span.file, &recipe.options)?;
    spans::read(text, recipe, span, sink, |record, _, builders| {
        let Some(line) = Line::new(record.text, record.range.clone()) else { return Ok(false) };
        let mut add = || {
            let [features, others @ ..] = &mut *builders else { return Ok(()) };
            let count = line.add_features(recipe.options.sort_indices, &mut scratch, features)?;
            let qid = line.query_id()?;
            if let [_, qids] = others {
                qids.push(qid.map_or(Reading::Missing, |qid| Reading::Whole(qid.into())));
            }
            if let [labels, ..] = others {
                add_label(&line, record.bytes()[0].is_ascii_whitespace(), &columns[1], labels)?;
            }
            // Last, since the survey made no room for a line with any other fault.
            rebase(features.last_indices(count), base, columns[0].shape[0])
        };
        let at = || span.file.at().line(record.line);
        add().map(|()| true).map_err(|Fault { field, problem }| at().field(field).error(problem))
    })
}

fn fault(field: &str, problem: String) -> Fault {
    Fault { field: field.into(), problem }
}

fn add_label(
    line: &Line<'_>,
    is_indented: bool,
    column: &Column,
    to: &mut Builder,
) -> Result<(), Fault> {
    let mut push = |label: &[u8]| {
        let reading = LABELS.read(label);
        let is_gap = reading == Reading::Missing && column.kind == Kind::Ragged;
        Some(reading).filter(|_| !is_gap).and_then(|reading| to.push(reading)).ok_or_else(|| {
            let problem = if reading.is_number() {
                format!("does not fit {}", column.dtype)
            } else {
                "is not a number".into()
            };
            fault("label", format!("{} {problem}; {WAY_OUT}", shown(label)))
        })
    };
    match line.label {
        _ if column.kind == Kind::Ragged => line.labels().try_for_each(push),
        // Otherwise `label:weight` would pass for a feature.
        [] if !is_indented => Err(fault(
            "label",
            format!("the line begins with a feature or a weighted label; {WAY_OUT}"),
        )),
        label if label.contains(&b',') => Err(fault(
            "label",
            format!("{} is not one number, as the other labels are; {WAY_OUT}", shown(label)),
        )),
        label => push(label),
    }
}

/// Counts a row's rising indices from 0, and checks them against the width.
fn rebase(indices: &mut [i32], base: i32, width: usize) -> Result<(), Fault> {
    indices.iter_mut().for_each(|index| *index -= base);
    match (indices.first(), indices.last()) {
        (Some(-1), _) => Err(fault("0", "indices are counted from 1 here; give --index-base 0 to this and any cache that it is like".into())),
        (_, Some(&last)) if last as usize >= width => Err(fault(
            &(last + base).to_string(),
            format!(
                "the index is past the width of {width}, counted from {base}; give --width {} or more to this and any cache that it is like",
                last + 1
            ),
        )),
        _ => Ok(()),
    }
}
