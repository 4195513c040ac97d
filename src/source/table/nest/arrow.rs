//! The nested type of an Arrow field of any type, and its rows.

use arrow_array::cast::AsArray;
use arrow_array::{Array as _, ArrayRef};
use arrow_buffer::NullBuffer;
use arrow_schema::{ArrowError, DataType, Field as ArrowField, TimeUnit as ArrowUnit};

use crate::schema::{DType, MAX_PRECISION, Member, NestedType, Node, TimeUnit};
use crate::source::table::flatten::{cast, number_type, plain};
use crate::source::table::{Values, metadata};
use crate::value::nested::NestedBuilder;
use crate::value::nested::arrays::Array;

/// The type that a table's schema gives a root.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Declared {
    pub(crate) r#type: NestedType,
    /// The members, by their paths, that are of an Arrow type which no nested column holds.
    unsupported: Vec<(Vec<String>, DataType)>,
}

impl Declared {
    pub(crate) fn of(field: &ArrowField, data_type: &DataType) -> Self {
        let mut unsupported = Vec::new();
        let found = nested_type(data_type, &mut Vec::new(), &mut unsupported);
        // Only rowmap's own metadata says which text is JSON, and which nulls are absent members.
        let own = metadata::nested_type(field)
            .filter(|own| own.check().is_ok() && own.arrow_type() == found.arrow_type());
        Self { r#type: own.unwrap_or(found), unsupported }
    }

    pub(crate) fn merged(&self, other: &Self) -> Option<Self> {
        let mut unsupported = self.unsupported.clone();
        unsupported
            .extend(other.unsupported.iter().filter(|it| !self.unsupported.contains(it)).cloned());
        Some(Self { r#type: self.r#type.merged(&other.r#type)?, unsupported })
    }

    /// The type less these members. The error is why no column holds the rest of the root `name`.
    pub(crate) fn without(
        &self,
        dropped: &[Vec<String>],
        name: &str,
    ) -> Result<NestedType, String> {
        let is_left = |it: &&(Vec<String>, _)| !dropped.iter().any(|path| it.0.starts_with(path));
        if let Some((_, data_type)) = self.unsupported.iter().find(is_left) {
            return Err(format!(
                "it holds values of type {data_type}, which no nested column does; leave it out with --drop {name}"
            ));
        }
        Ok(prune(&self.r#type, &Vec::from_iter(dropped.iter().map(Vec::as_slice))))
    }
}

fn prune(r#type: &NestedType, dropped: &[&[String]]) -> NestedType {
    let member = |member: &Member| {
        let paths = dropped.iter().filter_map(|path| path.split_first());
        let rest = Vec::from_iter(paths.filter(|it| *it.0 == member.name).map(|it| it.1));
        let is_kept = !rest.iter().any(|path| path.is_empty());
        is_kept.then(|| Member { r#type: prune(&member.r#type, &rest), ..member.clone() })
    };
    match r#type {
        NestedType::List(item) => NestedType::List(prune(item, dropped).into()),
        NestedType::Struct(members) => {
            NestedType::Struct(members.iter().filter_map(member).collect())
        }
        other => other.clone(),
    }
}

fn nested_type(
    data_type: &DataType,
    path: &mut Vec<String>,
    unsupported: &mut Vec<(Vec<String>, DataType)>,
) -> NestedType {
    use DataType::*;
    // Parquet has no seconds.
    let unit = |unit: &ArrowUnit| match unit {
        ArrowUnit::Second | ArrowUnit::Millisecond => TimeUnit::Millisecond,
        ArrowUnit::Microsecond => TimeUnit::Microsecond,
        ArrowUnit::Nanosecond => TimeUnit::Nanosecond,
    };
    let mut inner = |data_type| nested_type(data_type, path, unsupported);
    match data_type {
        Null => NestedType::Null,
        Boolean => NestedType::Number(DType::Bool),
        Utf8 | LargeUtf8 | Utf8View => NestedType::Text,
        Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => NestedType::Bytes,
        Date32 | Date64 => NestedType::Date,
        Time32(own) | Time64(own) => NestedType::Time(unit(own)),
        Timestamp(own, zone) => NestedType::Timestamp(unit(own), zone.as_deref().map(Into::into)),
        Duration(own) => NestedType::Duration(unit(own)),
        &(Decimal32(digits, scale)
        | Decimal64(digits, scale)
        | Decimal128(digits, scale)
        | Decimal256(digits, scale))
            if digits <= MAX_PRECISION && scale >= 0 =>
        {
            NestedType::Decimal(digits, scale as u8)
        }
        Dictionary(_, values) => inner(values),
        RunEndEncoded(_, values) => inner(values.data_type()),
        List(item)
        | LargeList(item)
        | ListView(item)
        | LargeListView(item)
        | FixedSizeList(item, _) => NestedType::List(inner(item.data_type()).into()),
        Map(entries, _) if matches!(entries.data_type(), Struct(pair) if pair.len() == 2) => {
            let Struct(pair) = entries.data_type() else { unreachable!("the guard tests that") };
            NestedType::Map(inner(pair[0].data_type()).into(), inner(pair[1].data_type()).into())
        }
        Struct(members) => NestedType::Struct(Vec::from_iter(members.iter().map(|member| {
            path.push(member.name().clone());
            let r#type = nested_type(member.data_type(), path, unsupported);
            path.pop();
            Member::new(member.name(), r#type, false, true)
        }))),
        other => number_type(other).map(NestedType::Number).unwrap_or_else(|| {
            unsupported.push((path.clone(), other.clone()));
            NestedType::Null
        }),
    }
}

/// The rows of a root, less the `dropped` members. `nulls` are those of the structs around it.
pub(crate) fn values(
    declared: &Declared,
    dropped: &[Vec<String>],
    array: &ArrayRef,
    nulls: Option<&NullBuffer>,
) -> Result<Values, ArrowError> {
    let r#type = prune(&declared.r#type, &Vec::from_iter(dropped.iter().map(Vec::as_slice)));
    let (nodes, mut tree) = (r#type.nodes(), Vec::new());
    add_arrays(&r#type, array, &nodes, &mut tree)?;
    let (buffers, mut rows) =
        (Vec::from_iter(tree.iter().map(Array::borrow)), NestedBuilder::default());
    for row in 0..array.len() {
        match nulls.is_some_and(|nulls| nulls.is_null(row)) {
            true => rows.abandon_row(),
            false => {
                rows.push_row(&nodes, &buffers, row).map_err(ArrowError::InvalidArgumentError)?
            }
        }
    }
    Ok(Values::nested(rows))
}

/// Adds `array` and those inside it to the tree, in the types that their nodes are stored as.
fn add_arrays(
    r#type: &NestedType,
    array: &ArrayRef,
    nodes: &[Node],
    tree: &mut Vec<Array>,
) -> Result<(), ArrowError> {
    let mut add =
        |array: &dyn arrow_array::Array| tree.push(Array::of(&nodes[tree.len()], &array.to_data()));
    let array = match (r#type, array.data_type()) {
        (NestedType::Null, _) => &arrow_array::new_null_array(&DataType::Null, array.len()),
        (_, DataType::Struct(_) | DataType::LargeList(_) | DataType::Map(..)) => array,
        (_, DataType::List(item) | DataType::FixedSizeList(item, _)) => {
            &cast(array, &DataType::LargeList(item.clone()))?
        }
        (_, other) if plain(other) != *other => {
            return add_arrays(r#type, &cast(array, &plain(other))?, nodes, tree);
        }
        (leaf, _) => &cast(array, &leaf.arrow_type())?,
    };
    add(array);
    match r#type {
        NestedType::List(item) => add_arrays(item, array.as_list::<i64>().values(), nodes, tree),
        NestedType::Map(key, value) => {
            add(array.as_map().entries());
            add_arrays(key, array.as_map().keys(), nodes, tree)?;
            add_arrays(value, array.as_map().values(), nodes, tree)
        }
        NestedType::Struct(members) => {
            // The members keep their order, less any that are dropped.
            let (array, mut wanted) = (array.as_struct(), members.iter().peekable());
            for (field, child) in array.fields().iter().zip(array.columns()) {
                if let Some(member) = wanted.next_if(|member| member.name == *field.name()) {
                    add_arrays(&member.r#type, child, nodes, tree)?;
                }
            }
            Ok(())
        }
        _ => Ok(()),
    }
}
