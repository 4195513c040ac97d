//! Whether added columns still belong to the rows of a new ingest.

use crate::error::{Count, Error, Result};
use crate::format::sealed::{self, Sealed};
use crate::format::{Group, Index};
use crate::load::Dataset;
use crate::schema::Column;
use crate::source::BATCH_BYTES;
use crate::storage::Folder;
use crate::table::OpenOptions;
use crate::version::{Version, drop_columns};

/// The groups of `old` that `new` keeps, and a warning if it has taken some columns in. Fails
/// unless the old rows are the first of the new.
pub(in crate::ingest) fn kept_groups(
    folder: &Folder,
    old: &Index,
    new: &Index,
    verb: &str,
) -> Result<(Vec<Group>, Option<String>)> {
    let mut groups = old.amendments.groups.clone();
    let added = Vec::from_iter(old.amendments.added_columns().map(|it| &it.name[..]));
    // A shard's name covers its columns' names and types too.
    if groups.is_empty() || (!old.shards.is_empty() && new.shards.starts_with(&old.shards)) {
        return Ok((groups, None));
    }
    let refuse = |names: &[&str], problem: &str| {
        let count = Count(names.len(), "column");
        let problem = format!(
            "this {verb} would lose the added {} {}, since {problem}; {verb} into another folder, \
             or first drop {} with `rowmap drop-columns` or drop_columns",
            count.agree("column", "columns"),
            Vec::from_iter(names.iter().map(|name| format!("{name:?}"))).join(", "),
            count.agree("it", "them"),
        );
        Error::cache(folder.path(), problem)
    };
    let open = |index| {
        let options = OpenOptions::default().cache_size(4 * BATCH_BYTES as u64);
        Version::open(folder, sealed::seal(Sealed::Index, index)?, &options)
            .map(Dataset::from_version)
    };
    let (before, after) = (open(old)?, open(new)?);
    let ingested = Vec::from_iter(old.columns.iter().map(|it| &it.name[..]));
    match begins_with(&after, &before, &ingested) {
        Ok(true) => {}
        Ok(false) => return Err(refuse(&added, "its rows or columns are not the same as before")),
        Err(Error::Corrupt(_)) => {
            return Err(refuse(&added, "the earlier rows are damaged, and cannot be compared"));
        }
        Err(error) => return Err(error),
    }
    // A cache that is made from itself has its added columns as ingested ones.
    let taken = Vec::from_iter(added.into_iter().filter(|name| after.column(name).is_ok()));
    if !taken.is_empty() && !begins_with(&after, &before, &taken)? {
        return Err(refuse(&taken, "it brings other values under the same name"));
    }
    drop_columns(&mut groups, |name| taken.contains(&name));
    let warning = taken.first().map(|name| {
        format!("{name:?} was an added column, and is now ingested, so it cannot be dropped or computed again")
    });
    Ok((groups, warning))
}

/// Whether the first rows of `all` are those of `first`, in the columns of these names.
fn begins_with(all: &Dataset, first: &Dataset, names: &[&str]) -> Result<bool> {
    let (first, Ok(all)) = (first.select(names)?, all.select(names)) else { return Ok(false) };
    let is_alike =
        |(a, b): (&Column, &Column)| (a.kind, a.dtype, &a.shape) == (b.kind, b.dtype, &b.shape);
    if all.len() < first.len() || !all.columns().iter().zip(first.columns()).all(is_alike) {
        return Ok(false);
    }
    for segment in first.segments(BATCH_BYTES as u64)? {
        for rows in first.pieces(segment)? {
            let ours = first.slice(rows.clone())?.into_values();
            for ((a, a_nulls), (b, b_nulls)) in ours.zip(all.slice(rows)?.into_values()) {
                let (a, b) = (a.cells(), b.cells());
                let nulls = [a_nulls, b_nulls].map(|nulls| nulls.filter(|it| it.contains(&true)));
                if a.values != b.values || a.indices != b.indices || nulls[0] != nulls[1] {
                    return Ok(false);
                }
            }
        }
    }
    Ok(true)
}
