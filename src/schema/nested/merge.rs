//! The type that holds the values of two nested types.

use std::collections::HashMap;

use super::{Member, NestedType};
use crate::schema::DType;

/// The numbers below `count` in an order that agrees with each of `orders`, if there is one. Where
/// they leave a choice, the lower number comes first.
pub(crate) fn common_order(count: usize, orders: &[Vec<usize>]) -> Option<Vec<usize>> {
    let (mut waits_for, mut followers) = (vec![0; count], vec![Vec::new(); count]);
    for pair in orders.iter().flat_map(|order| order.windows(2)) {
        waits_for[pair[1]] += 1;
        followers[pair[0]].push(pair[1]);
    }
    let mut ready =
        std::collections::BTreeSet::from_iter((0..count).filter(|&it| waits_for[it] == 0));
    let mut order = Vec::new();
    while let Some(next) = ready.pop_first() {
        order.push(next);
        for &follower in &followers[next] {
            waits_for[follower] -= 1;
            ready.extend((waits_for[follower] == 0).then_some(follower));
        }
    }
    (order.len() == count).then_some(order)
}

/// The type that holds every number of both, and keeps integers and floats apart.
fn wider(a: DType, b: DType) -> Option<DType> {
    let is_signed = |dtype| matches!(dtype, DType::I8 | DType::I16 | DType::I32 | DType::I64);
    match (a, b) {
        _ if a == b => Some(a),
        (DType::Bool, _) | (_, DType::Bool) => None,
        _ if a.is_float() != b.is_float() => None,
        _ if is_signed(a) == is_signed(b) => Some(if a.size() < b.size() { b } else { a }),
        (DType::U64, _) | (_, DType::U64) => None,
        _ => Some(DType::I64),
    }
}

impl NestedType {
    /// The type that holds the rows of both, unless they are different things, as a list of words
    /// and a list of structs are. Members of structs may differ in any way that JSON can hold.
    pub(crate) fn merged(&self, other: &Self) -> Option<Self> {
        use NestedType::{Ids, Json, List, Map, Null, Number, Numeric, Struct};
        let json = || (self.fits_json() && other.fits_json()).then_some(Json);
        match (self, other) {
            _ if self == other => Some(self.clone()),
            (Null, only) | (only, Null) => Some(only.clone()),
            (Json, _) | (_, Json) => json(),
            (Number(a), Number(b)) => wider(*a, *b).map(Number).or_else(json),
            (Numeric, Number(_)) | (Number(_), Numeric) => json(),
            (Ids(a, names), Number(b)) | (Number(b), Ids(a, names)) => {
                Some(Ids(wider(*a, *b)?, names.clone()))
            }
            (Ids(a, ours), Ids(b, theirs)) if ours == theirs => {
                Some(Ids(wider(*a, *b)?, ours.clone()))
            }
            (List(a), List(b)) => Some(List(a.merged(b)?.into())),
            (Map(a, x), Map(b, y)) => Some(Map(a.merged(b)?.into(), x.merged(y)?.into())),
            (Struct(ours), Struct(theirs)) => merge_structs(ours, theirs, json()),
            _ => None,
        }
    }
}

/// `json` is the result, if there is one, where the members' orders disagree.
fn merge_structs(
    ours: &[Member],
    theirs: &[Member],
    json: Option<NestedType>,
) -> Option<NestedType> {
    let mut pairs = Vec::from_iter(ours.iter().map(|it| (it, None)));
    let places = HashMap::<_, _>::from_iter(ours.iter().map(|it| &it.name).zip(0..));
    let their_order = Vec::from_iter(theirs.iter().map(|member| match places.get(&member.name) {
        Some(&at) => {
            pairs[at] = (&ours[at], Some(member));
            at
        }
        None => {
            pairs.push((member, None));
            pairs.len() - 1
        }
    }));
    let order = common_order(pairs.len(), &[Vec::from_iter(0..ours.len()), their_order]);
    if order.is_none() && json.is_some() {
        return json;
    }
    let member = |at: usize| match pairs[at] {
        (a, None) => Some(Member::new(&a.name, a.r#type.clone(), true, a.nullable)),
        (a, Some::<&Member>(b)) => {
            let json = (a.r#type.fits_json() && b.r#type.fits_json()).then_some(NestedType::Json);
            let r#type = a.r#type.merged(&b.r#type).or(json)?;
            Some(Member::new(&a.name, r#type, a.optional || b.optional, a.nullable || b.nullable))
        }
    };
    let order = order.unwrap_or_else(|| Vec::from_iter(0..pairs.len()));
    order.into_iter().map(member).collect::<Option<_>>().map(NestedType::Struct)
}
