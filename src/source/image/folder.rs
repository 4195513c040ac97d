//! A folder of image files. Each file is a row, and its folder is its class.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::io::Read;
use std::path::PathBuf;

use serde_json::json;

use super::joined::{annotated_row, opaque_row};
use super::rows::{MAX_ROW_BYTES, Row, Rows};
use super::storing::ImageEncoding;
use super::{OPTIONS, chosen_columns, has_image_name, text_column};
use crate::decode;
use crate::error::{Count, Error, Result};
use crate::schema::{Column, Kind};
use crate::source::shape::check_label_shape;
use crate::source::{
    Format, OldIngest, Probe, Recipe, Request, Sink, SourceFile, Span, Survey, archives, classes,
    join, paths,
};

/// Opening a file takes about as long as copying this many bytes.
const OPEN_COST_BYTES: u64 = 4 << 10;
/// What [`decode::is_image`] needs.
pub(super) const HEAD_BYTES: u64 = 32;

pub(crate) struct Images;

/// A file's first bytes, and the rest too if `whole` is set and they begin an image.
pub(super) fn read_image(file: &SourceFile, whole: bool) -> Result<Vec<u8>> {
    let (mut input, mut bytes) = (file.open()?, Vec::new());
    let unreadable = |error| file.unreadable(error);
    input.by_ref().take(HEAD_BYTES).read_to_end(&mut bytes).map_err(unreadable)?;
    if whole && decode::is_image(&bytes) {
        if file.size <= MAX_ROW_BYTES {
            bytes.reserve(file.size as usize);
            input.take(MAX_ROW_BYTES).read_to_end(&mut bytes).map_err(unreadable)?;
        }
        if file.size.max(bytes.len() as u64) > MAX_ROW_BYTES {
            return Err(file.at().error("it is over 1 GiB, the limit for an image file"));
        }
    }
    Ok(bytes)
}

/// The span that is one image file.
pub(super) fn span_of(file: &SourceFile, storing: ImageEncoding) -> Span {
    let bytes = file.size.saturating_add(OPEN_COST_BYTES).saturating_mul(storing.weight());
    Span { bytes, rows: Some(1), ..Span::whole(file) }
}

/// The row of such a span. `cell` gives every column but `data`.
pub(super) fn row_of(
    file: &SourceFile,
    columns: &[Column],
    cell: impl Fn(&Column) -> Result<Vec<u8>, String>,
) -> Result<Row> {
    let is_data = |column: &Column| column.name == "data";
    let image = columns.iter().any(is_data).then(|| read_image(file, true)).transpose();
    let mut image = image.map_err(|error| as_bad_row(file, error))?;
    Row::new(file.at(), columns, |it| image.take_if(|_| is_data(it)).map_or_else(|| cell(it), Ok))
}

/// One file that cannot be opened is one bad row.
pub(super) fn as_bad_row(file: &SourceFile, error: Error) -> Error {
    match error {
        Error::Io { source, .. } => file.at().error(source),
        error => error,
    }
}

/// A name as text. One that is not UTF-8 is escaped, so that different names stay different.
fn to_text(name: &OsStr) -> String {
    name.to_str().map_or_else(|| name.as_encoded_bytes().escape_ascii().to_string(), Into::into)
}

/// The name of the folder that is `levels` above a file.
fn folder_name(file: &SourceFile, levels: usize) -> Option<String> {
    archives::folder_name(file.path.ancestors().nth(levels)?).map(to_text)
}

/// For each file, the name of one of its ancestor folders, if it has such a folder.
type Names = Vec<Option<String>>;

fn differ(names: &Names) -> bool {
    let mut names = names.iter().flatten();
    names.next().is_some_and(|first| names.any(|name| name != first))
}

/// If several folders (or their files) were given: the nearest ancestors' names that differ.
fn given_names(files: &[SourceFile]) -> Option<Names> {
    let given = |at: usize| files[at].path.ancestors().nth(files[at].depth.max(1));
    (1..files.len()).find(|&at| given(at) != given(0))?;
    let names = |up| Names::from_iter(files.iter().map(|it| folder_name(it, it.depth.max(1) + up)));
    (0..).map(names).take_while(|names| !names.contains(&None)).find(differ)
}

/// Each file's class, if there are classes: its folder just below the one that was given. If most
/// files have no such folder, or all have the same, the class folders themselves may have been
/// given.
fn class_names(request: &Request<'_>, warnings: &mut Vec<String>) -> Option<Names> {
    let files = request.files;
    let nested = files.iter().filter(|file| file.depth > 1).count();
    let own = |file: &SourceFile| match file.depth {
        0 | 1 => folder_name(file, 1).filter(|_| nested == 0),
        depth => folder_name(file, depth - 1),
    };
    let (own, is_deep) = (Names::from_iter(files.iter().map(own)), nested * 2 > files.len());
    let earlier = request.like_column("label").map(classes::ids).unwrap_or_default();
    let is_known = own.iter().flatten().all(|name| earlier.contains_key(&name[..]));
    match given_names(files) {
        _ if is_known && (is_deep || nested == 0) => Some(own),
        Some(_) if is_deep && differ(&own) => {
            warnings.push(
                "several folders were given, and their subfolders were read as the classes; if the \
                 folders themselves are, give the one that holds them"
                    .into(),
            );
            Some(own)
        }
        given => given.or((nested > 0 || !earlier.is_empty()).then_some(own)),
    }
}

fn class_name_warning(classes: &[String], has_fixed_ids: bool) -> Option<String> {
    let splits = Vec::from_iter(classes.iter().filter(|it| paths::is_split(&it.to_lowercase())));
    if !splits.is_empty() {
        return Some(format!(
            "the folders {splits:?} are named like splits, but were read as classes; if they are \
             splits, ingest each by itself, and the later ones with --like"
        ));
    }
    let numbers: Vec<usize> =
        classes.iter().map(|name| name.parse().ok()).collect::<Option<_>>()?;
    let id = (0..classes.len()).find(|&id| numbers[id] != id && !has_fixed_ids)?;
    Some(format!(
        "the class folders are named by numbers, but ids follow the names' byte order, so {:?} has \
         the id {id}; to give each its number, list the names in order in a file for --classes",
        classes[id]
    ))
}

/// Adds the column `label`, and returns each file's class id, or `None` if it is in no class.
fn classify(
    survey: &mut Survey,
    request: &Request<'_>,
    names: &[Option<String>],
) -> Result<Vec<Option<i64>>> {
    let strays = names.iter().filter(|name| name.is_none()).count();
    if let Some(first) = names.iter().position(Option::is_none).map(|at| &request.files[at]) {
        let problem = format!(
            "{strays} of the {} images {} in no class folder",
            names.len(),
            Count(strays, "image").agree("is", "are")
        );
        let hint = "--drop label takes every image, with no classes";
        if strays * 2 > names.len() {
            return Err(first.at().error(format!("{problem}, like this one; {hint}")));
        }
        let path = first.path.display();
        survey.warnings.push(format!("{problem} and were left out, such as {path}; {hint}"));
    }
    let found = BTreeSet::from_iter(names.iter().flatten().cloned());
    let column = classes::column("label", found, request.like_column("label"));
    survey.warnings.extend(class_name_warning(&column.classes, request.options.classes.is_some()));
    let ids = classes::ids(&column);
    let ids = names.iter().map(|name| name.as_deref().map(|name| ids[name])).collect();
    survey.columns.push(column);
    Ok(ids)
}

impl Format for Images {
    fn options(&self) -> &'static [&'static str] {
        OPTIONS
    }

    fn recognises(&self, probe: &Probe) -> bool {
        decode::is_image(&probe.head) || has_image_name(&probe.name)
    }

    fn wants(&self, file: &SourceFile) -> bool {
        has_image_name(&file.name())
            || read_image(file, false).is_ok_and(|it| decode::is_image(&it))
    }

    /// All that [`class_names`] can take a class from.
    fn significant_paths(&self, files: &[SourceFile], has_like: bool) -> Vec<PathBuf> {
        let mut given = Vec::from_iter(files.iter().map(SourceFile::given_folder));
        given.dedup();
        let shared =
            given.iter().map(|it| it.iter().zip(given[0]).take_while(|(a, b)| a == b).count());
        let longest = given.iter().map(|folder| folder.iter().count()).max();
        let differing = longest.unwrap_or(0) - shared.min().unwrap_or(0);
        let least = if has_like { 2 } else { 1 };
        files.iter().map(|file| file.tail((file.depth.max(1) + differing).max(least))).collect()
    }

    fn correction(&self, old: &OldIngest<'_>) -> Option<&'static str> {
        join::correction(old)
    }

    fn survey(&self, request: &Request<'_>) -> Result<Survey> {
        let (storing, data) = ImageEncoding::new(request)?;
        let (mut survey, chosen) = (storing.survey(), chosen_columns(request, &["path"])?);
        survey.columns.extend(chosen.contains(&"data").then_some(data));
        let names = chosen.contains(&"label").then(|| class_names(request, &mut survey.warnings));
        let ids = match names.flatten() {
            Some(names) => classify(&mut survey, request, &names)?,
            None => vec![Some(0); request.files.len()],
        };
        check_label_shape(request.options)?;
        survey.columns.extend(chosen.contains(&"path").then(|| text_column("path")));
        if survey.columns.is_empty() && !request.as_labels {
            return Err(Error::usage("--drop data leaves nothing of the images; add --keep path"));
        }
        for (file, id) in request.files.iter().zip(ids) {
            survey.spans.extend(id.map(|id| Span { detail: json!(id), ..span_of(file, storing) }));
            request.advance(file.size)?;
        }
        Ok(survey)
    }

    fn read(&self, recipe: &Recipe, span: &Span, sink: &mut dyn Sink) -> Result<()> {
        let (file, id) = (&span.file, span.detail.as_i64().unwrap_or(0));
        let cell = |column: &Column| {
            if column.name == "label" {
                return Ok(id.to_le_bytes().into());
            }
            Ok(to_text(file.tail(file.depth.max(1)).as_os_str()).into())
        };
        let objects =
            span.detail.as_str().map(serde_json::from_str).transpose().map_err(Error::usage)?;
        let row = match &recipe.columns[0] {
            // The row has no file, or has its bytes in the table.
            _ if span.detail.is_null() => Ok(Row { at: file.at(), cells: vec![None] }),
            Column { kind: Kind::Bytes, image: false, .. } => opaque_row(file),
            _ if objects.is_none() && span.paired.is_none() => row_of(file, &recipe.columns, cell),
            _ => annotated_row(recipe, span, &objects.unwrap_or_default(), cell),
        };
        span.paired.iter().try_for_each(|mask| mask.check_unchanged())?;
        Rows::new(recipe, sink)?.write_one(row)
    }
}
