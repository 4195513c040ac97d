//! The protocol buffers `tf.train.Example` and `SequenceExample`, whose context is an `Example`'s
//! features. A field that neither has is refused, since it means another kind of message.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub(super) const MAX_FEATURES: usize = 1 << 14;
/// The most values and steps in a record. Each may take a byte or two of it, and far more in memory.
const MAX_VALUES: usize = 1 << 26;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) enum ListKind {
    Bytes,
    Float,
    Int64,
}

/// A `tf.train.Feature`.
pub(super) enum List<'a> {
    Bytes(Vec<&'a [u8]>),
    Float(Vec<f32>),
    Int64(Vec<i64>),
}

impl List<'_> {
    pub(super) fn kind(&self) -> ListKind {
        match self {
            Self::Bytes(_) => ListKind::Bytes,
            Self::Float(_) => ListKind::Float,
            Self::Int64(_) => ListKind::Int64,
        }
    }

    pub(super) fn len(&self) -> usize {
        match self {
            Self::Bytes(values) => values.len(),
            Self::Float(values) => values.len(),
            Self::Int64(values) => values.len(),
        }
    }
}

/// A feature's name, and whether it is a sequence's feature list.
pub(super) type Key<S> = (S, bool);

/// Each feature's steps, of which a plain feature has one. A step is `None` if its kind is not set.
pub(super) type Example<'a> = BTreeMap<Key<&'a str>, Vec<Option<List<'a>>>>;

enum Problem {
    Malformed,
    TooLarge,
}

type Result<T> = std::result::Result<T, Problem>;

/// A field's value, by its wire type.
enum Wire<'a> {
    Varint(u64),
    Fixed32([u8; 4]),
    Bytes(&'a [u8]),
}

fn varint(bytes: &mut &[u8]) -> Result<u64> {
    let mut value = 0;
    for shift in (0..u64::BITS).step_by(7) {
        let byte = *bytes.split_off_first().ok_or(Problem::Malformed)?;
        value |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Ok(value);
        }
    }
    Err(Problem::Malformed)
}

/// Calls `visit` with the number and the value of each of a message's fields.
fn each_field<'a>(
    mut message: &'a [u8],
    mut visit: impl FnMut(u64, Wire<'a>) -> Result<()>,
) -> Result<()> {
    while !message.is_empty() {
        let tag = varint(&mut message)?;
        let value = match tag & 7 {
            0 => Some(Wire::Varint(varint(&mut message)?)),
            2 => {
                let length = usize::try_from(varint(&mut message)?).unwrap_or(usize::MAX);
                message.split_off(..length).map(Wire::Bytes)
            }
            5 => message.split_off(..4).map(|bytes| Wire::Fixed32(bytes.as_chunks().0[0])),
            _ => None,
        };
        visit(tag >> 3, value.ok_or(Problem::Malformed)?)?;
    }
    Ok(())
}

/// [`each_field`] for a message whose fields are all strings or messages, numbered up to `last`.
fn each_part<'a>(
    message: &'a [u8],
    last: u64,
    mut visit: impl FnMut(u64, &'a [u8]) -> Result<()>,
) -> Result<()> {
    each_field(message, |number, value| match value {
        Wire::Bytes(part) if (1..=last).contains(&number) => visit(number, part),
        _ => Err(Problem::Malformed),
    })
}

/// How many more values a record may hold.
struct Parser {
    room: usize,
}

impl Parser {
    fn push<T>(&mut self, values: &mut Vec<T>, value: T) -> Result<()> {
        self.room = self.room.checked_sub(1).ok_or(Problem::TooLarge)?;
        values.push(value);
        Ok(())
    }

    /// Merges a `Feature` into `list`. Numbers may come packed or one by one.
    fn feature<'a>(&mut self, message: &'a [u8], list: &mut Option<List<'a>>) -> Result<()> {
        each_part(message, 3, |number, values| {
            let empty = match number {
                1 => List::Bytes(Vec::new()),
                2 => List::Float(Vec::new()),
                _ => List::Int64(Vec::new()),
            };
            list.take_if(|earlier| earlier.kind() != empty.kind());
            let list = list.get_or_insert(empty);
            each_field(values, |number, value| match (number, &mut *list, value) {
                (1, List::Bytes(all), Wire::Bytes(bytes)) => self.push(all, bytes),
                (1, List::Float(all), Wire::Fixed32(it)) => self.push(all, f32::from_le_bytes(it)),
                (1, List::Float(all), Wire::Bytes(packed)) if packed.len() % 4 == 0 => {
                    let mut floats = packed.as_chunks().0.iter();
                    floats.try_for_each(|&it| self.push(all, f32::from_le_bytes(it)))
                }
                (1, List::Int64(all), Wire::Varint(value)) => self.push(all, value as i64),
                (1, List::Int64(all), Wire::Bytes(mut packed)) => {
                    while !packed.is_empty() {
                        self.push(all, varint(&mut packed)? as i64)?;
                    }
                    Ok(())
                }
                _ => Err(Problem::Malformed),
            })
        })
    }

    /// Adds one entry of the map of features or of feature lists. Of two with one name, the last counts.
    fn entry<'a>(
        &mut self,
        entry: &'a [u8],
        is_sequence: bool,
        to: &mut Example<'a>,
    ) -> Result<()> {
        let (mut name, mut steps) = ("", Vec::from_iter((!is_sequence).then_some(None)));
        each_part(entry, 2, |number, part| match number {
            1 => str::from_utf8(part).map(|text| name = text).map_err(|_| Problem::Malformed),
            _ if is_sequence => each_part(part, 1, |_, feature| {
                let mut step = None;
                self.feature(feature, &mut step)?;
                self.push(&mut steps, step)
            }),
            _ => self.feature(part, &mut steps[0]),
        })?;
        to.insert((name, is_sequence), steps);
        if to.len() > MAX_FEATURES { Err(Problem::TooLarge) } else { Ok(()) }
    }
}

pub(super) fn parse(record: &[u8]) -> std::result::Result<Example<'_>, String> {
    let (mut example, mut parser) = (Example::new(), Parser { room: MAX_VALUES });
    let parsed = each_part(record, 2, |number, map| {
        each_part(map, 1, |_, entry| parser.entry(entry, number == 2, &mut example))
    });
    match parsed {
        Ok(()) => Ok(example),
        Err(Problem::Malformed) => {
            Err("it is not a tf.train.Example or SequenceExample; parse the \
                                        records in Python, and give rowmap.ingest the rows"
                .into())
        }
        Err(Problem::TooLarge) => Err(format!(
            "it has more than the limit of {MAX_FEATURES} features or {MAX_VALUES} values"
        )),
    }
}
