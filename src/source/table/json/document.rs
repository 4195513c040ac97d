//! How a JSON file holds its rows: one a line, or as the items of one array. A file that is one
//! object is at most one row, and gets advice on how to make it more.

use serde::de::IgnoredAny;

use crate::error::{Location, Result};
use crate::source::text::framing::{Framing, json_value_end};
use crate::source::text::records::{Records, Text, line_ends};
use crate::source::text::spans::Body;
use crate::source::{IngestOptions, Request, Span};
use crate::value::tape::{Json, Kind, Tape};

/// How much of a file is looked at to tell how it is laid out.
const HEAD_BYTES: u64 = 64 << 10;
/// The key, in the detail of an array's span, of its first item's number.
const FIRST_ITEM: &str = "first_item";
const SAVE_AS_ROWS: &str = "to_json(orient=\"records\", lines=True)";

pub(super) fn has_own_extension(name: &str) -> bool {
    [".jsonl", ".ndjson", ".jsonlines"].iter().any(|end| name.ends_with(end))
}

/// Whether a file that begins with this text is an array of objects.
pub(super) fn is_array_of_objects(head: &[u8]) -> bool {
    let items = head.trim_ascii_start().strip_prefix(b"[");
    items.is_some_and(|items| items.trim_ascii_start().starts_with(b"{"))
}

/// Where a file's rows are. Fails for objects of several lines, since single lines of those might
/// parse as rows.
pub(super) fn body(text: Text<'_>) -> Result<Body<'_>> {
    let head = text.head(0..HEAD_BYTES)?;
    let blank = head.len() - head.trim_ascii_start().len();
    let line = 1 + line_ends(&head[..blank]);
    if head.get(blank) == Some(&b'[') {
        return Ok(Body { text: text.framed(Framing::JsonItem), start: (blank as u64 + 1, line) });
    }
    let mut records = text.records(blank as u64..u64::MAX, line)?;
    let first =
        records.next().map_err(|error| error.with_advice(table_advice(&head).as_deref()))?;
    if let Some(first @ ([b'{'] | [b'{', .., b',' | b'[' | b'{'])) =
        first.as_ref().map(|it| it.bytes().trim_ascii())
        && serde_json::from_slice::<IgnoredAny>(first).is_err_and(|it| it.is_eof())
    {
        let table =
            table_advice(&head).map_or(String::new(), |advice| format!("{advice}; otherwise "));
        return Err(text.file.at().line(line).error(format!(
            "its objects are spread over several lines, and are not in an array; {table}`jq -c .` puts each on a line, as a row"
        )));
    }
    Ok(Body { text, start: (0, 1) })
}

/// Notes in each span of an array how many items come before it.
pub(super) fn number_items(bodies: &[Body<'_>], spans: &mut [Span]) {
    let mut spans = spans.iter_mut().peekable();
    for body in bodies {
        let (mut items, mut offset) = (0, body.start.0);
        while let Some(span) = spans
            .next_if(|span| span.file.path == body.text.file.path && span.range.start == offset)
        {
            if body.text.framing.is_some() {
                span.detail[FIRST_ITEM] = items.into();
            }
            (items, offset) = (items + span.rows.unwrap_or(0), span.range.end);
        }
    }
}

pub(super) fn records<'a>(span: &'a Span, options: &'a IngestOptions) -> Result<Records<'a>> {
    let mut text = Text::open(&span.file, options)?;
    text.framing = span.detail.get(FIRST_ITEM).map(|_| Framing::JsonItem);
    text.records_of(span)
}

/// Where a span's row number `row` is, which begins on `line`.
pub(super) fn place(span: &Span, row: u64, line: u64) -> Location {
    let mut at = span.file.at().line(line);
    at.record = span.detail[FIRST_ITEM].as_u64().map(|first| first + row);
    at
}

/// A file that is one object on one line, and may be a whole table.
pub(super) struct LoneObject {
    pub(super) advice: String,
    /// Whether to refuse it. What release 1 read as one row stays one, with a warning.
    pub(super) is_refused: bool,
}

/// The first file, if it is one.
pub(super) fn lone_object(request: &Request<'_>) -> Result<Option<LoneObject>> {
    let (file, options) = (&request.files[0], request.options);
    let text = Text::open(file, options)?;
    let head = text.head(0..HEAD_BYTES)?;
    let Some(advice) = table_advice(&head) else { return Ok(None) };
    let is_document = file.name().ends_with(".json") && request.files.len() == 1;
    let may_refuse = is_document && options.format.is_none() && options.drop.is_empty();
    let (mut records, mut tape, mut found) = (text.records(0..u64::MAX, 1)?, Tape::default(), None);
    let is_column =
        |(_, value): (Json<'_>, Json<'_>)| matches!(value.kind(), Kind::Object | Kind::List);
    while let Some(record) = records.next()? {
        match tape.parse(record.bytes()) {
            Ok(None) => {}
            Ok(Some(row)) if found.is_none() && (is_document || row.members().all(is_column)) => {
                found = Some(may_refuse && has_text_in_list(row, false));
            }
            _ => return Ok(None),
        }
    }
    let advice = format!("the file is one object, and so one row; {advice}");
    Ok(found.map(|is_refused| LoneObject { advice, is_refused }))
}

fn has_text_in_list(value: Json<'_>, is_in_list: bool) -> bool {
    match value.kind() {
        Kind::Text => is_in_list,
        Kind::List => value.items().any(|item| has_text_in_list(item, true)),
        Kind::Object => value.members().any(|(_, member)| has_text_in_list(member, is_in_list)),
        _ => false,
    }
}

/// The keys and values of the object that `head` begins with, as far as it goes. There are none if
/// more follows that object.
fn members(head: &[u8]) -> Option<Vec<(String, &[u8])>> {
    let (mut rest, mut members) = (head.trim_ascii_start().strip_prefix(b"{")?, Vec::new());
    loop {
        let end = json_value_end(rest).ok()?;
        let member = &rest[..end.unwrap_or(rest.len())];
        let mut keys = serde_json::Deserializer::from_slice(member).into_iter::<String>();
        if let Some(Ok(key)) = keys.next()
            && let Some(value) = member[keys.byte_offset()..].trim_ascii_start().strip_prefix(b":")
        {
            members.extend(Some((key, value.trim_ascii_start())).filter(|it| !it.1.is_empty()));
        }
        match end.map(|end| rest[end..].trim_ascii_end()) {
            Some([b',', more @ ..]) => rest = more,
            Some(b"}") | None => return Some(members),
            Some(_) => return None,
        }
    }
}

/// How to get rows from a file that begins with `head`, if it may be a table in one object.
fn table_advice(head: &[u8]) -> Option<String> {
    let members = members(head).filter(|members| !members.is_empty())?;
    let lists = members.iter().filter(|(_, value)| is_array_of_objects(value));
    if let Some((key, _)) = lists.max_by_key(|(_, value)| value.len()) {
        let is_word = key.starts_with(|c: char| c.is_ascii_alphabetic())
            && key.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        let quoted = serde_json::Value::from(&key[..]).to_string().replace('\'', "\\u0027");
        let path = if is_word { key } else { &quoted };
        return Some(format!(
            "if its rows are the list {quoted}, take them out with `jq -c '.{path}[]'`"
        ));
    }
    let how = match &members[..] {
        [(first, _), (second, _), ..]
            if first == "columns" && ["index", "data"].contains(&&second[..]) =>
        {
            "read_json(orient=\"split\")"
        }
        _ if members.iter().all(|(_, value)| b"[{".contains(&value[0])) => {
            "read_json(), with orient=\"index\" if its keys name rows,"
        }
        _ => return None,
    };
    Some(format!(
        "if it is a whole table, load it with pandas' {how} and save it with {SAVE_AS_ROWS}"
    ))
}
