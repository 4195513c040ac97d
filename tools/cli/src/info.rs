//! `rowmap info`.

use crate::cache::Cache;
use crate::help::examples;
use crate::output::{Result, Style};

/// Show a cache's columns and sources, and whether it is fresh
///
/// It also shows the number of rows, and what ingest chose and warned of.
#[derive(clap::Args)]
#[command(after_help = examples(&[
    ("Describe a cache", "rowmap info train.rowmap"),
    ("The same, for a script", "rowmap info train.rowmap --json"),
]))]
pub(crate) struct Args {
    #[command(flatten)]
    cache: Cache,
    #[command(flatten)]
    style: Style,
}

pub(crate) fn run(args: Args) -> Result {
    args.style.report(&args.cache.open()?.info()?)
}
