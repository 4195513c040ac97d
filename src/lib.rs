//! A memory-mapped columnar dataset cache for machine learning.
#![allow(dead_code, unused_imports)] // TEMPORARY

// What every room uses.
mod any_path;
mod cpu;
mod error;
mod progress;
mod random;
mod schema;
mod threads;
mod value;

// The rooms. Each imports only from those above it.
mod decode;

mod order;

pub mod metric;

mod store;

pub mod transform;

mod load;

#[cfg(feature = "ingest")]
mod source;

#[cfg(feature = "ingest")]
mod ingest;

mod ops;

#[cfg(feature = "ingest")]
pub mod compat;

pub use error::{Damage, Error, Location, Result, printable};
#[cfg(feature = "ingest")]
pub use ingest::*;
pub use load::{
    BadRows, Batch, Batches, Dataset, Loader, LoaderOptions, LoaderState, Shuffle, Snapshot,
    concat, mix, open, zip,
};
pub use ops::*;
pub use order::Last;
pub use progress::Progress;
pub use schema::{Column, DType, Element, Kind, Layout};
#[cfg(feature = "ingest")]
pub use source::{IngestOptions, OnError};
pub use store::{Access, OpenOptions, StoreKind};
pub use value::{Blobs, Ragged, Sparse, Tensor, Text, Value};
