//! `rowmap checksum`.

use rowmap::{ChecksumOptions, printable};

use crate::cache::Cache;
use crate::output::{self, Failure, Result, Style};

/// Print a digest of a cache's rows that does not depend on how they are stored
#[derive(clap::Args)]
#[command(after_help = "--json adds a digest for each column.\n\n\
                        Example:\n  rowmap checksum train.rowmap")]
pub(crate) struct Args {
    #[command(flatten)]
    cache: Cache,
    /// Exit with status 1 unless the digest is this
    #[arg(long, value_name = "DIGEST", value_parser = digest)]
    expect: Option<String>,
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
    let dataset = args.cache.open()?;
    let found = crate::run_job(&options.progress, || dataset.checksum(&options))?;
    let printed = if args.style.json {
        output::print_json(&found)
    } else {
        output::print(format!("{found}  {}", printable(args.cache.cache.display())))
    };
    match args.expect {
        Some(expected) if expected != found.digest => {
            Err(Failure::Data(format!("the checksum is {found}, and {expected} was expected")))
        }
        _ => printed,
    }
}
