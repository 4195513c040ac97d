//! `rowmap copy`.

use std::path::PathBuf;

use rowmap::CopyOptions;

use crate::help::examples;
use crate::output::{self, Result, Style};

/// Copy a cache and its tags between folders and URLs
///
/// Each file is checked as it passes. A copy that was stopped goes on from the files that it
/// finished.
#[derive(clap::Args)]
#[command(after_help = examples(&[
    ("To another folder", "rowmap copy train.rowmap backup/train.rowmap"),
    ("To a bucket", "rowmap copy train.rowmap s3://bucket/train"),
    ("From a web server", "rowmap copy https://example.org/train train.rowmap"),
]))]
pub(crate) struct Args {
    /// The cache's folder or URL
    source: PathBuf,
    /// The copy's folder or URL
    destination: PathBuf,
    /// Replace another version there, unless that would lose a tag
    #[arg(long)]
    replace: bool,
    /// How many shards to copy at once [default: 4]
    #[arg(long, value_name = "N")]
    threads: Option<usize>,
    #[command(flatten)]
    style: Style,
}

pub(crate) fn run(args: Args) -> Result {
    let mut options = CopyOptions::default().replace(args.replace);
    options.threads = args.threads;
    let job = || rowmap::copy(&args.source, &args.destination, &options);
    let done = crate::run_job(&options.progress, job)?;
    output::warn(&done.warnings);
    args.style.report(&done)
}
