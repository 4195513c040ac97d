//! Class names, and the ids that stand for them.

use std::collections::{BTreeSet, HashMap, HashSet};

use arrow_array::Array;

use super::image::each_line;
use super::listing::is_hidden;
use super::text::NOT_UTF8;
use super::{IngestOptions, SourceFile};
use crate::error::{Count, Result};
use crate::schema::{Column, DType, Kind, with_number};
use crate::storage::{self, FileKind, Folder};
use crate::value::Number;
use crate::value::arrow::Parts;

/// More distinct values than this are free text, and would bloat the index.
pub(crate) const MAX_CLASSES: usize = 1 << 22;

/// A column of ids. It has the classes of `like` in their order, and then new ones in byte order.
pub(crate) fn column(name: &str, mut found: BTreeSet<String>, like: Option<&Column>) -> Column {
    let mut classes = like.map_or_else(Vec::new, |like| like.classes.clone());
    for known in &classes {
        found.remove(known);
    }
    classes.extend(found);
    Column { classes, ..Column::tensor(name, DType::I64, &[]) }
}

/// Whether these rows of a column with class names hold Hugging Face's id for a missing label.
pub(crate) fn has_unlabelled(column: &Column, rows: &dyn Array) -> bool {
    if column.classes.is_empty() || !matches!(column.kind, Kind::Tensor | Kind::Ragged) {
        return false;
    }
    let ids = Parts::from_array(column, rows).values;
    with_number!(column.dtype, T => {
        bytemuck::cast_slice::<u8, T>(&ids).iter().any(|id| id.to_f64() == -1.0)
    })
}

/// Each class's id.
pub(crate) fn ids(column: &Column) -> HashMap<&str, i64> {
    column.classes.iter().map(String::as_str).zip(0..).collect()
}

/// The names in a file that has one on each line.
pub(super) fn read(file: &SourceFile, options: &IngestOptions) -> Result<Vec<String>> {
    let mut names = Vec::new();
    each_line(file, options, |number, line| {
        let at = || file.at().line(number);
        names.push(str::from_utf8(line).map_err(|_| at().error(NOT_UTF8))?.into());
        if names.len() > MAX_CLASSES {
            return Err(at().error(format!("it names more than {MAX_CLASSES} classes, the limit")));
        }
        options.progress.advance(0)
    })?;
    if names.is_empty() {
        return Err(file.at().error("it names no class; write one name on each line"));
    }
    check_distinct(file, &names).map(|()| names)
}

pub(super) fn check_distinct(file: &SourceFile, names: &[String]) -> Result<()> {
    let mut seen = HashSet::new();
    names.iter().find(|name| !seen.insert(*name)).map_or(Ok(()), |name| {
        Err(file
            .at()
            .error(format!("it names the class {name:?} twice; give each a name of its own")))
    })
}

/// A warning if a folder beside the class folders of these images has none, and so has no id.
pub(crate) fn empty_folder_warning(images: &[SourceFile], columns: &[Column]) -> Option<String> {
    let classes = ids(columns.iter().find(|column| column.name == "label")?);
    let image = images.iter().find(|image| image.depth > 1)?;
    let name = |folder: &std::path::Path| Some(folder.file_name()?.to_str()?.to_owned());
    name(image.path.ancestors().nth(image.depth - 1)?)
        .filter(|it| classes.contains_key(&it[..]))?;
    let entries = storage::list_by_name(image.given_folder()).ok()?.into_iter();
    let folders = entries.filter(|(path, kind)| {
        *kind == FileKind::Folder
            && !is_hidden(path)
            && !Folder::new(path).is_ok_and(|it| it.is_cache())
    });
    let empty = folders.filter_map(|(path, _)| name(&path));
    let empty =
        Vec::from_iter(empty.filter(|it| it != "lost+found" && !classes.contains_key(&it[..])));
    let (first, count) = (empty.first()?, Count(empty.len(), "folder"));
    Some(format!(
        "{count} beside the class folders {} no image, such as {first:?}, so the ids may differ from \
         another split's; to fix them, list all the names in a file and give it to --classes",
        count.agree("has", "have")
    ))
}
