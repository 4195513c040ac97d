//! From files to parts. The cuts depend on content and options alone, never on the machine.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Serialize;
use serde_json::json;

use super::labels::{self, Spool};
use super::part::{Part, Shared, Task};
use crate::error::{Count, Error, Location, Result};
use crate::format::{Digest, StoreKind};
use crate::schema::Column;
use crate::source::{
    self, Choices, FormatId, IngestOptions, Like, Recipe, Request, SourceFile, Span, Survey, alike,
    paths,
};
use crate::storage::Folder;

const MAX_DEFAULT_SHARD_BYTES: u64 = 256 << 20;
const MIN_DEFAULT_PART_BYTES: u64 = 16 << 20;
/// By default a source is cut into about this many parts, so that one large file uses every core.
const PARTS: u64 = 32;

/// Files of a known format.
pub(super) struct Source {
    format: FormatId,
    files: Vec<SourceFile>,
    options: IngestOptions,
    warning: Option<String>,
}

impl Source {
    /// Recognises the files' format, and refuses options that it has no use for.
    pub(super) fn new(listed: &[SourceFile], options: &IngestOptions) -> Result<Self> {
        let (format, files, warning) = source::choose(listed, options)?;
        let applies = |name: &str| {
            IngestOptions::GENERAL.contains(&name) || format.reader().options().contains(&name)
        };
        if let Some(name) = options.given().keys().find(|name| !applies(name)) {
            let (flag, path) = (name.replace('_', "-"), files[0].path.display());
            return Err(Error::usage(format!(
                "--{flag} does not apply to {path}, which is read as {}",
                format.name()
            )));
        }
        Ok(Self { format, files, options: options.clone(), warning })
    }

    /// The source that `--labels` names. It shares the options that say how text is written.
    pub(super) fn labels(listed: &[SourceFile], of: &IngestOptions) -> Result<Self> {
        let options = IngestOptions {
            on_error: of.on_error,
            progress: of.progress.clone(),
            ..IngestOptions::default()
        };
        let mut source = Self::new(listed, &options)?;
        source.options.shape.clone_from(&of.label_shape);
        source.options.encoding.clone_from(&of.encoding);
        source.options.na.clone_from(&of.na);
        source.options.header = of.header;
        source.options.index_base = of.index_base;
        source.options.sort_indices = of.sort_indices;
        Ok(source)
    }

    /// The size that parts aim at. It leaves room in a shard for labels and offsets.
    fn part_bytes(&self) -> u64 {
        let total: u64 = self.files.iter().map(|file| file.size).sum();
        match self.options.shard_size {
            Some(size) => size - size / 8,
            None => (total / PARTS)
                .next_power_of_two()
                .clamp(MIN_DEFAULT_PART_BYTES, MAX_DEFAULT_SHARD_BYTES / 8 * 7),
        }
    }

    /// Makes a mismatch with an earlier cache say which source it is in.
    fn with_source(&self, error: Error) -> Error {
        let Error::Mismatch { what, expected, actual } = error else { return error };
        let flag = if self.options.append { "--append" } else { "--like" };
        let path = self.files[0].path.display();
        Error::mismatch(format!("{path} does not suit {flag}: {what}"), expected, actual)
    }

    /// Warnings that apply to every format, given the `choices` that its survey made.
    fn warnings(&self, like: &Like, choices: &Choices) -> Vec<String> {
        let mut warnings = Vec::new();
        // The path of an image names its class, which may well be `train`.
        if self.format != FormatId::Images {
            warnings.extend(paths::mixed_splits_warning(&self.files));
        }
        let lacks_transpose =
            like.choices.contains_key("transpose") && !choices.contains_key("transpose");
        if lacks_transpose && self.format != FormatId::Cache {
            warnings.push(
                "the earlier cache was made with --transpose, which needs IDX or .npy rows of two \
                 axes or more; other rows were taken as they are"
                    .into(),
            );
        }
        warnings
    }

    fn survey(&self, like: &Like, as_labels: bool) -> Result<(Recipe, Survey)> {
        let Self { format, files, options, warning } = self;
        options.progress.begin("surveying", files.iter().map(|file| file.size).sum());
        let survey = format.reader().survey(&Request {
            files,
            options,
            like,
            as_labels,
            span_bytes: self.part_bytes(),
        });
        // A span's file is checked once it has been read, and any other now.
        let spanned = survey.iter().flat_map(|survey| &survey.spans).map(|span| &span.file.path);
        let spanned = std::collections::HashSet::<_>::from_iter(spanned);
        let unread = files.iter().filter(|file| !spanned.contains(&file.path));
        if !matches!(survey, Err(Error::Interrupted)) {
            unread
                .chain(survey.iter().flat_map(|it| &it.companions))
                .try_for_each(SourceFile::check_unchanged)?;
        }
        let mut survey = survey?;
        Column::check_all(&survey.columns).map_err(|problem| files[0].at().error(problem))?;
        survey.warnings.extend(warning.clone());
        // These do not change what a span's rows are, so a part stays valid when they differ.
        let options = IngestOptions { like: None, append: false, format: None, ..options.clone() };
        let options = IngestOptions { pinned_labels: None, pinned_like: None, ..options };
        let (columns, settings) = (survey.columns.clone(), survey.settings.take());
        Ok((Recipe { format: *format, options, columns, settings, rules: like.rules }, survey))
    }
}

/// An ingest that is ready to be written.
pub(super) struct IngestPlan {
    pub(super) shared: Arc<Shared>,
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
        data: &Source,
        labels: Option<&Source>,
        like: &Like,
        store: StoreKind,
    ) -> Result<Self> {
        let progress = &data.options.progress;
        let (recipe, mut survey) = data.survey(like, false)?;
        survey.warnings.extend(data.warnings(like, &survey.choices));
        let (mut spool, mut spooled) = (None, None);
        if let Some(labels) = labels {
            let (their_recipe, theirs) = labels.survey(&like.of_labels(), true)?;
            let read = Spool::write(cache, &their_recipe, &theirs.spans, progress)?;
            labels::count_rows(&recipe, &mut survey.spans, progress)?;
            let rows: u64 = survey.spans.iter().filter_map(|span| span.rows).sum();
            if rows != read.rows {
                let (path, count) = (data.files[0].path.display(), read.rows);
                let warnings = survey.warnings.iter().chain(&theirs.warnings);
                let warnings =
                    String::from_iter(warnings.map(|warning| format!(". Note: {warning}")));
                let others = if data.files.len() > 1 { " with the other sources" } else { "" };
                let problem = format!(
                    "it has {count}, but {path}{others} has {rows}; --labels is joined row for row{warnings}",
                    count = Count(count, "label"),
                    rows = Count(rows, "row")
                );
                return Err(Location::file(
                    data.options.labels.as_ref().unwrap_or(&labels.files[0].path),
                )
                .error(problem));
            }
            survey.columns.retain(|column| column.name != "label");
            survey.columns.push(read.column.clone());
            if !theirs.choices.is_empty() {
                survey.choices.insert("labels".into(), theirs.choices.into());
            }
            survey.warnings.extend(theirs.warnings);
            if labels.files.len() != data.files.len() {
                survey.warnings.extend(order_warning(&data.files));
            }
            survey.companions.extend(theirs.companions);
            (spool, spooled) = (Some(read), Some((their_recipe, theirs.spans)));
        }
        let Survey { columns, spans, choices, mut warnings, mut companions, .. } = survey;
        warnings.extend(columns.iter().filter_map(alike::classes));
        warnings.extend(
            compare_columns(&columns, &like.columns).map_err(|error| data.with_source(error))?,
        );
        let requested = std::collections::HashSet::<&PathBuf>::from_iter(
            data.files.iter().map(|file| &file.path),
        );
        companions.extend(
            spans
                .iter()
                .map(|span| &span.file)
                .filter(|file| !requested.contains(&file.path))
                .cloned(),
        );
        companions.dedup_by(|file, before| file.path == before.path);

        let shard_size = data.options.shard_size.unwrap_or(MAX_DEFAULT_SHARD_BYTES);
        let shared = Arc::new(Shared { recipe, columns, store, shard_size });
        let parts =
            make_parts(cache.path(), &shared, spool.as_ref(), group(spans, data.part_bytes()))?;
        Ok(Self { shared, parts, choices, warnings, companions, spool, labels: spooled })
    }
}

impl Like {
    fn of_labels(&self) -> Self {
        let choices = self.choices.get("labels").and_then(|choices| choices.as_object().cloned());
        let columns =
            self.columns.iter().filter(|column| column.name == "label").cloned().collect();
        Self { columns, choices: choices.unwrap_or_default(), rules: self.rules }
    }
}

/// A warning if files that are joined to labels are numbered, and are not in their numbers' order.
fn order_warning(files: &[SourceFile]) -> Option<String> {
    let numbered = |file: &SourceFile| {
        let stem = file.path.with_extension("").to_string_lossy().into_owned();
        let end = stem.rfind(|c: char| c.is_ascii_digit())? + 1;
        let before = stem[..end].trim_end_matches(|c: char| c.is_ascii_digit());
        Some((before.to_owned(), stem[before.len()..end].parse::<u64>().ok()?))
    };
    files.windows(2).find_map(|pair| {
        let (first, second) = (numbered(&pair[0])?, numbered(&pair[1])?);
        (first.0 == second.0 && first.1 > second.1).then(|| {
            format!(
                "{:?} is read before {:?}, and --labels is joined in that order; if the labels \
                 follow the numbers, pad them with zeros, or list the files as {{0..N}}",
                pair[0].name(),
                pair[1].name()
            )
        })
    })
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
) -> Result<Vec<Part>> {
    let common =
        digest(&json!([env!("CARGO_PKG_VERSION"), shared, spool.map(|spool| spool.digest)]))?;
    let labels = spool.map(|spool| Arc::new(spool.labels.clone()));
    let mut next_row = 0;
    let part = |spans: Vec<Span>| {
        let first_row = next_row;
        next_row += spans.iter().filter_map(|span| spool.and(span.rows)).sum::<u64>();
        let task = Task { key: digest(&(common, first_row, &spans))?, spans, first_row };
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
