//! The attributes that an ARFF file declares above its rows.

use std::collections::HashSet;

use super::row::{Cursor, Value};
use crate::error::Result;
use crate::source::classes::MAX_CLASSES;
use crate::source::text::records::Text;
use crate::source::text::spans::Body;
use crate::source::text::{NOT_UTF8, preview};

const MAX_ATTRIBUTES: usize = 1 << 20;
/// The most that the declarations may hold, since they are all kept in memory.
const MAX_HEADER_BYTES: usize = 256 << 20;

#[derive(Clone, PartialEq)]
pub(super) enum Type {
    Numeric,
    /// Its values, in their declared order.
    Nominal(Vec<String>),
    /// A string or a date.
    Text,
    /// A table inside a value.
    Relational,
}

#[derive(Clone, PartialEq)]
pub(super) struct Attribute {
    pub(super) name: String,
    pub(super) kind: Type,
}

pub(super) struct Header<'a> {
    /// At least one.
    pub(super) attributes: Vec<Attribute>,
    pub(super) body: Body<'a>,
    /// Whether the first row is sparse, if there is one.
    pub(super) is_sparse: Option<bool>,
}

impl<'a> Header<'a> {
    pub(super) fn read(text: Text<'a>) -> Result<Self> {
        let (mut records, mut attributes) = (text.records(0..u64::MAX, 1)?, Vec::new());
        // How many relational attributes are open. Those inside them are not the file's own.
        let (mut depth, mut bytes) = (0usize, 0);
        loop {
            let Some(record) = records.next()? else {
                return Err(text
                    .file
                    .at()
                    .error("it has no @data line, so it is cut short or is not ARFF"));
            };
            let (mut line, at) = (Cursor::new(record.bytes()), || text.file.at().line(record.line));
            if line.is_empty() {
                continue;
            }
            match &line.keyword()[..] {
                "@attribute" => {
                    let attribute = attribute(line).map_err(|problem| at().error(problem))?;
                    let opens = attribute.kind == Type::Relational;
                    attributes.extend((depth == 0).then_some(attribute));
                    (depth, bytes) = (depth + usize::from(opens), bytes + record.bytes().len());
                }
                "@end" => depth = depth.saturating_sub(1),
                "@data" if attributes.is_empty() => {
                    return Err(at().error("no @attribute is declared above it"));
                }
                "@data" if line.is_empty() => break,
                // KEEL's files add the last four.
                "@relation" | "@inputs" | "@input" | "@outputs" | "@output" => {}
                _ => {
                    return Err(at().error(format!(
                        "it has {} where ARFF needs @relation, @attribute or @data; a comment begins with %",
                        preview(record.bytes())
                    )));
                }
            }
            if attributes.len() > MAX_ATTRIBUTES || bytes > MAX_HEADER_BYTES {
                let size = MAX_HEADER_BYTES >> 20;
                return Err(at().error(format!(
                    "the header is past the limit of {MAX_ATTRIBUTES} attributes or {size} MiB"
                )));
            }
        }
        while let Some(record) = records.next()? {
            let mut line = Cursor::new(record.bytes());
            if !line.is_empty() {
                let body = Body { text, start: (record.offset, record.line) };
                return Ok(Self { attributes, body, is_sparse: Some(line.accept(b'{')) });
            }
        }
        Ok(Self { attributes, body: Body { text, start: records.position() }, is_sparse: None })
    }
}

fn string(value: Value<'_>) -> Result<Option<String>, String> {
    value.map(|bytes| String::from_utf8(bytes.into()).map_err(|_| NOT_UTF8.into())).transpose()
}

/// Parses what follows `@attribute`.
fn attribute(mut line: Cursor<'_>) -> Result<Attribute, String> {
    let name = string(line.value(|byte| byte == b'{' || byte.is_ascii_whitespace())?)?;
    let name = name.filter(|name| !name.is_empty()).ok_or("the attribute has no name")?;
    if line.accept(b'{') {
        return nominal_values(line).map(|values| Attribute { name, kind: Type::Nominal(values) });
    }
    let kind = match &line.keyword()[..] {
        "numeric" | "real" | "integer" => Type::Numeric,
        "string" | "date" => Type::Text,
        "relational" => Type::Relational,
        _ => {
            return Err(format!(
                "the type of {} is not numeric, real, integer, string, date or a list in braces; a name with spaces needs quotes",
                preview(name.as_bytes())
            ));
        }
    };
    Ok(Attribute { name, kind })
}

fn nominal_values(mut line: Cursor<'_>) -> Result<Vec<String>, String> {
    let (mut values, mut seen) = (Vec::new(), HashSet::new());
    loop {
        let value = string(line.value(|byte| b",}".contains(&byte))?)?;
        values.extend(value.filter(|value| seen.insert(value.clone())));
        if values.len() > MAX_CLASSES {
            return Err(format!("it declares more values than the limit of {MAX_CLASSES}"));
        } else if !line.accept(b',') {
            return line.expect(b'}').map(|()| values);
        }
    }
}
