//! Reading ahead in block order and in stored order, where the coming rows are known.
//!
//! A pass reads its rows a window at a time. `strategy` decides how, from a `workload` and the
//! memory. `prefetcher` moves from window to window, and `window` reads one and lets it go.

mod prefetcher;
mod sources;
mod strategy;
#[cfg(test)]
#[cfg(feature = "ingest")]
mod tests;
mod window;
mod workload;

pub(super) use prefetcher::Prefetcher;
pub(super) use sources::SourcePrefetchers;
