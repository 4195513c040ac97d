//! `rowmap diff`.

use std::path::PathBuf;

use rowmap::DiffOptions;

use crate::cache::Cache;
use crate::output::{Failure, Result, Style};
use crate::rows;

/// Say which columns and rows of two caches differ, however they are stored
#[derive(clap::Args)]
#[command(after_help = "Columns are matched by name, and rows by number.\n\n\
                        Exit status: 0 if they are equal, 1 if they differ, 2 on any trouble.\n\n\
                        Examples:\n  rowmap diff monday.rowmap tuesday.rowmap\n  \
                        rowmap diff train.rowmap --a-tag v1")]
pub(crate) struct Args {
    /// One cache's folder or URL
    a: PathBuf,
    /// The other's [default: the same, if one side has a tag of its own]
    #[arg(required_unless_present_any = ["a_tag", "b_tag"])]
    b: Option<PathBuf>,
    /// Read the rows that this tag names, in both caches
    #[arg(long, value_name = "NAME")]
    tag: Option<String>,
    /// Read this tag of A [default: --tag, or the current version]
    #[arg(long, value_name = "NAME")]
    a_tag: Option<String>,
    /// Read this tag of B [default: --tag, or the current version]
    #[arg(long, value_name = "NAME")]
    b_tag: Option<String>,
    /// The most ranges of rows to list, overall and for each column [default: 10]
    #[arg(long, value_name = "N")]
    max_ranges: Option<usize>,
    /// How many threads to use [default: one a core]
    #[arg(long, value_name = "N")]
    threads: Option<usize>,
    #[command(flatten)]
    style: Style,
}

pub(crate) fn run(args: Args) -> Result {
    match are_equal(args) {
        Ok(true) => Ok(()),
        Ok(false) => Err(Failure::Differs),
        // A script must be able to tell a difference from a cache that could not be read.
        Err(Failure::Data(problem)) => Err(Failure::Usage(problem)),
        Err(other) => Err(other),
    }
}

fn are_equal(args: Args) -> Result<bool> {
    let mut options = DiffOptions::default();
    options.max_ranges = args.max_ranges.unwrap_or(options.max_ranges);
    options.threads = args.threads;
    let open = |cache: &PathBuf, tag: Option<String>| {
        rows::open(&Cache { cache: cache.clone(), tag: tag.or_else(|| args.tag.clone()) })
    };
    let a = open(&args.a, args.a_tag)?;
    let b = open(args.b.as_ref().unwrap_or(&args.a), args.b_tag)?;
    let found = crate::run_job(&options.progress, || rowmap::diff(&a, &b, &options))?;
    match args.style.report(&found) {
        Ok(()) | Err(Failure::Closed) => Ok(found.equal),
        Err(failure) => Err(failure),
    }
}
