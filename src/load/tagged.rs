//! A dataset that was opened by its tag.

use std::sync::Arc;

use super::Dataset;
use super::identity::Identity;
use crate::error::Result;
use crate::format::{Digest, Tag};
use crate::storage::Folder;
use crate::table::OpenOptions;
use crate::version::{Version, current_index, find_tag};

/// A tag, and the whole of its version.
pub(super) struct Tagged {
    tag: Tag,
    whole: Dataset,
    /// The content of the tag's own rows.
    content: Digest,
}

impl Dataset {
    /// What the tag of this name stands for, whatever its checksum.
    pub(crate) fn by_tag(folder: &Folder, name: &str, options: &OpenOptions) -> Result<Self> {
        let folder = &folder.anchored(None);
        let (index, _) = current_index(folder)?;
        let tag = find_tag(folder, &index, name)?;
        Self::from_tag(Version::of_tag(folder, tag, options)?, Some(tag))
    }

    /// The rows of `version` that one of its tags names, or else all.
    pub(crate) fn from_tag(version: Version, tag: Option<&Tag>) -> Result<Self> {
        let whole = Self::from_version(version);
        let Some(tag) = tag else { return Ok(whole) };
        let mut dataset = match (tag.view, whole.whole_cache("a tag")?.listed_rows(tag)?) {
            (None, _) => whole.clone(),
            (_, Some(rows)) => whole.subset(rows)?,
            (_, None) => whole.range(tag.start..tag.start.saturating_add(tag.rows))?,
        };
        if let Some(view) = tag.view {
            dataset.identity = Identity::of_view(view, [whole.identity]);
        }
        let tagged = Tagged { tag: tag.clone(), whole, content: dataset.identity.content };
        Ok(Self { tagged: Some(Arc::new(tagged)), ..dataset })
    }

    /// The tag that it was opened by and the whole of that version, unless it is a view of those.
    pub(crate) fn as_tag(&self) -> Option<(&Tag, &Self)> {
        // Views inherit the field, but each has another content.
        let Tagged { tag, whole, content } = &**self.tagged.as_ref()?;
        (self.identity.content == *content).then_some((tag, whole))
    }

    /// The version and any tag that it was opened from, for a `job` that no other view can do.
    pub(crate) fn opened(&self, job: &str) -> Result<(&Version, Option<&Tag>)> {
        match self.as_tag() {
            Some((tag, whole)) => Ok((whole.whole_cache(job)?, Some(tag))),
            None => Ok((self.whole_cache(job)?, None)),
        }
    }

    /// The name of the tag that it, or the dataset that it is a view of, was opened by.
    #[cfg(feature = "ingest")]
    pub(crate) fn tag_name(&self) -> Option<&str> {
        self.tagged.as_ref().map(|it| &it.tag.name[..])
    }

    /// The identity of a view, which a tag keeps so that saved states hold for both.
    #[cfg(feature = "ingest")]
    pub(crate) fn view_identity(&self, version: &Version) -> Option<Digest> {
        Some(self.identity.rows).filter(|&identity| identity != version.identity)
    }
}
