//! `rowmap diff`.

use std::path::PathBuf;

use rowmap::DiffOptions;

use crate::cache::Reading;
use crate::help::examples;
use crate::output::{Failure, Result, Style};

const TAGS: &str = "Tags";

/// Say which columns and rows of two caches differ
///
/// Columns are matched by name, and rows by number, however they are stored. The exit status is 0
/// if the caches are equal, 1 if they differ, and 2 on any trouble.
#[derive(clap::Args)]
#[command(after_help = examples(&[
    ("Compare two caches", "rowmap diff monday.rowmap tuesday.rowmap"),
    ("Compare a tag with the current version", "rowmap diff train.rowmap --a-tag v1"),
]))]
pub(crate) struct Args {
    /// One cache's folder or URL
    a: PathBuf,
    /// The other's [default: the same, with --a-tag or --b-tag]
    #[arg(required_unless_present_any = ["a_tag", "b_tag"])]
    b: Option<PathBuf>,
    /// Compare only these columns
    #[arg(long, value_name = "COLUMNS", value_delimiter = ',')]
    select: Vec<String>,
    /// The most ranges of rows to list [default: 10]
    ///
    /// It holds for the list of all rows that differ, and for that of each column.
    #[arg(long, value_name = "N")]
    max_ranges: Option<usize>,
    /// How many threads to use [default: one a core]
    #[arg(long, value_name = "N")]
    threads: Option<usize>,
    #[command(flatten)]
    style: Style,
    /// Read this tag of both caches
    #[arg(long, value_name = "NAME", help_heading = TAGS)]
    tag: Option<String>,
    /// Read this tag of A
    #[arg(long, value_name = "NAME", help_heading = TAGS)]
    a_tag: Option<String>,
    /// Read this tag of B
    #[arg(long, value_name = "NAME", help_heading = TAGS)]
    b_tag: Option<String>,
    #[command(flatten)]
    reading: Reading,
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
    let reading = args.reading.once();
    let open = |cache: &PathBuf, tag: Option<String>| {
        reading.open(cache, tag.as_ref().or(args.tag.as_ref()), &args.select)
    };
    let a = open(&args.a, args.a_tag)?;
    let b = open(args.b.as_ref().unwrap_or(&args.a), args.b_tag)?;
    let found = crate::run_job(&options.progress, || rowmap::diff(&a, &b, &options))?;
    match args.style.report(&found) {
        Ok(()) | Err(Failure::Closed) => Ok(found.equal),
        Err(failure) => Err(failure),
    }
}
