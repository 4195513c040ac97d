//! The options that a table takes over from an earlier cache, and leaves for a later one.

use serde::Deserialize;
use serde_json::json;

use super::columns;
use super::field::Field;
use crate::error::Result;
use crate::source::fields::Role;
use crate::source::{Choices, IngestOptions, Request};

/// The request's options, with the earlier cache's for the fields of which they say nothing.
pub(super) fn options(fields: &[Field], request: &Request<'_>) -> Result<IngestOptions> {
    let mut options = request.options.clone();
    let roles = columns::roles(fields, &options)?;
    let role = |name: &str| fields.iter().position(|field| field.name == name).map(|at| roles[at]);
    let is_free = |name: &String| role(name) == Some(Role::default());
    let earlier = |option: &str| request.like.choices.get(option);

    if options.label.is_none() && options.labels.is_none() {
        options.label =
            earlier("label").and_then(|it| String::deserialize(it).ok()).filter(is_free);
    }
    let dropped = earlier("drop").and_then(|names| Vec::<String>::deserialize(names).ok());
    options.drop.extend(dropped.into_iter().flatten().filter(is_free));
    let packed = request.like_column("data").map_or(&[][..], |data| &data.fields);
    if role("data").is_none() && packed.iter().any(|name| role(name).is_some()) {
        options.pack = true;
        options.keep.extend(request.like.columns.iter().map(|it| it.name.clone()).filter(is_free));
    }
    Ok(options)
}

/// What [`options`] needs to know later, and cannot tell from the columns.
pub(super) fn choices(fields: &[Field], options: &IngestOptions) -> Result<Choices> {
    let roles = columns::roles(fields, options)?;
    let names = |is: fn(&Role) -> bool| {
        Vec::from_iter(fields.iter().zip(&roles).filter(|it| is(it.1)).map(|it| &it.0.name))
    };
    let (label, dropped) = (names(|role| role.label), names(|role| role.drop));
    let label = label.first().map(|name| ("label".into(), json!(name)));
    let dropped = (!dropped.is_empty()).then(|| ("drop".into(), json!(dropped)));
    Ok(label.into_iter().chain(dropped).collect())
}
