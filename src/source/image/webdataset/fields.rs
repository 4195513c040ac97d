//! Which fields the samples have, and the columns that those become.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::samples::{MAX_FIELDS, MAX_WORD_BYTES, SAMPLE_NAMING, Sample};
use crate::error::{Error, Result};
use crate::schema::{Column, DType, Kind};
use crate::source::image::storing::image_column;
use crate::source::image::{is_image_extension, text_column};
use crate::source::{Request, Survey, classes, fields};

/// The column of the samples' keys, named as WebDataset names it.
pub(super) const KEY: &str = "__key__";
/// The extensions that WebDataset reads as whole numbers.
const NUMBERS: &[&str] = &["cls", "cls2", "class", "count", "index", "inx", "id"];
const LABELS: [&str; 2] = ["cls", "label"];
const TEXTS: &[&str] = &["txt", "text", "caption", "transcript", "json", "jsn", "xml", "csv"];

fn extension(field: &str) -> &str {
    field.rsplit('.').next().unwrap_or(field)
}

/// Whether a field is only an image's extension, as `jpg` is and `seg.png` is not.
fn is_plain_image(field: &str) -> bool {
    is_image_extension(field) || ["img", "image"].contains(&field)
}

/// Whether a survey needs this field's content.
pub(super) fn may_be_number(field: &str, label: Option<&str>) -> bool {
    NUMBERS.contains(&extension(field)) || is_label(field, label)
}

fn is_label(field: &str, label: Option<&str>) -> bool {
    LABELS.iter().copied().chain(label).any(|label| label.eq_ignore_ascii_case(field))
}

/// The field that is asked for as the label, now or by the earlier cache.
pub(super) fn label_field<'a>(request: &Request<'a>) -> Option<&'a str> {
    request.options.label.as_deref().or(request
        .like
        .choices
        .get("label")
        .and_then(|it| it.as_str()))
}

/// A member's content as one word or phrase.
pub(super) fn word(content: &[u8]) -> Option<&str> {
    let text = str::from_utf8(content).ok().filter(|_| content.len() <= MAX_WORD_BYTES)?;
    Some(text.trim_start_matches('\u{feff}').trim()).filter(|word| !word.is_empty())
}

/// Counts of one field's values.
#[derive(Default)]
struct Field {
    count: u64,
    /// How many are whole numbers, and how many are other numbers.
    whole: u64,
    decimal: u64,
    /// Its other values, if it may be the label.
    words: BTreeSet<String>,
    /// The name of its first member.
    example: String,
}

impl Field {
    /// The majority decides, so that a word among numbers is an error, and so is the reverse.
    fn is_numeric(&self) -> bool {
        (self.whole + self.decimal) * 2 >= self.count
    }
}

/// The fields of some samples.
#[derive(Default)]
struct Fields {
    samples: u64,
    fields: BTreeMap<String, Field>,
}

impl Fields {
    fn merge(&mut self, other: Self) {
        self.samples += other.samples;
        for (name, mut theirs) in other.fields {
            let ours = self.fields.entry(name).or_default();
            if ours.count == 0 {
                ours.example = theirs.example;
            }
            ours.count += theirs.count;
            ours.whole += theirs.whole;
            ours.decimal += theirs.decimal;
            ours.words.append(&mut theirs.words);
        }
    }
}

/// The fields of all samples. Those with no plain image are counted separately: among others that
/// have one they are bad rows, whose fields should not become columns.
#[derive(Default)]
pub(super) struct FieldSurvey {
    with_image: Fields,
    without: Fields,
    /// Whether any sample has two plain images.
    has_pairs: bool,
}

/// The fields that the columns `data` and `label` come from. Any other column is named as its field.
#[derive(Serialize, Deserialize)]
pub(super) struct Sources {
    pub(super) data: Vec<String>,
    pub(super) label: Option<String>,
    /// Whether labels are the names of classes, and not numbers.
    pub(super) has_names: bool,
}

impl FieldSurvey {
    pub(super) fn add(&mut self, sample: &Sample, label: Option<&str>) {
        let images = sample.names().filter(|name| is_plain_image(name)).count();
        self.has_pairs |= images > 1;
        let Fields { samples, fields } =
            if images > 0 { &mut self.with_image } else { &mut self.without };
        *samples += 1;
        for (name, content) in &sample.fields {
            // One past the limit is enough to refuse them.
            if fields.len() > MAX_FIELDS && !fields.contains_key(name) {
                continue;
            }
            let field = fields.entry(name.clone()).or_insert_with(|| Field {
                example: format!("{}.{name}", String::from_utf8_lossy(&sample.key)),
                ..Field::default()
            });
            field.count += 1;
            match word(content) {
                Some(word) if word.parse::<i64>().is_ok() => field.whole += 1,
                Some(word) if word.parse::<f64>().is_ok() => field.decimal += 1,
                Some(word)
                    if is_label(name, label) && field.words.len() <= classes::MAX_CLASSES =>
                {
                    field.words.insert(word.into());
                }
                _ => {}
            }
        }
    }

    pub(super) fn merge(&mut self, other: Self) {
        self.with_image.merge(other.with_image);
        self.without.merge(other.without);
        self.has_pairs |= other.has_pairs;
    }

    /// Adds the columns to the survey. `data` is the column for each sample's image.
    pub(super) fn add_columns(
        self,
        request: &Request<'_>,
        data: Column,
        survey: &mut Survey,
    ) -> Result<Sources> {
        let has_images = self.with_image.samples * 2 >= self.without.samples;
        let Fields { samples, mut fields } =
            if has_images { self.with_image } else { self.without };
        if let Some(last) = fields.values().next_back().filter(|_| fields.len() > MAX_FIELDS) {
            let problem =
                format!("the samples have over {MAX_FIELDS} different fields; {SAMPLE_NAMING}");
            return Err(request.files[0].at().field(&last.example).error(problem));
        }
        let names = Vec::from_iter(fields.keys().cloned().chain([KEY.into()]));
        let roles = fields::roles(&names, request.options)?;
        let has_key = !roles[names.len() - 1].drop;
        let marked = names.iter().zip(&roles);
        marked
            .clone()
            .filter(|(_, role)| role.drop)
            .for_each(|(name, _)| drop(fields.remove(name)));
        let asked = marked.clone().find(|(_, role)| role.label).map(|(name, _)| &name[..]);
        if asked
            .is_some_and(|name| name == KEY || !is_label(name, request.options.label.as_deref()))
        {
            return Err(Error::usage("--label takes the name of a tar's field, such as cls"));
        }
        let label = asked.or(label_field(request)
            .into_iter()
            .chain(LABELS)
            .find(|name| fields.contains_key(*name)));
        let label = label
            .and_then(|name| fields.remove_entry(name))
            .filter(|_| request.options.labels.is_none());

        let images = image_fields(&fields, self.has_pairs);
        fields.retain(|name, _| !images.contains(name));
        let sources = [("data", images.first()), ("label", label.as_ref().map(|(name, _)| name))];
        for (column, source) in sources {
            if let Some((source, field)) = source.zip(fields.get(column)) {
                return Err(request.files[0].at().field(&field.example).error(format!(
                    "the samples have both .{source} and .{column}, and each would be the column \
                     {column:?}; leave one out with --drop"
                )));
            }
        }
        if !images.is_empty() {
            survey.choices.insert("data".into(), json!(images));
            survey.columns.push(data);
        } else if let Some(option) =
            ["decode", "resize"].iter().find(|it| samples > 0 && survey.choices.contains_key(**it))
        {
            return Err(Error::usage(format!(
                "--{option} needs one image in each sample, and the fields are {names:?}"
            )));
        } else if let Some(image) = fields.iter().find(|it| is_image_extension(extension(it.0))) {
            survey.warnings.push(format!(
                "there is no column `data`, since the images, such as {}, have several fields; {SAMPLE_NAMING}",
                image.1.example
            ));
        }
        if let Some((name, field)) = &label {
            survey.choices.insert("label".into(), json!(name));
            survey.columns.push(label_column(field, request.like_column("label"))?);
        }
        for (name, field) in &fields {
            survey.columns.push(other_column(name, field, request.like_column(name)));
            if field.count < samples {
                survey.warnings.push(format!(
                    "only {} of the {samples} samples have a member like {}, so {name:?} is null in the rest",
                    field.count, field.example
                ));
            }
        }
        survey.columns.extend(has_key.then(|| text_column(KEY)));
        let has_names = label.as_ref().is_some_and(|(_, field)| !field.is_numeric());
        Ok(Sources { data: images, label: label.map(|(name, _)| name), has_names })
    }
}

/// The fields that hold a sample's one image.
fn image_fields(fields: &BTreeMap<String, Field>, has_pairs: bool) -> Vec<String> {
    let matching =
        |is: fn(&str) -> bool| Vec::from_iter(fields.keys().filter(|it| is(it)).cloned());
    let (plain, any) =
        (matching(is_plain_image), matching(|name| is_image_extension(extension(name))));
    match plain.len() {
        0 if any.len() == 1 => any,
        // A tie goes to the first, which makes a JPEG the image and a PNG beside it a mask.
        _ if has_pairs => Vec::from_iter(plain.into_iter().rev().max_by_key(|it| fields[it].count)),
        _ => plain,
    }
}

fn label_column(field: &Field, like: Option<&Column>) -> Result<Column> {
    match like {
        _ if field.words.len() > classes::MAX_CLASSES => Err(Error::usage(format!(
            "members like {} are too varied to be classes",
            field.example
        ))),
        _ if !field.is_numeric() => Ok(classes::column("label", field.words.clone(), like)),
        Some(like) if like.dtype == DType::F32 => Ok(Column::tensor("label", DType::F32, &[])),
        None if field.decimal > 0 => Ok(Column::tensor("label", DType::F32, &[])),
        _ => Ok(classes::column("label", BTreeSet::new(), like)),
    }
}

fn other_column(name: &str, field: &Field, like: Option<&Column>) -> Column {
    let is_number = like.map_or(field.whole == field.count, |like| like.kind == Kind::Tensor);
    match extension(name) {
        extension if is_plain_image(extension) => image_column(name),
        extension if NUMBERS.contains(&extension) && is_number => {
            Column::tensor(name, DType::I64, &[])
        }
        extension if NUMBERS.contains(&extension) || TEXTS.contains(&extension) => {
            text_column(name)
        }
        _ => Column::new(name, Kind::Bytes, DType::U8, &[]),
    }
}
