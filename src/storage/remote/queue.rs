//! The process's requests for ranges: which go first, which are joined, and who waits for them.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::ops::Range;
use std::pin::pin;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError, Weak};

use super::object::Object;
use super::runtime::{POLL, panicked, runtime};
use crate::format::Digest;
use crate::progress::{self, Progress};
use crate::storage::backend::Urgency;
use crate::storage::os::HUGE_PAGE;
use crate::threads::PerProcess;

/// A longer range is cut into requests of about this size, which run side by side.
const REQUEST_BYTES: usize = 8 << 20;
/// A request takes in its waiting neighbours up to this size. One that is needed now also takes in
/// others that are, across a gap. S3 takes about as long to send this as to begin.
const JOINED_BYTES: usize = 3 << 20;
const JOINED_GAP: usize = 64 << 10;
/// Fetching this much again costs less than another request.
const BRIDGED_BYTES: usize = 128 << 10;
/// More requests than this never run at once, so no waiter misses its own failure.
const KEPT_FAILURES: usize = 1024;

/// An object's id, and an offset in it.
type Start = (Digest, usize);
/// Requests begin in the order of these.
type Ticket = (Urgency, u64);

struct Request {
    object: Weak<Object>,
    end: usize,
    /// `None` once it runs.
    ticket: Option<Ticket>,
    /// It is dropped if one of these is cancelled before it runs.
    jobs: Vec<Progress>,
}

impl Request {
    fn is_abandoned(&self) -> bool {
        self.object.strong_count() == 0 || self.jobs.iter().any(Progress::is_cancelled)
    }
}

#[derive(Default)]
struct Queue {
    /// They do not overlap, so a page has one writer in the process.
    requests: BTreeMap<Start, Request>,
    waiting: BTreeMap<Ticket, Start>,
    running: usize,
    /// Numbers tickets and failures.
    events: u64,
    failures: VecDeque<(u64, Digest, Range<usize>, io::Error)>,
}

fn shared() -> &'static (Mutex<Queue>, Condvar) {
    static QUEUE: PerProcess<(Mutex<Queue>, Condvar)> = PerProcess::new();
    QUEUE.get_or_init(Default::default)
}

fn queue() -> MutexGuard<'static, Queue> {
    shared().0.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The lock keeps this from falling between a waiter's test and its sleep.
fn wake_waiters() {
    drop(queue());
    shared().1.notify_all();
}

/// Asks for what is missing of a range. Returns the number of the last event before that, if anything is.
pub(super) fn request(object: &Arc<Object>, range: &Range<usize>, urgency: Urgency) -> Option<u64> {
    let mut missing = object.missing(range);
    missing.dedup_by(|next, last| {
        let joins = next.start <= last.end + BRIDGED_BYTES;
        last.end = if joins { next.end } else { last.end };
        joins
    });
    missing.first()?;
    let mut queue = queue();
    let before = queue.events;
    missing.into_iter().for_each(|range| queue.add(object, range, urgency));
    queue.start_some();
    Some(before)
}

/// Waits until a range has arrived. Memory may have let some of it go again by then.
pub(super) fn fetch(object: &Arc<Object>, range: &Range<usize>) -> io::Result<()> {
    let Some(before) = request(object, range, Urgency::Now) else { return Ok(()) };
    loop {
        let queue = queue();
        if object.missing(range).is_empty() {
            return Ok(());
        }
        let mut recent = queue.failures.iter().rev().take_while(|failure| failure.0 > before);
        let ours = recent.find(|(_, id, it, _)| {
            *id == object.id && it.start < range.end && range.start < it.end
        });
        if let Some((.., error)) = ours {
            let described = || io::Error::new(error.kind(), error.to_string());
            return Err(error.raw_os_error().map_or_else(described, io::Error::from_raw_os_error));
        } else if queue.overlapping(object.id, range).is_empty() {
            return Ok(());
        }
        drop(shared().1.wait_timeout(queue, POLL));
        progress::check_io()?;
    }
}

/// The requests for a range: of about one size, and cut where huge pages end.
fn cut(range: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    let count = ((range.len() + REQUEST_BYTES / 2) / REQUEST_BYTES).max(1);
    let at = move |number: usize| match number {
        0 => range.start,
        _ if number == count => range.end,
        _ => (range.start + range.len() / count * number) / HUGE_PAGE * HUGE_PAGE,
    };
    (0..count).map(move |number| at(number)..at(number + 1)).filter(|it| !it.is_empty())
}

impl Queue {
    /// The ranges of the requests that have some of a range, in order.
    fn overlapping(&self, id: Digest, range: &Range<usize>) -> Vec<Range<usize>> {
        let before = self.requests.range((id, 0)..(id, range.end)).rev();
        let before = before.map(|(&(_, start), request)| start..request.end);
        let mut found = Vec::from_iter(before.take_while(|it| it.end > range.start));
        found.reverse();
        found
    }

    fn remove(&mut self, start: Start) {
        let ticket = self.requests.remove(&start).and_then(|request| request.ticket);
        ticket.map(|ticket| self.waiting.remove(&ticket));
    }

    fn push(&mut self, object: &Arc<Object>, range: Range<usize>, urgency: Urgency) {
        self.events += 1;
        let (start, ticket) = ((object.id, range.start), (urgency, self.events));
        let jobs = if urgency == Urgency::Later { progress::scopes() } else { Vec::new() };
        let object = Arc::downgrade(object);
        self.requests.insert(start, Request { object, end: range.end, ticket: Some(ticket), jobs });
        self.waiting.insert(ticket, start);
    }

    /// Makes the waiting requests that have some of a range as urgent, and adds ones for the rest.
    fn add(&mut self, object: &Arc<Object>, range: Range<usize>, urgency: Urgency) {
        let (mut gaps, mut at) = (Vec::new(), range.start);
        for theirs in self.overlapping(object.id, &range) {
            let request = &self.requests[&(object.id, theirs.start)];
            if let Some((was, _)) = request.ticket {
                let is_abandoned = request.is_abandoned();
                if is_abandoned || urgency < was {
                    self.remove((object.id, theirs.start));
                    if is_abandoned {
                        continue;
                    }
                    self.push(object, theirs.clone(), urgency);
                }
            }
            gaps.push(at..theirs.start);
            at = theirs.end;
        }
        gaps.push(at..range.end);
        for range in gaps.into_iter().flat_map(cut) {
            self.push(object, range, urgency);
        }
    }

    /// Takes a waiting request out, with the neighbours that it is worth joining.
    fn take_joined(&mut self, (id, start): Start, urgency: Urgency) -> Range<usize> {
        let is_now = urgency == Urgency::Now;
        let mut range = start..self.requests[&(id, start)].end;
        self.remove((id, start));
        loop {
            let next = self.requests.range((id, range.end)..(id, usize::MAX)).next();
            let last = self.requests.range((id, 0)..(id, range.start)).next_back();
            let joined = [next, last].into_iter().flatten().find_map(|(&(_, start), other)| {
                let both = range.start.min(start)..range.end.max(other.end);
                let gap = both.len() - range.len() - (other.end - start);
                let joins = (other.ticket?.0 == Urgency::Now) == is_now
                    && gap <= if is_now { JOINED_GAP } else { 0 }
                    && both.len() <= JOINED_BYTES;
                joins.then_some((start, both))
            });
            let Some((start, both)) = joined else { return range };
            self.remove((id, start));
            range = both;
        }
    }

    /// Half of a bucket's requests are kept for bytes that are needed now.
    fn start_some(&mut self) {
        while let Some((&(urgency, _), &start)) = self.waiting.first_key_value() {
            let request = &self.requests[&start];
            let Some(object) = request.object.upgrade().filter(|_| !request.is_abandoned()) else {
                self.remove(start);
                continue;
            };
            let most = object.bucket.throttle.requests();
            if self.running >= if urgency == Urgency::Now { most } else { most / 2 } {
                return;
            }
            let (id, range) = (object.id, self.take_joined(start, urgency));
            let object = Arc::downgrade(&object);
            match runtime() {
                Ok(runtime) => drop(runtime.spawn(run(object.clone(), id, range.clone()))),
                Err(error) => {
                    self.fail(id, range, error);
                    continue;
                }
            }
            let request = Request { object, end: range.end, ticket: None, jobs: Vec::new() };
            self.requests.insert((id, range.start), request);
            self.running += 1;
        }
    }

    fn fail(&mut self, id: Digest, range: Range<usize>, error: io::Error) {
        if self.failures.len() == KEPT_FAILURES {
            self.failures.pop_front();
        }
        self.events += 1;
        self.failures.push_back((self.events, id, range, error));
    }
}

/// Ends a request when it is dropped, also in a panic.
struct Running {
    id: Digest,
    range: Range<usize>,
    result: Option<io::Result<()>>,
}

impl Drop for Running {
    fn drop(&mut self) {
        let mut queue = queue();
        queue.remove((self.id, self.range.start));
        queue.running -= 1;
        if let Err(error) = self.result.take().unwrap_or_else(|| Err(panicked())) {
            queue.fail(self.id, self.range.clone(), error);
        }
        queue.start_some();
        drop(queue);
        shared().1.notify_all();
    }
}

/// A request is given up once its object has been closed.
async fn run(object: Weak<Object>, id: Digest, range: Range<usize>) {
    let mut running = Running { id, range: range.clone(), result: None };
    let mut transfer = pin!(Object::transfer(&object, range, wake_waiters));
    while running.result.is_none() {
        let finished = tokio::time::timeout(2 * POLL, &mut transfer).await.ok();
        running.result = finished.or_else(|| (object.strong_count() == 0).then_some(Ok(())));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_range_is_cut_into_even_requests_at_huge_pages() {
        const MIB: usize = 1 << 20;
        assert!(cut(4096..11 * MIB).eq(Some(4096..11 * MIB)));
        assert!(cut(MIB..26 * MIB).eq([MIB..8 * MIB, 8 * MIB..16 * MIB, 16 * MIB..26 * MIB]));
        assert_eq!(cut(Range { start: 9, end: 5 }).count(), 0);
    }
}
