//! One value of a nested row, borrowed from its batch.

use std::fmt;

use super::encoding::Reader;
use crate::schema::TimeUnit;

/// A nested row, or a value inside one.
///
/// It prints as JSON. Bytes are then hexadecimal text, a date or time is the number that it counts,
/// and a map is a list of pairs. `NaN` and `Infinity` are spelled as Python's `json` spells them; with
/// `{:#}` they are `null` and `"inf"`, which any parser takes.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Item<'a> {
    /// No value.
    Null,
    /// True or false.
    Bool(bool),
    /// An integer of any type.
    Int(i64),
    /// The decimal digits of an integer that `i64` cannot hold, with any minus sign.
    BigInt(&'a str),
    /// A float of any type.
    Float(f64),
    /// A decimal's digits, and how many of them stand after the point.
    Decimal(i128, u8),
    /// A string.
    Text(&'a str),
    /// A byte string.
    Bytes(&'a [u8]),
    /// Days since 1970.
    Date(i64),
    /// Time since midnight.
    Time(i64, TimeUnit),
    /// Time since 1970, which is in UTC if there is a time zone to show it in.
    Timestamp(i64, TimeUnit, Option<&'a str>),
    /// A length of time.
    Duration(i64, TimeUnit),
    /// A list.
    List(Items<'a>),
    /// A struct, or a JSON object.
    Struct(Members<'a>),
    /// A map.
    Map(Entries<'a>),
}

/// The items of a list.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Items<'a>(pub(super) usize, pub(super) Reader<'a>);

/// The names and values of a struct's members, in order.
#[derive(Clone, Copy, PartialEq)]
pub struct Members<'a>(pub(super) usize, pub(super) Reader<'a>);

/// The keys and values of a map, in order.
#[derive(Clone, Copy, PartialEq)]
pub struct Entries<'a>(pub(super) usize, pub(super) Reader<'a>);

macro_rules! iterators {
    ($($name:ident: $item:ty = |$reader:ident| $next:expr;)*) => {$(
        impl<'a> Iterator for $name<'a> {
            type Item = $item;

            #[inline]
            fn next(&mut self) -> Option<$item> {
                self.0 = self.0.checked_sub(1)?;
                let $reader = &mut self.1;
                Some($next)
            }

            fn size_hint(&self) -> (usize, Option<usize>) {
                (self.0, Some(self.0))
            }
        }

        impl ExactSizeIterator for $name<'_> {}

        impl fmt::Debug for $name<'_> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_list().entries(*self).finish()
            }
        }
    )*};
}

iterators! {
    Items: Item<'a> = |reader| reader.item();
    Members: (&'a str, Item<'a>) = |reader| (reader.text(), reader.item());
    Entries: (Item<'a>, Item<'a>) = |reader| (reader.item(), reader.item());
}

/// An item whose text is left as UTF-8, for a binding that checks it while making its own string.
#[doc(hidden)]
pub enum RawItem<'a> {
    Text(&'a [u8]),
    Other(Item<'a>),
}

impl<'a> Items<'a> {
    #[doc(hidden)]
    #[inline]
    pub fn raw(mut self) -> impl ExactSizeIterator<Item = RawItem<'a>> {
        (0..self.0).map(move |_| self.1.raw_item())
    }
}

impl<'a> Members<'a> {
    #[doc(hidden)]
    #[inline]
    pub fn raw(mut self) -> impl Iterator<Item = (&'a [u8], RawItem<'a>)> {
        (0..self.0).map(move |_| (self.1.bytes(), self.1.raw_item()))
    }
}

impl<'a> Item<'a> {
    /// The row that has this encoding.
    pub(crate) fn of_row(bytes: &'a [u8]) -> Self {
        if bytes.is_empty() { Self::Null } else { Reader(bytes).item() }
    }

    /// The member of a struct that has this name, or the value of a map that has this key.
    pub fn get(self, name: &str) -> Option<Self> {
        match self {
            Self::Struct(mut members) => members.find(|it| it.0 == name).map(|it| it.1),
            Self::Map(mut entries) => entries.find(|it| it.0 == Item::Text(name)).map(|it| it.1),
            _ => None,
        }
    }

    /// The items of a list. Anything else, such as a null, has none.
    pub fn items(self) -> Items<'a> {
        if let Self::List(items) = self { items } else { Items::default() }
    }

    /// Whether it is a list, struct or map with nothing in it.
    pub fn is_empty(self) -> bool {
        matches!(
            self,
            Self::List(Items(0, _)) | Self::Struct(Members(0, _)) | Self::Map(Entries(0, _))
        )
    }

    /// Its text, if it is a string.
    pub fn as_str(self) -> Option<&'a str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }

    /// Its value, if it is an integer that `i64` holds.
    pub fn as_i64(self) -> Option<i64> {
        if let Self::Int(number) = self { Some(number) } else { None }
    }

    /// Its value, if it is a float; or the nearest float, if it is an integer.
    pub fn as_f64(self) -> Option<f64> {
        match self {
            Self::Float(number) => Some(number),
            Self::Int(number) => Some(number as f64),
            Self::BigInt(digits) => digits.parse().ok(),
            _ => None,
        }
    }
}
