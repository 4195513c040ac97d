//! The rows of a column whose values are no arrays. Their type is inferred as that of JSON rows is.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow_schema::TimeUnit as ArrowUnit;

use super::cell::{Cell, Numbers};
use super::numbers::{common_type, null_rows};
use crate::error::{Error, Result};
use crate::ingest::Rows;
use crate::schema::{DType, MAX_DEPTH, MAX_PRECISION, NestedType, TimeUnit, with_number};
use crate::value::Number;
use crate::value::nested::{Container, Inference, Item, Nested, NestedBuilder, arrays};

/// The places of every decimal. A column has one scale, which is needed before all rows are seen.
const DECIMAL_SCALE: u8 = 18;

/// What has been seen of one column's values.
#[derive(Default)]
pub(super) struct NestedColumn {
    /// Whether a value may be other than a list.
    takes_any: bool,
    seen: Inference,
    lists: NumberLists,
}

/// Whether all values are lists of numbers, to one depth. Those go to the writer as Arrow's plain
/// lists, which become ragged or nested by the rules of any table.
#[derive(Default)]
struct NumberLists {
    has_others: bool,
    /// The most lists inside one another.
    depth: usize,
    /// How many lists the numbers lie in, and their common type.
    numbers: Option<(usize, DType)>,
}

impl NumberLists {
    fn add(&mut self, cell: &Cell, depth: usize) {
        match (cell, cell.numbers()) {
            (Cell::Null, _) => {}
            (Cell::List(items), _) if !self.has_others => {
                self.depth = self.depth.max(depth + 1);
                items.iter().for_each(|item| self.add(item, depth + 1));
            }
            (_, Some(Numbers { shape, bytes: [], .. })) => {
                self.depth = self.depth.max(depth + shape.len())
            }
            (_, Some(Numbers { dtype, shape, .. })) => {
                let depth = depth + shape.len();
                let (first, so_far) = *self.numbers.get_or_insert((depth, dtype));
                self.has_others |=
                    first != depth || (so_far == DType::Bool) != (dtype == DType::Bool);
                self.numbers = Some((depth, common_type(so_far, dtype)));
            }
            _ => self.has_others = true,
        }
    }

    fn element_type(&self) -> Option<(usize, DType)> {
        let is_even = |depth| depth >= self.depth && (1..=MAX_DEPTH).contains(&depth);
        let (depth, dtype) = self.numbers.filter(|it| !self.has_others && is_even(it.0))?;
        Some((depth, if dtype == DType::BF16 { DType::F32 } else { dtype }))
    }
}

impl NestedColumn {
    pub(super) fn new(takes_any: bool) -> Self {
        Self { takes_any, ..Self::default() }
    }

    /// The rows of these values. Any that cannot be one is added to `bad`.
    pub(super) fn rows(
        &mut self,
        cells: &mut [Cell],
        bad: &mut BTreeMap<usize, String>,
    ) -> Result<Rows<'static>> {
        for (row, cell) in cells.iter_mut().enumerate() {
            if !self.takes_any && *cell != Cell::Null && !cell.is_list() {
                bad.insert(row, format!("{cell} is no list, but other rows have lists; {KEEP}"));
                *cell = Cell::Null;
            }
            self.lists.add(cell, 0);
        }
        let numbers = self.lists.element_type();
        let nested = encode(cells, numbers.is_some_and(|(_, dtype)| dtype.is_float()), bad);
        nested.iter().for_each(|row| self.seen.add(row));
        if nested.byte_len() == 0 {
            return Ok(null_rows(cells.len()));
        }
        Ok(match (numbers, self.seen.r#type()) {
            (Some((depth, dtype)), _) => {
                let lists =
                    (0..depth).fold(NestedType::Number(dtype), |it, _| NestedType::List(it.into()));
                arrays::from_rows(&lists, nested.iter()).map_err(Error::usage)?.into()
            }
            (None, Ok(r#type)) => Nested { r#type: Some(Arc::new(r#type)), ..nested }.into(),
            (None, Err(problem)) => Rows::invalid(cells.len(), problem),
        })
    }
}

/// What to do about values of several kinds in one column.
pub(super) const KEEP: &str = "mend it, or take all the column's values with --keep";

/// Rows that may be of any of JSON's kinds.
pub(super) fn json_rows(cells: &[Cell]) -> Rows<'static> {
    let nested = encode(cells, false, &mut BTreeMap::new());
    Nested { r#type: Some(Arc::new(NestedType::Json)), ..nested }.into()
}

/// A number or a bool as JSON spells it.
pub(super) fn spell(cell: &Cell) -> String {
    let row = encode(std::slice::from_ref(cell), false, &mut BTreeMap::new());
    String::from_iter(row.iter().map(|item| item.to_string()))
}

fn encode(cells: &[Cell], as_floats: bool, bad: &mut BTreeMap<usize, String>) -> Nested {
    let mut rows = NestedBuilder::default();
    for (row, cell) in cells.iter().enumerate() {
        if let Err(problem) = push(&mut rows, cell, as_floats).and_then(|()| rows.end_row()) {
            rows.abandon_row();
            bad.insert(row, problem);
        }
    }
    rows.finish()
}

fn push(to: &mut NestedBuilder, cell: &Cell, as_floats: bool) -> Result<(), String> {
    if let Some(numbers) = cell.numbers() {
        return push_numbers(to, numbers, as_floats);
    }
    match cell {
        Cell::Null | Cell::Timestamp(None, _) | Cell::Duration(None, _) => to.push(Item::Null),
        Cell::Text(text) => to.push(Item::Text(text)),
        Cell::Bytes(bytes) => to.push(Item::Bytes(bytes)),
        &Cell::Timestamp(Some(count), unit) => {
            let (count, unit) = time(count, unit)?;
            to.push(Item::Timestamp(count, unit, None));
        }
        Cell::ZonedTimestamp(count, unit, zone) => {
            let (count, unit) = time(*count, *unit)?;
            to.push(Item::Timestamp(count, unit, Some(zone)));
        }
        &Cell::Date(days) => to.push(Item::Date(days.into())),
        Cell::Decimal(text) => {
            let digits = decimal_digits(text).ok_or_else(|| {
                format!(
                    "the decimal {cell} does not fit {MAX_PRECISION} digits with {DECIMAL_SCALE} \
                     after the point; round it, or give the column's decimals as text or floats"
                )
            })?;
            to.push(Item::Decimal(digits, DECIMAL_SCALE));
        }
        &Cell::Duration(Some(count), unit) => {
            let (count, unit) = time(count, unit)?;
            to.push(Item::Duration(count, unit));
        }
        Cell::List(items) => to.push_container(Container::List, |list| {
            items.iter().try_for_each(|item| push(list, item, as_floats)).map(|()| items.len())
        })?,
        Cell::Record(members) => to.push_container(Container::Struct, |record| {
            for (name, value) in members {
                record.push_name(name);
                push(record, value, as_floats)?;
            }
            Ok::<_, String>(members.len())
        })?,
        Cell::Invalid(problem) => return Err(problem.clone()),
        _ => return Err("no nested column holds a sparse row".into()),
    }
    Ok(())
}

/// A decimal's digits at [`DECIMAL_SCALE`], if they hold it exactly.
fn decimal_digits(text: &str) -> Option<i128> {
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let fraction = fraction.trim_end_matches('0');
    let digits: i128 = format!("{whole}{fraction}").parse().ok()?;
    let shift =
        i64::from(exponent.parse::<i32>().ok()?) + i64::from(DECIMAL_SCALE) - fraction.len() as i64;
    let shift = if digits == 0 { 0 } else { u32::try_from(shift).ok()? };
    let scaled = digits.checked_mul(10_i128.checked_pow(shift)?)?;
    Some(scaled).filter(|it| it.unsigned_abs() < 10_u128.pow(MAX_PRECISION.into()))
}

/// A nested column has no seconds.
fn time(count: i64, unit: ArrowUnit) -> Result<(i64, TimeUnit), &'static str> {
    Ok(match unit {
        ArrowUnit::Second => {
            (count.checked_mul(1000).ok_or("its time is out of range")?, TimeUnit::Millisecond)
        }
        ArrowUnit::Millisecond => (count, TimeUnit::Millisecond),
        ArrowUnit::Microsecond => (count, TimeUnit::Microsecond),
        ArrowUnit::Nanosecond => (count, TimeUnit::Nanosecond),
    })
}

fn push_numbers(
    to: &mut NestedBuilder,
    numbers: Numbers<'_>,
    as_floats: bool,
) -> Result<(), String> {
    let Numbers { dtype, shape, bytes } = numbers;
    if let [length, shape @ ..] = shape {
        let size = bytes.len().checked_div(*length).unwrap_or(0);
        return to.push_container(Container::List, |list| {
            let item = |at: usize| Numbers { dtype, shape, bytes: &bytes[at * size..][..size] };
            (0..*length)
                .try_for_each(|at| push_numbers(list, item(at), as_floats))
                .map(|()| *length)
        });
    }
    let (float, whole) = with_number!(dtype, T => {
        let number: T = bytemuck::pod_read_unaligned(bytes);
        (Number::to_f64(number), number.to_whole().filter(|_| !dtype.is_float()))
    });
    match whole {
        None => to.push(Item::Float(float)),
        Some(whole) if dtype == DType::Bool => to.push(Item::Bool(whole != 0)),
        Some(whole) if as_floats && float as i128 == whole => to.push(Item::Float(float)),
        Some(whole) if as_floats => {
            return Err(format!("{whole} does not fit f64, which other numbers need"));
        }
        Some(whole) => match i64::try_from(whole) {
            Ok(number) => to.push(Item::Int(number)),
            Err(_) => to.push(Item::BigInt(&whole.to_string())),
        },
    }
    Ok(())
}
