//! What type each feature has. A file declares none, so that is what all its records agree on.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow_schema::{DataType, Field};
use serde::{Deserialize, Serialize};

use super::example::{Example, Key, List, ListKind};
use crate::decode;
use crate::schema::{Column, Kind};

/// What a feature's lists of one kind are like.
#[derive(Clone, Copy, Default)]
struct Lists {
    /// How many are not empty.
    filled: u64,
    /// The shortest and the longest of those.
    lengths: Option<(usize, usize)>,
    has_binary: bool,
}

/// What has been seen of a feature.
#[derive(Default)]
struct Seen {
    kinds: BTreeMap<ListKind, Lists>,
    /// An empty list suits any kind.
    has_empty: bool,
}

impl Seen {
    fn add(&mut self, kind: ListKind, theirs: Lists) {
        let ours = self.kinds.entry(kind).or_default();
        let both = ours.lengths.into_iter().chain(theirs.lengths);
        ours.lengths = both.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)));
        ours.filled += theirs.filled;
        ours.has_binary |= theirs.has_binary;
    }
}

/// Raw pixels and tensors can be valid UTF-8, but seldom lack control characters.
fn is_text(bytes: &[u8]) -> bool {
    let has_control = || bytes.iter().any(|byte| matches!(byte, 0..=8));
    !decode::is_image(bytes) && str::from_utf8(bytes).is_ok() && !has_control()
}

#[derive(Default)]
pub(super) struct Summary {
    features: BTreeMap<Key<String>, Seen>,
}

impl Summary {
    pub(super) fn len(&self) -> usize {
        self.features.len()
    }

    pub(super) fn add(&mut self, example: &Example<'_>) {
        for (&(name, is_sequence), steps) in example {
            let seen = self.features.entry((name.into(), is_sequence)).or_default();
            for step in steps {
                let length = step.as_ref().map_or(0, List::len);
                // A plain feature that is not set is a null, but a sequence has no null steps.
                seen.has_empty |= length == 0 && (is_sequence || step.is_some());
                let Some(list) = step else { continue };
                let has_binary =
                    matches!(list, List::Bytes(all) if !all.iter().all(|it| is_text(it)));
                let lengths = (length > 0).then_some((length, length));
                seen.add(list.kind(), Lists { filled: (length > 0).into(), lengths, has_binary });
            }
        }
    }

    pub(super) fn merge(&mut self, other: Self) {
        for (key, theirs) in other.features {
            let ours = self.features.entry(key).or_default();
            ours.has_empty |= theirs.has_empty;
            theirs.kinds.into_iter().for_each(|(kind, lists)| ours.add(kind, lists));
        }
    }

    /// The features in the order of their names. `earlier` gives the column that one must suit.
    pub(super) fn features<'a>(self, earlier: impl Fn(&str) -> Option<&'a Column>) -> Vec<Feature> {
        let feature = |((name, is_sequence), seen): (Key<String>, Seen)| {
            let earlier = earlier(&name);
            // The commonest kind wins, and rows of another are bad.
            let commonest = seen.kinds.into_iter().max_by_key(|(_, lists)| lists.filled);
            let (kind, lists) = commonest.unwrap_or((ListKind::Bytes, Lists::default()));
            let is_text = match earlier.map(|column| column.kind) {
                Some(Kind::Text) => true,
                Some(Kind::Bytes) => false,
                _ => !lists.has_binary && !earlier.is_some_and(|column| column.image),
            };
            let was_list = !is_sequence
                && earlier
                    .is_some_and(|it| !matches!(it.kind, Kind::Tensor | Kind::Text | Kind::Bytes));
            let length = match lists.lengths {
                _ if seen.has_empty || was_list => None,
                None => Some(1),
                Some((least, most)) => Some(least).filter(|_| least == most),
            };
            let length = length.filter(|&length| length == 1 || kind != ListKind::Bytes);
            Feature { name, is_sequence, kind, is_text, length }
        };
        self.features.into_iter().map(feature).collect()
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Feature {
    pub(super) name: String,
    pub(super) is_sequence: bool,
    pub(super) kind: ListKind,
    pub(super) is_text: bool,
    /// That of each list, if they agree. A list of 1 is read as its value.
    pub(super) length: Option<usize>,
}

impl Feature {
    pub(super) fn field(&self) -> Field {
        let item = |data_type| Arc::new(Field::new_list_field(data_type, true));
        let value = match self.kind {
            ListKind::Bytes if self.is_text => DataType::LargeUtf8,
            ListKind::Bytes => DataType::LargeBinary,
            ListKind::Float => DataType::Float32,
            ListKind::Int64 => DataType::Int64,
        };
        let step = match self.length {
            Some(1) => value,
            Some(length) => DataType::FixedSizeList(item(value), length as i32),
            None => DataType::LargeList(item(value)),
        };
        Field::new(
            &self.name,
            if self.is_sequence { DataType::LargeList(item(step)) } else { step },
            true,
        )
    }
}
