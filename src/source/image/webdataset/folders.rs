//! Notices a tar that is class folders, and so was probably not meant as a WebDataset.

use super::samples::Sample;
use crate::source::image::is_image_extension;

#[derive(Default)]
pub(super) struct ClassFolders {
    samples: u64,
    /// The samples that are only image files.
    images: u64,
    first_folder: Option<Vec<u8>>,
    has_other_folder: bool,
}

impl ClassFolders {
    pub(super) fn add(&mut self, sample: &Sample) {
        // `cat.1.jpg` and `cat.2.jpg` make one sample, but so do an image and its `seg.png`.
        let is_image = |field: &str| {
            field.rsplit('.').next().is_some_and(is_image_extension)
                && (sample.fields.len() == 1 || field.starts_with(|c: char| c.is_ascii_digit()))
        };
        self.samples += 1;
        if sample.names().all(is_image) {
            let folder = &sample.key[..memchr::memrchr(b'/', &sample.key).unwrap_or(0)];
            self.images += 1;
            self.has_other_folder |=
                self.first_folder.get_or_insert_with(|| folder.into()) != folder;
        }
    }

    pub(super) fn are_likely(&self) -> bool {
        self.has_other_folder && self.images * 2 > self.samples
    }
}
