//! What a survey can learn only from a table's values. It reads no field that it need not.

use std::collections::{BTreeSet, HashSet};

use rayon::prelude::*;

use super::field::{Field, Holds};
use super::values::Values;
use super::{Flow, Table};
use crate::decode;
use crate::error::Result;
use crate::source::classes::MAX_CLASSES;
use crate::source::{Request, Span};

/// Bytes are taken for images if this many of the first values are.
const SAMPLED_IMAGES: usize = 16;

fn is_unsettled(field: &Field) -> bool {
    match field.holds {
        Holds::Bytes => !field.about.image,
        _ => field.lengths.iter().skip(1).any(Option::is_none),
    }
}

/// Takes from these rows what the field lacks. False if they do not tell.
fn learn(field: &mut Field, values: &Values) -> bool {
    if field.holds == Holds::Bytes {
        let found =
            (0..values.rows).filter_map(|row| values.bytes(row)).filter(|it| !it.is_empty());
        let sample = Vec::from_iter(found.take(SAMPLED_IMAGES));
        // Half is enough, so that a few failed downloads do not hide what the field is.
        let images = sample.iter().filter(|bytes| decode::is_image(bytes)).count();
        field.about.image = images > 0 && images * 2 >= sample.len();
        return !sample.is_empty();
    }
    let mut lists = 0..values.rows;
    for (depth, (level, length)) in values.levels.iter().zip(&mut field.lengths).enumerate() {
        let lengths = lists.clone().map(|list| level.inside(list..list + 1).len());
        *length = length.or_else(|| lengths.take_while(|_| depth > 0).find(|&length| length > 0));
        lists = level.inside(lists);
    }
    !is_unsettled(field)
}

/// Finds the lengths of inner lists, and which bytes are images, from the first rows that have any.
pub(super) fn settle<'a>(
    table: &dyn Table,
    request: &Request<'_>,
    spans: &[Span],
    fields: impl Iterator<Item = &'a mut Field>,
) -> Result<()> {
    let mut open = Vec::from_iter(fields.filter(|field| is_unsettled(field)));
    for span in spans {
        if open.is_empty() {
            break;
        }
        let wanted = Vec::from_iter(open.iter().map(|field| Field::clone(field)));
        let mut settled = vec![false; open.len()];
        table.read(request.options, span, &wanted, &mut |chunk| {
            for ((field, values), settled) in open.iter_mut().zip(&chunk.values).zip(&mut settled) {
                *settled = *settled || learn(field, values);
            }
            request.advance(0)?;
            Ok(if settled.contains(&false) { Flow::Continue(()) } else { Flow::Break(()) })
        })?;
        let mut settled = settled.into_iter();
        open.retain(|_| settled.next() == Some(false));
    }
    Ok(())
}

/// The distinct values of each field.
pub(super) fn classes(
    table: &dyn Table,
    request: &Request<'_>,
    spans: &[Span],
    fields: &[Field],
) -> Result<Vec<BTreeSet<String>>> {
    let none = || vec![HashSet::<String>::new(); fields.len()];
    let within_limit = |found: &[HashSet<String>]| {
        let crowded = found.iter().position(|names| names.len() > MAX_CLASSES);
        let problem =
            format!("it has more than {MAX_CLASSES} distinct values, too many for classes");
        crowded
            .map_or(Ok(()), |at| Err(request.files[0].at().field(&fields[at].name).error(problem)))
    };
    let of_span = |span: &Span| {
        let (mut found, mut spelt) = (none(), String::new());
        table.read(request.options, span, fields, &mut |chunk| {
            let bad: HashSet<_> = chunk.faults.iter().map(|fault| fault.row).collect();
            for (names, values) in found.iter_mut().zip(&chunk.values) {
                for row in (0..values.rows).filter(|row| !bad.contains(row)) {
                    let name = values.class(row, &mut spelt).and_then(|it| str::from_utf8(it).ok());
                    if let Some(name) = name.filter(|&name| !names.contains(name)) {
                        names.insert(name.into());
                    }
                }
            }
            within_limit(&found).and_then(|()| request.advance(0)).map(Flow::Continue)
        })?;
        Ok(found)
    };
    let mut all = none();
    if !fields.is_empty() {
        // A few spans at a time, which bounds memory and keeps the first error first.
        for spans in spans.chunks(rayon::current_num_threads() * 2) {
            for found in spans.par_iter().map(of_span).collect::<Vec<Result<_>>>() {
                all.iter_mut().zip(found?).for_each(|(all, names)| all.extend(names));
                within_limit(&all)?;
            }
        }
    }
    Ok(all.into_iter().map(BTreeSet::from_iter).collect())
}
