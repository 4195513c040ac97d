//! Surveys a source with all that is joined to it: labels, boxes, masks, or the files that it names.

use std::collections::HashSet;
use std::path::Path;

use super::labels::{self, Origin, Spool};
use super::provenance::Inputs;
use super::source::Source;
use crate::error::{Count, Error, Location, Result};
use crate::schema::Column;
use crate::source::fields::Purpose;
use crate::source::join::{self, Annotations, Keys, LeftOut, NamedFiles, Pairing, Reference};
use crate::source::{
    FormatId, IngestOptions, Like, Recipe, SourceFile, Span, Survey, classes, survey_named_files,
};
use crate::storage::Folder;

/// A table whose rows wait in a spool for the rows that they are joined to.
pub(super) struct Joined {
    pub(super) spool: Spool,
    /// What the spool was read from.
    pub(super) recipe: Recipe,
    pub(super) spans: Vec<Span>,
    /// Where each column comes from. Empty if the table only gives `label`.
    pub(super) origins: Vec<Origin>,
    /// Its row for each span. Empty if it is joined row for row.
    pub(super) rows: Vec<u64>,
}

/// What an ingest will write.
pub(super) struct Surveyed {
    pub(super) source: Source,
    /// How the spans are read.
    pub(super) recipe: Recipe,
    /// With the columns of the cache.
    pub(super) survey: Survey,
    pub(super) table: Option<Joined>,
    pub(super) left_out: LeftOut,
}

pub(super) fn survey(
    cache: &Folder,
    inputs: &Inputs,
    options: &IngestOptions,
    like: &Like,
) -> Result<Surveyed> {
    let mut source = Source::new(&inputs.files, options)?;
    if options.files.is_some() {
        return of_named_files(cache, source, like);
    } else if let Some(field) = like.choices.get("files").filter(|_| source.format == FormatId::Csv)
    {
        return Err(Error::usage(format!(
            "the earlier cache stores the files that a field names; give --files {field} again"
        )));
    }
    let (mut annotations, mut held) = (Annotations::default(), Vec::new());
    if source.format == FormatId::Images {
        (annotations, held) = set_apart(&mut source, inputs)?;
    }
    let has_table = options.labels.is_some() && !annotations.has_boxes();
    let table = has_table.then(|| Source::labels(&inputs.label_files, &source)).transpose()?;
    if let Some(table) = &table {
        source.options = options.without_fields_of(&table.options);
    } else if annotations.has_boxes() {
        source.options.drop.retain(|name| name == "data");
        source.options.keep.retain(|name| name == "path");
        source.options.drop.push("label".into());
    }
    let (recipe, mut survey) = source.survey(like, false, Purpose::Rows)?;
    survey.warnings.extend(source.warnings(like, &survey.choices));
    if source.format == FormatId::Images && options.classes.is_none() {
        survey.warnings.extend(classes::empty_folder_warning(&source.files, &survey.columns));
    }
    let mut all = Surveyed { source, recipe, survey, table: None, left_out: LeftOut::default() };
    if let Some(table) = table {
        all.join_labels(cache, table, &held, like)?;
    }
    if annotations.has_boxes() && options.labels.is_some() {
        // This lets an append take only the images that are new.
        all.survey.choices.insert("labels".into(), serde_json::json!({"on": "file_name"}));
    }
    if all.source.format == FormatId::Images {
        all.annotate(&annotations, &held, options, like)?;
    }
    all.survey.warnings.append(&mut all.left_out.warnings);
    Ok(all)
}

/// Finds the annotations of a source of images, and takes them and the other files that options
/// name out of it. Also returns the images that an append has skipped.
fn set_apart<'a>(
    source: &mut Source,
    inputs: &'a Inputs,
) -> Result<(Annotations, Vec<&'a SourceFile>)> {
    let options = source.options.clone();
    let with_held = (!inputs.held.is_empty()).then(|| [&inputs.files[..], &inputs.held].concat());
    let listed = with_held.as_ref().unwrap_or(&inputs.files);
    let annotations = Annotations::find(listed, &inputs.label_files, &options)?;
    let companions = annotations.companions();
    // `--labels` may name the images' own folder.
    let tables = inputs.label_files.iter().filter(|file| !FormatId::Images.reader().wants(file));
    let used = companions.iter().chain(tables).map(|file| &*file.path);
    let used = HashSet::<&Path>::from_iter(used.chain(options.classes.as_deref()));
    let is_source = |file: &&SourceFile| !used.contains(&*file.path);
    if !used.is_empty() && !inputs.files.iter().all(|file| is_source(&file)) {
        let rest = Vec::from_iter(inputs.files.iter().filter(is_source).cloned());
        if rest.is_empty() {
            return Err(inputs.files[0]
                .at()
                .error("it is among the masks, as are all the sources"));
        }
        let chosen = Source::new(&rest, &options.clone().format(FormatId::Images.name()))?;
        (source.files, source.warnings) = (chosen.files, chosen.warnings);
    }
    if options.labels.is_none()
        && !annotations.has_boxes()
        && !options.drop.contains(&"label".into())
    {
        source.warnings.extend(join::hint(&inputs.files));
    }
    let held = inputs.held.iter().filter(is_source);
    Ok((annotations, held.filter(|file| FormatId::Images.reader().takes(file)).collect()))
}

impl Surveyed {
    /// Joins `--labels`: by key where the source is images and the table has one, or row for row.
    fn join_labels(
        &mut self,
        cache: &Folder,
        mut table: Source,
        held: &[&SourceFile],
        like: &Like,
    ) -> Result<()> {
        let Self { source, recipe, survey, left_out, .. } = self;
        let (progress, mut like) = (&source.options.progress, like.of_labels());
        let at = Location::file(source.options.labels.as_ref().unwrap_or(&table.files[0].path));
        let had_fields = like.choices.contains_key("columns");
        if had_fields && source.format == FormatId::Images && table.options.on.is_none() {
            table.options.on = like.choices.get("on").and_then(|on| Some(on.as_str()?.into()));
        }
        let has_fields =
            had_fields || (table.options.names_fields() && table.format != FormatId::Lst);
        // A shape packs several fields into the label, unless one of them is named as it.
        let has_fields =
            has_fields && (table.options.label_shape.is_none() || table.options.label.is_some());

        let files = Vec::from_iter(source.files.iter().chain(held.iter().copied()));
        let mut keys = None;
        if table.options.on.is_some() {
            keys = Some(Keys::read(table.format, &table.files, &table.options)?);
        } else if source.format == FormatId::Images {
            let warning;
            (keys, warning) = Keys::detect(
                table.format,
                &table.files,
                &table.options,
                &files,
                source.files.len(),
            )?;
            survey.warnings.extend(warning);
        }
        if let Some(keys) = &keys {
            table.options.on = Some(keys.field.clone());
            table.options.header = table.options.header.or(keys.lacks_header.then_some(false));
        }
        if !has_fields {
            table.options.shape = table.options.label_shape.take();
            like.columns.retain(|column| column.name == "label");
        }
        let purpose = if has_fields { Purpose::Joined } else { Purpose::Rows };
        let (their_recipe, mut theirs) = table.survey(&like, !has_fields, purpose)?;
        let spool = Spool::write(cache, &their_recipe, &theirs.spans, has_fields, progress)?;
        survey.warnings.append(&mut theirs.warnings);

        let mut rows = Vec::new();
        if let Some(keys) = &keys {
            let pairs =
                keys.pair(at, (&files, source.files.len()), source.options.on_error, left_out);
            let mut pairs = pairs.map_err(|error| with_notes(error, &survey.warnings))?.into_iter();
            survey.spans.retain(|_| match pairs.next() {
                Some(Pairing::Key(row)) => {
                    rows.push(row as u64);
                    true
                }
                _ => false,
            });
            theirs.choices.insert("on".into(), keys.field.clone().into());
        } else {
            labels::count_rows(recipe, &mut survey.spans, progress)?;
            let count: u64 = survey.spans.iter().filter_map(|span| span.rows).sum();
            if count != spool.rows {
                let others = if source.files.len() > 1 { " with the other sources" } else { "" };
                let error = at.error(format!(
                    "it has {}, but {}{others} has {}; --labels is joined row for row",
                    Count(spool.rows, "label"),
                    source.files[0].path.display(),
                    Count(count, "row")
                ));
                return Err(with_notes(error, &survey.warnings));
            } else if table.files.len() != source.files.len() {
                survey.warnings.extend(order_warning(&source.files));
            }
        }

        let own = survey.columns.iter().enumerate().filter(|(_, column)| column.name != "label");
        let mut origins = Vec::from_iter(own.map(|(at, _)| Origin::Source(at)));
        survey.columns.retain(|column| column.name != "label");
        let mut taken = HashSet::<_>::from_iter(survey.columns.iter().map(|it| it.name.clone()));
        taken.extend(source.options.masks.as_ref().map(|_| "mask".into()));
        for (at, column) in spool.columns.iter().enumerate() {
            let mut name = column.name.clone();
            while !taken.insert(name.clone()) {
                name += ".1";
            }
            survey.columns.push(Column { name, ..column.clone() });
            origins.push(Origin::Table(at));
        }
        if has_fields {
            let names = Vec::from_iter(spool.columns.iter().map(|it| it.name.clone()));
            theirs.choices.insert("columns".into(), names.into());
        } else {
            origins.clear();
        }
        if !theirs.choices.is_empty() {
            survey.choices.insert("labels".into(), theirs.choices.into());
        }
        survey.companions.extend(theirs.companions);
        self.table =
            Some(Joined { spool, recipe: their_recipe, spans: theirs.spans, origins, rows });
        Ok(())
    }

    /// Adds boxes and masks, and leaves out the images that lack them.
    fn annotate(
        &mut self,
        annotations: &Annotations,
        held: &[&SourceFile],
        options: &IngestOptions,
        like: &Like,
    ) -> Result<()> {
        let Self { source, recipe, survey, table, left_out } = self;
        // An image that the labels left out has been reported, so its mask should not be.
        let mut others = held.to_vec();
        if options.masks.is_some() && survey.spans.len() < source.files.len() {
            let joined = HashSet::<_>::from_iter(survey.spans.iter().map(|span| &span.file.path));
            others.extend(source.files.iter().filter(|file| !joined.contains(&file.path)));
        }
        let before = survey.columns.len();
        survey.settings = recipe.settings.clone();
        let stays = annotations.add_to(survey, &others, (options, like), left_out)?;
        if let Some(Joined { origins, rows, .. }) = table {
            let added = (recipe.columns.len()..).take(survey.columns.len() - before);
            origins.extend(
                added.filter(|_| !origins.is_empty()).map(Origin::Source).collect::<Vec<_>>(),
            );
            if stays.contains(&false) {
                let row = |at: usize| rows.get(at).copied().unwrap_or(at as u64);
                *rows = (0..stays.len()).filter(|&at| stays[at]).map(row).collect();
            }
        }
        recipe.columns.extend_from_slice(&survey.columns[before..]);
        let mut stays = stays.into_iter();
        survey.spans.retain(|_| stays.next() == Some(true));
        survey.companions.extend(annotations.companions());
        Ok(())
    }
}

/// `--files`: the files are the source of the rows, and the table is joined to them.
fn of_named_files(cache: &Folder, mut source: Source, like: &Like) -> Result<Surveyed> {
    let options = source.options.clone();
    let mut named = NamedFiles::find(source.format, &source.files, &options)?;
    if named.bytes_field.is_none() {
        let (decode, resize, exif) = (false, None, None);
        source.options =
            IngestOptions { decode, resize, exif, shape: None, layout: None, ..options.clone() };
    }
    let (table_recipe, mut survey) = source.survey(like, false, Purpose::Rows)?;
    survey.warnings.extend(source.warnings(like, &survey.choices));
    let spool = Spool::write(cache, &table_recipe, &survey.spans, true, &options.progress)?;

    let field = named.bytes_field.as_ref().unwrap_or(&named.field);
    let at = survey.columns.iter().position(|column| column.name == *field).ok_or_else(|| {
        Error::usage(format!(
            "--files stores its files in {field:?}, so that field cannot be dropped"
        ))
    })?;
    let (mut rows, mut files) = (Vec::new(), Vec::new());
    for (row, reference) in (0..).zip(&named.rows) {
        files.push(match reference {
            Reference::File(file) => (file, true),
            Reference::Inline(table) => (table, false),
            Reference::Bad => continue,
        });
        rows.push(row);
    }
    let mut own = survey_named_files(&files, &survey.columns[at], &options, like)?;
    survey.columns[at] = Column { name: field.clone(), ..own.columns[0].clone() };
    survey.choices.append(&mut own.choices);
    survey.choices.insert("files".into(), field.clone().into());
    survey.warnings.append(&mut named.left_out.warnings);
    survey.companions.extend(named.files().cloned());
    let origin = |column| if column == at { Origin::FileOr(column) } else { Origin::Table(column) };
    let origins = (0..survey.columns.len()).map(origin).collect();
    let spans = std::mem::replace(&mut survey.spans, own.spans);
    let (format, columns, settings) = (FormatId::Images, own.columns, own.settings);
    let recipe = Recipe { format, columns, settings, ..table_recipe.clone() };
    let table = Some(Joined { spool, recipe: table_recipe, spans, origins, rows });
    Ok(Surveyed { source, recipe, survey, table, left_out: named.left_out })
}

impl Like {
    /// What the joined table takes over.
    fn of_labels(&self) -> Self {
        let choices = self.choices.get("labels").and_then(|choices| choices.as_object().cloned());
        let choices = choices.unwrap_or_default();
        let names = choices.get("columns").and_then(|names| names.as_array());
        let is_theirs = |column: &&Column| {
            column.name == "label"
                || names.is_some_and(|names| names.iter().any(|it| *it == column.name))
        };
        let columns = self.columns.iter().filter(is_theirs).cloned().collect();
        Self { columns, choices, rules: self.rules }
    }
}

/// Adds the doubts about the files to an error that one of them may explain.
fn with_notes(error: Error, warnings: &[String]) -> Error {
    let Error::Source { at, problem } = error else { return error };
    at.error(problem + &String::from_iter(warnings.iter().map(|it| format!(". Note: {it}"))))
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
