//! From surveyed fields to columns.

use std::collections::BTreeSet;

use serde_json::json;

use super::read::{Run, Target};
use super::uses::{Field, Use};
use crate::error::Result;
use crate::schema::{Column, DType, Kind};
use crate::source::fields::choices;
use crate::source::shape::elements;
use crate::source::text::number::Notation;
use crate::source::text::tally::{Tally, Traits};
use crate::source::{Choices, Request, classes};

/// The columns, and how rows are read into them.
pub(super) struct Plan {
    pub(super) columns: Vec<Column>,
    pub(super) runs: Vec<Run>,
    /// The fields that a row must have. Any others were empty throughout.
    pub(super) least: usize,
    pub(super) choices: Choices,
    pub(super) warnings: Vec<String>,
}

impl Plan {
    /// `classes` has a set for each field. The sample's rows had `least` fields or more.
    pub(super) fn new(
        request: &Request<'_>,
        mut fields: Vec<Field>,
        classes: Vec<BTreeSet<String>>,
        least: usize,
    ) -> Result<Self> {
        let least = least.max(settle(request, &mut fields));
        let (columns, runs, warnings) =
            (Vec::from_iter(packed_column(request, &fields)?), Vec::new(), Vec::new());
        let mut plan = Self { columns, runs, least, choices: Choices::new(), warnings };
        let mut own = Vec::from_iter(fields.iter().zip(classes).enumerate());
        own.sort_by_key(|(_, (field, _))| !field.role.label);
        for (at, (field, classes)) in own {
            plan.add(request, at, field, classes);
        }
        plan.runs.sort_by_key(|run| run.fields.start);
        if plan.columns.is_empty() {
            return Err(request.files[0].at().error("every field is dropped or empty"));
        }
        if !request.as_labels {
            plan.record(&fields);
            plan.warnings.extend(doubt_about_packing(request, &fields));
            plan.warnings.extend(doubt_about_truths(request, &fields));
        }
        Ok(plan)
    }

    fn add(&mut self, request: &Request<'_>, at: usize, field: &Field, classes: BTreeSet<String>) {
        let (name, earlier) = (&field.column, request.like_column(&field.column));
        let scalar =
            |dtype| Column::tensor(name, earlier.map_or(dtype, |column| column.dtype), &[]);
        let text = || (Column::new(name, Kind::Text, DType::U8, &[]), Target::Text);
        let (mut column, target) = match field.used {
            Use::Dropped | Use::Undecided => return,
            Use::Packed => {
                return match self.runs.last_mut() {
                    Some(run) if (run.target, run.fields.end) == (Target::Packed, at) => {
                        run.fields.end += 1
                    }
                    _ => self.runs.push(Run {
                        fields: at..at + 1,
                        column: 0,
                        target: Target::Packed,
                    }),
                };
            }
            Use::NumericLabel => {
                (scalar(field.tally.traits.label(request.options.dtype)), Target::Number)
            }
            Use::Kept if !field.is_watched => (scalar(DType::F64), Target::Number),
            Use::Kept => {
                field.tally.exact_type().map_or_else(text, |dtype| (scalar(dtype), Target::Number))
            }
            Use::Text => text(),
            Use::Classes => {
                if let Some(class) =
                    classes.iter().find(|class| Notation::is_usual_marker(class.as_bytes()))
                {
                    let field = &field.name;
                    self.warnings.push(format!("{class:?} is a class of the field {field:?}; if it marks a missing value, name it with --na"));
                }
                (classes::column(name, classes, earlier), Target::Class)
            }
        };
        let Tally { numbers, words, dressed, .. } = field.tally;
        let is_unasked =
            target == Target::Text || (target == Target::Class && !field.role.categorical);
        if is_unasked
            && earlier.is_none()
            && words > 0
            && (numbers + dressed) * 4 >= numbers + words
        {
            let field = &field.name;
            self.warnings.push(format!(
                "the field {field:?} was read as text, though some of it looks like numbers; for numbers, remove any units and signs, and name its words with --na"
            ));
        }
        if request.as_labels {
            column.shape = request
                .options
                .shape
                .clone()
                .or(earlier.map(|it| it.shape.clone()))
                .unwrap_or_default();
            column.shape.retain(|&size| size == 1);
        }
        self.runs.push(Run { fields: at..at + 1, column: self.columns.len(), target });
        self.columns.push(column);
    }

    fn record(&mut self, fields: &[Field]) {
        let names = |is: &dyn Fn(&Field) -> bool| {
            Vec::from_iter(fields.iter().filter(|it| is(it)).map(|it| &it.name))
        };
        self.choices.extend(choices(fields.iter().map(|field| (&field.name, field.role))));
        for (option, names) in [
            ("keep", names(&|field| matches!(field.used, Use::Kept | Use::Text))),
            ("categorical", names(&|field| field.used == Use::Classes && !field.role.label)),
            ("empty_fields", names(&|field| field.used == Use::Dropped && !field.role.drop)),
        ] {
            self.choices.extend((!names.is_empty()).then(|| (option.into(), json!(names))));
        }
    }
}

/// Decides the undecided fields, and says how many fields reach to the last that holds anything.
///
/// Nameless empty fields at either end of the rows come from stray delimiters, and are dropped
/// unless the shape counts them.
fn settle(request: &Request<'_>, fields: &mut [Field]) -> usize {
    let is_stray =
        |field: &&Field| field.used == Use::Undecided && !field.is_named && field.tally.is_empty();
    let end = fields.len() - fields.iter().rev().take_while(is_stray).count();
    let start = fields[..end].iter().take_while(is_stray).count();
    for field in fields.iter_mut().filter(|field| field.used == Use::Undecided) {
        field.used = if field.tally.is_text() { Use::Text } else { Use::Packed };
    }
    let packed = fields.iter().filter(|field| field.used == Use::Packed).count();
    let shape =
        request.options.shape.as_ref().or(request.like_column("data").map(|data| &data.shape));
    if shape.is_none_or(|shape| elements(shape) != packed) {
        (0..start).chain(end..fields.len()).for_each(|at| fields[at].used = Use::Dropped);
    }
    fields[..end].iter().rposition(|field| field.used != Use::Dropped).map_or(0, |last| last + 1)
}

/// The tensor of the numeric fields, if there are any.
fn packed_column(request: &Request<'_>, fields: &[Field]) -> Result<Option<Column>> {
    let (options, name) = (request.options, if request.as_labels { "label" } else { "data" });
    let packed = Vec::from_iter(fields.iter().filter(|field| field.used == Use::Packed));
    if packed.is_empty() && (request.as_labels || options.shape.is_none()) {
        return Ok(None);
    }
    let (earlier, own) = (request.like_column(name), vec![packed.len()]);
    let shape = options.shape.as_ref().or(earlier.map(|column| &column.shape)).unwrap_or(&own);
    if elements(shape) != packed.len() {
        let (whose, advice) = match (&options.shape, request.as_labels) {
            (Some(_), true) => ("--label-shape", ""),
            (None, true) => ("the earlier cache's shape", ""),
            (Some(_), false) => ("--shape", "; name any others with --label, --keep or --drop"),
            (None, false) => {
                ("the earlier cache's shape", "; name any others with --label, --keep or --drop")
            }
        };
        let (found, needed) = (packed.len(), elements(shape));
        let problem = format!(
            "its rows have {found} numeric fields, but {whose} {shape:?} holds {needed}{advice}"
        );
        return Err(request.files[0].at().error(problem));
    }
    let dtype = options.dtype.or(earlier.map(|column| column.dtype)).unwrap_or_else(|| {
        let traits = packed.iter().fold(Traits::default(), |all, field| all | field.tally.traits);
        match packed.iter().any(|field| field.tally.markers + field.tally.empties > 0) {
            _ if !request.as_labels => DType::F32,
            true => traits.float(None),
            false => traits.label(None),
        }
    });
    let names = Vec::from_iter(packed.iter().map(|field| field.name.clone()));
    let names = match earlier.map(|column| &column.fields) {
        Some(theirs) if !theirs.is_empty() && fields.iter().any(|field| field.is_named) => {
            let is_same = theirs
                .iter()
                .map(|it| it.to_lowercase())
                .eq(names.iter().map(|it| it.to_lowercase()));
            if is_same { theirs.clone() } else { names }
        }
        Some(theirs) if theirs.len() == names.len() => theirs.clone(),
        None if fields.iter().any(|field| field.is_named) => names,
        _ => Vec::new(),
    };
    let layout = options.layout.or(earlier.and_then(|column| column.layout));
    Ok(Some(Column { fields: names, layout, ..Column::tensor(name, dtype, shape) }))
}

/// A warning if fields of `true` and `false`, as pandas writes dummies, are not among the features.
fn doubt_about_truths(request: &Request<'_>, fields: &[Field]) -> Option<String> {
    let mut found = fields.iter().filter(|Field { used, tally, column, .. }| {
        *used == Use::Text
            && tally.truths > 0
            && tally.truths == tally.words
            && request.like_column(column).is_none()
    });
    let name = &found.next()?.name;
    let others = match found.count() {
        0 => String::new(),
        more => format!(" and {more} more"),
    };
    Some(format!(
        "true and false were read as text, in the field {name:?}{others}; write 1 and 0 to have them in data, or give --categorical for ids"
    ))
}

/// A warning if a field that is packed with the features seems to be none. One is enough.
fn doubt_about_packing(request: &Request<'_>, fields: &[Field]) -> Option<String> {
    let options = request.options;
    let has_label = options.labels.is_some() || fields.iter().any(|field| field.role.label);
    let mut packed = fields.iter().enumerate().filter(|(_, field)| field.used == Use::Packed);
    packed.find_map(|(at, field @ Field { name, .. })| {
        let advice = if field.is_watched && field.tally.is_empty() {
            format!("it has no values, so is NaN throughout; --drop {at} leaves it out")
        } else if !has_label && name.eq_ignore_ascii_case("label") {
            format!("give --label {at} if it is the label")
        } else if at == 0 && !field.is_named && fields.get(1)?.is_named {
            "give --drop 0 if it only numbers the rows".into()
        } else {
            return None;
        };
        Some(format!("the field {name:?} was packed into data; {advice}"))
    })
}
