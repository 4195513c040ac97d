//! The `rowmap` command as a library, so that the Python package can ship it too.

mod bench;
mod cache;
mod checksum;
mod completions;
mod copy;
mod diff;
mod drop_columns;
mod eval;
mod export;
mod gc;
mod get;
mod head;
mod help;
mod info;
mod ingest;
mod output;
mod repair;
mod rows;
mod sample;
mod signals;
mod stats;
mod storage;
mod tags;
mod values;
mod verify;
mod watch;

use std::ffi::OsString;

use clap::{CommandFactory, FromArgMatches, Parser};
use output::Failure;
use signals::run_job;
#[doc(hidden)]
pub use watch::{BAR_DELAY, TerminalBar, supervise, watch};

/// A memory-mapped columnar dataset cache for machine learning.
#[derive(Parser)]
#[command(name = "rowmap", bin_name = "rowmap", version, max_term_width = 100)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// How to reach the stores of the command's URLs, such as anon=true, profile=NAME or
    /// endpoint_url=URL; repeat it for several [default: from the environment]
    #[arg(long, global = true, value_name = "NAME=VALUE")]
    #[arg(hide_short_help = true, help_heading = help::URLS)]
    storage_option: Vec<String>,
}

#[derive(clap::Subcommand)]
enum Command {
    Ingest(Box<ingest::Args>),
    Info(info::Args),
    Head(head::Args),
    Sample(sample::Args),
    Stats(stats::Args),
    Eval(eval::Args),
    Verify(verify::Args),
    Repair(repair::Args),
    Checksum(checksum::Args),
    Tags(tags::Args),
    Diff(diff::Args),
    Copy(copy::Args),
    Gc(gc::Args),
    DropColumns(drop_columns::Args),
    Export(export::Args),
    Get(get::Args),
    Bench(bench::Args),
    Completions(completions::Args),
}

/// Runs the command with these arguments, the first of which is its name. Returns the exit status.
pub fn run(arguments: impl IntoIterator<Item = OsString>) -> u8 {
    let arguments = Vec::from_iter(arguments);
    let matches = help::with_groups(Cli::command()).try_get_matches_from(&arguments);
    let Cli { command, storage_option } = match matches.and_then(|it| Cli::from_arg_matches(&it)) {
        Ok(cli) => cli,
        Err(error) => {
            let _ = error.print();
            return error.exit_code() as u8;
        }
    };
    let _scopes = match storage::scope(&storage_option, &arguments) {
        Ok(scopes) => scopes,
        Err(failure) => return failure.report(),
    };
    let result = match command {
        Command::Ingest(args) => ingest::run(*args),
        Command::Info(args) => info::run(args),
        Command::Head(args) => head::run(args),
        Command::Sample(args) => sample::run(args),
        Command::Stats(args) => stats::run(args),
        Command::Eval(args) => eval::run(args),
        Command::Verify(args) => verify::run(args),
        Command::Repair(args) => repair::run(args),
        Command::Checksum(args) => checksum::run(args),
        Command::Tags(args) => tags::run(args),
        Command::Diff(args) => diff::run(args),
        Command::Copy(args) => copy::run(args),
        Command::Gc(args) => gc::run(args),
        Command::DropColumns(args) => drop_columns::run(args),
        Command::Export(args) => export::run(args),
        Command::Get(args) => get::run(args),
        Command::Bench(args) => bench::run(args),
        Command::Completions(args) => completions::run(args),
    };
    result.map_or_else(Failure::report, |()| 0)
}
