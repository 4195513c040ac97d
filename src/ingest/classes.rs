//! `--classes`: gives the classes that a survey found the ids that a file of names fixes.

use std::collections::{HashMap, HashSet};

use arrow_array::RecordBatch;
use serde::{Deserialize, Serialize};

use crate::error::{Count, Error, Location, Result};
use crate::schema::{Column, DType, Kind};
use crate::source::{IngestOptions, Like, SourceFile, Survey, classes, join};
use crate::value::arrow::Parts;

/// The choice that names a column whose source had ids, which were only given names.
const NAMED_IDS: &str = "named_ids";

/// What becomes of one column's ids on their way into a shard. Negative ones mark rows with no
/// class, and stay.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Renumbering {
    column: usize,
    /// The new id for each. If it is empty, ids are only checked to have names.
    ids: Vec<i64>,
}

/// An earlier cache as its survey made it, so that ids which were given names are read as ids again.
pub(super) fn as_surveyed(like: &Like) -> Like {
    let mut like = like.clone();
    let named = like.choices.get(NAMED_IDS);
    for column in like.columns.iter_mut().filter(|it| named.is_some_and(|name| *name == it.name)) {
        column.classes.clear();
    }
    like
}

/// The column that `--classes` is about: the label, unless `names` fit only another.
fn target(columns: &[Column], names: &HashSet<&String>) -> Result<usize> {
    let named = |name: &str| columns.iter().position(|column| column.name == name);
    let label = named("box_labels").or(named("label"));
    let mut candidates = label.into_iter().chain(0..columns.len());
    let has_classes = |&at: &usize| !columns[at].classes.is_empty();
    let fits = |&at: &usize| columns[at].classes.iter().all(|name| names.contains(name));
    let fitting = candidates.clone().filter(has_classes).find(fits);
    let at = fitting.or(label).or_else(|| candidates.find(has_classes)).ok_or_else(|| {
        Error::usage(
            "--classes names the classes of the label, and there is none; give --label or --labels",
        )
    })?;
    match &columns[at] {
        Column { dtype: DType::I64, kind: Kind::Tensor | Kind::Ragged, .. } => Ok(at),
        column => Err(Error::usage(format!(
            "--classes needs a label of names or of i64 ids, and {:?} is {column}; for a field of a \
             table, give --label and --categorical",
            column.name
        ))),
    }
}

/// Sets the classes from `--classes`, or as an earlier cache named its ids.
pub(super) fn fix(
    survey: &mut Survey,
    options: &IngestOptions,
    like: &Like,
) -> Result<Option<Renumbering>> {
    let (at, names) = if let Some(path) = &options.classes {
        let file = SourceFile::stat(path)?;
        let names = join::class_names(&file, options)?;
        let at = target(&survey.columns, &names.iter().collect())?;
        file.check_unchanged()?;
        check(&file, &survey.columns[at], &names)?;
        survey.companions.push(file);
        (at, names)
    } else {
        let is_named =
            |it: &&Column| like.choices.get(NAMED_IDS).is_some_and(|name| *name == it.name);
        let Some(earlier) = like.columns.iter().find(is_named) else { return Ok(None) };
        let has_ids = |it: &Column| it.name == earlier.name && it.dtype == DType::I64;
        let Some(at) = survey.columns.iter().position(has_ids) else { return Ok(None) };
        let found = survey.columns[at].classes.iter().cloned().collect();
        (at, classes::column("", found, Some(earlier)).classes)
    };
    let column = &mut survey.columns[at];
    let new_ids: HashMap<&String, i64> = names.iter().zip(0..).collect();
    let ids = Vec::from_iter(column.classes.iter().map(|name| new_ids[name]));
    if ids.is_empty() {
        survey.choices.insert(NAMED_IDS.into(), column.name.clone().into());
    }
    column.classes = names;
    Ok(Some(Renumbering { column: at, ids }))
}

/// Fails unless `names` has all of a column's classes, or can name its ids.
fn check(file: &SourceFile, column: &Column, names: &[String]) -> Result<()> {
    let known = HashSet::<_>::from_iter(names);
    let absent = Vec::from_iter(column.classes.iter().filter(|name| !known.contains(name)));
    let numbers: Option<Vec<i64>> = names.iter().map(|name| name.parse().ok()).collect();
    if !absent.is_empty() {
        return Err(file.at().error(format!(
            "it lacks {} of {:?}, such as {:?}; add a line for each",
            Count(absent.len(), "class"),
            column.name,
            &absent[..absent.len().min(3)]
        )));
    } else if column.classes.is_empty()
        && numbers.is_some_and(|it| !it.into_iter().eq(0..names.len() as i64))
    {
        return Err(file.at().error(
            "its names are numbers, and the labels are read as ids; to read them as these names, give \
             --categorical for the label's field",
        ));
    }
    Ok(())
}

impl Renumbering {
    /// A batch that has these `columns` but for their classes, from the source `at`.
    pub(super) fn apply(
        &self,
        batch: &RecordBatch,
        columns: &[Column],
        at: &Location,
    ) -> Result<RecordBatch> {
        let (column, mut arrays) = (&columns[self.column], batch.columns().to_vec());
        let parts = Parts::from_array(column, &arrays[self.column]);
        let nulls = parts.nulls.as_ref().filter(|_| column.kind == Kind::Tensor);
        let renumber = |(element, &id): (usize, &i64)| {
            match usize::try_from(id) {
            _ if nulls.is_some_and(|it| it.is_null(element / column.item_elements())) => Ok(id),
            Ok(old) if old < self.ids.len() => Ok(self.ids[old]),
            Ok(old) if old >= column.classes.len() || !self.ids.is_empty() => Err(at.clone().error(format!(
                "it has the id {id} in {:?}, but the classes end at {}; give --classes a line for each id from 0",
                column.name,
                column.classes.len() - 1
            ))),
            _ => Ok(id),
        }
        };
        let ids = parts.values.typed_data::<i64>().iter().enumerate().map(renumber);
        let values = ids.collect::<Result<Vec<i64>>>()?.into();
        arrays[self.column] = Parts { values, ..parts }.into_array(column)?;
        RecordBatch::try_new(batch.schema(), arrays).map_err(Error::usage)
    }
}

/// A warning if every row has the same class.
pub(super) fn one_class_warning(columns: &[Column]) -> Option<String> {
    let [only] = &columns.iter().find(|column| column.name == "label")?.classes[..] else {
        return None;
    };
    let only = format!("{only:.100}");
    Some(format!(
        "there is only one class, {only:?}, so every label is 0; if the labels are in a file, give it \
         to --labels, and if there are other classes, list them all in --classes"
    ))
}
