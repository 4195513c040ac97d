//! A program can print every public type, keep it in a struct of its own, and send it to a thread.

use std::fmt::Debug;

use rowmap::*;

use crate::common::counting;

/// These are checked when the test is compiled.
macro_rules! all_are {
    ($bound:path: $($type:ty),* $(,)?) => {
        const _: fn() = || {
            fn check<T: $bound + Debug + Send + Sync + 'static>() {}
            $(check::<$type>();)*
        };
    };
}

all_are!(Sized: Applied<Batch>, Batches, Error, Ingest, Lender, Loader, Map, MixtureBatches,
    MixtureLoader, Writer, compat::DataIter, metric::Collection);
all_are!(Clone: AddedColumns, ArrowStream, Batch, Cell, Copied, Dataset, Diff, Drawn, Info, Ingested,
    IngestSource, MapPart, Mixture, MixtureState, Nested, NestedType, Rows<'static>, Stats,
    StorageOptions, StorageScope, Tags, Vocabulary, metric::Auc, metric::AveragePrecision,
    metric::Iou, metric::R2, transform::CutMix, transform::MixUp, transform::Row<'static>,
    transform::Transform);
all_are!(Default: AddColumnsOptions, ArrowOptions, CopyOptions, DeleteTagOptions, DiffOptions,
    DropColumnsOptions, FoldOptions, MapOptions, MixtureOptions, PackOptions, RollingOptions,
    SortOptions, SplitOptions, TagOptions, UniqueOptions, WindowOptions);

#[test]
fn a_loader_has_its_dataset_and_prints_its_place() -> Result<()> {
    let (_folder, dataset) = counting(10);
    let loader = dataset.range(2..9)?.loader(&LoaderOptions::new(4))?;
    assert_eq!(loader.dataset().source_rows()?, Vec::from_iter(2..9));
    loader.set_epoch(3);
    assert_eq!(format!("{loader:?}"), "Loader { batch_size: 4, epoch: 3, .. }");
    Ok(())
}
