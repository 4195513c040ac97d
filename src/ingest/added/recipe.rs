//! How a group of added columns was made, and whether a call would make the same values.

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::inputs::{AddedInput, Given, Inputs};
use super::options::AddColumnsOptions;
use crate::error::Result;
use crate::format::{Digest, Group};
use crate::ingest::map::Types;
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
    /// The added columns among its inputs that count. The commit fills this in.
    pub(super) added: Vec<AddedInput>,
    /// What the results showed of their types, with which those of further rows must merge.
    pub(super) types: Types,
}

fn digest(value: &impl Serialize) -> Digest {
    Digest::of(json!(value).to_string().as_bytes())
}

impl Recipe {
    pub(super) fn of_function(options: &AddColumnsOptions, inputs: &Inputs) -> Self {
        let ingested = inputs.iter().filter(|(_, source)| source.group.is_none());
        let mut ingested = Vec::from_iter(ingested.map(|(name, source)| (name, &source.name)));
        ingested.sort_unstable();
        Self {
            key: options.key.clone(),
            function: options.fingerprint.clone(),
            batch_size: Some(options.batch_size),
            transforms: digest(&options.transforms),
            ingested: digest(&ingested),
            added: Vec::new(),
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

    /// Why the values that `recorded` made, which are those of `group`, are not what this would make.
    /// An added column that the function was not given then counts only if it is selected by name.
    pub(super) fn difference(
        &self,
        recorded: &Self,
        (group, ours): (&Group, &Added),
        given: &[Given<'_>],
    ) -> Result<Option<String>> {
        let is_new = |it: &Given<'_>| {
            let is_own = group.columns.iter().any(|own| own.name == it.source.name);
            it.source.is_selected && !is_own && !recorded.has_input(it)
        };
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
            _ if recorded.ingested != self.ingested || given.iter().any(is_new) => {
                "the function is given other columns".into()
            }
            _ => {
                for input in &recorded.added {
                    let found = given.iter().find(|it| input.is(it));
                    if !found.map_or(Ok(false), |it| input.is_unchanged(it, ours))? {
                        return Ok(Some(format!("its input {:?} has changed or gone", input.name)));
                    }
                }
                return Ok(None);
            }
        };
        Ok(Some(reason))
    }

    pub(super) fn has_input(&self, given: &Given<'_>) -> bool {
        self.added.iter().any(|input| input.is(given))
    }
}
