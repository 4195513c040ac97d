//! Waiting until a later change to a source is sure to show in its times.
//!
//! A file system's clock moves in ticks. A file that is rewritten at the same size within the tick
//! of its last write looks unchanged, and its cache would pass for fresh ever after.

use std::time::{Duration, Instant, SystemTime};

use crate::error::Result;
use crate::progress::Progress;
use crate::source::SourceFile;

/// The kernel's tick is at most 10 ms. Where times have no fractions, the tick may be 2 s.
const FINE_TICK: Duration = Duration::from_millis(15);
const COARSE_TICK: Duration = Duration::from_secs(2);

/// Returns once the tick in which any of the files last changed is over. They are read after that.
pub(super) fn wait_for_clock_tick<'a>(
    files: impl Iterator<Item = &'a SourceFile>,
    progress: &Progress,
) -> Result<()> {
    if cfg!(fuzzing) {
        // Each input is a new file, and the wait would take longer than its ingest.
        return Ok(());
    }
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    let longest = files
        .flat_map(|file| [file.modified, file.changed])
        .filter_map(|time| rest_of_tick(time, now))
        .max();
    let end = Instant::now() + longest.unwrap_or_default();
    while let Some(rest) = end.checked_duration_since(Instant::now()) {
        progress.advance(0)?;
        std::thread::sleep(rest.min(FINE_TICK));
    }
    Ok(())
}

fn rest_of_tick((seconds, nanoseconds): (i64, i64), now: Duration) -> Option<Duration> {
    let tick = if nanoseconds == 0 { COARSE_TICK } else { FINE_TICK };
    let written = Duration::new(seconds.try_into().ok()?, nanoseconds.try_into().ok()?);
    tick.checked_sub(now.checked_sub(written)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_file_of_the_present_tick_is_waited_for() {
        let wait =
            |time| rest_of_tick(time, Duration::from_millis(100_500)).map(|it| it.as_millis());
        assert_eq!(wait((100, 496_000_000)), Some(11));
        assert_eq!(wait((100, 0)), Some(1500));
        assert_eq!([(100, 1), (98, 0), (9999, 0), (-1, 0)].map(wait), [None; 4]);
    }
}
