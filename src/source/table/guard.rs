//! Calls decoders that may panic on a damaged file.

use std::cell::Cell;
use std::error::Error as StdError;
use std::io;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

use crate::error::Result;
use crate::source::SourceFile;

pub(crate) type Problem = Box<dyn StdError + Send + Sync>;

thread_local! {
    static IS_GUARDED: Cell<bool> = const { Cell::new(false) };
}

/// Runs a decoder over `file`, and turns its error or panic into an error that names the file.
pub(crate) fn guarded<T>(
    file: &SourceFile,
    decode: impl FnOnce() -> Result<T, Problem>,
) -> Result<T> {
    // A panic that is caught here is an error like any other, and should print nothing.
    static QUIET: Once = Once::new();
    QUIET.call_once(|| {
        let earlier = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            if !IS_GUARDED.get() {
                earlier(info);
            }
        }));
    });
    let outer = IS_GUARDED.replace(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(decode));
    IS_GUARDED.set(outer);
    let outcome = outcome.unwrap_or_else(|_| Err("its parts contradict each other".into()));
    outcome.map_err(|problem| match problem.downcast::<crate::error::Error>() {
        Ok(error) => *error,
        Err(problem) => match problem.downcast::<io::Error>() {
            Ok(error) => file.unreadable(*error),
            Err(problem) => file.unreadable(io::Error::other(problem)),
        },
    })
}
