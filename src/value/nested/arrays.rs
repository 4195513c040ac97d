//! Nested rows as a tree of Arrow arrays, and the buffers of such a tree.

use std::io::Write;

use arrow_array::{ArrayRef, make_array};
use arrow_buffer::{BooleanBuffer, Buffer, NullBufferBuilder};
use arrow_data::ArrayData;
use arrow_schema::{ArrowError, DataType};

use super::Item;
use crate::schema::{Contents, DType, NestedType, Node, with_number};
use crate::value::{Number, tape};

/// The entries of one node, as they are added.
struct Growing {
    valid: NullBufferBuilder,
    offsets: Vec<i64>,
    /// A bool takes a byte here.
    values: Vec<u8>,
}

struct Tree<'a> {
    nodes: &'a [Node],
    arrays: Vec<Growing>,
}

/// The rows as an array of the type's Arrow type. Nothing lies under a null.
pub(crate) fn from_rows<'a>(
    r#type: &NestedType,
    rows: impl Iterator<Item = Item<'a>>,
) -> Result<ArrayRef, ArrowError> {
    let nodes = &r#type.nodes();
    let empty =
        |_| Growing { valid: NullBufferBuilder::new(0), offsets: vec![0], values: Vec::new() };
    let mut tree = Tree { nodes, arrays: nodes.iter().map(empty).collect() };
    for row in rows {
        let misfit = || ArrowError::CastError(format!("{:.80} is not {type}", row.to_string()));
        tree.add(0, row).ok_or_else(misfit)?;
    }
    tree.finish(0, &r#type.arrow_type()).map(make_array)
}

impl Tree<'_> {
    /// Ends an entry whose value or children have been added.
    fn end_entry(&mut self, at: usize, is_valid: bool) {
        let node = &self.nodes[at];
        if node.offset_bytes() > 0 {
            let end = match node.is_leaf() {
                true => self.arrays[at].values.len(),
                false => self.arrays[at + 1].valid.len(),
            };
            self.arrays[at].offsets.push(end as i64);
        }
        self.arrays[at].valid.append(is_valid);
    }

    fn add_null(&mut self, at: usize) {
        let nodes = self.nodes;
        if matches!(nodes[at].contents, Contents::Struct) {
            Node::children(nodes, at).for_each(|child| self.add_null(child));
        }
        self.arrays[at].values.extend(std::iter::repeat_n(0, nodes[at].value_bits().div_ceil(8)));
        self.end_entry(at, false);
    }

    /// `None` if the item is not of the node's type.
    fn add(&mut self, at: usize, item: Item<'_>) -> Option<()> {
        let nodes = self.nodes;
        let is_json = matches!(nodes[at].contents, Contents::Leaf(NestedType::Json));
        match (&nodes[at].contents, item) {
            (_, Item::Null) if !(is_json && nodes[at].null_is_absent) => {
                self.add_null(at);
                return Some(());
            }
            (Contents::Leaf(leaf), _) => add_value(leaf, item, &mut self.arrays[at].values)?,
            (Contents::List, Item::List(mut items)) => {
                items.try_for_each(|it| self.add(at + 1, it))?
            }
            (Contents::Map, Item::Map(entries)) => {
                for (key, value) in entries {
                    self.add(at + 2, key)?;
                    self.add(nodes[at + 2].end, value)?;
                    self.end_entry(at + 1, true);
                }
            }
            (Contents::Struct, Item::Struct(members)) => {
                let (before, all) = (self.arrays[at].valid.len(), Node::children(nodes, at));
                // Members mostly come in the type's order, so each search goes on from the last.
                let mut rest = all.clone();
                for (name, value) in members {
                    let (mut later, is_named) =
                        (rest.clone(), |&it: &usize| nodes[it].name == name);
                    let found = later.find(is_named).inspect(|_| rest = later.clone());
                    let child = found.or_else(|| all.clone().find(is_named))?;
                    (self.arrays[child].valid.len() == before).then_some(())?;
                    self.add(child, value)?;
                }
                for child in all {
                    if self.arrays[child].valid.len() == before {
                        self.add_null(child);
                    }
                }
            }
            _ => return None,
        }
        self.end_entry(at, true);
        Some(())
    }

    fn finish(&mut self, at: usize, data_type: &DataType) -> Result<ArrayData, ArrowError> {
        let (nodes, Growing { valid, offsets, values }) = (self.nodes, &mut self.arrays[at]);
        let mut array = ArrayData::builder(data_type.clone()).len(valid.len()).align_buffers(true);
        if nodes[at].is_all_null() {
            return array.build();
        }
        array = match nodes[at].offset_bytes() {
            0 => array,
            4 => array.add_buffer(offsets.iter().map(|&offset| offset as i32).collect()),
            _ => array.add_buffer(std::mem::take(offsets).into()),
        };
        array = array.nulls(valid.finish());
        let fields = match data_type {
            DataType::LargeList(item) | DataType::Map(item, _) => std::slice::from_ref(item),
            DataType::Struct(members) => members,
            DataType::Boolean => {
                let bits = BooleanBuffer::from_iter(values.iter().map(|&byte| byte == 1));
                return array.add_buffer(bits.into_inner()).build();
            }
            _ => return array.add_buffer(Buffer::from_vec(std::mem::take(values))).build(),
        };
        let children = Node::children(nodes, at).zip(fields);
        let children = children.map(|(child, field)| self.finish(child, field.data_type()));
        array.child_data(children.collect::<Result<_, _>>()?).build()
    }
}

/// Whether it has no more levels of lists and structs than these.
fn is_within(item: Item<'_>, levels: usize) -> bool {
    match item {
        Item::List(mut items) => levels > 0 && items.all(|it| is_within(it, levels - 1)),
        Item::Struct(mut members) => levels > 0 && members.all(|it| is_within(it.1, levels - 1)),
        _ => true,
    }
}

/// Writes a value as a leaf of this type stores it. `None` if it is of another.
fn add_value(leaf: &NestedType, item: Item<'_>, to: &mut Vec<u8>) -> Option<()> {
    use NestedType as Type;
    match (leaf, item) {
        (Type::Text, Item::Text(text)) => to.extend_from_slice(text.as_bytes()),
        (Type::Bytes, Item::Bytes(bytes)) => to.extend_from_slice(bytes),
        (Type::Json, _) if is_within(item, tape::MAX_DEPTH) => write!(to, "{item}").ok()?,
        (Type::Number(DType::Bool), Item::Bool(value)) => to.push(value.into()),
        (Type::Number(DType::U64), Item::BigInt(digits)) => {
            to.extend(digits.parse::<u64>().ok()?.to_le_bytes());
        }
        (&Type::Number(dtype), Item::Int(number)) if !dtype.is_float() => {
            with_number!(dtype, T => {
                let stored = T::from_whole(number.into());
                (stored.to_whole() == Some(number.into())).then_some(())?;
                to.extend_from_slice(bytemuck::bytes_of(&stored));
            })
        }
        (&Type::Number(dtype), Item::Float(number)) if dtype.is_float() => {
            with_number!(dtype, T => {
                to.extend_from_slice(bytemuck::bytes_of(&<T as Number>::from_f64(number)));
            })
        }
        (Type::Numeric, Item::Int(_) | Item::Float(_)) => to.extend(item.as_f64()?.to_le_bytes()),
        (Type::Decimal(..), Item::Decimal(digits, _)) => to.extend(digits.to_le_bytes()),
        (Type::Date, Item::Date(count))
        | (Type::Time(crate::schema::TimeUnit::Millisecond), Item::Time(count, _)) => {
            to.extend(i32::try_from(count).ok()?.to_le_bytes());
        }
        (Type::Time(_), Item::Time(count, _))
        | (Type::Timestamp(..), Item::Timestamp(count, ..))
        | (Type::Duration(_), Item::Duration(count, _)) => to.extend(count.to_le_bytes()),
        _ => return None,
    }
    Some(())
}

/// One array of a tree: its number of entries, and the parts of its buffers that hold them.
#[cfg(feature = "parquet")]
#[derive(Default)]
pub(crate) struct Array {
    pub(crate) len: usize,
    /// Validity, offsets and values, as in [`Buffers`](super::Buffers).
    pub(crate) buffers: [Buffer; 3],
}

#[cfg(feature = "parquet")]
impl Array {
    /// The array itself, without its children. It has the type that `node` is stored as.
    pub(crate) fn of(node: &Node, data: &ArrayData) -> Self {
        let (first, len, own) = (data.offset(), data.len(), data.buffers());
        let validity = data.nulls().filter(|it| it.null_count() > 0).map(|it| it.inner().sliced());
        let validity = validity.map(|bits| bits.slice_with_length(0, len.div_ceil(8)));
        let mut array = Self { len, buffers: Default::default() };
        array.buffers[0] = validity.unwrap_or_default();
        if let size @ 1.. = node.offset_bytes()
            && len > 0
        {
            array.buffers[1] = own[0].slice_with_length(first * size, (len + 1) * size);
        }
        array.buffers[2] = match node.value_bits() {
            0 if node.holds_strings() && len > 0 => {
                let [start, end] = [0, len].map(|entry| array.borrow().offset(node, entry));
                own[1].slice_with_length(start, end - start)
            }
            0 => Buffer::default(),
            1 => own[0].bit_slice(first, len).slice_with_length(0, len.div_ceil(8)),
            bits => own[0].slice_with_length(first * bits / 8, len * bits / 8),
        };
        array
    }

    /// Every array of a column, in the order of its nodes.
    pub(crate) fn tree(nodes: &[Node], root: &dyn arrow_array::Array) -> Vec<Self> {
        let (root, mut arrays) = (root.to_data(), Vec::new());
        let mut pending = vec![&root];
        while let Some((data, node)) = pending.pop().zip(nodes.get(arrays.len())) {
            arrays.push(Self::of(node, data));
            pending.extend(data.child_data().iter().rev());
        }
        arrays
    }

    pub(crate) fn borrow(&self) -> super::Buffers<'_> {
        let [validity, offsets, values] = &self.buffers;
        super::Buffers { first: 0, validity, offsets, values }
    }

    /// How many of the column's items these rows of a tree have.
    #[cfg(feature = "ingest")]
    pub(crate) fn items(nodes: &[Node], tree: &[Self], rows: std::ops::Range<usize>) -> usize {
        let mut inner: Vec<std::ops::Range<usize>> = Vec::with_capacity(nodes.len());
        let items = |(node, array): (&Node, &Self)| {
            let entries = node.parent.map_or(&rows, |parent| &inner[parent]).clone();
            let offset = |entry| array.borrow().offset(node, entry);
            let has_offsets = node.offset_bytes() > 0 && !entries.is_empty();
            let span = if has_offsets {
                offset(entries.start)..offset(entries.end)
            } else {
                entries.clone()
            };
            let items =
                node.items(entries.len(), if node.holds_strings() { span.len() } else { 0 });
            inner.push(span);
            items
        };
        nodes.iter().zip(tree).map(items).sum()
    }
}
