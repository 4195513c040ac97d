//! Parses one LibSVM line: its label, query id and features.

use std::ops::Range;

use fearless_simd::{Simd, dispatch};
use fearless_simd_macros::simd;
use memchr::memchr;

use crate::cpu;
use crate::schema::{DType, with_number};
use crate::source::text::builder::{Builder, fit};
use crate::source::text::cells::{Cells, SPACES, is_padding, trim_padding};
use crate::source::text::fast_number::{BATCH_CELLS, NumberBatch};
use crate::source::text::number::Parsed;
use crate::source::text::{preview, truncated_name};
use crate::value::Number;

/// A row is at most `i32::MAX` wide.
const MAX_INDEX: i128 = i32::MAX as i128 - 1;
pub(super) const FIX_OR_SKIP: &str = "mend it, or leave such rows out with --on-error skip";

/// A line that holds more than a comment.
pub(super) struct Line<'a> {
    pub(super) text: &'a [u8],
    /// Empty if it begins with a feature.
    pub(super) label: &'a [u8],
    pub(super) qid: Option<&'a [u8]>,
    /// Where the features lie in `text`.
    pub(super) features: Range<usize>,
}

/// Scratch space for parsing a line's features.
#[derive(Default)]
pub(super) struct Scratch {
    starts: Vec<u32>,
    batch: NumberBatch,
}

/// An error in a line, and the field that it is in.
pub(super) struct LineError {
    pub(super) field: String,
    pub(super) problem: String,
}

/// The text before and after a token's colon.
pub(super) fn split_at_colon(token: &[u8]) -> Option<(&[u8], &[u8])> {
    token.iter().position(|&byte| byte == b':').map(|colon| (&token[..colon], &token[colon + 1..]))
}

fn is_space(byte: &u8) -> bool {
    is_padding(*byte, SPACES)
}

fn index_of(token: &[u8]) -> Option<i32> {
    match Parsed::plain(split_at_colon(token)?.0) {
        Parsed::Whole(index @ 0..=MAX_INDEX) => Some(index as i32),
        _ => None,
    }
}

impl<'a> Line<'a> {
    pub(super) fn new(text: &'a [u8], range: Range<usize>) -> Option<Self> {
        let end = memchr(b'#', &text[range.clone()]).map_or(range.end, |at| range.start + at);
        let mut features =
            Some(trim_padding(text, range.start..end)).filter(|rest| !rest.is_empty())?;
        let mut take_if = |is_wanted: fn(&[u8]) -> bool| {
            let token =
                text[features.clone()].split(is_space).next().filter(|token| is_wanted(token))?;
            features = trim_padding(text, features.start + token.len()..features.end);
            Some(token)
        };
        let label = take_if(|token| !token.contains(&b':')).unwrap_or_default();
        let qid = take_if(|token| token.starts_with(b"qid:")).map(|token| &token[4..]);
        Some(Self { text, label, qid, features })
    }

    pub(super) fn labels(&self) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        self.label.split(|&byte| byte == b',').filter(|label| !label.is_empty())
    }

    pub(super) fn query_id(&self) -> Result<Option<i64>, LineError> {
        let read = |qid| {
            Parsed::plain(qid).fit().ok_or_else(|| LineError {
                field: "qid".into(),
                problem: format!("{} is not a 64-bit whole number; {FIX_OR_SKIP}", preview(qid)),
            })
        };
        self.qid.map(read).transpose()
    }

    /// The indices of the first and last features, where those can be read.
    pub(super) fn outer_indices(&self) -> impl Iterator<Item = i32> {
        let mut tokens = self.text[self.features.clone()].split(is_space);
        [tokens.next(), tokens.next_back()].into_iter().flatten().filter_map(index_of)
    }

    /// Every index that can be read.
    pub(super) fn indices(&self) -> impl Iterator<Item = i32> {
        self.text[self.features.clone()].split(is_space).filter_map(index_of)
    }

    /// Adds the features in order, with their indices as written, and says how many there are.
    pub(super) fn add_features(
        &self,
        sort: bool,
        Scratch { starts, batch }: &mut Scratch,
        to: &mut Builder,
    ) -> Result<usize, LineError> {
        if self.features.is_empty() {
            return Ok(0);
        }
        let cells = Cells::split(self.text, self.features.clone(), &[], SPACES, starts);
        let dtype = to.dtype;
        with_number!(dtype, T => {
            let (indices, values) = to.grow_sparse::<T>(cells.len());
            read_features(cells, dtype, batch, indices, values)?;
            check_order(indices, values, sort)?;
        });
        Ok(cells.len())
    }
}

fn read_features<T: Number>(
    cells: Cells<'_>,
    dtype: DType,
    batch: &mut NumberBatch,
    indices: &mut [i32],
    values: &mut [T],
) -> Result<(), LineError> {
    let groups = indices.chunks_mut(BATCH_CELLS).zip(values.chunks_mut(BATCH_CELLS));
    for ((indices, values), first) in groups.zip((0..).step_by(BATCH_CELLS)) {
        dispatch!(cpu::level(), simd => load(simd, batch, cells.text, &cells.starts[first..], indices));
        batch.finish(dtype, values, |slot| {
            let (index, value) = read_feature(&cells.text[cells.range(first + slot)], dtype)?;
            indices[slot] = index;
            Ok(value)
        })?;
    }
    Ok(())
}

/// Parses the indices that are plain digits, and loads their values into `batch`.
#[simd]
fn load<S: Simd>(
    simd: S,
    batch: &mut NumberBatch,
    text: &[u8],
    starts: &[u32],
    indices: &mut [i32],
) {
    for (slot, (index, ends)) in indices.iter_mut().zip(starts.windows(2)).enumerate() {
        let (start, end) = (ends[0] as usize, ends[1] as usize - 1);
        match short_index(&text[start..]) {
            // LibSVM has no quoting, so a quoted value is left to the general path to refuse.
            Some((number, digits)) if text[end - 1] != b'"' => {
                *index = number;
                batch.load(simd, slot, text, start + digits + 1..end, b'.');
            }
            _ => batch.defer(slot),
        }
    }
}

/// Parses 1 to 8 digits followed by a colon at the start of `text`, with SWAR arithmetic. Returns
/// the number and how many digits it has.
#[inline(always)]
fn short_index(text: &[u8]) -> Option<(i32, usize)> {
    const ONES: u64 = u64::MAX / 0xff;
    let window: &[u8; 9] = text.first_chunk()?;
    let digits = u64::from_le_bytes(*window.first_chunk()?) ^ (ONES * u64::from(b'0'));
    let others = (digits.wrapping_add(ONES * 0x76) | digits) & (ONES * 0x80);
    let len = others.trailing_zeros() as usize / 8;
    (len > 0 && window[len] == b':').then(|| {
        let twos =
            ((digits << (64 - 8 * len)).wrapping_mul(10 << 8 | 1) >> 8) & 0x00ff_00ff_00ff_00ff;
        let fours = (twos.wrapping_mul(100 << 16 | 1) >> 16) & 0x0000_ffff_0000_ffff;
        ((fours.wrapping_mul(10_000 << 32 | 1) >> 32) as i32, len)
    })
}

fn read_feature<T: Number>(token: &[u8], dtype: DType) -> Result<(i32, T), LineError> {
    let line_error = |problem: String| LineError { field: truncated_name(token), problem };
    let Some((_, value)) = split_at_colon(token) else {
        return Err(line_error(format!(
            "a feature is written index:value; {FIX_OR_SKIP}, or pass over a heading with --skip-rows"
        )));
    };
    let index = index_of(token).ok_or_else(|| {
        line_error(format!("an index is a whole number from 0 to {MAX_INDEX}; {FIX_OR_SKIP}"))
    })?;
    match Parsed::plain(value) {
        Parsed::NotNumber => {
            Err(line_error(format!("{} is not a number; {FIX_OR_SKIP}", preview(value))))
        }
        parsed => fit(parsed, dtype).map(|value| (index, value)).ok_or_else(|| {
            let wider =
                if parsed.fit::<f64>().is_some() { "give --dtype f64" } else { FIX_OR_SKIP };
            line_error(format!("{} does not fit {dtype}; {wider}", preview(value)))
        }),
    }
}

/// Checks that the indices strictly increase, after sorting them if `sort` is set.
fn check_order<T: Copy>(
    indices: &mut [i32],
    values: &mut [T],
    sort: bool,
) -> Result<(), LineError> {
    if indices.iter().zip(&indices[1..]).fold(true, |increases, (a, b)| increases & (a < b)) {
        return Ok(());
    }
    if sort {
        let mut features = Vec::from_iter(indices.iter().copied().zip(values.iter().copied()));
        features.sort_by_key(|&(index, _)| index);
        for (at, feature) in features.into_iter().enumerate() {
            (indices[at], values[at]) = feature;
        }
    }
    let Some(&[before, index]) = indices.windows(2).find(|pair| pair[0] >= pair[1]) else {
        return Ok(());
    };
    let problem = match before == index {
        true => format!(
            "the index {index} is there twice; remove one, or leave such rows out with --on-error skip"
        ),
        false => format!(
            "the index {index} follows {before}; give --sort-indices to put each row in order"
        ),
    };
    Err(LineError { field: index.to_string(), problem })
}
