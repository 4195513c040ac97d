//! Watching a long job, and a progress bar for it.

use std::sync::mpsc::{RecvTimeoutError, channel};
use std::sync::{Mutex, PoisonError};
use std::thread::Builder;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};
use rowmap::Progress;

const TICK: Duration = Duration::from_millis(50);
/// A job that ends sooner than this shows nothing.
pub const BAR_DELAY: Duration = Duration::from_millis(250);
const STEPS: u64 = 1000;

/// A progress bar on stderr, if that is a terminal. Dropping it clears it.
#[derive(Default)]
pub struct TerminalBar(Option<ProgressBar>);

impl TerminalBar {
    /// Shows how far the job is.
    pub fn draw(&mut self, progress: &Progress) {
        let style =
            |template| ProgressStyle::with_template(template).expect("the template is valid");
        let bar = self.0.get_or_insert_with(|| ProgressBar::new(STEPS));
        bar.set_style(match progress.fraction() {
            Some(_) => style("{msg} {wide_bar} {percent}% {elapsed}"),
            None => style("{msg} {spinner} {elapsed}"),
        });
        bar.set_message(progress.stage());
        bar.set_position((progress.fraction().unwrap_or(0.0) * STEPS as f64) as u64);
    }
}

impl Drop for TerminalBar {
    fn drop(&mut self) {
        self.0.iter().for_each(ProgressBar::finish_and_clear);
    }
}

/// As [`supervise`], and draws the job's progress if stderr is a terminal.
pub fn watch<T: Send>(
    progress: &Progress,
    job: impl FnOnce() -> T + Send,
    mut tick: impl FnMut(),
) -> T {
    let mut bar = TerminalBar::default();
    supervise(progress, job, |elapsed| {
        tick();
        if elapsed > BAR_DELAY {
            bar.draw(progress);
        }
    })
}

/// Runs `job` on another thread.
///
/// `tick` is told on this thread every 50 ms how long that has taken, and may cancel the job.
pub fn supervise<T: Send>(
    progress: &Progress,
    job: impl FnOnce() -> T + Send,
    mut tick: impl FnMut(Duration),
) -> T {
    let job = Mutex::new(Some(job));
    let run = || {
        let job = job.lock().unwrap_or_else(PoisonError::into_inner).take();
        progress.scope(job.expect("only one thread runs the job"))
    };
    std::thread::scope(|scope| {
        let (running, ended) = channel::<()>();
        let worker = Builder::new().spawn_scoped(scope, move || (run(), drop(running)).0);
        // If the system refuses a thread, the job runs here, unwatched.
        let Ok(worker) = worker else { return run() };
        let start = Instant::now();
        while ended.recv_timeout(TICK) == Err(RecvTimeoutError::Timeout) {
            tick(start.elapsed());
        }
        worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}
