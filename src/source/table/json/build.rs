//! Collects the values of JSON rows by field. A value of the wrong type becomes a null, and is
//! reported.

use arrow_buffer::{MutableBuffer, NullBufferBuilder};

use super::shape::Members;
use crate::schema::DType;
use crate::source::table::values::{Lengths, Level};
use crate::source::table::{Field, Holds, Values};
use crate::source::text::preview;
use crate::value::nested::NestedBuilder;
use crate::value::tape::{Json, Kind};

/// The builder for the values at one path in the rows.
pub(super) struct Node {
    /// The path, with dots.
    name: String,
    valid: NullBufferBuilder,
    /// Where each list or string ends.
    offsets: Vec<i64>,
    content: Content,
    /// Whether its field takes values of any kind.
    takes_any: bool,
}

enum Content {
    Members(Members<Node>),
    Items(Box<Node>),
    /// The values of the field with this number.
    Elements(usize, Holds, MutableBuffer),
    /// The rows of the nested field with this number, less the members at these paths.
    Nested(usize, Vec<Vec<String>>, NestedBuilder),
}

impl Default for Node {
    fn default() -> Self {
        let (valid, content) = (NullBufferBuilder::new(0), Content::Members(Members::default()));
        Self { name: String::new(), valid, offsets: vec![0], content, takes_any: false }
    }
}

/// The first error in a row: the field's name, and the message.
pub(super) type FirstError = Option<(String, String)>;

impl Node {
    /// The root node, which collects these fields and ignores any other.
    pub(super) fn for_fields(fields: &[Field]) -> Self {
        let mut root = Self::default();
        for (number, field) in fields.iter().enumerate() {
            let mut node = &mut root;
            for (depth, step) in field.path.iter().enumerate() {
                if step.is_none() && !matches!(node.content, Content::Items(_)) {
                    node.content = Content::Items(Box::default());
                }
                node = match (&mut node.content, step) {
                    (Content::Members(members), Some(key)) => members.insert(key),
                    (Content::Items(item), None) => item,
                    _ => unreachable!("the survey gives each place one kind"),
                };
                node.name = Field::at(field.path[..=depth].to_vec()).name;
            }
            node.takes_any = field.takes_any;
            node.content = match field.holds {
                Holds::Nested => {
                    Content::Nested(number, field.dropped.clone(), NestedBuilder::default())
                }
                holds => Content::Elements(number, holds, MutableBuffer::new(0)),
            };
        }
        root
    }

    pub(super) fn add_null(&mut self) {
        self.valid.append_null();
        match &mut self.content {
            Content::Members(members) => members.all.iter_mut().for_each(|(_, it)| it.add_null()),
            Content::Items(item) => self.offsets.push(item.valid.len() as i64),
            Content::Elements(_, Holds::Text, bytes) => self.offsets.push(bytes.len() as i64),
            Content::Elements(_, holds, elements) => elements.extend_zeros(dtype(*holds).size()),
            Content::Nested(.., rows) => rows.abandon_row(),
        }
    }

    pub(super) fn add(&mut self, value: Json<'_>, problem: &mut FirstError) {
        let expected = match &self.content {
            Content::Members(_) => Kind::Object,
            Content::Items(_) | Content::Nested(..) => Kind::List,
            Content::Elements(_, Holds::Text, _) => Kind::Text,
            Content::Elements(_, Holds::Numbers(DType::Bool), _) => Kind::Bool,
            Content::Elements(..) => Kind::Number,
        };
        let added = match value.kind() {
            Kind::Null => return self.add_null(),
            kind if kind == expected || self.takes_any => self.add_content(value, problem),
            kind => Err(format!(
                "it is {} ({}), where other rows have {}; mend it, or use --on-error skip or --drop, or take all its types into a new cache with --keep",
                kind.name(),
                preview(value.raw().trim_matches('"').as_bytes()),
                expected.name()
            )),
        };
        match added {
            Ok(()) => self.valid.append_non_null(),
            Err(why) => {
                problem.get_or_insert_with(|| (self.name.clone(), why));
                self.add_null();
            }
        }
    }

    /// If it fails, it has added nothing that a null does not replace.
    fn add_content(&mut self, value: Json<'_>, problem: &mut FirstError) -> Result<(), String> {
        match &mut self.content {
            Content::Members(members) => {
                let before = self.valid.len();
                for (key, value) in value.members() {
                    match key.text().map(|key| members.get(&key)) {
                        Ok(Some(member)) if member.valid.len() == before => {
                            member.add(value, problem)
                        }
                        Ok(Some(member)) => {
                            problem.get_or_insert_with(|| {
                                (member.name.clone(), "it is given twice".into())
                            });
                        }
                        Ok(None) => {}
                        Err(why) => drop(problem.get_or_insert_with(|| (key.raw().into(), why))),
                    }
                }
                let absent =
                    members.all.iter_mut().filter(|(_, member)| member.valid.len() == before);
                absent.for_each(|(_, member)| member.add_null());
            }
            Content::Items(item) => {
                value.items().for_each(|value| item.add(value, problem));
                self.offsets.push(item.valid.len() as i64);
            }
            Content::Elements(_, Holds::Text, bytes) => {
                let text =
                    if value.kind() == Kind::Text { value.text()? } else { value.raw().into() };
                bytes.extend_from_slice(text.as_bytes());
                self.offsets.push(bytes.len() as i64);
            }
            Content::Nested(_, dropped, rows) => {
                rows.push_json(value, &Vec::from_iter(dropped.iter().map(Vec::as_slice)))?;
                rows.end_row()?;
            }
            Content::Elements(_, holds, elements) => {
                let (raw, dtype) = (value.raw(), dtype(*holds));
                let misfit = || format!("{} does not fit {dtype}", preview(raw.as_bytes()));
                match dtype {
                    DType::I64 => elements.push(raw.parse::<i64>().map_err(|_| misfit())?),
                    DType::U64 => elements.push(raw.parse::<u64>().map_err(|_| misfit())?),
                    DType::F64 => elements.push(float(value).ok_or_else(misfit)?),
                    _ => elements.push(u8::from(raw == "true")),
                }
            }
        }
        Ok(())
    }

    /// Each field's values, in the order of the fields.
    pub(super) fn finish(self) -> Vec<Values> {
        let (rows, mut all) = (self.valid.len(), Vec::new());
        self.collect(rows, Vec::new(), &mut all);
        all.sort_by_key(|&(number, _)| number);
        all.into_iter().map(|(_, values)| values).collect()
    }

    fn collect(mut self, rows: usize, mut levels: Vec<Level>, all: &mut Vec<(usize, Values)>) {
        let mut nulls = self.valid.finish();
        if matches!(self.content, Content::Items(_) | Content::Elements(_, Holds::Text, _)) {
            levels.push(Level {
                lengths: Lengths::Offsets(self.offsets.into()),
                nulls: nulls.take(),
            });
        }
        match self.content {
            Content::Members(members) => {
                members.all.into_iter().for_each(|(_, it)| it.collect(rows, levels.clone(), all));
            }
            Content::Items(item) => item.collect(rows, levels, all),
            Content::Nested(number, _, rows) => all.push((number, Values::nested(rows))),
            Content::Elements(number, holds, elements) => {
                let values = Values::new(rows, levels, dtype(holds), elements.into());
                all.push((number, Values { missing: nulls, ..values }));
            }
        }
    }
}

fn dtype(holds: Holds) -> DType {
    if let Holds::Numbers(dtype) = holds { dtype } else { DType::U8 }
}

/// A number as an f64, unless it is an integer that would change or it overflows.
fn float(value: Json<'_>) -> Option<f64> {
    let (raw, float) = (value.raw(), fast_float2::parse::<f64, _>(value.raw()).ok()?);
    let fits = match value.is_plain() {
        true => raw.len() <= 15 || raw.parse() == Ok(float as i128),
        false => !float.is_infinite() || raw.ends_with("Infinity"),
    };
    fits.then_some(float)
}
