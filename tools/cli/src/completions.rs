//! `rowmap completions`.

use clap::CommandFactory;

use crate::output::{self, Result};

/// Print a script that completes commands and flags in a shell
#[derive(clap::Args)]
#[command(after_help = "Example:\n  source <(rowmap completions bash)")]
pub(crate) struct Args {
    /// The shell
    shell: clap_complete::Shell,
}

pub(crate) fn run(args: Args) -> Result {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut crate::Cli::command(), "rowmap", &mut script);
    output::print(String::from_utf8_lossy(&script))
}
