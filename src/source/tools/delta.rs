//! Replays a Delta table's log, to find the files of its current version.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt::Display;
use std::path::Path;

use arrow_array::Array;
use arrow_array::cast::AsArray;
use arrow_array::types::Int32Type;
use arrow_schema::DataType;
use bytes::Bytes;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use serde::Deserialize;
use serde_json::Value as Json;

use super::manifest::{Manifest, Tool, inside, names_in, own_file, read_whole};
use crate::error::{Error, Location, Result};
use crate::progress;
use crate::source::SourceFile;
use crate::source::paths::unescape;
use crate::source::table::guarded;

pub(super) const DELTA: Tool = Tool {
    unlisted: "not in the current version of its Delta table",
    covers: |name| name.ends_with(".parquet"),
    is_subfolder: Some(|name| name.contains('=')),
    read: replay,
};

/// Reader features that do not change how a file is read, or whose use is checked for by itself.
#[rustfmt::skip]
const READER_FEATURES: &[&str] = &[
    "columnMapping", "deletionVectors", "timestampNtz", "typeWidening", "typeWidening-preview",
    "v2Checkpoint", "vacuumProtocolCheck", "variantType", "variantType-preview",
];

/// The columns of a checkpoint that [`Action`] needs.
#[rustfmt::skip]
const CHECKPOINT_COLUMNS: &[&str] = &[
    "add.path", "add.deletionVector.storageType", "metaData.partitionColumns",
    "metaData.configuration", "protocol", "sidecar.path",
];

/// A line of a commit, or a row of a checkpoint.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Action {
    add: Option<FileAction>,
    remove: Option<FileAction>,
    meta_data: Option<Metadata>,
    protocol: Option<Protocol>,
    sidecar: Option<FileAction>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct FileAction {
    path: String,
    deletion_vector: Option<Json>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Metadata {
    partition_columns: Option<Vec<String>>,
    configuration: Option<HashMap<String, Json>>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Protocol {
    min_reader_version: u32,
    reader_features: Option<Vec<String>>,
}

/// The table after some of its log.
#[derive(Default)]
struct Snapshot {
    /// Each file's relative path, and whether a deletion vector takes rows out of it.
    files: BTreeMap<String, bool>,
    metadata: Metadata,
    protocol: Protocol,
    has_sidecars: bool,
}

impl Snapshot {
    /// Applies one commit. Its actions have no order, and a file that it both removes and adds has
    /// only changed its deletion vector.
    fn apply(&mut self, actions: Vec<Action>) {
        let path = |it: &FileAction| unescape(&it.path).unwrap_or_else(|| it.path.clone());
        for removed in actions.iter().filter_map(|action| action.remove.as_ref()) {
            self.files.remove(&path(removed));
        }
        for Action { add, meta_data, protocol, sidecar, .. } in actions {
            self.files.extend(add.map(|add| (path(&add), add.deletion_vector.is_some())));
            self.has_sidecars |= sidecar.is_some();
            if let Some(metadata) = meta_data {
                self.metadata = metadata;
            }
            if let Some(protocol) = protocol {
                self.protocol = protocol;
            }
        }
    }

    /// What it has that keeps its files from being read as they are.
    fn obstacle(&self) -> Option<String> {
        let Protocol { min_reader_version, reader_features } = &self.protocol;
        let settings = self.metadata.configuration.as_ref();
        let mapping = settings.and_then(|it| it.get("delta.columnMapping.mode")?.as_str());
        let mut features = reader_features.iter().flatten();
        Some(if self.files.values().any(|&has_vector| has_vector) {
            "deletion vectors".into()
        } else if mapping.is_some_and(|mode| !mode.eq_ignore_ascii_case("none")) {
            "column mapping".into()
        } else if self.has_sidecars {
            "a checkpoint in sidecar files".into()
        } else if *min_reader_version > 3 {
            format!("the reader version {min_reader_version}")
        } else {
            format!("the feature {:?}", features.find(|it| !READER_FEATURES.contains(&&it[..]))?)
        })
    }
}

fn refusal(table: &Path, what: impl Display) -> Error {
    Location::file(table).error(format!(
        "it is a Delta table with {what}, which rowmap does not read; read it with Delta's own \
         reader, such as deltalake.DeltaTable(FOLDER).to_pyarrow_table(engine=\"datafusion\"), \
         and ingest that table or a Parquet file of it"
    ))
}

/// The files of a log to replay, in order: every commit if the first is still there, and else the
/// last whole checkpoint with the commits after it. `None` if some are missing.
fn segment(names: &[String]) -> Option<Vec<&String>> {
    let (mut commits, mut checkpoints) = (BTreeMap::new(), BTreeMap::<_, Vec<_>>::new());
    let mut versions = BTreeSet::new();
    for name in names {
        let parts = Vec::from_iter(name.split('.'));
        let Some(version) = parts[0].parse::<u64>().ok() else { continue };
        let count = match parts[1..] {
            ["json"] => {
                commits.insert(version, name);
                versions.insert(version);
                continue;
            }
            ["checkpoint", "parquet"] | ["checkpoint", _, "json" | "parquet"] => 1,
            ["checkpoint", _, count, "parquet"] => count.parse().ok()?,
            _ => continue,
        };
        versions.insert(version);
        let parts = checkpoints.entry((version, count)).or_default();
        parts.extend((parts.len() < count).then_some(name));
    }
    let last = *versions.last()?;
    let from = |first: u64| (first..=last).map(|version| commits.get(&version).copied());
    from(0).collect::<Option<_>>().or_else(|| {
        let ((version, _), parts) =
            checkpoints.into_iter().rfind(|((_, count), parts)| parts.len() == *count)?;
        parts.into_iter().map(Some).chain(from(version.checked_add(1)?)).collect()
    })
}

fn replay(table: &Path, _: &[SourceFile]) -> Result<Option<Manifest>> {
    let log = table.join("_delta_log");
    let names = names_in(&log)?;
    if names.is_empty() {
        return Ok(None);
    }
    let incomplete = || {
        Location::file(table).error(
            "it is a Delta table, and a part of its _delta_log is missing; copy or download the \
             folder again",
        )
    };
    let (mut snapshot, mut manifest) = (Snapshot::default(), Manifest::default());
    for name in segment(&names).ok_or_else(incomplete)? {
        progress::check()?;
        let file = own_file(&log.join(name)).ok_or_else(incomplete)?;
        snapshot.apply(if name.ends_with(".json") { commit(&file) } else { checkpoint(&file) }?);
        manifest.source = file.path;
    }
    if let Some(what) = snapshot.obstacle() {
        return Err(refusal(table, what));
    }
    let is_uri = |path: &str| path.split('/').next().is_some_and(|it| it.ends_with(':'));
    let files = snapshot.files.keys().map(|path| inside(table, path).filter(|_| !is_uri(path)));
    let files = files.collect::<Option<_>>();
    manifest.files = Some(files.ok_or_else(|| refusal(table, "files outside its folder"))?);
    // A writer may give files random folders in place of Hive's.
    let is_in_folders = snapshot.files.keys().all(|path| path.contains('='));
    let partitions = snapshot.metadata.partition_columns.unwrap_or_default();
    manifest.warning = partitions.first().filter(|_| !is_in_folders).map(|field| {
        format!(
            "{field:?} is only in the log of the Delta table {}, and is not read; to have it, save \
             the table with Delta's own reader",
            table.display()
        )
    });
    Ok(Some(manifest))
}

fn commit(file: &SourceFile) -> Result<Vec<Action>> {
    let bytes = read_whole(file)?;
    let actions = serde_json::Deserializer::from_slice(&bytes).into_iter();
    actions.collect::<Result<_, _>>().map_err(|error| {
        file.at().error(format!(
            "this commit of a Delta table is damaged ({error}); copy or download it again"
        ))
    })
}

fn checkpoint(file: &SourceFile) -> Result<Vec<Action>> {
    let bytes = Bytes::from(read_whole(file)?);
    guarded(file, || {
        let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
        let builder = ParquetRecordBatchReaderBuilder::try_new_with_options(bytes, options)?;
        let columns = CHECKPOINT_COLUMNS.iter().copied();
        let columns = ProjectionMask::columns(builder.parquet_schema(), columns);
        let mut actions = Vec::new();
        for batch in builder.with_projection(columns).build()? {
            progress::check()?;
            let rows = arrow_array::StructArray::from(batch?);
            for row in 0..rows.len() {
                actions.push(Action::deserialize(to_json(&rows, row))?);
            }
        }
        Ok(actions)
    })
}

/// A value of a checkpoint, as a commit would have it.
fn to_json(array: &dyn Array, row: usize) -> Json {
    match array.data_type() {
        _ if array.is_null(row) => Json::Null,
        DataType::Utf8 => array.as_string::<i32>().value(row).into(),
        DataType::Int32 => array.as_primitive::<Int32Type>().value(row).into(),
        DataType::List(_) => {
            let items = array.as_list::<i32>().value(row);
            (0..items.len()).map(|at| to_json(&items, at)).collect()
        }
        DataType::Map(..) => {
            let entries = array.as_map().value(row);
            let entry = |at| {
                let key = to_json(entries.column(0), at).as_str()?.to_owned();
                Some((key, to_json(entries.column(1), at)))
            };
            (0..entries.len()).filter_map(entry).collect()
        }
        DataType::Struct(members) => (members.iter().zip(array.as_struct().columns()))
            .map(|(member, values)| (member.name().clone(), to_json(values, row)))
            .collect(),
        _ => Json::Null,
    }
}
