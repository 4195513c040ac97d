//! Trains a softmax classifier from shuffled batches, and prints its test accuracy.
//!
//!     cargo run --example train                                on a small sample that it makes
//!     cargo run --release --example train -- FOLDER            on MNIST-style IDX files
//!     cargo run --release --example train -- TRAIN TEST        on two caches

use std::error::Error;
use std::path::{Path, PathBuf};

use ndarray::{Array1, Array2, ArrayView2, Axis, Ix2};
use rowmap::metric::{Accuracy, Metric};
use rowmap::transform::Transform::{Flatten, OneHot, ZeroToOne};
use rowmap::{Batch, Dataset, IngestOptions, LoaderOptions};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const CLASSES: usize = 10;
const EPOCHS: u64 = 4;

fn main() -> Result<()> {
    let scratch = tempfile::tempdir()?;
    let arguments = Vec::from_iter(std::env::args_os().skip(1).map(PathBuf::from));
    let (train, test) = match &arguments[..] {
        [train, test] => (rowmap::open(train)?, rowmap::open(test)?),
        [folder] => ingest(folder, scratch.path())?,
        _ => ingest(write_sample(scratch.path())?, scratch.path())?,
    };
    println!("{train:?}");

    let options = LoaderOptions::new(128).transform("data", [ZeroToOne, Flatten]);
    let loader =
        train.loader(&options.clone().shuffle(true).transform("label", [OneHot(CLASSES)]))?;
    let mut weights = Array2::<f32>::zeros((train.column("data")?.shape.iter().product(), CLASSES));
    let mut bias = Array1::<f32>::zeros(CLASSES);
    for epoch in 1..=EPOCHS {
        for batch in &loader {
            let batch = batch?;
            let x = matrix(&batch, "data")?;
            let error = softmax(x.dot(&weights) + &bias) - matrix(&batch, "label")?;
            let step = -0.2 / epoch as f32 / batch.len() as f32;
            weights.scaled_add(step, &x.t().dot(&error));
            bias.scaled_add(step, &error.sum_axis(Axis(0)));
        }
    }

    let mut accuracy = Accuracy::default();
    for batch in &test.loader(&options)? {
        let batch = batch?;
        let scores = matrix(&batch, "data")?.dot(&weights) + &bias;
        accuracy.update(&scores, batch.tensor("label")?, batch.pad())?;
    }
    println!("test accuracy: {:.4}", accuracy.compute());
    Ok(())
}

fn matrix<'a>(batch: &'a Batch, column: &str) -> Result<ArrayView2<'a, f32>> {
    Ok(batch.view(column)?.into_dimensionality::<Ix2>()?)
}

fn softmax(mut scores: Array2<f32>) -> Array2<f32> {
    for mut row in scores.rows_mut() {
        let top = row.fold(f32::MIN, |top, &score| top.max(score));
        row.mapv_inplace(|score| (score - top).exp());
        row /= row.sum();
    }
    scores
}

/// Ingests the training and test files of a folder, plain or gzipped.
fn ingest(folder: &Path, caches: &Path) -> Result<(Dataset, Dataset)> {
    let split = |name: &str| {
        let file = |part: &str| {
            let plain = folder.join(format!("{name}-{part}-ubyte"));
            if plain.is_file() { plain } else { plain.with_extension("gz") }
        };
        let options = IngestOptions::default().labels(file("labels-idx1"));
        rowmap::ingest([file("images-idx3")], caches.join(name), &options)
    };
    Ok((split("train")?, split("t10k")?))
}

/// Writes IDX files of noisy 28 × 28 images, in which a faint band's height tells the class.
fn write_sample(folder: &Path) -> Result<&Path> {
    let mut state = 1u64;
    let mut random = || {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (state >> 56) as u8
    };
    for (name, rows) in [("train", 6000), ("t10k", 1000)] {
        let header =
            |words: &[u32]| Vec::from_iter(words.iter().flat_map(|word| word.to_be_bytes()));
        let (mut images, mut labels) = (header(&[0x803, rows, 28, 28]), header(&[0x801, rows]));
        for _ in 0..rows {
            let label = random() % CLASSES as u8;
            let in_band = |pixel: usize| pixel / (2 * 28) == usize::from(label) + 2;
            images.extend(
                (0..28 * 28).map(|pixel| random() / 2 + if in_band(pixel) { 24 } else { 0 }),
            );
            labels.push(label);
        }
        std::fs::write(folder.join(format!("{name}-images-idx3-ubyte")), images)?;
        std::fs::write(folder.join(format!("{name}-labels-idx1-ubyte")), labels)?;
    }
    Ok(folder)
}
