//! The record of how an ingest's shards were made, from which any of them can be made again.
//!
//! An ingest's settings hold every column, with its classes, more than once. An append whose
//! settings are large therefore records a *template* of them, in which each list of classes is
//! only the number of the cache's column that it begins. Appends share a template.

use std::collections::HashMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use super::part::{Receipt, Shared, Task};
use super::provenance::Record;
use crate::error::{Error, Result};
use crate::format::Digest;
use crate::schema::Column;
use crate::source::{Recipe, SourceFile, Span};

/// Settings of up to this many bytes are recorded whole, so that release 1 can use them too.
const MAX_WHOLE_BYTES: usize = 4 << 10;

#[derive(Serialize, Deserialize)]
pub(super) struct Work {
    pub(super) shared: Arc<Shared>,
    /// How the joined labels are read.
    pub(super) labels: Option<(Recipe, Vec<Span>)>,
    pub(super) parts: Vec<(Task, Receipt)>,
}

/// [`Work`] with a template in place of its settings.
#[derive(Serialize, Deserialize)]
struct Compact {
    /// The template's digest. It comes first, so that [`with_template`] parses nothing.
    template: Digest,
    /// The template, in the first record that uses it.
    #[serde(default, skip_serializing_if = "Json::is_null")]
    settings: Json,
    /// The length of each list of classes, in order.
    classes: Vec<usize>,
    label_spans: Vec<Span>,
    parts: Vec<(Task, Receipt)>,
}

/// The first of `records` that uses this template.
fn with_template(records: &[Record], template: Digest) -> Option<&Record> {
    let start = format!("{{\"template\":\"{template}\"");
    records.iter().find(|record| record.work.starts_with(&start))
}

/// Calls `visit` with the name and the classes of each column in `settings`.
fn each_class_list(settings: &mut Json, visit: &mut impl FnMut(&str, &mut Json)) {
    match settings {
        Json::Array(items) => items.iter_mut().for_each(|item| each_class_list(item, visit)),
        Json::Object(members) => {
            let name = members.get("name").and_then(Json::as_str).unwrap_or_default().to_owned();
            for (key, value) in members {
                if key == "classes" { visit(&name, value) } else { each_class_list(value, visit) }
            }
        }
        _ => {}
    }
}

impl Work {
    /// Its text for a record that follows `earlier`, in a cache that then has these columns.
    pub(super) fn encode(self, earlier: &[Record], columns: &[Column]) -> Result<String> {
        let settings = (&self.shared, self.labels.as_ref().map(|(recipe, _)| recipe));
        if earlier.is_empty()
            || serde_json::to_vec(&settings).map_err(Error::usage)?.len() <= MAX_WHOLE_BYTES
        {
            return serde_json::to_string(&self).map_err(Error::usage);
        }
        let (mut settings, mut classes) =
            (serde_json::to_value(settings).map_err(Error::usage)?, Vec::new());
        // Only a survey follows these paths, which differ from one append to the next.
        for name in ["labels", "root"] {
            let path = &mut settings[0]["recipe"]["options"][name];
            if !path.is_null() {
                *path = name.into();
            }
        }
        let numbers: HashMap<&str, usize> =
            columns.iter().map(|it| &it.name[..]).zip(0..).collect();
        each_class_list(&mut settings, &mut |name, list| {
            let names = list.as_array().map_or(&[][..], |names| names);
            let begins = |&at: &usize| {
                let known = &columns[at].classes;
                (1..=known.len()).contains(&names.len())
                    && names.iter().zip(known).all(|(a, b)| a == b)
            };
            if let Some(at) =
                [name, "label"].iter().filter_map(|it| numbers.get(it).copied()).find(begins)
            {
                classes.push(names.len());
                *list = at.into();
            }
        });
        let template = Digest::of(settings.to_string().as_bytes());
        if with_template(earlier, template).is_some() {
            settings = Json::Null;
        }
        let label_spans = self.labels.map(|(_, spans)| spans).unwrap_or_default();
        let compact = Compact { template, settings, classes, label_spans, parts: self.parts };
        serde_json::to_string(&compact).map_err(Error::usage)
    }

    /// The work of `record`, which is one of `all` of a cache with these columns. `None` if its rows
    /// came from a program, or another version of rowmap wrote a different form.
    pub(super) fn decode(record: &Record, all: &[Record], columns: &[Column]) -> Option<Self> {
        let Ok(compact) = serde_json::from_str::<Compact>(&record.work) else {
            return serde_json::from_str(&record.work).ok();
        };
        let first: Compact =
            serde_json::from_str(&with_template(all, compact.template)?.work).ok()?;
        let (mut settings, mut lengths) = (first.settings, compact.classes.into_iter());
        each_class_list(&mut settings, &mut |_, list| {
            let mut names = |at: u64| columns.get(at as usize)?.classes.get(..lengths.next()?);
            if let Some(names) = list.as_u64().and_then(&mut names) {
                *list = names.into();
            }
        });
        let (shared, recipe): (_, Option<Recipe>) = serde_json::from_value(settings).ok()?;
        let labels = recipe.map(|recipe| (recipe, compact.label_spans));
        Some(Self { shared, labels, parts: compact.parts })
    }

    /// The file of each span that it reads.
    pub(super) fn files_mut(&mut self) -> impl Iterator<Item = &mut SourceFile> {
        let spans = self.parts.iter_mut().flat_map(|(task, _)| &mut task.spans);
        let spans = spans.chain(self.labels.iter_mut().flat_map(|(_, spans)| spans));
        spans.flat_map(|span| [&mut span.file].into_iter().chain(span.paired.as_deref_mut()))
    }

    /// Only the parts of a record's work, which cost little to find.
    pub(super) fn parts(record: &Record) -> Vec<(Task, Receipt)> {
        #[derive(Deserialize)]
        struct Parts {
            parts: Vec<(Task, Receipt)>,
        }
        serde_json::from_str(&record.work).map_or(Vec::new(), |work: Parts| work.parts)
    }
}
