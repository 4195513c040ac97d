//! `rowmap head`.

use crate::cache::Rows;
use crate::help::examples;
use crate::output::{Result, Style};
use crate::rows;

/// Show the first rows
///
/// The table cuts long values short. --json prints whole rows, one object a line.
#[derive(clap::Args)]
#[command(after_help = examples(&[
    ("The first ten rows, as a table", "rowmap head train.rowmap"),
    ("Three labels, as JSON", "rowmap head train.rowmap -n 3 --select label --json"),
]))]
pub(crate) struct Args {
    /// How many rows
    #[arg(short, default_value_t = 10)]
    n: u64,
    #[command(flatten)]
    rows: Rows,
    #[command(flatten)]
    style: Style,
}

pub(crate) fn run(args: Args) -> Result {
    rows::show(&args.rows.once().open()?, args.n, Vec::from_iter, args.style)
}
