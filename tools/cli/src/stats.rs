//! `rowmap stats`.

use rowmap::{Stats, StatsOptions};
use serde_json::{Value, json};

use crate::cache::Rows;
use crate::help::examples;
use crate::output::{self, Result, Style};

/// Show each column's range, mean, classes and suspect rows
///
/// It also gives the deviation, and counts NaNs and infinities. A row is suspect if it is null,
/// blank, out of range or an image that cannot be decoded.
#[derive(clap::Args)]
#[command(after_help = examples(&[
    ("Describe every column", "rowmap stats train.rowmap"),
    ("Find values outside 0 to 1", "rowmap stats train.rowmap --select data --range 0,1"),
    (
        "Add quartiles and histograms",
        "rowmap stats train.rowmap --quantiles 0.25,0.5,0.75 --bins 20",
    ),
]))]
pub(crate) struct Args {
    /// Count the rows with a value outside this
    ///
    /// By default it is any finite number, or any id that has a class name.
    #[arg(long, value_name = "LOW,HIGH", value_parser = range, allow_hyphen_values = true)]
    range: Option<(f64, f64)>,
    /// Also find these quantiles, from 0 to 1
    ///
    /// They are exact, and take further passes. With no list they are 0.01,0.25,0.5,0.75,0.99.
    #[arg(long, value_name = "Q,...", value_delimiter = ',', num_args = 0..=1)]
    #[arg(default_missing_values = ["0.01", "0.25", "0.5", "0.75", "0.99"])]
    quantiles: Vec<f64>,
    /// Also make histograms with this many bins
    ///
    /// There is one for each channel, and they take a further pass.
    #[arg(long, value_name = "N")]
    bins: Option<usize>,
    #[command(flatten)]
    rows: Rows,
    /// How many threads to use [default: one a core]
    #[arg(long, value_name = "N")]
    threads: Option<usize>,
    #[command(flatten)]
    style: Style,
}

fn range(text: &str) -> std::result::Result<(f64, f64), &'static str> {
    let number = |text: &str| text.trim().parse().ok();
    let ends = text.split_once(',').and_then(|(low, high)| number(low).zip(number(high)));
    ends.ok_or("give two numbers, such as 0,255")
}

/// Serde alone would give an infinity as null, like a NaN.
fn to_json(stats: &Stats) -> Value {
    let (mut json, Stats { min, max, mean, std, .. }) = (json!(stats), stats);
    for (name, values) in [("min", min), ("max", max), ("mean", mean), ("std", std)] {
        json[name] = values.iter().copied().map(output::float).collect();
    }
    json
}

pub(crate) fn run(args: Args) -> Result {
    let dataset = args.rows.open()?;
    let mut options = StatsOptions::default();
    (options.range, options.threads) = (args.range, args.threads);
    (options.quantiles, options.bins) = (args.quantiles, args.bins);
    let each = dataset.columns().iter().map(|column| dataset.stats_with(&column.name, &options));
    let all: Vec<_> = crate::run_job(&options.progress, || each.collect::<rowmap::Result<_>>())?;
    if args.style.json {
        return output::print_json(&json!({ "columns": Vec::from_iter(all.iter().map(to_json)) }));
    }
    output::print(Vec::from_iter(all.iter().map(ToString::to_string)).join("\n\n"))
}
