//! `rowmap bench`.

use rowmap::{BenchOptions, Shuffle};

use crate::cache::Cache;
use crate::output::{self, Result, Style};

/// Measure how fast a cache delivers batches on this machine
#[derive(clap::Args)]
#[command(after_help = "Example:\n  rowmap bench train.rowmap --batch-size 1024")]
pub(crate) struct Args {
    #[command(flatten)]
    cache: Cache,
    /// Rows in a batch
    #[arg(long, default_value_t = BenchOptions::default().batch_size)]
    batch_size: usize,
    /// off, whole, block or sticky
    #[arg(long, default_value_t = BenchOptions::default().shuffle)]
    shuffle: Shuffle,
    /// Threads that make batches [default: one a core]
    #[arg(long, value_name = "N")]
    threads: Option<usize>,
    /// How long each of the two measurements may take
    #[arg(long, default_value_t = BenchOptions::default().seconds)]
    seconds: f64,
    #[command(flatten)]
    style: Style,
}

pub(crate) fn run(args: Args) -> Result {
    let mut options = BenchOptions::default()
        .batch_size(args.batch_size)
        .shuffle(args.shuffle)
        .seconds(args.seconds);
    options.threads = args.threads;
    let bench = args.cache.open()?.bench(&options)?;
    output::warn(&bench.warnings);
    args.style.report(&bench)
}
