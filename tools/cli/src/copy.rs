//! `rowmap copy`.

use std::path::PathBuf;

use rowmap::CopyOptions;

use crate::output::{self, Result, Style};

/// Copy a cache and its tags between folders and URLs, checking each file
#[derive(clap::Args)]
#[command(after_help = "A copy that was stopped goes on from the files that it finished.\n\n\
                        Examples:\n  rowmap copy train.rowmap s3://bucket/train\n  \
                        rowmap copy https://example.org/train train.rowmap")]
pub(crate) struct Args {
    /// The cache's folder or URL
    from: PathBuf,
    /// The copy's
    to: PathBuf,
    /// Replace any other version that is there, unless that would lose a tag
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
    let done = crate::run_job(&options.progress, || rowmap::copy(&args.from, &args.to, &options))?;
    output::warn(&done.warnings);
    args.style.report(&done)
}
