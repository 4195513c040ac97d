//! `rowmap verify`.

use rowmap::{Access, VerifyOptions};

use crate::cache::Cache;
use crate::help::examples;
use crate::output::{self, Failure, Result, Style};

/// Check every byte of a cache, and name what is damaged
///
/// It names the files, columns and rows, and exits with 1 if there are any. Without --tag, it
/// checks the current version and all that the tags keep.
#[derive(clap::Args)]
#[command(after_help = examples(&[
    ("Check, and mend if need be", "rowmap verify train.rowmap || rowmap repair train.rowmap"),
    ("Check one on a disk that may be failing", "rowmap verify train.rowmap --access pread"),
]))]
pub(crate) struct Args {
    #[command(flatten)]
    cache: Cache,
    /// mmap, or pread for a disk that may fail [default: mmap]
    #[arg(long, value_name = "MODE")]
    access: Option<Access>,
    /// How many threads to use [default: one a core]
    #[arg(long, value_name = "N")]
    threads: Option<usize>,
    #[command(flatten)]
    style: Style,
}

pub(crate) fn run(args: Args) -> Result {
    let mut options = VerifyOptions::default();
    let Cache { cache, tag } = args.cache;
    (options.access, options.threads, options.tag) = (args.access, args.threads, tag);
    let found = crate::run_job(&options.progress, || rowmap::verify(&cache, &options))?;
    output::warn(&found.warnings);
    let printed = args.style.report(&found);
    if found.ok {
        return printed;
    }
    Err(Failure::Data("the cache is damaged; `rowmap repair` rebuilds it from its sources".into()))
}
