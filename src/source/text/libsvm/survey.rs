//! The LibSVM survey, which finds the index base, the width and the kind of labels.

use std::collections::HashMap;

use serde_json::json;

use super::base;
use super::line::{Line, Scratch};
use super::read::LABELS;
use crate::error::{Error, Result};
use crate::schema::{Column, DType, Kind};
use crate::source::shape::check_label_shape;
use crate::source::text::builder::Builder;
use crate::source::text::counts::NumberFlags;
use crate::source::text::number::Parsed;
use crate::source::text::records::{Record, Text};
use crate::source::text::spans::{self, Body, Scanner};
use crate::source::{Request, Rules, Survey};

/// What the columns must allow for, to hold some rows.
#[derive(Clone, Copy, Default, PartialEq)]
struct Requirements {
    has_zero: bool,
    largest: i32,
    has_qid: bool,
    has_lists: bool,
    labels: NumberFlags,
}

impl Requirements {
    fn merge(self, other: Self) -> Self {
        Self {
            has_zero: self.has_zero | other.has_zero,
            largest: self.largest.max(other.largest),
            has_qid: self.has_qid | other.has_qid,
            has_lists: self.has_lists | other.has_lists,
            labels: self.labels | other.labels,
        }
    }

    fn with_index(self, index: i32) -> Self {
        self.merge(Self { has_zero: index == 0, largest: index, ..Self::default() })
    }
}

/// Parses only a line's label and outer indices, unless they need more than the lines before did.
struct LineScanner {
    needs: Requirements,
    sorts: bool,
    scratch: Scratch,
    discarded: Builder,
}

impl Scanner for LineScanner {
    fn visit(&mut self, record: &Record<'_>) -> Result<bool> {
        let Some(line) = Line::new(record.text, record.range.clone()) else { return Ok(false) };
        let labels = || line.labels().map(|label| LABELS.read(label));
        let own = Requirements {
            has_qid: line.qid.is_some(),
            has_lists: line.label.contains(&b','),
            labels: labels()
                .fold(NumberFlags::default(), |all, label| all | NumberFlags::of(label)),
            ..Requirements::default()
        };
        let needs = self.needs.merge(match self.sorts {
            true => line.indices().fold(own, Requirements::with_index),
            false => line.outer_indices().fold(own, Requirements::with_index),
        });
        // A bad line must not widen the columns, so this one is read in full.
        if needs != self.needs {
            let is_good =
                line.add_features(self.sorts, &mut self.scratch, &mut self.discarded).is_ok()
                    && labels().all(|label| !matches!(label, Parsed::NotNumber | Parsed::TooLarge))
                    && line.query_id().is_ok();
            self.discarded.abandon_row();
            self.needs = if is_good { needs } else { self.needs };
        }
        Ok(true)
    }
}

pub(super) fn survey(request: &Request<'_>) -> Result<Survey> {
    let (options, name) = (request.options, if request.as_labels { "label" } else { "data" });
    check_label_shape(options)?;
    if let Some(base @ 2..) = options.index_base {
        return Err(Error::usage(format!("--index-base must be 0 or 1, not {base}")));
    }
    let width = match options.shape.as_deref() {
        Some(&[width]) => Some(width),
        Some(shape) => {
            return Err(Error::usage(format!(
                "sparse labels have one axis, so --label-shape cannot be {shape:?}"
            )));
        }
        None => options.width,
    };
    let earlier = request.like_column(name).filter(|column| column.kind == Kind::Sparse);
    let dtype = options.dtype.or(earlier.map(|column| column.dtype)).unwrap_or(DType::F32);
    let sparse = |width| Column::new(name, Kind::Sparse, dtype, &[width]);

    let body = |file| {
        let text = Text::open(file, options)?;
        Ok(Body { text, start: text.start_after(options.skip_rows)? })
    };
    let bodies = request.files.iter().map(body).collect::<Result<Vec<_>>>()?;
    let earlier_base = request.like.choices.get("index_base").and_then(|base| base.as_u64());
    let earlier_base = earlier_base.map(|base| usize::from(base > 0));
    // Release 1 ignored these comments, and one column must not mix two readings.
    let obeys_files = earlier_base.is_none() || request.like.rules > Rules::Release1;
    let (mut stated, mut warning) = (HashMap::new(), None);
    for Body { text, .. } in bodies.iter().filter(|_| options.index_base.is_none()) {
        let Some(base) = base::stated(*text)? else { continue };
        if let Some(earlier) = earlier_base.filter(|&earlier| earlier != base) {
            let (used, other) = if obeys_files { (base, earlier) } else { (earlier, base) };
            warning.get_or_insert(format!(
                "{} says that its indices count from {base}, and the earlier cache's counted from {earlier}; they were counted from {used}, and --index-base {other} overrides that",
                text.file.path.display()
            ));
        }
        stated.extend(obeys_files.then_some((&text.file.path, base)));
    }
    // The largest index of the files that state each base, and of those that state none.
    let (mut needs, mut largest) = (Requirements::default(), HashMap::new());
    let scanner = |_: &Body<'_>| LineScanner {
        needs: Requirements::default(),
        sorts: options.sort_indices,
        scratch: Scratch::default(),
        discarded: Builder::new(&sparse(1), 0),
    };
    let mut spans = spans::scan(request, &bodies, scanner, |scanned, body, _| {
        let most = largest.entry(stated.get(&body.text.file.path).copied()).or_insert(0);
        *most = scanned.needs.largest.max(*most);
        needs = needs.merge(scanned.needs);
        Ok(())
    })?;
    if spans.iter().all(|span| span.rows == Some(0)) {
        return Err(request.files[0].at().error("it holds no rows"));
    }

    let first_stated = request.files.iter().find_map(|file| stated.get(&file.path).copied());
    let base = options.index_base.map(usize::from).or(earlier_base).or(first_stated);
    let base = base.unwrap_or(usize::from(!needs.has_zero));
    for span in &mut spans {
        if let Some(own) = stated.get(&span.file.path).filter(|&&own| own != base) {
            span.detail["index_base"] = json!(own);
        }
    }
    let needed = largest.iter().map(|(own, &most)| most as usize + 1 - own.unwrap_or(base));
    let needed = needed.fold(1, usize::max);
    let width = width.or(earlier.map(|column| column.shape[0])).unwrap_or(needed);
    let mut columns = vec![sparse(width)];
    if !request.as_labels {
        columns.push(label_column(request, needs));
        let has_qid = needs.has_qid || request.like_column("qid").is_some();
        columns.extend(has_qid.then(|| Column::tensor("qid", DType::I64, &[])));
    }
    let choices =
        [("index_base".into(), json!(base)), ("width".into(), json!(width))].into_iter().collect();
    let warnings = Vec::from_iter(warning);
    Ok(Survey { columns, settings: json!(base), spans, choices, warnings, ..Survey::default() })
}

/// One label a row, or a list in every row if any row has one.
fn label_column(request: &Request<'_>, needs: Requirements) -> Column {
    let is_own = |column: &&Column| {
        request.options.labels.is_none()
            && matches!(column.kind, Kind::Tensor | Kind::Ragged)
            && column.shape.is_empty()
    };
    let kind = if needs.has_lists { Kind::Ragged } else { Kind::Tensor };
    let own = || Column::new("label", kind, needs.labels.label(request.options.dtype), &[]);
    request
        .like_column("label")
        .filter(is_own)
        .map_or_else(own, |earlier| Column { nullable: false, ..earlier.clone() })
}
