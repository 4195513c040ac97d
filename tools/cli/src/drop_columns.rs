//! `rowmap drop-columns`.

use std::path::PathBuf;

use rowmap::DropColumnsOptions;

use crate::help::examples;
use crate::output::{Result, Style};

/// Remove columns that a program added to a cache
///
/// `rowmap gc` then frees their space. A column that was ingested cannot be removed.
#[derive(clap::Args)]
#[command(after_help = examples(&[(
    "Remove a column, and free its space",
    "rowmap drop-columns photos.rowmap embedding && rowmap gc photos.rowmap",
)]))]
pub(crate) struct Args {
    /// The cache's folder or URL
    cache: PathBuf,
    /// The names of added columns
    #[arg(required = true, value_name = "COLUMN")]
    columns: Vec<String>,
    #[command(flatten)]
    style: Style,
}

pub(crate) fn run(args: Args) -> Result {
    let options = DropColumnsOptions::default();
    let job = || rowmap::open(&args.cache)?.drop_columns(&args.columns, &options)?.info();
    args.style.report(&crate::run_job(&options.progress, job)?)
}
