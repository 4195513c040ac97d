//! `rowmap repair`.

use std::path::PathBuf;

use rowmap::RepairOptions;

use crate::output::{self, Result, Style};

/// Rebuild a cache's damaged or missing shards from their sources, unless those have changed
#[derive(clap::Args)]
#[command(after_help = "Example:\n  rowmap repair train.rowmap")]
pub(crate) struct Args {
    /// The cache's folder or URL
    cache: PathBuf,
    /// Make null the rows of added columns whose shards are damaged, which no source can rebuild
    #[arg(long)]
    discard: bool,
    /// How many threads to use [default: one a core]
    #[arg(long, value_name = "N")]
    threads: Option<usize>,
    #[command(flatten)]
    style: Style,
}

pub(crate) fn run(args: Args) -> Result {
    let mut options = RepairOptions::default().discard(args.discard);
    options.threads = args.threads;
    let done = crate::run_job(&options.progress, || rowmap::repair(&args.cache, &options))?;
    output::warn(&done.warnings);
    args.style.report(&done)
}
