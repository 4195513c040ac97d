//! `rowmap info`.

use std::path::PathBuf;

use crate::output::{Result, Style};

/// Show a cache's rows, columns and sources, what ingest chose, and whether it is fresh
#[derive(clap::Args)]
#[command(after_help = "Example:\n  rowmap info train.rowmap")]
pub(crate) struct Args {
    /// The cache's folder
    cache: PathBuf,
    #[command(flatten)]
    style: Style,
}

pub(crate) fn run(args: Args) -> Result {
    args.style.report(&rowmap::open(args.cache)?.info()?)
}
