//! `rowmap info`.

use crate::cache::Cache;
use crate::output::{Result, Style};

/// Show a cache's rows, columns and sources, what ingest chose, and whether it is fresh
#[derive(clap::Args)]
#[command(after_help = "Example:\n  rowmap info train.rowmap")]
pub(crate) struct Args {
    #[command(flatten)]
    cache: Cache,
    #[command(flatten)]
    style: Style,
}

pub(crate) fn run(args: Args) -> Result {
    args.style.report(&args.cache.open()?.info()?)
}
