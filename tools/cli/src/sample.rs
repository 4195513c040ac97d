//! `rowmap sample`.

use std::path::PathBuf;

use rowmap::{Count, Progress, SheetOptions};

use crate::cache::Cache;
use crate::output::{self, Result, Style};
use crate::rows;

/// Show rows drawn at random
#[derive(clap::Args)]
#[command(after_help = "Examples:
  rowmap sample train.rowmap -n 5 --seed 1
  rowmap sample photos.rowmap -n 32 --png sheet.png")]
pub(crate) struct Args {
    #[command(flatten)]
    cache: Cache,
    /// How many rows
    #[arg(short, default_value_t = SheetOptions::default().n)]
    n: u64,
    /// The same seed gives the same rows
    #[arg(long, default_value_t = SheetOptions::default().seed)]
    seed: u64,
    /// Draw their images, with labels, masks and boxes, into this file
    #[arg(long, value_name = "SHEET")]
    png: Option<PathBuf>,
    /// The column to draw [default: the first that looks like images]
    #[arg(long, value_name = "NAME", requires = "png")]
    column: Option<String>,
    #[command(flatten)]
    style: Style,
}

pub(crate) fn run(args: Args) -> Result {
    let dataset = rows::open(&args.cache)?;
    if let Some(png) = args.png {
        let mut options = SheetOptions::default().n(args.n).seed(args.seed);
        options.column = args.column;
        crate::run_job(&Progress::default(), || dataset.contact_sheet(&png, &options))?;
        output::note(format!(
            "drew {} in {}",
            Count(args.n.min(dataset.len()), "row"),
            png.display()
        ));
        if !args.style.json {
            return Ok(());
        }
    }
    rows::show(&dataset, args.n, |positions| dataset.sampled_rows(positions, args.seed), args.style)
}
