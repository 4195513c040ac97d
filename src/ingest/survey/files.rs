//! `--files`: the files are the source of the rows, and the table that names them is joined to them.

use super::{Joined, Surveyed};
use crate::error::{Error, Result};
use crate::ingest::labels::{Origin, Spool};
use crate::ingest::source::Source;
use crate::schema::Column;
use crate::source::fields::Purpose;
use crate::source::join::{NamedFiles, Reference};
use crate::source::{FormatId, IngestOptions, Like, Recipe, survey_named_files};
use crate::storage::Folder;

pub(super) fn survey(cache: &Folder, mut source: Source, like: &Like) -> Result<Surveyed> {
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
