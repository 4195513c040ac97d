//! MXNet's iterators, streams of batches, and fei-nn's metrics.
//!
//! ```
//! use rowmap::compat::CSVIter;
//!
//! # let folder = tempfile::tempdir()?;
//! # let (data, caches) = (folder.path().join("data.csv"), folder.path());
//! std::fs::write(&data, "1,2\n3,4\n5,6\n")?;
//! let mut iter = CSVIter::new(&data, [2], 2).cache_dir(caches).open()?;
//! let pads = iter.stream().map(|batch| batch.map(|batch| batch.pad));
//! assert_eq!((pads.batches(), pads.batch_size()), (Some(2), Some(2)));
//! assert_eq!(pads.collect::<rowmap::Result<Vec<_>>>()?, [0, 1]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod augment;
mod cached;
mod images;
mod iter;
mod mean_file;
mod presets;
mod stream;
mod tables;

pub use images::ImageRecordIter;
pub use iter::{DataBatch, DataDesc, DataIter};
pub use presets::{MetricList, Prediction, Preset};
pub use stream::Stream;
pub use tables::{CSVIter, LibSVMIter, MNISTIter};
