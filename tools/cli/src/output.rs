//! Results go to stdout, notes to stderr, and a failure becomes an exit status.

use std::fmt::Display;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use rowmap::{Error, is_unprintable, printable};
use serde::Serialize;

pub(crate) type Result<T = ()> = std::result::Result<T, Failure>;

pub(crate) enum Failure {
    /// Exit status 1.
    Data(String),
    /// Exit status 2.
    Usage(String),
    /// Exit status 1, with nothing more to say: what was compared differs.
    Differs,
    /// The reader closed the pipe, as `head` does.
    Closed,
    /// This signal came, and a handler of the calling program has kept it from ending the process.
    Signal(i32),
}

impl Failure {
    pub(crate) fn report(self) -> u8 {
        let (status, problem) = match self {
            Self::Data(problem) => (1, problem),
            Self::Usage(problem) => (2, problem),
            Self::Differs => return 1,
            Self::Closed => return 0,
            Self::Signal(signal) => return 128 + signal as u8,
        };
        note(format!("error: {problem}"));
        status
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match &error {
            Error::Usage { .. } | Error::NoColumn { .. } => Self::Usage(error.to_string()),
            Error::Cache { path, .. } => Self::Data(match cache_within(path) {
                Some(cache) => format!("{error} (it holds caches, such as {})", cache.display()),
                None => error.to_string(),
            }),
            _ => Self::Data(error.to_string()),
        }
    }
}

/// A cache among the first entries of a folder, which may have been meant in its place.
fn cache_within(folder: &Path) -> Option<PathBuf> {
    let entries = folder.read_dir().ok()?.flatten().take(100).map(|entry| entry.path());
    entries.filter(|path| path.is_dir() && rowmap::open(path).is_ok()).max()
}

/// The command's only I/O of its own is to stdout.
impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::BrokenPipe => Self::Closed,
            _ => Self::Data(format!("cannot write the output: {error}")),
        }
    }
}

/// Writes one line to stderr.
pub(crate) fn note(text: impl Display) {
    let _ = writeln!(io::stderr(), "{}", printable(text));
}

pub(crate) fn warn(warnings: &[String]) {
    warnings.iter().for_each(|warning| note(format!("warning: {warning}")));
}

/// Writes to stdout. Users' text in it must have been made [`printable`].
pub(crate) fn print(text: impl Display) -> Result {
    let mut stdout = io::stdout().lock();
    Ok(writeln!(stdout, "{text}").and_then(|()| stdout.flush())?)
}

/// Writes one line of JSON to stdout.
pub(crate) fn print_json(value: &impl Serialize) -> Result {
    print(json(value)?)
}

/// JSON that is safe to print. Serde escapes only the control characters below the space.
pub(crate) fn json(value: &impl Serialize) -> Result<String> {
    let json =
        serde_json::to_string(value).map_err(|problem| Failure::Data(problem.to_string()))?;
    Ok(escape_unprintable(&json))
}

/// The same JSON, with an escape for each character that a terminal might obey.
pub(crate) fn escape_unprintable(json: &str) -> String {
    let mut shown = String::with_capacity(json.len());
    for c in json.chars() {
        match is_unprintable(c) {
            true => shown += &format!("\\u{:04x}", u32::from(c)),
            false => shown.push(c),
        }
    }
    shown
}

/// JSON has no NaN or infinity, so those are null and the strings "inf" and "-inf".
pub(crate) fn float(x: f64) -> serde_json::Value {
    if x.is_infinite() { x.to_string().into() } else { x.into() }
}

/// The `--json` flag.
#[derive(clap::Args, Clone, Copy)]
pub(crate) struct Style {
    /// Print JSON
    #[arg(long)]
    pub(crate) json: bool,
}

impl Style {
    pub(crate) fn report(self, report: &(impl Display + Serialize)) -> Result {
        if self.json { print_json(report) } else { print(report) }
    }
}
