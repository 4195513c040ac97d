//! A user's function as a step.

use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Row;
use crate::error::{FunctionError, Result};

/// What a function makes of one row.
pub type RowResult = Result<Row<'static>, FunctionError>;

/// A function that is given all of a batch's rows at once, so that a binding takes its lock once.
#[doc(hidden)]
pub trait RowFunction: Send + Sync {
    /// One result for each row and its seed. With `stops`, none is needed after a failure.
    fn call(&self, rows: Vec<(Row<'_>, u64)>, stops: bool) -> Result<Vec<RowResult>>;
}

struct Closure<F>(F);

impl<F: Fn(Row<'_>, u64) -> RowResult + Send + Sync> RowFunction for Closure<F> {
    fn call(&self, rows: Vec<(Row<'_>, u64)>, stops: bool) -> Result<Vec<RowResult>> {
        let mut results = Vec::with_capacity(rows.len());
        for (row, seed) in rows {
            crate::progress::check()?;
            results.push(self.0(row, seed));
            if stops && results.last().is_some_and(Result::is_err) {
                break;
            }
        }
        Ok(results)
    }
}

/// Calls a function on each row that is not null, on the loader's threads. A row that it fails on
/// is a bad row.
///
/// The steps after it are checked when its results are first seen. Until then their type is
/// unknown, so [`Loader::columns`](crate::Loader::columns) gives the column as `f32[0]`; a batch
/// has the true type. The function is no part of what is serialised.
///
/// ```
/// use rowmap::Tensor;
/// use rowmap::transform::{Lambda, PadSequence, Row};
///
/// let samples = Lambda::new(|row| {
///     let Row::Bytes(file) = row else { return Err("it is not a file".into()) };
///     let samples = Vec::from_iter(file.iter().map(|&byte| f32::from(byte) / 128.0 - 1.0));
///     Ok(Row::Array(Tensor::from(&samples[..])).into_owned())
/// });
/// let options = rowmap::LoaderOptions::new(8)
///     .transform("data", [samples.into(), PadSequence::new(0).into()]);
/// ```
#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Lambda {
    /// Whether its arrays make a ragged column, and so may differ in their first axis. They also
    /// may if a [`PadSequence`](super::PadSequence) follows. Off by default.
    pub ragged: bool,
    /// Stands for the function where transforms are compared, as `add_columns` compares them.
    pub fingerprint: String,
    #[serde(skip)]
    pub(super) function: Option<AssertUnwindSafe<Arc<dyn RowFunction>>>,
}

impl Lambda {
    /// A step that gives what `function` makes of each row.
    pub fn new(function: impl Fn(Row<'_>) -> RowResult + Send + Sync + 'static) -> Self {
        Self::random(move |row, _| function(row))
    }

    /// The same for a function that draws. It is also given a seed, which depends only on the
    /// loader's seed, the epoch, the row's position in it and the step's place in its list.
    pub fn random(function: impl Fn(Row<'_>, u64) -> RowResult + Send + Sync + 'static) -> Self {
        let mut lambda = Self::default();
        lambda.set_function(Closure(function));
        lambda
    }

    /// Sets [`ragged`](Self#structfield.ragged).
    #[must_use]
    pub fn ragged(self, ragged: bool) -> Self {
        Self { ragged, ..self }
    }

    /// Gives a deserialised step its function.
    #[doc(hidden)]
    pub fn set_function(&mut self, function: impl RowFunction + 'static) {
        self.function = Some(AssertUnwindSafe(Arc::new(function)));
    }
}

impl Clone for Lambda {
    fn clone(&self) -> Self {
        let function = self.function.as_ref().map(|it| AssertUnwindSafe(Arc::clone(it)));
        Self { ragged: self.ragged, fingerprint: self.fingerprint.clone(), function }
    }
}

impl PartialEq for Lambda {
    fn eq(&self, other: &Self) -> bool {
        let key = |it: &Self| (it.ragged, it.function.as_ref().map(|it| Arc::as_ptr(it).addr()));
        key(self) == key(other) && self.fingerprint == other.fingerprint
    }
}

impl fmt::Debug for Lambda {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Lambda").field("ragged", &self.ragged).finish_non_exhaustive()
    }
}
