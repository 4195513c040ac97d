//! `rowmap verify`.

use rowmap::{Access, VerifyOptions};

use crate::cache::Cache;
use crate::output::{self, Failure, Result, Style};

/// Check every byte of a cache, and name the files, columns and rows that are damaged
#[derive(clap::Args)]
#[command(after_help = "Example:\n  rowmap verify train.rowmap || rowmap repair train.rowmap")]
pub(crate) struct Args {
    #[command(flatten)]
    cache: Cache,
    /// mmap (the default), or pread for a disk that may be failing
    #[arg(long)]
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
