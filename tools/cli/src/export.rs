//! `rowmap export`.

use std::path::PathBuf;

use rowmap::{ExportFormat, ExportOptions};

use crate::cache::Rows;
use crate::help::examples;
use crate::output::Result;

const FILE: &str = "The file";

/// Write a cache's rows to one Parquet, Arrow, .npz or CSV file
///
/// The file appears whole or not at all. It replaces any of that name, unless that is one of the
/// cache's sources.
#[derive(clap::Args)]
#[command(after_help = examples(&[
    ("Every column, as Parquet", "rowmap export train.rowmap -o train.parquet"),
    ("One column, as CSV", "rowmap export train.rowmap --select label -o labels.csv"),
]))]
pub(crate) struct Args {
    /// The file to write
    #[arg(short, long, value_name = "FILE", help_heading = FILE)]
    output: PathBuf,
    /// parquet, arrow, npz or csv [default: its extension]
    #[arg(long, help_heading = FILE)]
    format: Option<ExportFormat>,
    #[command(flatten)]
    rows: Rows,
}

pub(crate) fn run(args: Args) -> Result {
    let dataset = args.rows.open()?;
    let mut options = ExportOptions::default();
    options.format = args.format;
    crate::run_job(&options.progress, || dataset.export(&args.output, &options))
}
