//! `rowmap repair`.

use std::path::PathBuf;

use rowmap::{Error, RepairOptions};

use crate::help::examples;
use crate::output::{self, Failure, Result, Style};

/// Rebuild damaged or missing shards from their sources
///
/// A shard is kept only if it is the original, byte for byte. If a source is gone or gives other
/// rows, nothing changes.
#[derive(clap::Args)]
#[command(after_help = examples(&[("Mend what `verify` found", "rowmap repair train.rowmap")]))]
pub(crate) struct Args {
    /// The cache's folder or URL
    cache: PathBuf,
    /// Make the damaged rows of added columns null
    ///
    /// A program computed them, so no source can rebuild them.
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
    let done =
        match crate::run_job(&options.progress, || Ok(rowmap::repair(&args.cache, &options)))? {
            // Any other command would advise a repair.
            Err(error @ Error::Corrupt(_)) => return Err(Failure::Data(error.to_string())),
            done => done?,
        };
    output::warn(&done.warnings);
    args.style.report(&done)
}
