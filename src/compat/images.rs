//! The iterator over RecordIO images.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use super::cached::{Caches, given, parameters, part};
use super::iter::Ending;
use super::{DataIter, augment, mean_file};
use crate::error::{At, Error, Result};
use crate::transform::Transform;
use crate::{DType, Dataset, IngestOptions, LoaderOptions};

/// Images in a batch while the mean image is worked out.
const MEAN_BATCH_SIZE: usize = 32;

parameters! {
    /// The parameters of MXNet's `ImageRecordIter`.
    ImageRecordIter {
        /// A .rec file, a folder or a list.
        #[setters(into)]
        #[serde(with = "crate::any_path")]
        path_imgrec: PathBuf = PathBuf::new(),
        /// Its index, which must exist if it is named, but is not needed for shuffling.
        #[setters(into)]
        #[serde(with = "crate::any_path")]
        path_imgidx: PathBuf = PathBuf::new(),
        /// A .lst file whose labels replace the records', matched by id.
        #[setters(into)]
        #[serde(with = "crate::any_path")]
        path_imglist: PathBuf = PathBuf::new(),
        /// Channels (1, 3 or 4), height and width.
        #[setters(into)]
        data_shape: Vec<usize> = Vec::new(),
        /// Images in every batch.
        batch_size: usize = 0,
        /// The number of labels that each image has.
        label_width: usize = 1,
        /// Whether the next epoch goes on behind the last batch's filler.
        round_batch: bool = true,
        /// Whether each epoch is shuffled.
        shuffle: bool = false,
        /// Keys the shuffle and the augmenters.
        seed: u64 = 0,
        /// Keys them too.
        seed_aug: Option<u32> = None,
        /// A hint that changes nothing: a shuffle is always of the whole part.
        shuffle_chunk_size: u64 = 0,
        /// A hint that changes nothing.
        shuffle_chunk_seed: i64 = 0,
        /// How many parts the images are cut into.
        num_parts: u64 = 1,
        /// The part to read.
        part_index: u64 = 0,
        /// Threads that decode; one a core by default.
        preprocess_threads: Option<usize> = None,
        /// A hint that changes nothing.
        verbose: bool = true,
        /// The augmenters, of which there is one: `aug_default`.
        #[setters(into)]
        aug_seq: String = "aug_default".into(),
        /// The length that the shorter side is given first, if positive.
        resize: i64 = -1,
        /// 0 nearest, 1 bilinear, 2 cubic, 3 area, 4 Lanczos, 9 by direction, 10 at random.
        inter_method: u8 = 1,
        /// Rotates by a random whole angle up to this.
        max_rotate_angle: u16 = 0,
        /// Rotates by this angle instead, if positive.
        rotate: i32 = -1,
        /// Rotates by one of these angles instead; they have commas between them.
        #[setters(into)]
        rotate_list: String = String::new(),
        /// Shears by up to this.
        max_shear_ratio: f64 = 0.0,
        /// The least zoom.
        min_random_scale: f64 = 1.0,
        /// The greatest zoom.
        max_random_scale: f64 = 1.0,
        /// The least aspect ratio.
        min_aspect_ratio: Option<f64> = None,
        /// The greatest aspect ratio; without a least one, how far it may be from 1.
        max_aspect_ratio: f64 = 0.0,
        /// The least side after zooming.
        min_img_size: f64 = 0.0,
        /// The greatest side after zooming.
        max_img_size: f64 = 1e10,
        /// The grey level of borders.
        fill_value: u8 = 255,
        /// A border on every side.
        pad: usize = 0,
        /// Crops a random area and resizes it.
        random_resized_crop: bool = false,
        /// The least fraction of the area that is kept.
        min_random_area: f64 = 1.0,
        /// The greatest fraction.
        max_random_area: f64 = 1.0,
        /// The least side of a random square that is cropped and resized, if positive.
        min_crop_size: i64 = -1,
        /// Its greatest side.
        max_crop_size: i64 = -1,
        /// Crops anywhere instead of in the middle.
        rand_crop: bool = false,
        /// Changes brightness by up to this factor.
        brightness: f64 = 0.0,
        /// Changes contrast by up to this factor.
        contrast: f64 = 0.0,
        /// Changes saturation by up to this factor.
        saturation: f64 = 0.0,
        /// Shifts hue by up to this, of 180.
        random_h: f64 = 0.0,
        /// Shifts saturation by up to this, of 255.
        random_s: f64 = 0.0,
        /// Shifts lightness by up to this, of 255.
        random_l: f64 = 0.0,
        /// The deviation of lighting noise.
        pca_noise: f64 = 0.0,
        /// An NDArray file with an image to subtract. It is worked out and saved if it is absent.
        #[setters(into)]
        #[serde(with = "crate::any_path")]
        mean_img: PathBuf = PathBuf::new(),
        /// Subtracted from red, or from grey.
        mean_r: f64 = 0.0,
        /// Subtracted from green.
        mean_g: f64 = 0.0,
        /// Subtracted from blue.
        mean_b: f64 = 0.0,
        /// Subtracted from alpha.
        mean_a: f64 = 0.0,
        /// Divides red, or grey.
        std_r: f64 = 1.0,
        /// Divides green.
        std_g: f64 = 1.0,
        /// Divides blue.
        std_b: f64 = 1.0,
        /// Divides alpha.
        std_a: f64 = 1.0,
        /// Multiplies every value.
        scale: f64 = 1.0,
        /// Multiplies each centred image by a factor up to this far from 1.
        max_random_contrast: f64 = 0.0,
        /// Adds up to this to each centred image.
        max_random_illumination: f64 = 0.0,
        /// Swaps left and right in every image.
        mirror: bool = false,
        /// Swaps them in half of the images.
        rand_mirror: bool = false,
    }
}

fn ids(dataset: &Dataset) -> Result<Vec<u64>> {
    let all = dataset.select(&["id"])?.head(dataset.len())?;
    Ok(all.tensor("id")?.cast(DType::U64)?.as_slice()?.to_vec())
}

impl ImageRecordIter {
    /// The defaults, with the required parameters.
    pub fn new(
        path_imgrec: impl Into<PathBuf>,
        data_shape: impl Into<Vec<usize>>,
        batch_size: usize,
    ) -> Self {
        Self::default().path_imgrec(path_imgrec).data_shape(data_shape).batch_size(batch_size)
    }

    /// Ingests the files unless that is done, and begins the first epoch.
    pub fn open(&self) -> Result<DataIter> {
        let mut transforms = augment::pixel_transforms(self)?;
        given(&self.path_imgidx).map(|index| index.metadata().at(index)).transpose()?;
        let (mut caches, mut reading) =
            (self.caches()?, self.reading(Ending::of(self.round_batch)));
        let all = self.labelled_images(&mut caches)?;
        let each = all.len().div_ceil(self.num_parts.max(1));
        let (images, _) = part(&all, self.part_index, self.num_parts, |k| k * each)?;

        let mean = given(&self.mean_img)
            .map(|path| self.mean_image(path, &all, &transforms))
            .transpose()?;
        transforms.extend(augment::numeric_transforms(self, mean, reading.dtype)?);
        let seed = self.seed ^ (u64::from(self.seed_aug.unwrap_or(0)) << 32);
        reading.loader =
            reading.loader.shuffle(self.shuffle).seed(seed).transform("data", transforms);
        reading.loader.threads = self.preprocess_threads;
        // Each thread makes whole batches, so MXNet's small buffer would leave cores idle.
        reading.loader.prefetch = None;
        DataIter::new(images, reading, caches.warnings)
    }

    fn labelled_images(&self, caches: &mut Caches) -> Result<Dataset> {
        let records = IngestOptions::default().format("recordio").keep(["id"]);
        let Some(list) = given(&self.path_imglist) else {
            let images = caches.open(
                "path_imgrec",
                &self.path_imgrec,
                records.label_shape([self.label_width]),
            )?;
            return images.select(&["data", "label", "id"]);
        };
        let images = caches.open("path_imgrec", &self.path_imgrec, records)?;
        let lines = IngestOptions::default().format("lst").keep(["id"]).drop(["data"]);
        let labels = caches.open("path_imglist", list, lines.label_shape([self.label_width]))?;
        let row_of: HashMap<u64, u64> = ids(&labels)?.into_iter().zip(0..).collect();
        let missing = |id| {
            Error::mismatch(list.display(), format!("a line for the image with id {id}"), "none")
        };
        let rows =
            ids(&images)?.into_iter().map(|id| row_of.get(&id).copied().ok_or_else(|| missing(id)));
        let labels = labels.subset(rows.collect::<Result<Vec<_>>>()?)?;
        crate::zip(&[images.select(&["data"])?, labels.select(&["label", "id"])?])
    }

    fn mean_image(
        &self,
        path: &Path,
        images: &Dataset,
        transforms: &[Transform],
    ) -> Result<Vec<f64>> {
        if !path.exists() {
            images.check_output(path)?;
            let options =
                LoaderOptions::new(MEAN_BATCH_SIZE).transform("data", transforms.to_vec());
            let samples =
                self.data_shape.iter().fold(1u64, |all, &it| all.saturating_mul(it as u64));
            // The sums, and then the mean as a file, as numbers and as a transform.
            let (what, remedy) = ("the mean image", "lower data_shape, or give mean_r and so on");
            crate::memory::require(samples.saturating_mul(32), what, remedy)?;
            let mut sums = vec![0u64; samples as usize];
            self.progress.begin("averaging images", images.len());
            for batch in &images.loader(&options)? {
                let batch = batch?;
                for image in batch.tensor("data")?.as_bytes().chunks(sums.len()) {
                    sums.iter_mut().zip(image).for_each(|(sum, &value)| *sum += u64::from(value));
                }
                self.progress.advance(batch.len() as u64)?;
            }
            let mean = sums.iter().map(|&sum| (sum as f64 / images.len() as f64) as f32);
            mean_file::write(path, &self.data_shape, mean)?;
        }
        mean_file::read(path, &self.data_shape)
    }
}
