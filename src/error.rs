//! The one error type.

use std::fmt::{self, Display};
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};

/// A result whose error is a rowmap [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Whatever a [`BatchSampler`](crate::BatchSampler) fails with.
pub type SamplerError = Box<dyn std::error::Error + Send + Sync>;

/// Whatever a function over batches, as `Dataset::map` takes, fails with.
pub type FunctionError = Box<dyn std::error::Error + Send + Sync>;

/// Everything that can go wrong. A message names the place, the problem and the way out.
///
/// Text that came from a file is shown with its control characters escaped.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The operating system refused a read or a write.
    #[error("{}: {source}", printable(path.display()))]
    #[non_exhaustive]
    Io {
        /// The file or folder.
        path: PathBuf,
        /// What the system said.
        source: io::Error,
    },
    /// A source cannot be read as it stands.
    #[error("{}: {}", printable(at), printable(problem))]
    #[non_exhaustive]
    Source {
        /// Where in the source.
        at: Box<Location>,
        /// What is wrong there.
        problem: String,
    },
    /// A cache's bytes are not the ones that were written.
    #[error("{}; `rowmap repair` rebuilds a damaged cache from its sources", printable(.0))]
    Corrupt(Box<Damage>),
    /// A folder is no cache, or not one that this version or this command can use.
    #[error("{}: {}", printable(path.display()), printable(problem))]
    #[non_exhaustive]
    Cache {
        /// The folder.
        path: PathBuf,
        /// Why it cannot be used.
        problem: String,
    },
    /// One row holds a value that a transform or a metric cannot take.
    #[error("row {row} of {}: {}", printable(column), printable(problem))]
    #[non_exhaustive]
    Row {
        /// The column, or the metric's argument.
        column: String,
        /// The row's number.
        row: u64,
        /// What is wrong with it.
        problem: String,
        /// What a [`Lambda`](crate::transform::Lambda) failed with, if one did.
        source: Option<FunctionError>,
    },
    /// Two things that must agree do not.
    #[error("{}: expected {}, found {}", printable(what), printable(expected), printable(actual))]
    #[non_exhaustive]
    Mismatch {
        /// What was compared.
        what: String,
        /// What it should be.
        expected: String,
        /// What it is.
        actual: String,
    },
    /// A row number is past the end.
    #[error("row {index} is out of range for {}", Count(rows, "row"))]
    #[non_exhaustive]
    OutOfRange {
        /// The row asked for.
        index: i128,
        /// How many rows there are.
        rows: u64,
    },
    /// No column has this name.
    #[error("no column is named {name:?}; there are {known:?}")]
    #[non_exhaustive]
    NoColumn {
        /// The name asked for.
        name: String,
        /// The names that exist.
        known: Vec<String>,
    },
    /// An option or argument makes no sense.
    #[error("{}", printable(problem))]
    #[non_exhaustive]
    Usage {
        /// What is wrong with it.
        problem: String,
    },
    /// A loader's [`BatchSampler`](crate::BatchSampler) failed.
    #[error("the batch sampler failed: {}", printable(.0))]
    Sampler(#[source] SamplerError),
    /// A function over batches failed.
    #[error("the function failed on {}: {}", InputRows(rows), printable(source))]
    #[non_exhaustive]
    Function {
        /// The rows of its input that it was given.
        rows: Range<u64>,
        /// What it failed with.
        source: FunctionError,
    },
    /// The function of [`Loader::apply`](crate::Loader::apply) failed.
    #[error("the function failed on the batch of {}: {}", printable(rows), printable(source))]
    #[non_exhaustive]
    Apply {
        /// The batch's rows, in words.
        rows: String,
        /// What it failed with.
        source: FunctionError,
    },
    /// The job was cancelled through its [`Progress`](crate::Progress).
    #[error("interrupted")]
    Interrupted,
}

impl Error {
    /// An [`Error::Usage`].
    pub fn usage(problem: impl Display) -> Self {
        Self::Usage { problem: problem.to_string() }
    }

    /// An [`Error::Function`].
    #[doc(hidden)]
    pub fn function(rows: Range<u64>, source: impl Into<FunctionError>) -> Self {
        Self::Function { rows, source: source.into() }
    }

    /// An [`Error::Io`], unless a wait within the read or write was interrupted.
    pub(crate) fn io(path: &Path, source: io::Error) -> Self {
        match source.get_ref().and_then(|inner| inner.downcast_ref()) {
            Some(Self::Interrupted) => Self::Interrupted,
            _ => Self::Io { path: path.into(), source },
        }
    }

    pub(crate) fn cache(path: &Path, problem: impl Display) -> Self {
        Self::Cache { path: path.into(), problem: problem.to_string() }
    }

    pub(crate) fn corrupt(path: &Path, problem: impl Display) -> Self {
        let problem = problem.to_string();
        Self::Corrupt(Box::new(Damage { path: path.into(), column: None, rows: None, problem }))
    }

    /// Adds a further way out to an [`Error::Source`].
    #[cfg(feature = "ingest")]
    pub(crate) fn with_advice(self, advice: Option<&str>) -> Self {
        match (self, advice) {
            (Self::Source { at, problem }, Some(advice)) => {
                at.error(format!("{problem}; {advice}"))
            }
            (other, _) => other,
        }
    }

    /// An [`Error::Row`], for metrics written outside this crate.
    pub fn row(column: impl Display, row: u64, problem: impl Display) -> Self {
        Self::Row { column: column.to_string(), row, problem: problem.to_string(), source: None }
    }

    /// Gives an [`Error::Row`] its source.
    pub(crate) fn caused_by(mut self, cause: FunctionError) -> Self {
        if let Self::Row { source, .. } = &mut self {
            *source = Some(cause);
        }
        self
    }

    /// An [`Error::Mismatch`], for metrics written outside this crate.
    pub fn mismatch(what: impl Display, expected: impl Display, actual: impl Display) -> Self {
        Self::Mismatch {
            what: what.to_string(),
            expected: expected.to_string(),
            actual: actual.to_string(),
        }
    }
}

/// Fails with `rule` as an [`Error::Usage`] unless it `holds`.
pub(crate) fn require(holds: bool, rule: &str) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::usage(rule)) }
}

/// A place in a source.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub struct Location {
    /// The file.
    #[serde(serialize_with = "lossy_path")]
    pub path: PathBuf,
    /// The line of a text file, counted from 1.
    pub line: Option<u64>,
    /// The record of a binary file or a JSON array, counted from 0.
    pub record: Option<u64>,
    /// The field, column or archive member: its name, or its index if it has none.
    pub field: Option<String>,
}

#[cfg(feature = "ingest")]
impl Location {
    pub(crate) fn file(path: &Path) -> Self {
        Self { path: path.into(), ..Self::default() }
    }

    pub(crate) fn line(self, line: u64) -> Self {
        Self { line: Some(line), ..self }
    }

    pub(crate) fn record(self, record: u64) -> Self {
        Self { record: Some(record), ..self }
    }

    pub(crate) fn field(self, field: impl Display) -> Self {
        Self { field: Some(field.to_string()), ..self }
    }

    pub(crate) fn error(self, problem: impl Display) -> Error {
        Error::Source { at: Box::new(self), problem: problem.to_string() }
    }
}

impl Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.path.display())?;
        self.line.map_or(Ok(()), |line| write!(f, ", line {line}"))?;
        self.record.map_or(Ok(()), |record| write!(f, ", record {record}"))?;
        match &self.field {
            Some(index) if index.parse::<u64>().is_ok() => write!(f, ", field {index}"),
            Some(name) => write!(f, ", field {name:?}"),
            None => Ok(()),
        }
    }
}

/// A damaged part of a cache.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Damage {
    /// The damaged or missing file.
    #[serde(serialize_with = "lossy_path")]
    pub path: PathBuf,
    /// The column that cannot be read, if the damage lies in one.
    pub column: Option<String>,
    /// The cache's rows that cannot be read, if any.
    pub rows: Option<Range<u64>>,
    /// What was found.
    pub problem: String,
}

impl Display for Damage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} is damaged", self.path.display())?;
        self.column.as_ref().map_or(Ok(()), |column| write!(f, ", column {column:?}"))?;
        if let Some(rows) = self.rows.as_ref().filter(|rows| !rows.is_empty()) {
            write!(f, ", rows {} to {}", rows.start, rows.end - 1)?;
        }
        write!(f, ": {}", self.problem)
    }
}

/// Reports must not fail on a file name that is not UTF-8.
pub(crate) fn lossy_path<S: serde::Serializer>(path: &Path, to: S) -> Result<S::Ok, S::Error> {
    to.collect_str(&path.display())
}

/// Whether a terminal might act on this character, or reorder the text around it.
#[doc(hidden)]
pub fn is_unprintable(c: char) -> bool {
    c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Escapes control and direction characters, so that users' text stays text on a terminal.
#[doc(hidden)]
pub fn printable(text: impl Display) -> String {
    let mut shown = String::new();
    for c in text.to_string().chars() {
        if is_unprintable(c) {
            shown.extend(c.escape_default());
        } else {
            shown.push(c);
        }
    }
    shown
}

/// A number and a noun, which is plural unless the number is 1.
#[doc(hidden)]
pub struct Count<N>(pub N, pub &'static str);

impl<N: Display> Count<N> {
    /// Of two wordings, the one that agrees with the number.
    pub(crate) fn agree(&self, singular: &'static str, plural: &'static str) -> &'static str {
        if self.0.to_string() == "1" { singular } else { plural }
    }
}

impl<N: Display> Display for Count<N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self(number, noun) = self;
        let plural = if noun.ends_with("ss") || noun.ends_with("ch") { "es" } else { "s" };
        write!(f, "{number} {noun}{}", self.agree("", plural))
    }
}

/// The rows of one batch of a function's input, for a message.
#[doc(hidden)]
pub struct InputRows<'a>(pub &'a Range<u64>);

impl Display for InputRows<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.end.saturating_sub(self.0.start) {
            0 => write!(f, "an empty input"),
            1 => write!(f, "row {}", self.0.start),
            _ => write!(f, "rows {} to {}", self.0.start, self.0.end - 1),
        }
    }
}

/// Adds a path to an I/O error.
pub(crate) trait At<T> {
    fn at(self, path: &Path) -> Result<T>;
}

impl<T> At<T> for io::Result<T> {
    fn at(self, path: &Path) -> Result<T> {
        self.map_err(|source| Error::io(path, source))
    }
}
