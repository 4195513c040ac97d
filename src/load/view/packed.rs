//! A view of whole documents in rows of one length.

use std::ops::Range;

use derive_setters::Setters;
use serde::{Deserialize, Serialize};

use super::best_fit::{POOL_ROWS, Packer, Packing};
use super::identity;
use super::sequences::{Cut, Joiner, Sequences, element};
use crate::error::{Error, Result, require};
use crate::load::Dataset;
use crate::schema::Kind;
use crate::table::{Advice, Scratch, Table};

/// A gather looks up the documents of about this many tokens at a time.
const LOOKUP_TOKENS: u64 = 1 << 20;

/// What becomes of a document that is longer than a packed row.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum TooLong {
    /// It is an error that names the row.
    #[default]
    Fail,
    /// Its first tokens fill a row, and the rest are left out.
    Truncate,
    /// It fills as many rows as it can, and the rest is packed as a document would be.
    Split,
}

crate::schema::named_by_serde!(TooLong);

/// The options of [`Dataset::packed`].
#[derive(Clone, Debug, Default, Serialize, Deserialize, Setters)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct PackOptions {
    /// The columns to keep, each with the value that follows a row's last document.
    #[setters(skip)]
    pub fill: Vec<(String, f64)>,
    /// What becomes of a document that is longer than a row.
    pub too_long: TooLong,
}

impl PackOptions {
    /// Keeps one more column, and fills its rows up with `value`.
    #[must_use]
    pub fn fill(mut self, column: &str, value: impl Into<f64>) -> Self {
        self.fill.push((column.into(), value.into()));
        self
    }
}

struct PackedRows {
    /// Its columns are ragged, which those of packed rows never are. So reading it recurses no further.
    documents: Dataset,
    packing: Packing,
    length: u64,
}

impl Dataset {
    /// A view whose rows have `length` tokens: whole rows of this dataset, and then filler.
    ///
    /// It has the ragged columns that `fill` names, which must have equal lengths in each row. It
    /// adds `position_ids`, which restart at 0 in each document or piece of one, and `segment_ids`,
    /// which count those from 1. Both are 0 on filler. Empty and null rows are left out.
    ///
    /// Documents are placed by best-fit, from their lengths alone, and no token is copied.
    pub fn packed(&self, length: u64, options: &PackOptions) -> Result<Self> {
        let PackOptions { fill, too_long } = options;
        require(!fill.is_empty(), "fill must name the columns to pack, each with its filler")?;
        require(length > 0, "a packed row's length must be at least 1")?;
        let documents = self.select(&Vec::from_iter(fill.iter().map(|(name, _)| name)))?;
        let mut fills = Vec::new();
        for (about, (name, value)) in documents.columns.iter().zip(fill) {
            if about.kind != Kind::Ragged {
                let wanted = "a ragged column, with a list of tokens in each row";
                let advice = match (about.kind, &about.shape[..]) {
                    (Kind::Tensor, [_, ..]) => {
                        "; if its rows were padded, store them without the padding, and otherwise \
                         join them with windows and boundaries=True"
                    }
                    _ => "",
                };
                let found = format_args!("{about}{advice}");
                return Err(Error::mismatch(format!("column {name:?}"), wanted, found));
            }
            fills.push(element("the fill", *value, about)?);
        }
        let sequences = Sequences::new(&documents, length, true)?;

        let mut packer = Packer::new(self.rows, length as u32)?;
        documents.token_counts(|row, tokens| match too_long {
            TooLong::Fail if tokens > length => {
                let problem = format!(
                    "it has {tokens} tokens, and a packed row holds {length}; give \
                     too_long=\"split\" or \"truncate\", or leave it out with subset"
                );
                Err(Error::row(&fill[0].0, row, problem))
            }
            TooLong::Truncate => packer.add(row, tokens.min(length)),
            TooLong::Fail | TooLong::Split => packer.add(row, tokens),
        })?;
        let packing = packer.finish()?;
        let settings = serde_json::json!([documents.column_names(), fills, too_long]);
        let identity = identity(&format!("packed {settings}"), [self], &[length])?;
        let rows = packing.rows();
        sequences.view(PackedRows { documents, packing, length }, rows, fills, identity)
    }
}

impl PackedRows {
    /// Cuts `rows` into groups, and gives each with the document and the `k` of all its pieces.
    fn groups<'r>(&self, rows: &'r [u64]) -> impl Iterator<Item = (&'r [u64], Vec<u64>, Vec<u64>)> {
        rows.chunks(LOOKUP_TOKENS.div_ceil(self.length) as usize).map(|rows| {
            let (documents, parts) = rows.iter().flat_map(|&row| self.packing.pieces(row)).unzip();
            (rows, documents, parts)
        })
    }
}

impl Cut for PackedRows {
    const SCATTERED_ROWS: u64 = POOL_ROWS;

    fn tokens<'a>(&self, column: usize, rows: &[u64], joiner: &mut Joiner<'a, '_>) -> Result<()> {
        let size = self.length as usize * self.documents.columns[column].item_bytes();
        for (rows, documents, parts) in self.groups(rows) {
            let wanted = parts.iter().map(|&part| part as usize * size..(part as usize + 1) * size);
            let (origins, wanted) = (&self.documents.origins, Vec::from_iter(wanted));
            let (found, mut at) = (origins.slices(column, &documents, &wanted, joiner.scratch)?, 0);
            for &row in rows {
                let pieces = &found[at..][..self.packing.pieces(row).len()];
                joiner.push(pieces[0], pieces[1..].iter().copied().map(Ok))?;
                at += pieces.len();
            }
        }
        Ok(())
    }

    fn segments(
        &self,
        rows: &[u64],
        _: &Scratch,
        mut visit: impl FnMut(&[usize]) -> Result<()>,
    ) -> Result<()> {
        let mut ends = Vec::new();
        for (rows, documents, parts) in self.groups(rows) {
            let mut pieces = self.documents.lengths_of(0, &documents)?.into_iter().zip(parts);
            for &row in rows {
                let mut end = 0;
                ends.clear();
                for (tokens, part) in pieces.by_ref().take(self.packing.pieces(row).len()) {
                    end = self.length.min(end + tokens.saturating_sub(part * self.length));
                    ends.push(end as usize);
                }
                visit(&ends)?;
            }
        }
        Ok(())
    }

    /// A few rows have documents from all over their pool, so advice is taken for whole pools: those
    /// of which `rows` are at least half. Other rows are asked for by the batches that have them.
    fn advise(&self, column: usize, rows: Range<u64>, advice: Advice<'_>) -> Result<()> {
        let pools = &self.packing.pools;
        let pools = &pools[pools.partition_point(|(theirs, _)| theirs.end <= rows.start)..];
        for (theirs, documents) in pools.iter().take_while(|(theirs, _)| theirs.start < rows.end) {
            let shared = theirs.end.min(rows.end) - theirs.start.max(rows.start);
            if 2 * shared >= theirs.end - theirs.start {
                self.documents.advise(column, documents.clone(), advice)?;
            }
        }
        Ok(())
    }

    fn tables(&self, visit: &mut dyn FnMut(&Table)) {
        self.documents.tables(visit);
    }
}
