//! A nested type as the list of Arrow arrays that store it, depth first.

use super::{Member, NestedType, TimeUnit};
use crate::schema::DType;

/// One Arrow array of a nested column. Its first child is the next node.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Node {
    pub(crate) contents: Contents,
    pub(crate) parent: Option<usize>,
    /// The number of the first node that is not inside it.
    pub(crate) end: usize,
    /// Its name, if it is a member of a struct.
    pub(crate) name: String,
    /// Whether its null stands for a struct that lacks this member.
    pub(crate) null_is_absent: bool,
}

/// What a node's array holds.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Contents {
    /// Values of a type that has no other inside it.
    Leaf(NestedType),
    List,
    /// Its child is a struct of a key and a value.
    Map,
    Struct,
}

impl Node {
    /// The size of each of its offsets, or 0 if it has none.
    pub(crate) fn offset_bytes(&self) -> usize {
        use NestedType::{Bytes, Json, Text};
        match self.contents {
            Contents::Leaf(Text | Bytes | Json) | Contents::List => size_of::<i64>(),
            Contents::Map => size_of::<i32>(),
            _ => 0,
        }
    }

    /// The size of each of its values in bits, if they all have one; or else 0.
    pub(crate) fn value_bits(&self) -> usize {
        use NestedType::{Date, Decimal, Duration, Ids, Number, Numeric, Time, Timestamp};
        match self.contents {
            Contents::Leaf(Number(DType::Bool)) => 1,
            Contents::Leaf(Number(dtype) | Ids(dtype, _)) => 8 * dtype.size(),
            Contents::Leaf(Date | Time(TimeUnit::Millisecond)) => 32,
            Contents::Leaf(Numeric | Time(_) | Timestamp(..) | Duration(_)) => 64,
            Contents::Leaf(Decimal(..)) => 128,
            _ => 0,
        }
    }

    pub(crate) fn is_leaf(&self) -> bool {
        matches!(self.contents, Contents::Leaf(_))
    }

    /// Whether its offsets count the bytes of its own values, and not a child's entries.
    pub(crate) fn holds_strings(&self) -> bool {
        self.is_leaf() && self.offset_bytes() > 0
    }

    /// Whether it is Arrow's array of nulls, which has no buffer.
    pub(crate) fn is_all_null(&self) -> bool {
        matches!(self.contents, Contents::Leaf(NestedType::Null))
    }

    /// What `len` of its entries, with strings of `string_bytes` in all, add to the column's items.
    pub(crate) fn items(&self, len: usize, string_bytes: usize) -> usize {
        len * (self.offset_bytes() + self.value_bits().div_ceil(8)).max(1) + string_bytes
    }

    /// The numbers of the children of node `at`.
    pub(crate) fn children(nodes: &[Self], at: usize) -> impl Iterator<Item = usize> + Clone {
        let inside = move |child: usize| (child < nodes[at].end).then_some(child);
        std::iter::successors(inside(at + 1), move |&child| inside(nodes[child].end))
    }
}

impl NestedType {
    pub(crate) fn nodes(&self) -> Vec<Node> {
        let mut nodes = Vec::new();
        self.add_nodes(None, None, &mut nodes);
        nodes
    }

    fn add_nodes(&self, parent: Option<usize>, member: Option<&Member>, nodes: &mut Vec<Node>) {
        let contents = match self {
            Self::List(_) => Contents::List,
            Self::Map(..) => Contents::Map,
            Self::Struct(_) => Contents::Struct,
            Self::Ids(dtype, _) => Contents::Leaf(Self::Number(*dtype)),
            leaf => Contents::Leaf(leaf.clone()),
        };
        let (at, name) = (nodes.len(), member.map(|it| it.name.clone()).unwrap_or_default());
        let null_is_absent = member.is_some_and(Member::null_is_absent);
        nodes.push(Node { contents, parent, end: 0, name, null_is_absent });
        match self {
            Self::List(item) => item.add_nodes(Some(at), None, nodes),
            Self::Map(key, value) => Self::entries(key, value).add_nodes(Some(at), None, nodes),
            Self::Struct(members) => {
                members.iter().for_each(|it| it.r#type.add_nodes(Some(at), Some(it), nodes));
            }
            _ => {}
        }
        nodes[at].end = nodes.len();
    }

    /// The struct that Arrow stores each pair of a map as.
    fn entries(key: &Self, value: &Self) -> Self {
        let member = |name, r#type: &Self| Member::new(name, r#type.clone(), false, true);
        Self::Struct(vec![member("key", key), member("value", value)])
    }
}
