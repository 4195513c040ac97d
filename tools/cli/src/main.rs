//! The `rowmap` command.

fn main() -> std::process::ExitCode {
    rowmap_cli::run(std::env::args_os()).into()
}
