//! What only the values of a root can show: whether ragged columns can hold it, and its type.

use rayon::prelude::*;

use crate::error::Result;
use crate::source::table::{Chunk, Field, Flow, Holds, Table, Values};
use crate::source::{Request, Span};
use crate::value::nested::{Inference, Item};

/// Reads `fields` in all the spans, a few spans at a time. `visit` adds a chunk to its span's state,
/// and `merge` takes the states in order. Either may end the scan.
fn scan<State: Default + Send>(
    (table, request, spans): (&dyn Table, &Request<'_>, &[Span]),
    fields: &[Field],
    visit: impl Fn(&mut State, &Chunk<'_>) -> Flow + Sync,
    mut merge: impl FnMut(State) -> Flow,
) -> Result<()> {
    let of_span = |span: &Span| {
        let mut state = State::default();
        let mut take = |chunk: Chunk<'_>| request.advance(0).map(|()| visit(&mut state, &chunk));
        table.read(request.options, span, fields, &mut take).map(|()| state)
    };
    for spans in spans.chunks(rayon::current_num_threads() * 2) {
        for state in spans.par_iter().map(of_span).collect::<Vec<_>>() {
            if merge(state?).is_break() {
                return Ok(());
            }
        }
    }
    Ok(())
}

/// A search for the rows that ragged columns of one root's fields cannot hold.
pub(super) struct Misfits<'a> {
    pub(super) fields: &'a [Field],
    /// Whether a null among integers makes one.
    pub(super) nulls_count: bool,
    /// Whether a value that the table cannot give in its field's type makes one.
    pub(super) is_mixed: bool,
    /// Otherwise it ends at the first.
    pub(super) counts_all: bool,
}

impl Misfits<'_> {
    fn is_one(&self, field: &Field, values: &Values, row: usize) -> bool {
        if values.nulls().is_some_and(|nulls| nulls.is_null(row)) {
            return false;
        }
        let Ok(mut elements) = values.row(row, &field.lengths) else { return true };
        let nulls = values.missing.as_ref().filter(|_| self.nulls_count && field.holds_no_null());
        nulls.is_some_and(|nulls| elements.any(|at| nulls.is_null(at)))
    }

    /// How many it found, and in how many rows.
    pub(super) fn count(
        &self,
        table: &dyn Table,
        request: &Request<'_>,
        spans: &[Span],
    ) -> Result<[u64; 2]> {
        let add = |[misfits, rows]: &mut [u64; 2], found: [u64; 2]| {
            (*misfits, *rows) = (*misfits + found[0], *rows + found[1]);
            if self.counts_all || *misfits == 0 { Flow::Continue(()) } else { Flow::Break(()) }
        };
        let visit = |counts: &mut _, chunk: &Chunk<'_>| {
            let each = self.fields.iter().zip(&chunk.values);
            let is_one = |row| each.clone().any(|(field, values)| self.is_one(field, values, row));
            let mut found = Vec::from_iter((0..chunk.values[0].rows).map(is_one));
            for fault in &chunk.faults {
                found[fault.row] = self.is_mixed && fault.field.is_some();
            }
            add(counts, [found.iter().filter(|&&it| it).count() as u64, found.len() as u64])
        };
        let mut counts = [0; 2];
        scan((table, request, spans), self.fields, visit, |found| add(&mut counts, found))?;
        Ok(counts)
    }
}

/// Gives a type to each nested field whose table declares none.
pub(super) fn infer_types<'a>(
    table: &dyn Table,
    request: &Request<'_>,
    spans: &[Span],
    fields: impl Iterator<Item = &'a mut Field>,
) -> Result<()> {
    let pending =
        Vec::from_iter(fields.filter(|it| it.holds == Holds::Nested && it.nested.is_none()));
    if pending.is_empty() {
        return Ok(());
    }
    let wanted = Vec::from_iter(pending.iter().map(|field| Field::clone(field)));
    let mut all = Vec::from_iter(wanted.iter().map(|_| Inference::default()));
    let visit = |seen: &mut Vec<Inference>, chunk: &Chunk<'_>| {
        seen.resize_with(wanted.len(), Inference::default);
        for (seen, values) in seen.iter_mut().zip(&chunk.values) {
            (0..values.rows)
                .filter_map(|row| values.bytes(row))
                .for_each(|it| seen.add(Item::of_row(it)));
        }
        Flow::Continue(())
    };
    scan((table, request, spans), &wanted, visit, |later| {
        all.iter_mut().zip(later).for_each(|(all, later)| all.merge(later));
        Flow::Continue(())
    })?;
    for (field, seen) in pending.into_iter().zip(all) {
        field.nested =
            Some(seen.r#type().map_err(|why| request.files[0].at().field(&field.name).error(why))?);
    }
    Ok(())
}
