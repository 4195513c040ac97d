//! The type of a nested column, and the Arrow arrays that store it.

#[cfg(feature = "arrow")]
mod arrow;
mod merge;
mod nodes;

use std::collections::HashSet;
use std::fmt;

#[cfg(feature = "ingest")]
pub(crate) use arrow::LIST_ITEM;
#[cfg(feature = "ingest")]
pub(crate) use merge::common_order;
pub(crate) use nodes::{Contents, Node};
use serde::{Deserialize, Serialize};

use super::DType;
use crate::error::printable;

/// The most lists, maps and structs inside one another. Arrow's readers stop at about twice this.
pub(crate) const MAX_DEPTH: usize = 24;
/// The most Arrow arrays in one column.
pub(crate) const MAX_NODES: usize = 4096;
/// The most digits of a decimal, which is stored in 128 bits.
pub(crate) const MAX_PRECISION: u8 = 38;

/// The type of the values at one place in the rows of a nested column. Any of them may be null.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum NestedType {
    /// Only nulls.
    Null,
    /// Bools, integers or floats of one type, which is not bf16.
    Number(DType),
    /// Integers, and floats that are not whole. Both are stored as f64.
    Numeric,
    /// Integers of this type, and the class names that they stand for.
    Ids(DType, Vec<String>),
    /// Decimals with this many digits in all, and this many after the point.
    Decimal(u8, u8),
    /// UTF-8 text.
    Text,
    /// Any bytes.
    Bytes,
    /// Any of JSON's values. They are stored as JSON text, and read as the values.
    Json,
    /// Days since 1970.
    Date,
    /// Time since midnight.
    Time(TimeUnit),
    /// Time since 1970, which is in UTC if there is a time zone to show it in.
    Timestamp(TimeUnit, Option<String>),
    /// A length of time.
    Duration(TimeUnit),
    /// Lists of any length.
    List(Box<NestedType>),
    /// Lists of pairs: a key, which is never null, and a value.
    Map(Box<NestedType>, Box<NestedType>),
    /// Named members.
    Struct(Vec<Member>),
}

/// What a time inside a nested row counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum TimeUnit {
    #[serde(rename = "ms")]
    Millisecond,
    #[serde(rename = "us")]
    Microsecond,
    #[serde(rename = "ns")]
    Nanosecond,
}

super::named_by_serde!(TimeUnit);

/// One member of a struct.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Member {
    /// Its name, unique in the struct.
    pub name: String,
    /// Its type.
    pub r#type: NestedType,
    /// Whether a struct may lack it, as JSON's objects can.
    pub optional: bool,
    /// Whether it may be there and be null.
    pub nullable: bool,
}

impl Member {
    /// Arrow has only a null for both an absent member and a null one. Where both occur, the member
    /// becomes JSON, whose text can say `null`.
    pub(crate) fn new(name: &str, r#type: NestedType, optional: bool, nullable: bool) -> Self {
        let r#type = if optional && nullable { r#type.or_json() } else { r#type };
        Self { name: name.into(), r#type, optional, nullable }
    }

    /// Whether Arrow's null stands for a struct that lacks it.
    fn null_is_absent(&self) -> bool {
        self.optional && (!self.nullable || self.r#type == NestedType::Json)
    }
}

impl NestedType {
    /// The types directly inside it.
    fn children(&self) -> Vec<&Self> {
        match self {
            Self::List(item) => vec![item],
            Self::Map(key, value) => vec![key, value],
            Self::Struct(members) => members.iter().map(|member| &member.r#type).collect(),
            _ => Vec::new(),
        }
    }

    /// The same, with `change` applied to each type directly inside it.
    #[cfg(feature = "arrow")]
    fn map_children(&self, change: impl Fn(&Self) -> Self) -> Self {
        let member = |it: &Member| Member { r#type: change(&it.r#type), ..it.clone() };
        match self {
            Self::List(item) => Self::List(change(item).into()),
            Self::Map(key, value) => Self::Map(change(key).into(), change(value).into()),
            Self::Struct(members) => Self::Struct(members.iter().map(member).collect()),
            other => other.clone(),
        }
    }

    /// Whether JSON text gives back all its values as they were.
    pub(crate) fn fits_json(&self) -> bool {
        match self {
            Self::Null | Self::Number(_) | Self::Numeric | Self::Text | Self::Json => true,
            Self::List(_) | Self::Struct(_) => self.children().into_iter().all(Self::fits_json),
            _ => false,
        }
    }

    fn or_json(self) -> Self {
        if self.fits_json() { Self::Json } else { self }
    }

    /// Each place that holds class ids, with their names. A place is named by the members that lead
    /// to it, joined by dots.
    pub fn classes(&self) -> Vec<(String, &[String])> {
        fn within(member: &Member) -> impl Iterator<Item = (String, &[String])> {
            member.r#type.classes().into_iter().map(|(place, names)| match place.is_empty() {
                true => (member.name.clone(), names),
                false => (format!("{}.{place}", member.name), names),
            })
        }
        match self {
            Self::Ids(_, names) => vec![(String::new(), names)],
            Self::Struct(members) => members.iter().flat_map(within).collect(),
            _ => self.children().into_iter().flat_map(Self::classes).collect(),
        }
    }

    /// The type that a shard records: the same, but for class names, which only the index holds.
    #[cfg(feature = "arrow")]
    pub(crate) fn without_classes(&self) -> Self {
        match self {
            Self::Ids(dtype, _) => Self::Number(*dtype),
            _ => self.map_children(Self::without_classes),
        }
    }

    /// The type of a column for rows of this type. JSON takes the place of what cannot be stored.
    #[cfg(feature = "ingest")]
    pub(crate) fn storable(&self) -> Self {
        if *self == Self::Null { Self::Json } else { self.without_empty_structs() }
    }

    /// Parquet has no struct without a member.
    #[cfg(feature = "ingest")]
    fn without_empty_structs(&self) -> Self {
        match self {
            Self::Struct(members) if members.is_empty() => Self::Json,
            _ => self.map_children(Self::without_empty_structs),
        }
    }

    /// Checks the rules and limits of the format. The error is said of the column.
    pub(crate) fn check(&self) -> Result<(), String> {
        self.check_at(0)?;
        match self.nodes().len() {
            ..=MAX_NODES => Ok(()),
            count => Err(format!("has {count} lists and members; the limit is {MAX_NODES}")),
        }
    }

    fn check_at(&self, depth: usize) -> Result<(), String> {
        let is_valid = match self {
            Self::Null => depth > 0,
            Self::Number(dtype) => *dtype != DType::BF16,
            Self::Ids(dtype, _) => !dtype.is_float() && *dtype != DType::Bool,
            Self::Decimal(precision, scale) => {
                (1..=MAX_PRECISION).contains(precision) && scale <= precision
            }
            Self::Map(key, _) => **key != Self::Null,
            Self::Struct(members) => {
                let mut names = HashSet::new();
                if let Some(it) = members.iter().find(|it| !names.insert(&it.name)) {
                    return Err(format!("has a struct with two members named {:?}", it.name));
                }
                !members.is_empty()
            }
            _ => true,
        };
        let children = self.children();
        if !is_valid {
            Err(format!("cannot hold {self}"))
        } else if depth == MAX_DEPTH && !children.is_empty() {
            Err(format!("is nested deeper than the limit of {MAX_DEPTH}"))
        } else {
            children.into_iter().try_for_each(|child| child.check_at(depth + 1))
        }
    }
}

/// As in `[{role: text, weight?: f64}]`: a list of structs, some of which lack `weight`.
impl fmt::Display for NestedType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Null => write!(f, "null"),
            Self::Number(dtype) | Self::Ids(dtype, _) => write!(f, "{dtype}"),
            Self::Numeric => write!(f, "number"),
            Self::Decimal(precision, scale) => write!(f, "decimal({precision}, {scale})"),
            Self::Text => write!(f, "text"),
            Self::Bytes => write!(f, "bytes"),
            Self::Json => write!(f, "json"),
            Self::Date => write!(f, "date"),
            Self::Time(unit) => write!(f, "time({unit})"),
            Self::Timestamp(unit, None) => write!(f, "timestamp({unit})"),
            Self::Timestamp(unit, Some(zone)) => {
                write!(f, "timestamp({unit}, {})", printable(zone))
            }
            Self::Duration(unit) => write!(f, "duration({unit})"),
            Self::List(item) => write!(f, "[{item}]"),
            Self::Map(key, value) => write!(f, "map({key}, {value})"),
            Self::Struct(members) => {
                let member = |it: &Member| {
                    let mark = if it.optional { "?" } else { "" };
                    format!("{}{mark}: {}", printable(&it.name), it.r#type)
                };
                write!(f, "{{{}}}", Vec::from_iter(members.iter().map(member)).join(", "))
            }
        }
    }
}
