//! Surveys a source with all that is joined to it: labels, boxes, masks, or the files that it names.

mod files;
mod table;

use std::collections::HashSet;
use std::path::Path;

use super::labels::{Origin, Spool};
use super::provenance::Inputs;
use super::source::Source;
use crate::error::{Error, Result};
use crate::source::fields::Purpose;
use crate::source::join::{self, Annotations, LeftOut};
use crate::source::{FormatId, IngestOptions, Like, Recipe, SourceFile, Span, Survey, classes};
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
    // A survey of images opens none.
    let surveyed = source.files.iter().filter(|_| source.format != FormatId::Images);
    crate::storage::will_read(surveyed.chain(&inputs.label_files).map(|file| &*file.path));
    if options.files.is_some() {
        return files::survey(cache, source, like);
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
    let had_boxes = like.columns.iter().any(|it| matches!(&it.name[..], "boxes" | "box_labels"));
    if options.append
        && !like.columns.is_empty()
        && !had_boxes
        && annotations.has_boxes()
        && options.labels.is_none()
    {
        return Err(Error::usage(
            "these images have YOLO's boxes, and the cache has none; leave them out with --drop label, \
             or ingest every source without --append",
        ));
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
                .error("it is among the masks, as are all the sources; if they share a folder, give --masks a \
                 pattern, such as 'FOLDER/*_mask.png'"));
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
