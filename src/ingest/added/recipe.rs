//! How a group of added columns was made, and whether a call would make the same values.

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::options::AddColumnsOptions;
use crate::error::Result;
use crate::format::{Digest, Group};
use crate::ingest::map::Types;
use crate::load::SourceColumn;
use crate::version::{Added, RowNumbers};

/// What a group's `made` holds, if it has a key.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Recipe {
    pub(super) key: Option<String>,
    /// A digest of the function's source, or of the names of given values.
    pub(super) function: Option<String>,
    /// None for given values.
    batch_size: Option<u64>,
    transforms: Digest,
    /// Of the names of the ingested columns that the function was given. Their values last as long
    /// as the group does.
    ingested: Digest,
    added: Vec<AddedInput>,
    /// What the results showed of their types, with which those of further rows must merge.
    pub(super) types: Types,
}

/// An added column that a function was given.
#[derive(Clone, Serialize, Deserialize)]
struct AddedInput {
    /// Its name in the batch, and in the cache.
    name: String,
    column: String,
    /// Its group's id, and how many rows that had then.
    id: Digest,
    rows: u64,
}

/// A function's input: each column's name, and where it comes from.
pub(super) type Inputs = Vec<(String, SourceColumn)>;

fn digest(value: &impl Serialize) -> Digest {
    Digest::of(json!(value).to_string().as_bytes())
}

impl Recipe {
    pub(super) fn of_function(options: &AddColumnsOptions, inputs: &Inputs) -> Self {
        let ingested = inputs.iter().filter(|(_, source)| source.group.is_none());
        let mut ingested = Vec::from_iter(ingested.map(|(name, source)| (name, &source.name)));
        ingested.sort_unstable();
        let added = inputs.iter().filter_map(|(name, source)| {
            let (group, added) = source.version.groups().nth(source.group?)?;
            let (name, column) = (name.clone(), source.name.clone());
            Some(AddedInput { name, column, id: group.id, rows: added.computed })
        });
        Self {
            key: options.key.clone(),
            function: options.fingerprint.clone(),
            batch_size: Some(options.batch_size),
            transforms: digest(&options.transforms),
            ingested: digest(&ingested),
            added: added.collect(),
            types: Types::default(),
        }
    }

    pub(super) fn of_values(key: Option<String>, mut names: Vec<&String>) -> Self {
        names.sort_unstable();
        let plain = Self::of_function(&AddColumnsOptions::default(), &Vec::new());
        Self { key, function: Some(digest(&names).into()), batch_size: None, ..plain }
    }

    /// The group's, unless it had no key or a later release wrote another form.
    pub(super) fn of_group(group: &Group) -> Option<Self> {
        Self::deserialize(&group.made).ok()
    }

    pub(super) fn is_of_values(&self) -> bool {
        self.batch_size.is_none()
    }

    /// All that decides the results for these rows of a view, besides their values. A function
    /// sees their numbers too.
    pub(super) fn fingerprint(&self, rows: &RowNumbers) -> String {
        let rows = match rows {
            RowNumbers::Range(rows) => digest(&rows.start),
            RowNumbers::List(rows) => Digest::of(bytemuck::cast_slice(rows)),
        };
        digest(&(&self.function, self.transforms, rows)).into()
    }

    /// Why the values that `recorded` made, which are `ours`, are not what this would make of
    /// `inputs`. Added columns that the function was not given then do not count.
    pub(super) fn difference(
        &self,
        recorded: &Self,
        ours: &Added,
        inputs: &Inputs,
    ) -> Result<Option<String>> {
        let reason = match (&recorded.key, recorded.batch_size) {
            (Some(key), _) if recorded.key != self.key => {
                format!("it was made with the key {key:?}")
            }
            _ if recorded.function != self.function => {
                "the function's source or arguments have changed".into()
            }
            (_, Some(size)) if recorded.batch_size != self.batch_size => {
                format!("its batch_size was {size}")
            }
            _ if recorded.transforms != self.transforms => "its transforms have changed".into(),
            _ if recorded.ingested != self.ingested => "the function is given other columns".into(),
            _ => {
                for input in &recorded.added {
                    if !input.is_among(inputs, ours)? {
                        return Ok(Some(format!("its input {:?} has changed or gone", input.name)));
                    }
                }
                return Ok(None);
            }
        };
        Ok(Some(reason))
    }

    /// Keeps as inputs only the added columns whose names in the cache `counts`.
    pub(super) fn retain_inputs(&mut self, counts: impl Fn(&str) -> bool) {
        self.added.retain(|input| counts(&input.column));
    }

    pub(super) fn has_input(&self, column: &str) -> bool {
        self.added.iter().any(|input| input.column == column)
    }
}

impl AddedInput {
    /// Whether `inputs` have it, with the values that it had in each row that is computed in `ours`.
    fn is_among(&self, inputs: &Inputs, ours: &Added) -> Result<bool> {
        let source = inputs.iter().find(|it| it.0 == self.name && it.1.name == self.column);
        let found = source.and_then(|(_, it)| it.version.groups().nth(it.group?));
        let Some((_, theirs)) = found.filter(|(group, _)| group.id == self.id) else {
            return Ok(false);
        };
        if theirs.computed <= self.rows {
            return Ok(true);
        }
        // A row that it has gained since was null when the function saw it.
        let (mut rows, theirs, ours) =
            (0..theirs.cache_rows, theirs.placement()?, ours.placement()?);
        while !rows.is_empty() {
            let (first, count) = theirs.run(rows.clone());
            let known = first.map_or(count, |first| self.rows.saturating_sub(first).min(count));
            let gained = rows.start + known..rows.start + count;
            if !gained.is_empty() && ours.run(gained) != (None, count - known) {
                return Ok(false);
            }
            rows.start += count;
        }
        Ok(true)
    }
}
