//! Finds the type that stores some nested rows and gives them back unchanged.
//!
//! Values that no Arrow type would give back, because their kinds or their keys vary, are kept as JSON.

use super::{Item, Members};
use crate::schema::{DType, MAX_DEPTH, MAX_PRECISION, Member, NestedType, common_order};

/// Structs whose members come in more different sequences than this have keys that are data.
const MAX_ORDERS: usize = 64;
/// So have those with more members than this, or with this many more than any one of them has.
const MAX_MEMBERS: usize = 256;
const MAX_SPARE_MEMBERS: usize = 8;
/// A struct with more arrays inside it than this is kept as JSON.
const MAX_STRUCT_NODES: usize = 1024;
/// Integers up to here are floats too.
const MAX_EXACT: u64 = 1 << 53;

/// What has been seen at one place in the rows.
#[derive(Default)]
pub(crate) struct Inference {
    has_null: bool,
    numbers: Numbers,
    /// The distinct types of the other values that have nothing inside them. Two are a conflict.
    scalars: Vec<NestedType>,
    item: Option<Box<Self>>,
    entries: Option<Box<[Self; 2]>>,
    structs: Structs,
}

#[derive(Clone, Copy, Default)]
struct Numbers {
    has_int: bool,
    has_negative: bool,
    exceeds_f64: bool,
    exceeds_i64: bool,
    exceeds_u64: bool,
    has_float: bool,
    has_whole_float: bool,
}

#[derive(Default)]
struct Structs {
    members: Vec<(String, Inference)>,
    /// Each sequence of members that was seen, by their numbers.
    orders: Vec<Vec<usize>>,
    /// Set once the keys have turned out to be data. The members are then forgotten.
    are_free: bool,
    /// What the members of such structs hold, all together.
    rest: Option<Box<Inference>>,
}

impl Numbers {
    fn r#type(self) -> Option<NestedType> {
        Some(match (self.has_int, self.has_float) {
            (false, false) => return None,
            (false, true) => NestedType::Number(DType::F64),
            (true, true) if self.exceeds_f64 || self.has_whole_float => NestedType::Json,
            (true, true) => NestedType::Numeric,
            _ if !self.exceeds_i64 => NestedType::Number(DType::I64),
            _ if self.exceeds_u64 || self.has_negative => NestedType::Json,
            _ => NestedType::Number(DType::U64),
        })
    }

    fn merge(&mut self, other: Self) {
        self.has_int |= other.has_int;
        self.has_negative |= other.has_negative;
        self.exceeds_f64 |= other.exceeds_f64;
        self.exceeds_i64 |= other.exceeds_i64;
        self.exceeds_u64 |= other.exceeds_u64;
        self.has_float |= other.has_float;
        self.has_whole_float |= other.has_whole_float;
    }
}

impl Structs {
    fn number(&mut self, name: &str) -> usize {
        self.members.iter().position(|it| it.0 == name).unwrap_or_else(|| {
            self.members.push((name.into(), Inference::default()));
            self.members.len() - 1
        })
    }

    fn add(&mut self, members: Members<'_>) {
        if members.len() > MAX_MEMBERS {
            self.free();
        }
        if self.are_free {
            let rest = self.rest.get_or_insert_default();
            return members.for_each(|(_, value)| rest.add_leaves(value));
        }
        let is_theirs = |order: &Vec<usize>| {
            order.len() == members.len()
                && order.iter().zip(members).all(|(&at, (name, _))| self.members[at].0 == name)
        };
        let order = self.orders.iter().position(is_theirs).unwrap_or_else(|| {
            let order = members.map(|(name, _)| self.number(name)).collect();
            self.orders.push(order);
            self.orders.len() - 1
        });
        for (&at, (_, value)) in self.orders[order].iter().zip(members) {
            self.members[at].1.add(value);
        }
        self.free_if_varied();
    }

    fn free_if_varied(&mut self) {
        if self.orders.len() > MAX_ORDERS || self.members.len() > MAX_MEMBERS {
            self.free();
        }
    }

    fn free(&mut self) {
        let rest = self.rest.get_or_insert_default();
        self.members.drain(..).for_each(|(_, member)| rest.merge_leaves(&member));
        (self.are_free, self.orders) = (true, Vec::new());
    }

    fn merge(&mut self, mut later: Self) {
        if self.are_free || later.are_free {
            self.free();
            later.free();
            let rest = self.rest.get_or_insert_default();
            return later.rest.iter().for_each(|it| rest.merge_leaves(it));
        }
        let numbers = Vec::from_iter(later.members.iter().map(|(name, _)| self.number(name)));
        for (&at, (_, member)) in numbers.iter().zip(later.members) {
            self.members[at].1.merge(member);
        }
        for order in later.orders {
            let order = Vec::from_iter(order.iter().map(|&at| numbers[at]));
            if !self.orders.contains(&order) {
                self.orders.push(order);
            }
        }
        self.free_if_varied();
    }

    /// A struct, if there is one. It is `None` where JSON holds them better, and can.
    fn r#type(&self, depth: usize, fits_json: bool) -> Option<NestedType> {
        let count = self.members.len();
        let longest = self.orders.iter().map(Vec::len).max()?;
        let order = match common_order(count, &self.orders) {
            _ if count == 0 || (fits_json && count > longest + MAX_SPARE_MEMBERS) => return None,
            None if !fits_json => Vec::from_iter(0..count),
            order => order?,
        };
        let member = |at: usize| {
            let (name, seen) = &self.members[at];
            let optional = self.orders.iter().any(|order| !order.contains(&at));
            Some(Member::new(name, seen.type_at(depth + 1)?, optional, seen.has_null))
        };
        let found = NestedType::Struct(order.into_iter().map(member).collect::<Option<_>>()?);
        Some(found).filter(|it| !fits_json || it.nodes().len() <= MAX_STRUCT_NODES)
    }
}

impl Inference {
    pub(crate) fn add(&mut self, item: Item<'_>) {
        let numbers = &mut self.numbers;
        match item {
            Item::Null => self.has_null = true,
            Item::Int(number) => {
                numbers.has_int = true;
                numbers.has_negative |= number < 0;
                numbers.exceeds_f64 |= number.unsigned_abs() > MAX_EXACT;
            }
            Item::BigInt(digits) => {
                (numbers.has_int, numbers.exceeds_f64, numbers.exceeds_i64) = (true, true, true);
                numbers.exceeds_u64 |= digits.parse::<u64>().is_err();
            }
            Item::Float(number) => {
                numbers.has_float = true;
                numbers.has_whole_float |= number.fract() == 0.0;
            }
            Item::Bool(_) => self.add_scalar(NestedType::Number(DType::Bool)),
            Item::Decimal(_, scale) => self.add_scalar(NestedType::Decimal(MAX_PRECISION, scale)),
            Item::Text(_) => self.add_scalar(NestedType::Text),
            Item::Bytes(_) => self.add_scalar(NestedType::Bytes),
            Item::Date(_) => self.add_scalar(NestedType::Date),
            Item::Time(_, unit) => self.add_scalar(NestedType::Time(unit)),
            Item::Timestamp(_, unit, zone) => {
                self.add_scalar(NestedType::Timestamp(unit, zone.map(Into::into)));
            }
            Item::Duration(_, unit) => self.add_scalar(NestedType::Duration(unit)),
            Item::List(items) => {
                let seen = self.item.get_or_insert_default();
                items.for_each(|item| seen.add(item));
            }
            Item::Struct(members) => self.structs.add(members),
            Item::Map(entries) => {
                let [keys, values] = &mut **self.entries.get_or_insert_default();
                for (key, value) in entries {
                    keys.add(key);
                    values.add(value);
                }
            }
        }
    }

    fn add_scalar(&mut self, r#type: NestedType) {
        let is_wanted = self.scalars.len() < 2 || self.scalars.iter().all(NestedType::fits_json);
        if is_wanted && !self.scalars.contains(&r#type) {
            self.scalars.push(r#type);
        }
    }

    /// Notes only whether JSON can hold the item.
    fn add_leaves(&mut self, item: Item<'_>) {
        match item {
            Item::List(items) => items.for_each(|item| self.add_leaves(item)),
            Item::Struct(members) => members.for_each(|(_, value)| self.add_leaves(value)),
            Item::Map(_) => _ = self.entries.get_or_insert_default(),
            _ => self.add(item),
        }
    }

    /// Notes only whether JSON can hold what another has seen.
    fn merge_leaves(&mut self, other: &Self) {
        if !other.fits_json() {
            self.add_scalar(NestedType::Bytes);
        }
    }

    /// Takes in what was seen in later rows.
    pub(crate) fn merge(&mut self, later: Self) {
        self.has_null |= later.has_null;
        self.numbers.merge(later.numbers);
        later.scalars.into_iter().for_each(|it| self.add_scalar(it));
        later.item.into_iter().for_each(|it| self.item.get_or_insert_default().merge(*it));
        if let Some(theirs) = later.entries {
            let ours = self.entries.get_or_insert_default();
            ours.iter_mut().zip(*theirs).for_each(|(ours, theirs)| ours.merge(theirs));
        }
        self.structs.merge(later.structs);
    }

    fn fits_json(&self) -> bool {
        self.scalars.iter().all(NestedType::fits_json)
            && self.entries.is_none()
            && self.item.iter().chain(&self.structs.rest).all(|it| it.fits_json())
            && self.structs.members.iter().all(|it| it.1.fits_json())
    }

    /// The type of the rows. It fails only for values that JSON lacks, such as bytes.
    pub(crate) fn r#type(&self) -> Result<NestedType, String> {
        self.type_at(0).ok_or_else(|| {
            "it holds bytes, times, decimals or maps, at a place where the rows differ in their \
             kinds, time zones or keys; give every row the same there, or turn those values into \
             text"
                .into()
        })
    }

    fn type_at(&self, depth: usize) -> Option<NestedType> {
        let json = self.fits_json().then_some(NestedType::Json);
        let inner =
            |seen: &Self| (depth < MAX_DEPTH).then(|| seen.type_at(depth + 1))?.map(Box::new);
        let mut kinds =
            Vec::from_iter(self.scalars.iter().cloned().chain(self.numbers.r#type()).map(Some));
        kinds.extend(self.item.iter().map(|item| inner(item).map(NestedType::List)));
        kinds.extend(self.entries.iter().map(|it| {
            let key = inner(&it[0]).map(|key| match *key {
                // Arrow's keys cannot be null, even in maps that are all empty.
                NestedType::Null => Box::new(NestedType::Text),
                _ => key,
            });
            Some(NestedType::Map(key?, inner(&it[1])?))
        }));
        if self.structs.are_free || !self.structs.orders.is_empty() {
            kinds.push(
                (depth < MAX_DEPTH).then(|| self.structs.r#type(depth, json.is_some())).flatten(),
            );
        }
        match kinds.len() {
            0 => Some(NestedType::Null),
            1 => kinds.remove(0).or(json),
            _ => json,
        }
    }
}
