//! `rowmap completions`.

use clap::CommandFactory;

use crate::help::examples;
use crate::output::{self, Result};

/// Print a script that completes commands and flags
#[derive(clap::Args)]
#[command(after_help = examples(&[
    ("In ~/.bashrc", "source <(rowmap completions bash)"),
    ("In ~/.zshrc, after compinit", "source <(rowmap completions zsh)"),
    ("In ~/.config/fish/config.fish", "rowmap completions fish | source"),
]))]
pub(crate) struct Args {
    /// The shell
    shell: clap_complete::Shell,
}

pub(crate) fn run(args: Args) -> Result {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut crate::Cli::command(), "rowmap", &mut script);
    output::print(String::from_utf8_lossy(&script))
}
