//! Infers the fields of JSON rows. Where rows disagree on a type, the majority wins.

use std::collections::HashMap;

use crate::schema::DType;
use crate::source::table::field::{Field, Holds};
use crate::source::table::nest::{Mixed, Root};
use crate::value::tape::{Json, Kind};

/// An object with more keys than this is a map, and not a record.
pub(super) const MAX_KEYS: usize = 1 << 14;

/// A map from an object's keys to `T`, in insertion order.
pub(super) struct Members<T> {
    pub(super) all: Vec<(String, T)>,
    indices: HashMap<String, usize>,
    /// The index of the key that is expected next. Rows mostly repeat their keys' order, which
    /// saves a hash lookup.
    next: usize,
}

impl<T> Default for Members<T> {
    fn default() -> Self {
        Self { all: Vec::new(), indices: HashMap::new(), next: 0 }
    }
}

impl<T: Default> Members<T> {
    pub(super) fn get(&mut self, key: &str) -> Option<&mut T> {
        let is_next = self.all.get(self.next).is_some_and(|(next, _)| next == key);
        let at = if is_next { self.next } else { *self.indices.get(key)? };
        self.next = if at + 1 == self.all.len() { 0 } else { at + 1 };
        Some(&mut self.all[at].1)
    }

    pub(super) fn insert(&mut self, key: &str) -> &mut T {
        let at = *self.indices.entry(key.into()).or_insert(self.all.len());
        if at == self.all.len() {
            self.all.push((key.into(), T::default()));
        }
        &mut self.all[at].1
    }
}

/// The types of all the values that were seen at one path in the rows.
#[derive(Default)]
pub(super) struct Shape {
    /// By [`Kind`].
    counts: [u64; 6],
    /// The kind that wins a tie.
    first: Option<Kind>,
    has_fraction: bool,
    has_negative: bool,
    exceeds_i64: bool,
    /// Whether an integer is past all 64-bit ones, and whether one is no f64.
    exceeds_u64: bool,
    exceeds_f64: bool,
    item: Option<Box<Shape>>,
    members: Members<Shape>,
}

impl Shape {
    pub(super) fn add(&mut self, value: Json<'_>) {
        let kind = value.kind();
        self.counts[kind as usize] += 1;
        self.first = self.first.or((kind != Kind::Null).then_some(kind));
        match kind {
            Kind::Number if !value.is_plain() => self.has_fraction = true,
            Kind::Number => {
                let raw = value.raw();
                self.has_negative |= raw.starts_with('-');
                if raw.len() > 15 {
                    let number = raw.parse().unwrap_or(i128::MAX - 1);
                    self.exceeds_i64 |= u64::try_from(number).is_ok_and(|it| it > i64::MAX as u64);
                    self.exceeds_u64 |= !(i64::MIN.into()..=u64::MAX.into()).contains(&number);
                    self.exceeds_f64 |= number as f64 as i128 != number;
                }
            }
            Kind::List => {
                let item = self.item.get_or_insert_default();
                value.items().for_each(|value| item.add(value));
            }
            Kind::Object => {
                for (key, value) in value.members() {
                    let Ok(key) = key.text() else { continue };
                    if let Some(member) = self.members.get(&key) {
                        member.add(value);
                    } else if !self.has_too_many_keys() {
                        self.members.insert(&key).add(value);
                    }
                }
            }
            _ => {}
        }
    }

    pub(super) fn has_too_many_keys(&self) -> bool {
        self.members.all.len() > MAX_KEYS
    }

    /// Merges what was seen in later rows.
    pub(super) fn merge(&mut self, later: Self) {
        self.counts.iter_mut().zip(later.counts).for_each(|(ours, theirs)| *ours += theirs);
        self.first = self.first.or(later.first);
        self.has_fraction |= later.has_fraction;
        self.has_negative |= later.has_negative;
        self.exceeds_i64 |= later.exceeds_i64;
        self.exceeds_u64 |= later.exceeds_u64;
        self.exceeds_f64 |= later.exceeds_f64;
        later.item.into_iter().for_each(|item| self.item.get_or_insert_default().merge(*item));
        for (key, member) in later.members.all {
            if !self.has_too_many_keys() {
                self.members.insert(&key).merge(member);
            }
        }
    }

    /// Whether no one type holds all its values.
    fn is_mixed(&self) -> bool {
        let has_misfit = match self.has_fraction {
            true => self.exceeds_f64,
            false => self.exceeds_u64 || (self.exceeds_i64 && self.has_negative),
        };
        has_misfit || self.counts[1..].iter().filter(|&&count| count > 0).count() > 1
    }

    /// Adds the fields at `path`, which is this shape's. `mixed` is what is known of the places above.
    pub(super) fn fields(
        &self,
        path: Vec<Option<String>>,
        mixed: Option<Mixed>,
        fields: &mut Vec<Field>,
    ) {
        let has_containers = self.counts[Kind::List as usize..].iter().any(|&count| count > 0);
        let mixed =
            mixed.or(self.is_mixed().then_some(Mixed { depth: path.len(), has_containers }));
        let kinds = Kind::ALL.into_iter().skip(1).filter(|&kind| self.counts[kind as usize] > 0);
        let kind = kinds.max_by_key(|&kind| (self.counts[kind as usize], Some(kind) == self.first));
        let inside = |step| [&path[..], &[step]].concat();
        let mut field = Field::at(path.clone());
        field.lengths = vec![None; path.iter().filter(|step| step.is_none()).count()];
        let depth = path.iter().position(Option::is_none).unwrap_or(path.len());
        let name = Field::at(path[..depth].to_vec()).name;
        field.root = Some(Root { name, depth, mixed, ..Root::default() });
        field.holds = match kind.unwrap_or(Kind::Null) {
            Kind::Null => Holds::Nothing,
            Kind::Bool => Holds::Numbers(DType::Bool),
            Kind::Number if self.has_fraction => Holds::Numbers(DType::F64),
            Kind::Number => Holds::Numbers(if self.exceeds_i64 { DType::U64 } else { DType::I64 }),
            Kind::Text if field.lengths.is_empty() => Holds::Text,
            Kind::Text => {
                field.require_nesting();
                Holds::Text
            }
            Kind::List => {
                return self.item.iter().for_each(|item| item.fields(inside(None), mixed, fields));
            }
            Kind::Object if self.has_too_many_keys() => {
                field.require_nesting();
                Holds::Nested
            }
            Kind::Object => {
                let members = self.members.all.iter();
                return members
                    .for_each(|(key, it)| it.fields(inside(Some(key.clone())), mixed, fields));
            }
        };
        fields.push(field);
    }
}
