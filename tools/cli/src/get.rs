//! `rowmap get`.

use std::path::PathBuf;

use rowmap::{Count, GetOptions, printable};
use serde_json::json;

use crate::help::examples;
use crate::output::{self, Result, Style};

/// Download MNIST, Fashion-MNIST or CIFAR, and ingest it
///
/// It makes the caches DIR/train and DIR/test. A second run only opens them.
#[derive(clap::Args)]
#[command(after_help = examples(&[
    ("Make fashion/train and fashion/test", "rowmap get fashion-mnist -o fashion"),
]))]
pub(crate) struct Args {
    /// mnist, fashion-mnist, cifar10 or cifar100
    name: String,
    /// The folder for the caches and downloads [default: NAME]
    #[arg(short, long, value_name = "DIR")]
    output: Option<PathBuf>,
    /// Download from this folder of a server instead
    ///
    /// The files' digests are still checked.
    #[arg(long, value_name = "URL")]
    mirror: Option<String>,
    #[command(flatten)]
    style: Style,
}

pub(crate) fn run(args: Args) -> Result {
    let mut options = GetOptions::default();
    options.mirror = args.mirror;
    let folder = args.output.unwrap_or_else(|| args.name.clone().into());
    let job = || rowmap::get(&args.name, &folder, &options);
    let splits = crate::run_job(&options.progress, job)?;
    output::warn(&splits.warnings);
    if splits.fresh {
        output::note("the caches are fresh, so nothing was downloaded");
    }
    let (train, test) = (splits.train.info()?, splits.test.info()?);
    if args.style.json {
        return output::print_json(&json!({ "train": train, "test": test }));
    }
    [train, test].iter().try_for_each(|info| {
        output::print(format!("{}  {}", printable(info.path.display()), Count(info.rows, "row")))
    })
}
