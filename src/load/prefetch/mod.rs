//! Reading ahead in block order and in stored order, where the coming rows are known.
//!
//! A pass reads its rows a window at a time. `strategy` decides how, from a `workload` and the
//! memory. `prefetcher` moves from window to window, and `window` reads one and lets it go.
//!
//! Before that, remote rows must reach this machine: a `fetcher` brings them along their `route`.

mod fetcher;
mod prefetcher;
mod route;
mod sources;
mod strategy;
#[cfg(test)]
#[cfg(feature = "ingest")]
mod tests;
mod window;
mod workload;

pub(super) use fetcher::Fetcher;
pub(super) use prefetcher::Prefetcher;
pub(super) use route::remote_warning;
pub(super) use sources::SourcePrefetchers;
