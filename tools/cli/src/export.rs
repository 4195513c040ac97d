//! `rowmap export`.

use std::path::PathBuf;

use rowmap::{ExportFormat, ExportOptions};

use crate::cache::Cache;
use crate::output::Result;

/// Write a cache's rows to one Parquet, Arrow, .npz or CSV file
#[derive(clap::Args)]
#[command(after_help = "Examples:
  rowmap export train.rowmap -o train.parquet
  rowmap export train.rowmap -o labels.csv --select label")]
pub(crate) struct Args {
    #[command(flatten)]
    cache: Cache,
    /// The file to write, in place of any that has its name and is no source of the cache
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// parquet, arrow, npz or csv [default: the file's extension]
    #[arg(long)]
    format: Option<ExportFormat>,
    /// Write only these columns, in this order
    #[arg(long, value_delimiter = ',', value_name = "COLUMNS")]
    select: Vec<String>,
}

pub(crate) fn run(args: Args) -> Result {
    let mut dataset = args.cache.open()?;
    if !args.select.is_empty() {
        dataset = dataset.select(&args.select)?;
    }
    let mut options = ExportOptions::default();
    options.format = args.format;
    crate::run_job(&options.progress, || dataset.export(&args.output, &options))
}
