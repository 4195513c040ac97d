//! The roles that a typed table's fields inherit from an earlier cache.

use std::collections::HashSet;

use super::field::Field;
use super::{columns, pandas};
use crate::error::Result;
use crate::source::Request;
use crate::source::fields::{self, Role};

/// Each field's role, as in the earlier cache where the options give none; and whether to pack.
pub(super) fn roles(fields: &[Field], request: &Request<'_>) -> Result<(Vec<Role>, bool)> {
    let options = &pandas::by_name(fields, request.options, request.like);
    let request = &Request { options, ..*request };
    let mut roles = columns::roles(fields, options)?;
    let names = Vec::from_iter(fields.iter().map(|field| field.name.clone()));
    fields::inherit(request, &names, &mut roles);
    // A member that was left out of a nested column may have fields that it did not have before.
    let dropped = request.like.choices.get("drop").and_then(|names| names.as_array());
    let dropped =
        HashSet::<&str>::from_iter(dropped.into_iter().flatten().filter_map(|it| it.as_str()));
    for (field, role) in fields.iter().zip(&mut roles).filter(|it| *it.1 == Role::default()) {
        let root = field.root.as_ref().map_or(usize::MAX, |root| root.name.len());
        let mut members = field.name.match_indices('.').filter(|it| it.0 > root);
        role.drop = members.any(|(at, _)| dropped.contains(&field.name[..at]));
    }
    fields::prepare_join(request, &names, &mut roles, |at| fields[at].is_pandas_index())?;

    let ours = HashSet::<&str>::from_iter(names.iter().map(String::as_str));
    let packed = request.like_column("data").map_or(&[][..], |data| &data.fields);
    let was_packed = !ours.contains("data") && packed.iter().any(|name| ours.contains(&name[..]));
    if was_packed {
        let own_columns =
            HashSet::<&String>::from_iter(request.like.columns.iter().map(|it| &it.name));
        for (name, role) in names.iter().zip(&mut roles) {
            role.keep |= *role == Role::default() && own_columns.contains(name);
        }
    }
    Ok((roles, request.options.pack || was_packed))
}
