//! A progress bar for a long job.

use std::sync::mpsc::{RecvTimeoutError, channel};
use std::sync::{Mutex, PoisonError};
use std::thread::Builder;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};
use rowmap::Progress;

const TICK: Duration = Duration::from_millis(50);
/// A job that ends sooner than this shows nothing.
const BAR_DELAY: Duration = Duration::from_millis(250);
const STEPS: u64 = 1000;

/// Runs `job` on another thread, and draws its progress if stderr is a terminal.
///
/// `tick` is called on this thread every 50 ms meanwhile, and may cancel the job.
pub fn watch<T: Send>(
    progress: &Progress,
    job: impl FnOnce() -> T + Send,
    mut tick: impl FnMut(),
) -> T {
    let style = |template| ProgressStyle::with_template(template).expect("the template is valid");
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
        let (start, mut bar) = (Instant::now(), None);
        while ended.recv_timeout(TICK) == Err(RecvTimeoutError::Timeout) {
            tick();
            if start.elapsed() > BAR_DELAY {
                let bar = bar.get_or_insert_with(|| ProgressBar::new(STEPS));
                bar.set_style(match progress.fraction() {
                    Some(_) => style("{msg} {wide_bar} {percent}% {elapsed}"),
                    None => style("{msg} {spinner} {elapsed}"),
                });
                bar.set_message(progress.stage());
                bar.set_position((progress.fraction().unwrap_or(0.0) * STEPS as f64) as u64);
            }
        }
        bar.iter().for_each(ProgressBar::finish_and_clear);
        worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}
