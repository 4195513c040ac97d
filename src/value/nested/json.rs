//! Nested values from JSON, and as JSON.

use std::fmt::{self, Display, Formatter, Write as _};

use super::{Container, Item, NestedBuilder};
use crate::value::tape::{Json, Kind};

impl NestedBuilder {
    /// Adds the value that a text spells.
    pub(super) fn push_json_text(&mut self, text: &str) -> Result<(), String> {
        let mut tape = std::mem::take(&mut self.tape);
        let value = tape.parse_value(text).map_err(|(problem, _)| problem.to_string());
        let added = value.and_then(|value| self.push_json(value, &[]));
        self.tape = tape;
        added
    }

    /// Adds a value, less the members that the paths in `dropped` lead to through any lists.
    pub(crate) fn push_json(
        &mut self,
        value: Json<'_>,
        dropped: &[&[String]],
    ) -> Result<(), String> {
        let raw = value.raw();
        match value.kind() {
            Kind::Null => self.push(Item::Null),
            Kind::Bool => self.push(Item::Bool(raw == "true")),
            Kind::Number if value.is_plain() => {
                self.push(raw.parse().map_or(Item::BigInt(raw), Item::Int))
            }
            Kind::Number => self.push(Item::Float(raw.parse().map_err(|_| "it is no number")?)),
            Kind::Text => self.push(Item::Text(&value.text()?)),
            Kind::List => self.push_container(Container::List, |list| {
                value
                    .items()
                    .try_fold(0, |count, it| list.push_json(it, dropped).map(|()| count + 1))
            })?,
            Kind::Object => self.push_container(Container::Struct, |object| {
                let mut count = 0;
                for (name, value) in value.members() {
                    let name = name.text()?;
                    let paths = dropped.iter().filter_map(|path| path.split_first());
                    let rest = Vec::from_iter(paths.filter(|it| *it.0 == name).map(|it| it.1));
                    if !rest.iter().any(|path| path.is_empty()) {
                        object.push_name(&name);
                        object.push_json(value, &rest)?;
                        count += 1;
                    }
                }
                Ok::<_, String>(count)
            })?,
        }
        Ok(())
    }
}

fn write_text(f: &mut Formatter<'_>, text: &str) -> fmt::Result {
    f.write_str(&serde_json::to_string(text).map_err(|_| fmt::Error)?)
}

fn write_between<T>(
    f: &mut Formatter<'_>,
    [open, close]: [char; 2],
    entries: impl IntoIterator<Item = T>,
    write: impl Fn(T, &mut Formatter<'_>) -> fmt::Result,
) -> fmt::Result {
    f.write_char(open)?;
    for (at, entry) in entries.into_iter().enumerate() {
        f.write_str(if at > 0 { "," } else { "" })?;
        write(entry, f)?;
    }
    f.write_char(close)
}

impl Display for Item<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Null => f.write_str("null"),
            Self::Bool(value) => write!(f, "{value}"),
            Self::Int(count)
            | Self::Date(count)
            | Self::Time(count, _)
            | Self::Timestamp(count, ..)
            | Self::Duration(count, _) => write!(f, "{count}"),
            Self::BigInt(digits) => f.write_str(digits),
            // `Debug` keeps the point of a whole float, and gives digits that read back the same.
            Self::Float(number) if number.is_finite() => write!(f, "{number:?}"),
            Self::Float(number) => {
                f.write_str(match (f.alternate(), number.is_nan(), number > 0.0) {
                    (false, true, _) => "NaN",
                    (false, _, true) => "Infinity",
                    (false, ..) => "-Infinity",
                    (true, true, _) => "null",
                    (true, _, true) => "\"inf\"",
                    (true, ..) => "\"-inf\"",
                })
            }
            Self::Decimal(number, scale) => {
                let (scale, sign) = (usize::from(scale), if number < 0 { "-" } else { "" });
                let digits = format!("{:01$}", number.unsigned_abs(), scale + 1);
                let (whole, fraction) = digits.split_at(digits.len() - scale);
                write!(f, "{sign}{whole}{}{fraction}", if scale > 0 { "." } else { "" })
            }
            Self::Text(text) => write_text(f, text),
            Self::Bytes(bytes) => {
                f.write_char('"')?;
                bytes.iter().try_for_each(|byte| write!(f, "{byte:02x}"))?;
                f.write_char('"')
            }
            Self::List(items) => write_between(f, ['[', ']'], items, |item, f| item.fmt(f)),
            Self::Struct(members) => write_between(f, ['{', '}'], members, |(name, value), f| {
                write_text(f, name).and_then(|()| f.write_char(':')).and_then(|()| value.fmt(f))
            }),
            Self::Map(entries) => write_between(f, ['[', ']'], entries, |(key, value), f| {
                write_between(f, ['[', ']'], [key, value], |item, f| item.fmt(f))
            }),
        }
    }
}
