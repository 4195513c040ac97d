//! A nested row as one run of bytes: a tag, and then what that kind of value needs.
//!
//! No shard holds these bytes, but a dataset's checksum digests them, so format-spec.md fixes them.

use super::{Entries, Item, Items, Members, Nested, RawItem};
use crate::schema::TimeUnit;
use crate::value::tape::Tape;
use crate::value::{Blobs, Buffer};

/// The most that one row may take. Its lengths then fit 32 bits.
const MAX_ROW_BYTES: usize = 1 << 30;

const NULL: u8 = 0;
const BOOL: u8 = 1;
const INT: u8 = 2;
const BIG_INT: u8 = 3;
const FLOAT: u8 = 4;
const DECIMAL: u8 = 5;
const TEXT: u8 = 6;
const BYTES: u8 = 7;
const DATE: u8 = 8;
const TIME: u8 = 9;
const TIMESTAMP: u8 = 10;
const DURATION: u8 = 11;
const LIST: u8 = 12;
const STRUCT: u8 = 13;
const MAP: u8 = 14;

const UNITS: [TimeUnit; 3] = [TimeUnit::Millisecond, TimeUnit::Microsecond, TimeUnit::Nanosecond];
/// Processors differ in the NaNs that they make, so all are written as this one.
const NAN: u64 = 0x7ff8_0000_0000_0000;

/// The rest of some encoded values. Only a [`NestedBuilder`] makes them, so they are well formed.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Reader<'a>(pub(super) &'a [u8]);

impl<'a> Reader<'a> {
    #[inline]
    fn array<const LEN: usize>(&mut self) -> [u8; LEN] {
        let (first, rest) = self.0.split_first_chunk().expect("a value is whole");
        self.0 = rest;
        *first
    }

    #[inline]
    fn count(&mut self) -> usize {
        u32::from_le_bytes(self.array()) as usize
    }

    #[inline]
    fn int(&mut self) -> i64 {
        i64::from_le_bytes(self.array())
    }

    fn unit(&mut self) -> TimeUnit {
        UNITS[usize::from(self.array::<1>()[0])]
    }

    #[inline]
    pub(super) fn bytes(&mut self) -> &'a [u8] {
        let (len, bytes) = (self.count(), self.0);
        self.0 = &bytes[len..];
        &bytes[..len]
    }

    #[inline]
    pub(super) fn text(&mut self) -> &'a str {
        str::from_utf8(self.bytes()).expect("text is checked when it is encoded")
    }

    #[inline]
    pub(super) fn raw_item(&mut self) -> RawItem<'a> {
        let [TEXT, rest @ ..] = self.0 else { return RawItem::Other(self.item()) };
        self.0 = rest;
        RawItem::Text(self.bytes())
    }

    #[inline]
    pub(super) fn item(&mut self) -> Item<'a> {
        match self.array::<1>()[0] {
            NULL => Item::Null,
            BOOL => Item::Bool(self.array() == [1]),
            INT => Item::Int(self.int()),
            BIG_INT => Item::BigInt(self.text()),
            FLOAT => Item::Float(f64::from_le_bytes(self.array())),
            DECIMAL => Item::Decimal(i128::from_le_bytes(self.array()), self.array::<1>()[0]),
            TEXT => Item::Text(self.text()),
            BYTES => Item::Bytes(self.bytes()),
            DATE => Item::Date(self.int()),
            TIME => Item::Time(self.int(), self.unit()),
            TIMESTAMP => Item::Timestamp(
                self.int(),
                self.unit(),
                Some(self.text()).filter(|it| !it.is_empty()),
            ),
            DURATION => Item::Duration(self.int(), self.unit()),
            LIST => Item::List(Items(self.count(), Reader(self.bytes()))),
            STRUCT => Item::Struct(Members(self.count(), Reader(self.bytes()))),
            MAP => Item::Map(Entries(self.count(), Reader(self.bytes()))),
            _ => unreachable!("no other tag is written"),
        }
    }
}

/// A kind of value that has others inside it.
#[doc(hidden)]
#[derive(Clone, Copy, Debug)]
#[repr(u8)]
pub enum Container {
    /// Each entry is a value.
    List = LIST,
    /// Each entry is a name, and then a value.
    Struct = STRUCT,
    /// Each entry is two values.
    Map = MAP,
}

/// Encodes nested rows. Each row is one value, followed by [`Self::end_row`].
#[doc(hidden)]
pub struct NestedBuilder {
    bytes: Vec<u8>,
    /// Where each finished row starts, and where the next does.
    offsets: Vec<i64>,
    pub(super) tape: Tape,
}

impl Default for NestedBuilder {
    fn default() -> Self {
        Self::with_capacity(0, 0)
    }
}

impl NestedBuilder {
    pub(crate) fn with_capacity(rows: usize, bytes: usize) -> Self {
        let mut offsets = Vec::with_capacity(rows + 1);
        offsets.push(0);
        Self { bytes: Vec::with_capacity(bytes), offsets, tape: Tape::default() }
    }

    /// The bytes to reserve for rows that have this many items in a shard.
    pub(crate) fn room_for(items: usize) -> usize {
        items.saturating_add(items / 2).min(MAX_ROW_BYTES)
    }

    #[inline]
    fn tagged(&mut self, tag: u8, bytes: &[u8]) -> &mut Self {
        self.bytes.push(tag);
        self.bytes.extend_from_slice(bytes);
        self
    }

    /// A length that overflows belongs to a row that [`Self::end_row`] refuses.
    #[inline]
    fn string(&mut self, bytes: &[u8]) {
        self.bytes.extend_from_slice(&(bytes.len() as u32).to_le_bytes());
        self.bytes.extend_from_slice(bytes);
    }

    fn time(&mut self, tag: u8, count: i64, unit: TimeUnit) -> &mut Self {
        self.tagged(tag, &count.to_le_bytes()).tagged(unit as u8, &[])
    }

    fn copy(&mut self, tag: u8, count: usize, entries: Reader<'_>) {
        self.tagged(tag, &(count as u32).to_le_bytes()).string(entries.0);
    }

    /// Adds a value.
    #[inline]
    pub fn push(&mut self, item: Item<'_>) {
        match item {
            Item::Null => self.bytes.push(NULL),
            Item::Bool(value) => _ = self.tagged(BOOL, &[value.into()]),
            Item::Int(number) => _ = self.tagged(INT, &number.to_le_bytes()),
            Item::BigInt(digits) => self.tagged(BIG_INT, &[]).string(digits.as_bytes()),
            Item::Float(number) => {
                self.tagged(
                    FLOAT,
                    &if number.is_nan() { NAN } else { number.to_bits() }.to_le_bytes(),
                );
            }
            Item::Decimal(digits, scale) => {
                self.tagged(DECIMAL, &digits.to_le_bytes()).bytes.push(scale);
            }
            Item::Text(text) => self.tagged(TEXT, &[]).string(text.as_bytes()),
            Item::Bytes(bytes) => self.tagged(BYTES, &[]).string(bytes),
            Item::Date(days) => _ = self.tagged(DATE, &days.to_le_bytes()),
            Item::Time(count, unit) => _ = self.time(TIME, count, unit),
            Item::Timestamp(count, unit, zone) => {
                self.time(TIMESTAMP, count, unit).string(zone.unwrap_or_default().as_bytes());
            }
            Item::Duration(count, unit) => _ = self.time(DURATION, count, unit),
            Item::List(Items(count, entries)) => self.copy(LIST, count, entries),
            Item::Struct(Members(count, entries)) => self.copy(STRUCT, count, entries),
            Item::Map(Entries(count, entries)) => self.copy(MAP, count, entries),
        }
    }

    /// Adds the name of the member of a struct whose value comes next.
    #[inline]
    pub fn push_name(&mut self, name: &str) {
        self.string(name.as_bytes());
    }

    /// Adds a list, struct or map. `fill` adds its entries, and says how many they were. After an
    /// error the row must be abandoned.
    #[inline]
    pub fn push_container<E>(
        &mut self,
        container: Container,
        fill: impl FnOnce(&mut Self) -> Result<usize, E>,
    ) -> Result<(), E> {
        let start = self.tagged(container as u8, &[0; 8]).bytes.len();
        let count = fill(self)?;
        let sizes = [count, self.bytes.len() - start].map(|it| (it as u32).to_le_bytes());
        self.bytes[start - 8..start].copy_from_slice(sizes.as_flattened());
        Ok(())
    }

    fn row_start(&self) -> usize {
        self.offsets[self.offsets.len() - 1] as usize
    }

    /// Fails if the present row is already too large.
    #[inline]
    pub(super) fn check_size(&self) -> Result<(), String> {
        match self.bytes.len() - self.row_start() {
            ..=MAX_ROW_BYTES => Ok(()),
            _ => Err("it is larger than the limit of 1 GiB for a nested row".into()),
        }
    }

    /// Ends a row, unless it is too large.
    pub fn end_row(&mut self) -> Result<(), String> {
        self.check_size()?;
        if self.bytes[self.row_start()..] == [NULL] {
            self.bytes.pop();
        }
        self.offsets.push(self.bytes.len() as i64);
        Ok(())
    }

    /// Ends a row as a null, whatever has been added to it.
    pub fn abandon_row(&mut self) {
        self.bytes.truncate(self.row_start());
        self.offsets.push(self.bytes.len() as i64);
    }

    /// The encodings of the rows that have been ended, and their offsets.
    pub(crate) fn into_rows(mut self) -> (Vec<u8>, Vec<i64>) {
        self.bytes.truncate(self.row_start());
        (self.bytes, self.offsets)
    }

    /// The rows that have been ended.
    pub fn finish(self) -> Nested {
        let (bytes, offsets) = self.into_rows();
        Nested { rows: Blobs { bytes: Buffer::copy_of(&bytes), offsets }, r#type: None }
    }
}
