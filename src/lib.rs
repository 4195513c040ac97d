//! A memory-mapped columnar dataset cache for machine learning.
#![allow(dead_code, unused_imports)] // TEMPORARY

mod cpu;
mod error;
mod progress;
mod random;
mod schema;
mod threads;
mod value;

#[cfg(feature = "image")]
mod decode;
pub mod metric;
mod order;
pub mod transform;

pub use error::{Damage, Error, Location, Result, printable};
pub use order::Last;
pub use progress::Progress;
pub use schema::{Column, DType, Element, Kind, Layout};
pub use value::{Blobs, Ragged, Sparse, Tensor, Text, Value};
mod load;
mod store;
pub use load::{
    BadRows, Batch, Batches, Dataset, Loader, LoaderOptions, LoaderState, Shuffle, Snapshot,
    concat, mix, open, zip,
};
pub use store::{Access, OpenOptions, StoreKind};
