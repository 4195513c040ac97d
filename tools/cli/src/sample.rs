//! `rowmap sample`.

use std::path::PathBuf;

use rowmap::{Count, Progress, SheetOptions};

use crate::cache::Rows;
use crate::help::examples;
use crate::output::{self, Result, Style};
use crate::rows;

const SHEET: &str = "Contact sheet";

/// Show rows drawn at random, or draw their images in a PNG file
///
/// The table cuts long values short. --json prints whole rows, one object a line.
#[derive(clap::Args)]
#[command(after_help = examples(&[
    ("Five rows, as a table", "rowmap sample train.rowmap -n 5 --seed 1"),
    ("A contact sheet of 32 images", "rowmap sample photos.rowmap -n 32 --png sheet.png"),
]))]
pub(crate) struct Args {
    /// How many rows
    #[arg(short, default_value_t = SheetOptions::default().n)]
    n: u64,
    /// The same seed gives the same rows
    #[arg(long, default_value_t = SheetOptions::default().seed)]
    seed: u64,
    /// Draw the images, labels, masks and boxes in this file
    #[arg(long, value_name = "FILE", help_heading = SHEET)]
    png: Option<PathBuf>,
    /// The column to draw [default: the first with images]
    #[arg(long, value_name = "NAME", requires = "png", help_heading = SHEET)]
    column: Option<String>,
    #[command(flatten)]
    rows: Rows,
    #[command(flatten)]
    style: Style,
}

pub(crate) fn run(args: Args) -> Result {
    let dataset = args.rows.once().open()?;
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
