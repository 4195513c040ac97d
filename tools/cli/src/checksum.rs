//! `rowmap checksum`.

use rowmap::{ChecksumOptions, printable};

use crate::cache::Rows;
use crate::help::examples;
use crate::output::{self, Failure, Result, Style};

/// Print a digest of a cache's rows, however they are stored
///
/// It covers the values, their order, and the columns' names, types and classes. --json adds a
/// digest for each column.
#[derive(clap::Args)]
#[command(after_help = examples(&[
    ("One digest of all the rows", "rowmap checksum train.rowmap"),
    ("Also one for each column", "rowmap checksum train.rowmap --json"),
]))]
pub(crate) struct Args {
    /// Exit with status 1 unless the digest is this
    #[arg(long, value_name = "DIGEST", value_parser = digest)]
    expect: Option<String>,
    #[command(flatten)]
    rows: Rows,
    /// How many threads to use [default: one a core]
    #[arg(long, value_name = "N")]
    threads: Option<usize>,
    #[command(flatten)]
    style: Style,
}

fn digest(text: &str) -> std::result::Result<String, &'static str> {
    let text = text.trim().to_ascii_lowercase();
    let is_digest = text.len() == 64 && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    is_digest.then_some(text).ok_or("a digest is 64 hexadecimal digits")
}

pub(crate) fn run(args: Args) -> Result {
    let mut options = ChecksumOptions::default();
    options.threads = args.threads;
    let dataset = args.rows.open()?;
    let found = crate::run_job(&options.progress, || dataset.checksum(&options))?;
    let printed = if args.style.json {
        output::print_json(&found)
    } else {
        output::print(format!("{found}  {}", printable(args.rows.of.cache.display())))
    };
    match args.expect {
        Some(expected) if expected != found.digest => {
            Err(Failure::Data(format!("the checksum is {found}, and {expected} was expected")))
        }
        _ => printed,
    }
}
