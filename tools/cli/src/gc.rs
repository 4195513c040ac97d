//! `rowmap gc`.

use std::path::PathBuf;

use rowmap::GcOptions;

use crate::output::{self, Result, Style};

/// Remove a cache's earlier versions that have no tag, and what unfinished ingests left
#[derive(clap::Args)]
#[command(after_help = "Let jobs that still read an earlier version finish first.\n\n\
                        Example:\n  rowmap gc train.rowmap")]
pub(crate) struct Args {
    /// The cache's folder or URL
    cache: PathBuf,
    /// Count what would be removed, and remove nothing
    #[arg(long)]
    dry_run: bool,
    /// For a URL: spare what may have been in use within this time, such as 12h or 0 [default: 3d]
    #[arg(long, value_name = "TIME")]
    grace: Option<String>,
    #[command(flatten)]
    style: Style,
}

pub(crate) fn run(args: Args) -> Result {
    let mut options = GcOptions::default().dry_run(args.dry_run);
    options.grace = args.grace.as_deref().map(GcOptions::parse_grace).transpose()?;
    let freed = crate::run_job(&options.progress, || rowmap::gc(&args.cache, &options))?;
    output::warn(&freed.warnings);
    args.style.report(&freed)
}
