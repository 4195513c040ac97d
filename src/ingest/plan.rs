//! From files to parts. The cuts depend on content and options alone, never on the machine.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Serialize;
use serde_json::json;

use super::labels::Spool;
use super::part::{Part, Shared, Task};
use super::provenance::Inputs;
use super::source::MAX_DEFAULT_SHARD_BYTES;
use super::survey::{Joined, Surveyed, survey};
use super::{categories, classes};
use crate::error::{Error, Result};
use crate::format::{Digest, StoreKind};
use crate::schema::Column;
use crate::source::join::LeftOut;
use crate::source::{
    Choices, FormatId, IngestOptions, Like, Recipe, SourceFile, Span, Survey, alike,
};
use crate::storage::Folder;
use crate::version::copy_vocabularies;

/// An ingest that is ready to be written.
pub(super) struct IngestPlan {
    /// That of the sources, which is not the recipe's if they name the files that are read.
    pub(super) format: FormatId,
    pub(super) shared: Arc<Shared>,
    pub(super) left_out: LeftOut,
    pub(super) parts: Vec<Part>,
    pub(super) choices: Choices,
    pub(super) warnings: Vec<String>,
    pub(super) companions: Vec<SourceFile>,
    pub(super) spool: Option<Spool>,
    /// What the spool was read from.
    pub(super) labels: Option<(Recipe, Vec<Span>)>,
}

impl IngestPlan {
    pub(super) fn new(
        cache: &Folder,
        inputs: &Inputs,
        options: &IngestOptions,
        like: &Like,
        store: StoreKind,
    ) -> Result<Self> {
        let Surveyed { source: data, recipe, mut survey, table, left_out } = survey(
            cache,
            inputs,
            options,
            &categories::as_surveyed(classes::as_surveyed(like), options),
        )?;
        let renumbering = classes::fix(&mut survey, options, like)?;
        if options.classes.is_none() && like.columns.is_empty() {
            survey.warnings.extend(classes::one_class_warning(&survey.columns));
        }
        Column::check_all(&survey.columns).map_err(|problem| data.files[0].at().error(problem))?;
        // Under `--files` the source's own fields are those of the joined table.
        let own = table.as_ref().filter(|_| options.files.is_some());
        let rows = own.map_or((&recipe, None), |it| (&it.recipe, Some(&it.spans[..])));
        let coding = categories::plan(&mut survey, &data, options, like, rows, cache)?;
        let (spool, spooled, origins, table_rows) = match table {
            Some(Joined { spool, recipe, spans, origins, rows }) => {
                (Some(spool), Some((recipe, spans)), origins, rows)
            }
            None => Default::default(),
        };
        let Survey { columns, spans, choices, mut warnings, mut companions, .. } = survey;
        warnings.extend(columns.iter().filter_map(alike::classes));
        warnings.extend(
            compare_columns(&columns, &like.columns).map_err(|error| data.with_source(error))?,
        );
        copy_vocabularies(&columns, cache)?;
        let requested = std::collections::HashSet::<&PathBuf>::from_iter(
            data.files.iter().map(|file| &file.path),
        );
        companions.extend(
            spans
                .iter()
                .map(|span| &span.file)
                .filter(|file| options.files.is_none() && !requested.contains(&file.path))
                .cloned(),
        );
        companions.dedup_by(|file, before| file.path == before.path);

        let shard_size = data.options.shard_size.unwrap_or(MAX_DEFAULT_SHARD_BYTES);
        let shared =
            Arc::new(Shared { recipe, columns, store, shard_size, origins, renumbering, coding });
        let part_bytes = match options.files {
            Some(_) => data.part_bytes_for(spans.iter().map(|span| span.bytes).sum()),
            None => data.part_bytes(),
        };
        let groups = group(spans, part_bytes);
        let parts = make_parts(cache.path(), &shared, spool.as_ref(), groups, &table_rows)?;
        let (format, labels) = (data.format, spooled);
        Ok(Self { format, shared, left_out, parts, choices, warnings, companions, spool, labels })
    }
}

/// Fails if a column differs from an earlier cache's of that name, and warns of new classes.
fn compare_columns(columns: &[Column], earlier: &[Column]) -> Result<Vec<String>> {
    let mut warnings = Vec::new();
    for column in columns {
        let Some(earlier) = earlier.iter().find(|earlier| earlier.name == column.name) else {
            continue;
        };
        let (known, new) = column.classes.split_at(earlier.classes.len().min(column.classes.len()));
        let classes = if known.is_empty() { column.classes.clone() } else { known.to_vec() };
        earlier.expect_same(&Column { classes, ..column.clone() })?;
        if let Some(first) = new.first() {
            let (name, count) = (&column.name, new.len());
            warnings.push(format!(
                "{name:?} has classes that the earlier cache lacks ({count}, such as {first:?}); \
                 they come last"
            ));
        }
    }
    Ok(warnings)
}

/// Groups small spans. The hash of a file's name can end a group, as well as the running
/// total, so that a change to one file leaves the groups far from it as they were.
fn group(spans: Vec<Span>, part_bytes: u64) -> Vec<Vec<Span>> {
    let mut groups: Vec<Vec<Span>> = Vec::new();
    let mut room = None;
    for span in spans {
        let left = room.and_then(|room: u64| room.checked_sub(span.bytes));
        let name = span.file.path.file_name().unwrap_or_default().as_encoded_bytes();
        let draw = u64::from_le_bytes(blake3::hash(name).as_bytes().as_chunks().0[0]);
        let ends_group = draw % part_bytes.saturating_mul(2) < span.bytes;
        room = left.or(part_bytes.checked_sub(span.bytes)).filter(|_| !ends_group);
        match groups.last_mut() {
            Some(group) if left.is_some() => group.push(span),
            _ => groups.push(vec![span]),
        }
    }
    groups
}

fn digest(value: &impl Serialize) -> Result<Digest> {
    Ok(Digest::of(&serde_json::to_vec(value).map_err(Error::usage)?))
}

fn make_parts(
    cache: &Path,
    shared: &Arc<Shared>,
    spool: Option<&Spool>,
    groups: Vec<Vec<Span>>,
    table_rows: &[u64],
) -> Result<Vec<Part>> {
    let common =
        digest(&json!([env!("CARGO_PKG_VERSION"), shared, spool.map(|spool| spool.digest)]))?;
    let labels = spool.map(|spool| Arc::new(spool.labels.clone()));
    let mut next_row = 0;
    let part = |spans: Vec<Span>| {
        let first_row = next_row;
        next_row += spans.iter().filter_map(|span| spool.and(span.rows)).sum::<u64>();
        let table_rows = table_rows.get(first_row as usize..next_row as usize).unwrap_or_default();
        let key = match table_rows {
            // Nothing says that an earlier run read the same bytes.
            _ if spans.iter().any(|it| it.file.is_undated()) => digest(&crate::random::unique())?,
            [] => digest(&(common, first_row, &spans))?,
            rows => digest(&(common, rows, &spans))?,
        };
        let task = Task { key, spans, first_row, table_rows: table_rows.into() };
        Ok(Part {
            cache: cache.into(),
            shared: shared.clone(),
            labels: labels.clone(),
            task,
            paging: Default::default(),
        })
    };
    groups.into_iter().map(part).collect()
}
