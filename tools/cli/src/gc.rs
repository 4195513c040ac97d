//! `rowmap gc`.

use std::path::PathBuf;

use rowmap::GcOptions;

use crate::help::examples;
use crate::output::{self, Result, Style};

/// Remove earlier versions that have no tag, and unfinished files
///
/// Let jobs that still read an earlier version finish first.
#[derive(clap::Args)]
#[command(after_help = examples(&[
    ("See how much it would free", "rowmap gc train.rowmap --dry-run"),
    ("Free it", "rowmap gc train.rowmap"),
    ("In a bucket, where no job runs over 12 hours", "rowmap gc s3://bucket/train --grace 12h"),
]))]
pub(crate) struct Args {
    /// The cache's folder or URL
    cache: PathBuf,
    /// Count what would be removed, and remove nothing
    #[arg(long)]
    dry_run: bool,
    /// For a URL, spare files used this recently [default: 3d]
    ///
    /// A bucket has no locks, so gc spares whatever a reader or a writer may have used within this
    /// time. Give it as 0, 90s, 12h or 3d.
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
