//! `rowmap head`.

use crate::cache::Cache;
use crate::output::{Result, Style};
use crate::rows;

/// Show the first rows
#[derive(clap::Args)]
#[command(after_help = "Example:\n  rowmap head train.rowmap -n 3 --json")]
pub(crate) struct Args {
    #[command(flatten)]
    cache: Cache,
    /// How many rows
    #[arg(short, default_value_t = 10)]
    n: u64,
    #[command(flatten)]
    style: Style,
}

pub(crate) fn run(args: Args) -> Result {
    rows::show(&rows::open(&args.cache)?, args.n, Vec::from_iter, args.style)
}
