//! `rowmap bench`.

use rowmap::{BenchOptions, Shuffle};

use crate::cache::Rows;
use crate::help::examples;
use crate::output::{self, Result, Style};

/// Measure how fast a cache delivers batches on this machine
///
/// It times the first epoch, which checks what it reads, and then later ones. No transform runs.
#[derive(clap::Args)]
#[command(after_help = examples(&[
    ("Shuffled batches of 1024 rows", "rowmap bench train.rowmap --batch-size 1024"),
    ("The order for data larger than memory", "rowmap bench train.rowmap --shuffle block"),
]))]
pub(crate) struct Args {
    /// Rows in a batch
    #[arg(long, value_name = "N", default_value_t = BenchOptions::default().batch_size)]
    batch_size: usize,
    /// off, whole, block or sticky
    #[arg(long, value_name = "ORDER", default_value_t = BenchOptions::default().shuffle)]
    shuffle: Shuffle,
    /// The time limit of each measurement
    #[arg(long, value_name = "S", default_value_t = BenchOptions::default().seconds)]
    seconds: f64,
    #[command(flatten)]
    rows: Rows,
    /// Threads that make batches [default: one a core]
    #[arg(long, value_name = "N")]
    threads: Option<usize>,
    #[command(flatten)]
    style: Style,
}

pub(crate) fn run(args: Args) -> Result {
    let mut options = BenchOptions::default()
        .batch_size(args.batch_size)
        .shuffle(args.shuffle)
        .seconds(args.seconds);
    options.threads = args.threads;
    let bench = args.rows.open()?.bench(&options)?;
    output::warn(&bench.warnings);
    args.style.report(&bench)
}
