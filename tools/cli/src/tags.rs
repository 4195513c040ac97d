//! `rowmap tags`.

use std::path::PathBuf;

use rowmap::TagOptions;

use crate::cache::Cache;
use crate::help::examples;
use crate::output::{self, Result, Style};

/// List, add or delete tags: lasting names for a cache's rows
///
/// Later ingests and `rowmap gc` leave a tag's rows alone. Commands that read a cache take --tag.
#[derive(clap::Args)]
#[command(after_help = examples(&[
    ("Name the current version", "rowmap tags train.rowmap --add v1"),
    ("List the tags", "rowmap tags train.rowmap"),
    ("Read one", "rowmap head train.rowmap --tag v1"),
    (
        "Delete it, and free what only it kept",
        "rowmap tags train.rowmap --delete v1 && rowmap gc train.rowmap",
    ),
]))]
pub(crate) struct Args {
    /// The cache's folder or URL
    cache: PathBuf,
    /// Give this name to the current version
    #[arg(long, value_name = "NAME")]
    add: Option<String>,
    /// With --add, name the rows of this tag instead
    #[arg(long, value_name = "NAME", requires = "add")]
    tag: Option<String>,
    /// With --add, move the name if it stands for other rows
    #[arg(long, requires = "add")]
    replace: bool,
    /// Delete this tag
    #[arg(long, value_name = "NAME", conflicts_with_all = ["add", "tag", "replace"])]
    delete: Option<String>,
    #[command(flatten)]
    style: Style,
}

pub(crate) fn run(Args { cache, add, tag, replace, delete, style }: Args) -> Result {
    let options = TagOptions::default().replace(replace);
    let progress = &options.progress;
    let tags = match (add, delete) {
        (Some(name), _) => {
            let dataset = Cache { cache, tag }.open()?;
            crate::run_job(progress, || dataset.tag(&name, &options))?
        }
        (_, Some(name)) => {
            let options = rowmap::DeleteTagOptions::default();
            crate::run_job(&options.progress, || rowmap::delete_tag(cache, &name, &options))?
        }
        _ => rowmap::tags(cache)?,
    };
    output::warn(&tags.warnings);
    style.report(&tags)
}
