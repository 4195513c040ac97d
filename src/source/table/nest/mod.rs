//! Decides which fields become nested columns.
//!
//! A table lists a field for each innermost member, as release 1 did, and options name those. The
//! fields inside one outermost list share a *root*. They stay ragged columns if all that are wanted
//! can, and otherwise the root becomes one nested column.

pub(super) mod arrow;
mod scan;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use serde_json::json;

use super::Table;
use super::field::{Field, Holds};
use crate::error::{Location, Result};
use crate::schema::{Kind, NestedType};
use crate::source::fields::Role;
use crate::source::{Choices, OnError, Request, Span};

/// What a table knows of the root that a field lies in.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Root {
    pub(super) name: String,
    /// How many steps of the field's path lead to it.
    pub(super) depth: usize,
    /// Its type, unless only its values can show that.
    pub(super) r#type: Option<Arc<arrow::Declared>>,
    /// Whether no other kind of column can hold this field.
    pub(super) is_needed: bool,
    /// The outermost place on the field's path whose values are not all of one type.
    pub(super) mixed: Option<Mixed>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Mixed {
    pub(super) depth: usize,
    /// Whether any of the values is a list or an object.
    pub(super) has_containers: bool,
}

/// The wanted fields of one root, or a field that has no root.
struct Group {
    /// The field that reads the root as a whole.
    whole: Field,
    fields: Vec<(Field, Role)>,
    is_whole: bool,
}

/// The name of each place on a field's path, down to its root, with that place's depth.
fn places(field: &Field) -> impl Iterator<Item = (usize, String)> {
    let depth = field.root.as_ref().filter(|root| root.r#type.is_none()).map_or(0, |it| it.depth);
    (1..=depth).map(|depth| (depth, Field::at(field.path[..depth].to_vec()).name))
}

/// The places whose values are taken whatever their types, as text or else nested: those of mixed
/// types that `--keep` names, and those that an earlier cache took so.
fn kept_places(wanted: &[(Field, Role)], request: &Request<'_>) -> HashMap<String, Holds> {
    let mut kept = HashMap::new();
    for (field, _) in wanted.iter().filter(|(_, role)| role.keep) {
        let Some(Mixed { depth, has_containers }) = field.root.as_ref().and_then(|it| it.mixed)
        else {
            continue;
        };
        let holds = match request.like_column(&field.name).map(|it| it.kind) {
            None if !has_containers => Holds::Text,
            Some(Kind::Text) => Holds::Text,
            None | Some(Kind::Nested) => Holds::Nested,
            Some(_) => continue,
        };
        kept.extend(places(field).find(|it| it.0 == depth).map(|(_, name)| (name, holds)));
    }
    let earlier = request.like.choices.get("keep").and_then(|names| names.as_array());
    let earlier =
        HashSet::<_>::from_iter(earlier.into_iter().flatten().filter_map(|it| it.as_str()));
    let label = request.like.choices.get("label").and_then(|name| name.as_str());
    for column in &request.like.columns {
        let name = label.filter(|_| column.name == "label").unwrap_or(&column.name);
        match column.nested.as_deref() {
            Some(NestedType::List(_)) if !earlier.contains(name) => {}
            Some(_) => _ = kept.insert(name.into(), Holds::Nested),
            None if earlier.contains(name) => _ = kept.insert(name.into(), Holds::Text),
            None => {}
        }
    }
    kept
}

fn groups(wanted: Vec<(Field, Role)>, kept: &HashMap<String, Holds>) -> Vec<Group> {
    let (mut groups, mut numbers) = (Vec::<Group>::new(), HashMap::new());
    for (field, role) in wanted {
        let mut own_places = places(&field).take(if kept.is_empty() { 0 } else { usize::MAX });
        let kept = own_places.find_map(|(depth, name)| Some((*kept.get(&name)?, depth, name)));
        drop(own_places);
        let takes_any = kept.is_some();
        let root = field.root.as_ref().map(|root| (Holds::Nested, root.depth, root.name.clone()));
        let (holds, depth, name) = kept.or(root).unwrap_or_default();
        let (path, is_needed) = (field.path[..depth].to_vec(), field.needs_nesting());
        let key = (path.clone(), name.clone());
        let number =
            if depth == 0 { groups.len() } else { *numbers.entry(key).or_insert(groups.len()) };
        if number == groups.len() {
            let takes_any = takes_any || depth == field.path.len();
            let whole = Field {
                name,
                path,
                holds,
                takes_any,
                root: field.root.clone(),
                ..Field::default()
            };
            groups.push(Group { whole, fields: Vec::new(), is_whole: false });
        }
        groups[number].is_whole |= takes_any || is_needed;
        groups[number].fields.push((field, role));
    }
    groups
}

impl Group {
    fn role(&self) -> Role {
        let any = |test: fn(&Role) -> bool| self.fields.iter().any(|(_, role)| test(role));
        let (label, keep, categorical) =
            (any(|it| it.label), any(|it| it.keep), any(|it| it.categorical));
        Role { label, keep, categorical, key: any(|it| it.key), ..Role::default() }
    }

    /// The kind of the earlier cache's column that has this field's name.
    fn earlier_kind(&self, field: &Field, request: &Request<'_>) -> Option<Kind> {
        Some(request.like_column(if self.role().label { "label" } else { &field.name })?.kind)
    }

    /// Whether its values should make it nested, though its types would allow ragged columns.
    fn is_irregular(
        &self,
        table: &dyn Table,
        request: &Request<'_>,
        spans: &[Span],
        is_deep: bool,
    ) -> Result<bool> {
        let Role { label, keep, categorical, .. } = self.role();
        let (options, depth) = (request.options, self.whole.path.len());
        let fields = Vec::from_iter(self.fields.iter().map(|(field, _)| field.clone()));
        let was_ragged = fields.iter().any(|field| self.earlier_kind(field, request).is_some());
        let wants_array = !keep && (label || options.shape.is_some() || options.dtype.is_some());
        if depth == 0 || fields[0].lengths.is_empty() || wants_array || categorical || was_ragged {
            return Ok(false);
        }
        // A float type has NaN for a null.
        let nulls_count = (keep || fields[0].path[depth..].iter().any(Option::is_some))
            && !options.dtype.is_some_and(|dtype| dtype.is_float());
        let has_ints = fields.iter().any(|it| it.holds_no_null());
        let is_mixed = fields.iter().any(|it| it.mixed_depth().is_some_and(|at| at > depth));
        if !(keep || is_deep || is_mixed || (nulls_count && has_ints)) {
            return Ok(false);
        }
        // Release 1 skipped such rows if it was told to, and gave the rest as ragged columns.
        let may_skip = options.on_error == OnError::Skip && !keep;
        let search = scan::Misfits { fields: &fields, nulls_count, is_mixed, counts_all: may_skip };
        let [misfits, rows] = search.count(table, request, spans)?;
        Ok(misfits > if may_skip { rows / 2 } else { 0 })
    }

    /// The paths, from the root and through any lists, of the members that are dropped whole.
    fn dropped(&self, dropped: &[&Field]) -> Vec<Vec<String>> {
        let depth = self.whole.path.len();
        let members = |field: &Field| Vec::from_iter(field.path[depth..].iter().flatten().cloned());
        let inside = dropped.iter().filter(|field| field.path.starts_with(&self.whole.path));
        let mut inside = inside.map(|field| members(field)).peekable();
        if inside.peek().is_none() {
            return Vec::new();
        }
        let wanted = self.fields.iter().map(|(field, _)| members(field));
        let wanted = HashSet::<_>::from_iter(
            wanted.flat_map(|it| (1..=it.len()).map(move |len| it[..len].to_vec())),
        );
        let outermost = |path: Vec<String>| {
            (1..=path.len()).map(|len| &path[..len]).find(|it| !wanted.contains(*it)).map(Vec::from)
        };
        Vec::from_iter(std::collections::BTreeSet::from_iter(inside.filter_map(outermost)))
    }

    /// The one field that stands for all of its own.
    fn into_whole(
        mut self,
        dropped: &[&Field],
        request: &Request<'_>,
        at: &Location,
    ) -> Result<(Field, Role)> {
        let (role, refuse) =
            (self.role(), |why: String| at.clone().field(&self.whole.name).error(why));
        let names_member = |label: &String| {
            self.fields
                .iter()
                .any(|(it, role)| role.label && it.name == *label && it.name != self.whole.name)
        };
        if request.options.label.as_ref().is_some_and(names_member) {
            return Err(refuse(
                "it is one nested column, so --label takes all of it or none".into(),
            ));
        }
        let dropped = self.dropped(dropped);
        let declared = self.whole.root.as_ref().and_then(|root| root.r#type.as_ref());
        let r#type = declared
            .map(|it| it.without(&dropped, &self.whole.name))
            .transpose()
            .map_err(refuse)?;
        (self.whole.nested, self.whole.dropped) = (r#type, dropped);
        Ok((self.whole, role))
    }
}

/// The `wanted` fields with one in place of those of each nested column, and all that their values
/// must show; and what a later ingest needs to read such fields alike. `dropped` are the table's others.
pub(super) fn resolve(
    table: &dyn Table,
    request: &Request<'_>,
    spans: &[Span],
    wanted: Vec<(Field, Role)>,
    dropped: &[&Field],
    choices: &mut Choices,
) -> Result<Vec<(Field, Role)>> {
    let (at, kept) = (request.files[0].at(), kept_places(&wanted, request));
    let mut groups = groups(wanted, &kept);
    let mut are_deep = Vec::new();
    for group in &mut groups {
        let was_nested = group.earlier_kind(&group.whole, request) == Some(Kind::Nested);
        group.is_whole |= was_nested && !group.whole.path.is_empty();
        are_deep.push(group.fields.iter().any(|(field, _)| field.has_free_inner_lists()));
    }
    let flat =
        groups.iter_mut().filter(|group| !group.is_whole).flat_map(|group| &mut group.fields);
    super::scan::infer_from_values(table, request, spans, flat.map(|(field, _)| field))?;

    let mut resolved = Vec::new();
    for (group, is_deep) in groups.into_iter().zip(are_deep) {
        if group.is_whole || group.is_irregular(table, request, spans, is_deep)? {
            resolved.push(group.into_whole(dropped, request, &at)?);
        } else {
            resolved.extend(group.fields);
        }
    }
    scan::infer_types(table, request, spans, resolved.iter_mut().map(|(field, _)| field))?;

    let mut record = |option: &str, name: String| {
        if let Some(names) = choices.entry(option).or_insert(json!([])).as_array_mut()
            && !names.contains(&json!(name))
        {
            names.push(name.into());
        }
    };
    for (field, _) in &resolved {
        if let Some(Err(why)) = field.nested.as_ref().map(|it| it.storable().check()) {
            return Err(at.field(&field.name).error(format!("it {why}; leave it out with --drop")));
        }
        if field.takes_any && kept.contains_key(&field.name) {
            record("keep", field.name.clone());
        }
        field
            .dropped
            .iter()
            .for_each(|path| record("drop", format!("{}.{}", field.name, path.join("."))));
    }
    Ok(resolved)
}
