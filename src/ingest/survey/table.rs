//! `--labels`: a table that is joined to the source, by key or row for row.

use std::collections::HashSet;

use super::{Joined, Surveyed};
use crate::error::{Count, Error, Location, Result};
use crate::ingest::labels::{self, Origin, Spool};
use crate::ingest::source::Source;
use crate::schema::Column;
use crate::source::fields::Purpose;
use crate::source::join::{Keys, Pairing};
use crate::source::{FormatId, Like, SourceFile};
use crate::storage::Folder;

impl Surveyed {
    /// Joins `--labels`: by key where the source is images and the table has one, or row for row.
    pub(super) fn join_labels(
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
        let (mut keys, mut key_warning) = (None, None);
        if table.options.on.is_some() {
            keys = Some(Keys::read(table.format, &table.files, &table.options)?);
        } else if source.format == FormatId::Images {
            (keys, key_warning) = Keys::detect(
                table.format,
                &table.files,
                &table.options,
                &files,
                source.files.len(),
            )?;
        }
        if let Some(keys) = &keys {
            table.options.on = Some(keys.field.clone());
            table.options.header = table.options.header.or(keys.header);
            table.options.delimiter = table.options.delimiter.or(keys.delimiter);
        }
        if !has_fields {
            table.options.shape = table.options.label_shape.take();
            like.columns.retain(|column| column.name == "label");
        }
        let purpose = if has_fields { Purpose::Joined } else { Purpose::Rows };
        let noted = |error| with_notes(error, key_warning.as_slice());
        let (their_recipe, mut theirs) =
            table.survey(&like, !has_fields, purpose).map_err(noted)?;
        let spool = Spool::write(cache, &their_recipe, &theirs.spans, has_fields, progress)
            .map_err(noted)?;
        survey.warnings.extend(key_warning);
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
