//! Another cache as a source, to change its store or its shards, or to join several.

use std::collections::BTreeSet;

use super::fields::Purpose;
use super::{BATCH_BYTES, Format, Probe, Recipe, Request, Sink, SourceFile, Span, Survey};
use super::{classes, fields};
use crate::error::{Error, Result};
use crate::load::Dataset;
use crate::schema::{Column, DType, Kind};
use crate::table::OpenOptions;
use crate::value::Value;
use crate::value::arrow::{Parts, record_batch};

/// Ingest sizes its parts by the files that it lists, and of a cache it lists only the index. So by
/// default a large cache is cut into this many spans, of at most this size.
const SPANS: u64 = 32;
const MAX_SPAN_BYTES: u64 = 224 << 20;

pub(super) struct Cache;

fn open(index: &SourceFile) -> Result<Dataset> {
    if let Some(pinned) = &index.pinned {
        return pinned.verifying();
    }
    let folder = index.path.parent().filter(|_| index.name() == "rowmap.index");
    let folder = folder.ok_or_else(|| index.at().error("a cache is a folder; give its path"))?;
    // Rows are read once and in order, so few decoded ones are worth keeping.
    Dataset::current(folder, &OpenOptions::default().cache_size(4 * BATCH_BYTES as u64))
}

/// The columns of a cache that are ingested.
fn chosen(cache: &Dataset, request: &Request<'_>) -> Result<Vec<String>> {
    let names = Vec::from_iter(cache.columns().iter().map(|column| column.name.clone()));
    if request.as_labels && names.len() > 1 {
        return Ok(vec![cache.column("label")?.name.clone()]);
    }
    let mut roles = fields::roles(&names, request.options)?;
    fields::prepare_join(request, &names, &mut roles, |_| false)?;
    for (column, role) in cache.columns().iter().zip(&mut roles) {
        role.drop |= request.purpose == Purpose::Keys && column.kind == Kind::Bytes;
    }
    Ok(names.into_iter().zip(roles).filter(|(_, role)| !role.drop).map(|(name, _)| name).collect())
}

/// Whether a column's ids can be changed to stand for the same names in another list.
fn is_renumbered(column: &Column) -> bool {
    !column.classes.is_empty()
        && column.dtype == DType::I64
        && matches!(column.kind, Kind::Tensor | Kind::Ragged)
}

/// The column that holds the rows of all these, which have one name.
fn join(all: &[&Column], like: Option<&Column>, files: &[SourceFile]) -> Result<Column> {
    let mut joined = Column { nullable: false, ..all[0].clone() };
    if all.iter().all(|column| is_renumbered(column)) {
        let found = BTreeSet::from_iter(all.iter().flat_map(|it| it.classes.iter().cloned()));
        joined.classes = classes::column("", found, like.or(Some(all[0]))).classes;
    }
    for (&column, file) in all.iter().zip(files) {
        let classes = if is_renumbered(column) { &joined.classes } else { &column.classes };
        let same = joined.expect_same(&Column { classes: classes.clone(), ..column.clone() });
        same.map_err(|problem| file.at().error(problem))?;
        joined.widen_to(column);
    }
    like.into_iter().for_each(|like| joined.widen_to(like));
    Ok(joined)
}

/// Replaces each id by its entry in `ids`. Null rows, and numbers that name no class, stay.
fn renumber(value: &mut Value, nulls: Option<&[bool]>, column: &Column, ids: &[i64]) {
    let (tensor, nulls) = match value {
        Value::Tensor(tensor) => (tensor, nulls),
        Value::Ragged(ragged) => (&mut ragged.values, None),
        _ => return,
    };
    for (row, items) in
        tensor.buffer.cast_mut::<i64>().chunks_mut(column.item_elements()).enumerate()
    {
        if !nulls.is_some_and(|nulls| nulls[row]) {
            items.iter_mut().for_each(|id| *id = *ids.get(*id as usize).unwrap_or(id));
        }
    }
}

impl Format for Cache {
    fn options(&self) -> &'static [&'static str] {
        &["drop"]
    }

    fn recognises(&self, probe: &Probe) -> bool {
        probe.name == "rowmap.index"
    }

    fn survey(&self, request: &Request<'_>) -> Result<Survey> {
        let (mut caches, mut spans, mut names) = (Vec::new(), Vec::new(), Vec::new());
        for file in request.files {
            let cache = open(file)?;
            let theirs = chosen(&cache, request)?;
            if caches.is_empty() {
                names.clone_from(&theirs);
            } else if BTreeSet::from_iter(&theirs) != BTreeSet::from_iter(&names) {
                let problem = format!("it has the columns {theirs:?}, but the first has {names:?}");
                return Err(file.at().error(problem));
            }
            let cache = cache.select(&names)?;
            let (rows, row_bytes) = (cache.len(), cache.row_bytes());
            let least = match request.options.shard_size {
                Some(_) => 0,
                None => ((rows as f64 * row_bytes) as u64 / SPANS).min(MAX_SPAN_BYTES),
            };
            let step = ((request.span_bytes.max(least) as f64 / row_bytes) as u64).max(1);
            spans.extend((0..rows).step_by(step as usize).map(|start| {
                let count = step.min(rows - start);
                let (range, bytes) = (start..start + count, (count as f64 * row_bytes) as u64);
                Span { range, bytes, rows: Some(count), ..Span::whole(file) }
            }));
            caches.push(cache);
            request.advance(file.size)?;
        }
        let column = |(at, name): (usize, &String)| {
            let name = if request.as_labels { "label" } else { name };
            let all = Vec::from_iter(caches.iter().map(|cache| &cache.columns()[at]));
            let joined = join(&all, request.like_column(name), request.files)?;
            match &request.options.shape {
                Some(shape) if *shape != joined.shape => {
                    Err(Error::mismatch("the labels' shape", format!("{shape:?}"), joined))
                }
                _ => Ok(Column { name: name.into(), ..joined }),
            }
        };
        let columns = names.iter().enumerate().map(column).collect::<Result<_>>()?;
        Ok(Survey { columns, spans, settings: names.into(), ..Survey::default() })
    }

    fn read(&self, recipe: &Recipe, span: &Span, sink: &mut dyn Sink) -> Result<()> {
        let names: Vec<String> = recipe.settings()?;
        let rows = open(&span.file)?.select(&names)?.subset(span.range.clone())?;
        let new_ids = |(from, to): (&Column, &Column)| {
            let ids = (!to.classes.starts_with(&from.classes)).then(|| classes::ids(to))?;
            from.classes.iter().map(|class| ids.get(&class[..]).copied()).collect()
        };
        let ids: Vec<Option<Vec<i64>>> =
            rows.columns().iter().zip(&recipe.columns).map(new_ids).collect();
        for segment in rows.segments(BATCH_BYTES as u64)? {
            let values = rows.slice(segment.clone())?.into_values();
            let parts = values.enumerate().map(|(at, (mut value, nulls))| {
                if let Some(ids) = &ids[at] {
                    renumber(&mut value, nulls.as_deref(), &recipe.columns[at], ids);
                }
                Parts::from_value(value, nulls.as_deref())
            });
            sink.rows(record_batch(&recipe.columns, parts)?)?;
            sink.reached(segment.end as f64 / rows.len() as f64)?;
        }
        Ok(())
    }
}
