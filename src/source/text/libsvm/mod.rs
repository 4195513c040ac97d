//! LibSVM and SVMlight text: `label [qid:n] index:value ... [# comment]`.

mod base;
mod line;
mod read;
mod survey;

use super::number::Parsed;
use super::{decode_head, may_hold_rows};
use crate::error::Result;
use crate::source::{Format, OldIngest, Probe, Recipe, Request, Sink, SourceFile, Span, Survey};
use line::Line;

/// How many lines are looked at to recognise the format.
const PROBED_LINES: usize = 200;

pub(crate) struct LibSvm;

/// Whether a line begins as a row with features does, or `None` if it could be of any format.
fn has_features(text: &[u8]) -> Option<bool> {
    let line = Line::new(text, 0..text.len())?;
    let is_number = |text: &[u8]| Parsed::plain(text) != Parsed::NotNumber;
    let is_feature = |token: &[u8]| match line::split_at_colon(token) {
        Some((index, value)) => {
            matches!(Parsed::plain(index), Parsed::Whole(_)) && is_number(value)
        }
        None => false,
    };
    let tokens =
        text[line.features.clone()].split(u8::is_ascii_whitespace).filter(|it| !it.is_empty());
    let (tokens, has_label) = (Vec::from_iter(tokens.take(2)), line.labels().next().is_some());
    match tokens[..] {
        [] if line.qid.is_none() => None,
        // A lone `12:30` is more likely a time.
        [_] if !has_label => None,
        _ => Some(
            tokens.into_iter().all(is_feature)
                && (line.labels().all(is_number) || line.features.len() > 8),
        ),
    }
}

impl Format for LibSvm {
    fn options(&self) -> &'static [&'static str] {
        &["dtype", "index_base", "width", "sort_indices", "skip_rows", "encoding"]
    }

    fn recognises(&self, probe: &Probe) -> bool {
        decode_head(&probe.head).is_some_and(|text| {
            let lines = text.split(|byte| b"\r\n".contains(byte)).take(PROBED_LINES);
            let votes = Vec::from_iter(lines.filter_map(has_features));
            let is_named =
                [".svm", ".libsvm", ".svmlight"].iter().any(|end| probe.name.ends_with(end));
            is_named
                || (!votes.is_empty()
                    && votes.iter().filter(|&&vote| vote).count() * 2 >= votes.len())
        })
    }

    fn wants(&self, file: &SourceFile) -> bool {
        may_hold_rows(file)
    }

    fn correction(&self, old: &OldIngest<'_>) -> Option<&'static str> {
        base::was_ignored(old).then_some("ignored the index base that a file's comment states")
    }

    fn survey(&self, request: &Request<'_>) -> Result<Survey> {
        survey::survey(request)
    }

    fn read(&self, recipe: &Recipe, span: &Span, sink: &mut dyn Sink) -> Result<()> {
        read::read(recipe, span, sink)
    }
}
