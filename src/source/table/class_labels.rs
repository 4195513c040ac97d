//! The names of Hugging Face's `ClassLabel`s, at any depth.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_schema::Schema;
use serde::Deserialize;
use serde_json::Value as Json;

use super::field::{Field, Holds};
use super::metadata::schema_metadata;
use super::nest::Root;
use crate::schema::{DType, NestedType};
use crate::source::fields::Role;
use crate::source::{Request, Rules};

/// What a feature's innermost lists hold. `datasets` writes a list as `[ITEM]`, or as a `Sequence`,
/// `List` or `LargeList` with a `feature`.
fn innermost(mut feature: &Json) -> &Json {
    loop {
        feature = match feature {
            Json::Array(_) => &feature[0],
            _ if feature["_type"].is_string() && !feature["feature"].is_null() => {
                &feature["feature"]
            }
            _ => return feature,
        };
    }
}

/// The class names of what these struct members lead to. Lists are passed through wherever they
/// are, since before version 4 a `Sequence` of a struct was stored as a struct of lists.
fn names<'a>(features: &Json, members: impl Iterator<Item = &'a String>) -> Vec<String> {
    let feature = members.fold(features, |feature, member| innermost(&feature[member]));
    let names = Some(&feature["names"]).filter(|_| feature["_type"] == "ClassLabel");
    names.and_then(|names| Vec::deserialize(names).ok()).unwrap_or_default()
}

/// Gives each field that is a `ClassLabel` its names.
pub(super) fn name_classes(schema: &Schema, fields: &mut [Field]) {
    let about = schema_metadata("huggingface", schema);
    for field in fields.iter_mut().filter(|field| matches!(field.holds, Holds::Numbers(_))) {
        let names = names(&about["info"]["features"], field.path.iter().flatten());
        match field.path.len() {
            _ if names.is_empty() => {}
            1 => field.about.classes = names,
            _ => field.inner_classes = names,
        }
    }
}

/// Does the same for the `ClassLabel`s inside each root, in case that becomes a nested column.
pub(super) fn name_nested_classes(schema: &Schema, fields: &mut [Field]) {
    fn name(r#type: &mut NestedType, feature: &Json) {
        let feature = innermost(feature);
        match r#type {
            NestedType::List(item) => name(item, feature),
            NestedType::Struct(members) => {
                members.iter_mut().for_each(|it| name(&mut it.r#type, &feature[&it.name]))
            }
            &mut NestedType::Number(dtype)
                if feature["_type"] == "ClassLabel"
                    && !dtype.is_float()
                    && dtype != DType::Bool =>
            {
                *r#type =
                    NestedType::Ids(dtype, Vec::deserialize(&feature["names"]).unwrap_or_default());
            }
            _ => {}
        }
    }
    let (about, mut named) = (schema_metadata("huggingface", schema), HashMap::new());
    for Field { path, root, .. } in fields.iter_mut().filter(|_| !about.is_null()) {
        let Some(Root { name: key, depth, r#type: Some(declared), .. }) = root else { continue };
        *declared = Arc::clone(named.entry(key.clone()).or_insert_with(|| {
            let (members, mut declared) = (path[..*depth].iter().flatten(), declared.clone());
            let feature = members.fold(&about["info"]["features"], |it, name| &innermost(it)[name]);
            name(&mut Arc::make_mut(&mut declared).r#type, feature);
            declared
        }));
    }
}

/// Lets the `ClassLabel`s inside lists and structs have their names, except where that would change
/// the values that release 1 gives, or an earlier cache has others. It warns of one that is packed.
pub(super) fn adopt(fields: &mut [(Field, Role)], request: &Request<'_>) -> Option<String> {
    let mut warning = None;
    let has_names = |field: &Field| !field.inner_classes.is_empty() && field.nested.is_none();
    for (field, role) in fields.iter_mut().filter(|(field, _)| has_names(field)) {
        let earlier = request.like_column(if role.label { "label" } else { &field.name });
        let has_other_ids = earlier.is_some_and(|column| {
            let are_numbers = || column.classes.iter().all(|name| name.parse::<i64>().is_ok());
            column.classes != field.inner_classes && are_numbers()
        });
        let is_feature =
            field.lengths.is_empty() && *role == Role::default() && field.name != "label";
        if request.options.pack && is_feature {
            let name = &field.name;
            warning.get_or_insert(format!(
                "the class ids of {name:?} were packed into data; --keep {name:?} makes them a \
                 column with their names"
            ));
        } else if request.like.rules > Rules::Release1 && !role.categorical && !has_other_ids {
            field.about.classes.clone_from(&field.inner_classes);
        }
    }
    warning
}
