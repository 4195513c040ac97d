//! Images: folders, lists, RecordIO and WebDataset.

use super::Format;

pub(super) const FORMATS: &[&dyn Format] = &[];
