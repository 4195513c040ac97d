//! Iceberg and Hudi tables. Their lists of files are in Avro, and are not read. So a table is taken
//! only where its history shows that every data file is current.

use std::collections::HashSet;
use std::path::Path;

use serde::Deserialize;
use serde_json::Value as Json;

use super::manifest::{Manifest, Tool, names_in, own_file, read_json};
use crate::error::{Location, Result};
use crate::source::SourceFile;

pub(super) const ICEBERG: Tool = Tool {
    unlisted: "not in its Iceberg table",
    covers: |name| name.ends_with(".parquet"),
    is_subfolder: Some(|name| name == "data" || name.contains('=')),
    read: iceberg,
};

pub(super) const HUDI: Tool = Tool {
    unlisted: "not in its Hudi table",
    covers: |name| name.ends_with(".parquet"),
    is_subfolder: Some(|name| name.contains('=')),
    read: hudi,
};

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Metadata {
    current_snapshot_id: Option<i64>,
    snapshots: Vec<Snapshot>,
    #[serde(default)]
    schemas: Vec<Json>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Snapshot {
    snapshot_id: i64,
    parent_snapshot_id: Option<i64>,
    summary: Json,
}

impl Metadata {
    /// The number of data files, if the table has only ever been appended to.
    fn appended_files(&self) -> Option<usize> {
        let mut parent = None;
        for snapshot in &self.snapshots {
            if snapshot.parent_snapshot_id != parent || snapshot.summary["operation"] != "append" {
                return None;
            }
            parent = Some(snapshot.snapshot_id);
        }
        let is_plain = parent == self.current_snapshot_id && self.schemas.len() <= 1;
        let current = self.snapshots.last().filter(|_| is_plain)?;
        current.summary["total-data-files"].as_str()?.parse().ok()
    }
}

fn iceberg(folder: &Path, listed: &[SourceFile]) -> Result<Option<Manifest>> {
    // They are named `v3.metadata.json`, or `00003-UUID.metadata.json`.
    let version = |name: &String| {
        let number = name.trim_start_matches('v').split(['.', '-']).next()?.parse::<u64>().ok();
        number.filter(|_| name.trim_end_matches(".gz").ends_with(".metadata.json"))
    };
    let names = names_in(&folder.join("metadata")).unwrap_or_default();
    let latest = names.iter().filter_map(|name| Some((version(name)?, name))).max();
    let Some(file) = latest.and_then(|(_, name)| own_file(&folder.join("metadata").join(name)))
    else {
        return Ok(None);
    };
    let listed = listed.iter().map(|file| &file.path).filter(|path| path.starts_with(folder));
    let listed = listed.filter(|path| path.extension() == Some("parquet".as_ref())).count();
    match read_json(&file)?.as_ref().and_then(Metadata::appended_files) {
        Some(files) if listed <= files => {
            Ok(Some(Manifest { own_folder: Some(folder.join("metadata")), ..Manifest::default() }))
        }
        _ => Err(Location::file(folder).error(
            "it is an Iceberg table, whose folder may hold rows that were deleted or replaced; \
             read it with Iceberg's own reader, such as PyIceberg's table.scan().to_arrow(), and \
             ingest that table or a Parquet file of it",
        )),
    }
}

fn hudi(folder: &Path, _: &[SourceFile]) -> Result<Option<Manifest>> {
    let own = folder.join(".hoodie");
    let mut names = names_in(&own)?;
    if names.is_empty() {
        return Ok(None);
    }
    names.extend(names_in(&own.join("timeline"))?);
    // Each step of a write has a file whose name begins with the write's time.
    let times = names.iter().filter_map(|name| name.split(['.', '_']).next()?.parse::<u64>().ok());
    if HashSet::<_>::from_iter(times).len() == 1 && names.iter().any(|it| it.ends_with(".commit")) {
        return Ok(Some(Manifest::default()));
    }
    Err(Location::file(folder).error(
        "it is a Hudi table, whose folder may hold several versions of a row; read it with Hudi's \
         own reader, such as Spark's read.format(\"hudi\"), and ingest a Parquet copy of that",
    ))
}
