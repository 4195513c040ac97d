//! `rowmap sample`.

use std::path::PathBuf;

use crate::output::{Result, Style};

/// Show rows drawn at random
#[derive(clap::Args)]
#[command(after_help = "Example:\n  rowmap sample train.rowmap -n 5 --seed 1")]
pub(crate) struct Args {
    /// The cache's folder
    cache: PathBuf,
    /// How many rows
    #[arg(short, default_value_t = 10)]
    n: u64,
    /// The same seed gives the same rows
    #[arg(long, default_value_t = 0)]
    seed: u64,
    #[command(flatten)]
    style: Style,
}

pub(crate) fn run(args: Args) -> Result {
    crate::rows::show(&rowmap::open(args.cache)?.sample(args.n, args.seed)?, args.style)
}
