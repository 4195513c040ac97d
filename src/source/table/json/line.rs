//! A line of JSON Lines, or an item of an array, as a row.

use crate::source::text::{NOT_UTF8, preview};
use crate::value::tape::SyntaxError::Expected;
use crate::value::tape::{Json, Kind, Tape};

impl Tape {
    /// The object on a line, or `None` if the line is blank. The error says why it is neither.
    pub(super) fn parse<'a>(&'a mut self, line: &'a [u8]) -> Result<Option<Json<'a>>, String> {
        let line = str::from_utf8(line).map_err(|_| NOT_UTF8)?;
        // Concatenated files keep their byte-order marks, and old ones end in Ctrl-Z.
        let line =
            line.trim_matches(|c: char| c.is_whitespace() || "\u{feff}\u{1a}\u{1e}".contains(c));
        if line.is_empty() {
            return Ok(None);
        }
        match self.parse_value(line) {
            Err((Expected(expected), [])) => Err(format!(
                "it ends where JSON needs {expected}; a row is one whole object on one line"
            )),
            Err((Expected(expected), rest)) => Err(format!(
                "it has {} where JSON needs {expected}; mend it, or leave such rows out with --on-error skip",
                preview(rest)
            )),
            Err((problem, _)) => Err(problem.to_string()),
            Ok(row) if row.kind() == Kind::Object => Ok(Some(row)),
            Ok(other) => Err(format!(
                "it is {}, and a row is an object; `jq -c '{{data: .}}'` makes one of each line, and `jq -c '{{data: .[]}}'` of each item of an array",
                other.kind().name()
            )),
        }
    }
}
