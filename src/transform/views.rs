//! Several columns from one.

use serde::{Deserialize, Serialize};

use super::Transform;

/// Replaces a column by several, each with its own steps and its own draws. It ends a list, and
/// the steps before it, like the decoding of an image file, are done once for all.
///
/// ```
/// use rowmap::transform::{RandomResizedCrop, Views};
///
/// let views = Views::default()
///     .view("global", [RandomResizedCrop::new(224).into()])
///     .view("local", [RandomResizedCrop::new(96).scale([0.05, 0.4]).into()]);
/// let options = rowmap::LoaderOptions::new(64).transform("data", [views.into()]);
/// ```
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Views {
    /// Each new column's name, which also keys its draws, and its steps.
    pub views: Vec<(String, Vec<Transform>)>,
}

impl Views {
    /// Adds a column.
    #[must_use]
    pub fn view(mut self, name: &str, transforms: impl IntoIterator<Item = Transform>) -> Self {
        self.views.push((name.into(), transforms.into_iter().collect()));
        self
    }
}
