//! Encoding nested rows from Arrow's buffers, wherever those lie.

use std::ops::Range;

use super::{Container, Item, NestedBuilder};
use crate::schema::{Contents, DType, NestedType, Node, with_number};
use crate::value::Number;

/// The parts of one array's buffers that hold a run of its entries.
#[derive(Clone, Copy, Default)]
pub(crate) struct Buffers<'a> {
    /// The run's first entry.
    pub(crate) first: usize,
    /// From the byte that has that entry's bit; empty if the array has no null.
    pub(crate) validity: &'a [u8],
    /// From that entry's start to the last one's end. They rise, and stay within what they count.
    pub(crate) offsets: &'a [u8],
    /// From the byte in which that entry's value begins.
    pub(crate) values: &'a [u8],
}

impl<'a> Buffers<'a> {
    /// Starts to fetch the first of the values, which are about to be read.
    #[inline]
    pub(crate) fn prefetch(&self) {
        crate::cpu::prefetch(&self.values[..self.values.len().min(2048)]);
    }

    #[inline]
    fn bit(&self, bits: &[u8], entry: usize) -> bool {
        bits[entry / 8 - self.first / 8] >> (entry % 8) & 1 == 1
    }

    #[inline]
    fn is_null(&self, node: &Node, entry: usize) -> bool {
        if self.validity.is_empty() { node.is_all_null() } else { !self.bit(self.validity, entry) }
    }

    /// Where an entry starts among its child's entries, or its own bytes.
    #[inline]
    pub(crate) fn offset(&self, node: &Node, entry: usize) -> usize {
        match node.contents {
            Contents::Map => {
                i32::from_le_bytes(self.offsets.as_chunks().0[entry - self.first]) as usize
            }
            _ => i64::from_le_bytes(self.offsets.as_chunks().0[entry - self.first]) as usize,
        }
    }

    #[inline]
    fn span(&self, node: &Node, entry: usize) -> Range<usize> {
        self.offset(node, entry)..self.offset(node, entry + 1)
    }

    #[inline]
    fn string(&self, node: &Node, entry: usize) -> &'a [u8] {
        let (base, span) = (self.offset(node, self.first), self.span(node, entry));
        &self.values[span.start - base..span.end - base]
    }

    #[inline]
    fn value<T: bytemuck::Pod>(&self, entry: usize) -> T {
        let size = size_of::<T>();
        bytemuck::pod_read_unaligned(&self.values[(entry - self.first) * size..][..size])
    }
}

impl NestedBuilder {
    /// Adds entry `entry` of a column's outermost array as a row. `arrays` has one item for each
    /// of the `nodes`, which holds at least the entries of that row.
    pub(crate) fn push_row(
        &mut self,
        nodes: &[Node],
        arrays: &[Buffers<'_>],
        entry: usize,
    ) -> Result<(), String> {
        self.push_entry((nodes, arrays), 0, entry)?;
        self.end_row()
    }

    fn push_entry(
        &mut self,
        column @ (nodes, arrays): (&[Node], &[Buffers<'_>]),
        at: usize,
        entry: usize,
    ) -> Result<(), String> {
        let (node, array) = (&nodes[at], &arrays[at]);
        if array.is_null(node, entry) {
            self.push(Item::Null);
            // An array of nulls has no buffer to bound its length.
            return self.check_size();
        }
        match &node.contents {
            Contents::Leaf(leaf) => self.push_leaf(leaf, node, array, entry),
            Contents::List => self.push_container(Container::List, |list| {
                let items = array.span(node, entry);
                items.clone().try_for_each(|item| list.push_entry(column, at + 1, item))?;
                Ok(items.len())
            }),
            Contents::Map => self.push_container(Container::Map, |map| {
                let pairs = array.span(node, entry);
                for pair in pairs.clone() {
                    Node::children(nodes, at + 1)
                        .try_for_each(|it| map.push_entry(column, it, pair))?;
                }
                Ok(pairs.len())
            }),
            Contents::Struct => self.push_container(Container::Struct, |object| {
                let mut count = 0;
                for child in Node::children(nodes, at) {
                    let member = &nodes[child];
                    if !(member.null_is_absent && arrays[child].is_null(member, entry)) {
                        object.push_name(&member.name);
                        object.push_entry(column, child, entry)?;
                        count += 1;
                    }
                }
                object.check_size().map(|()| count)
            }),
        }
    }

    #[inline]
    fn push_leaf(
        &mut self,
        leaf: &NestedType,
        node: &Node,
        array: &Buffers<'_>,
        entry: usize,
    ) -> Result<(), String> {
        let text =
            || str::from_utf8(array.string(node, entry)).map_err(|_| "its text is not UTF-8");
        let count = || match node.value_bits() {
            32 => array.value::<i32>(entry).into(),
            _ => array.value::<i64>(entry),
        };
        let digits;
        self.push(match *leaf {
            NestedType::Text => Item::Text(text()?),
            NestedType::Json => return self.push_json_text(text()?),
            NestedType::Bytes => Item::Bytes(array.string(node, entry)),
            NestedType::Number(DType::Bool) => Item::Bool(array.bit(array.values, entry)),
            NestedType::Number(DType::U64) if count() < 0 => {
                digits = array.value::<u64>(entry).to_string();
                Item::BigInt(&digits)
            }
            NestedType::Number(dtype) => with_number!(dtype, T => {
                let number = array.value::<T>(entry);
                match dtype.is_float() {
                    true => Item::Float(number.to_f64()),
                    false => Item::Int(number.to_whole().unwrap_or_default() as i64),
                }
            }),
            NestedType::Numeric => match array.value::<f64>(entry) {
                number if number.fract() == 0.0 => Item::Int(number as i64),
                number => Item::Float(number),
            },
            NestedType::Decimal(_, scale) => Item::Decimal(array.value(entry), scale),
            NestedType::Date => Item::Date(count()),
            NestedType::Time(unit) => Item::Time(count(), unit),
            NestedType::Timestamp(unit, ref zone) => {
                Item::Timestamp(count(), unit, zone.as_deref())
            }
            NestedType::Duration(unit) => Item::Duration(count(), unit),
            _ => Item::Null,
        });
        Ok(())
    }
}
