//! Repetition and definition levels, which say where a page's rows begin and which are null.
//!
//! They are handled as runs, so their cost follows a list's rows and not its elements.

use std::iter::repeat_n;

/// The definition levels of a row that has no elements.
pub(crate) const NULL_ROW: u8 = 0;
pub(crate) const EMPTY_ROW: u8 = 1;

/// Takes the levels of one kind off the front of a page.
pub(crate) fn split_off<'a>(page: &mut &'a [u8]) -> Option<&'a [u8]> {
    let (&len, rest) = page.split_first_chunk()?;
    let (levels, rest) = rest.split_at_checked(u32::from_le_bytes(len) as usize)?;
    *page = rest;
    Some(levels)
}

/// Reads Parquet's hybrid of run-length encoding and bit packing, as `(level, count)`.
pub(crate) struct Runs<'a> {
    bytes: &'a [u8],
    bits: usize,
    /// A bit-packed run, and the positions in it that are still to come.
    packed: (&'a [u8], std::ops::Range<usize>),
}

impl<'a> Runs<'a> {
    pub(crate) fn new(bytes: &'a [u8], max_level: u8) -> Self {
        Self { bytes, bits: max_level.clamp(1, 127).ilog2() as usize + 1, packed: (&[], 0..0) }
    }
}

impl Iterator for Runs<'_> {
    type Item = (u8, usize);

    fn next(&mut self) -> Option<(u8, usize)> {
        loop {
            if let Some(at) = self.packed.1.next() {
                let (bytes, bit) = (self.packed.0, at * self.bits);
                let two = [*bytes.get(bit / 8)?, bytes.get(bit / 8 + 1).copied().unwrap_or(0)];
                return Some(((u16::from_le_bytes(two) >> (bit % 8)) as u8 % (1 << self.bits), 1));
            }
            let len = self.bytes.iter().take(5).position(|&byte| byte < 0x80)? + 1;
            let digits = self.bytes.split_off(..len)?.iter().rev();
            let header = digits.fold(0, |number, &byte| number << 7 | usize::from(byte & 0x7f));
            let count = header >> 1;
            if header & 1 == 0 {
                return Some((*self.bytes.split_off_first()?, count));
            }
            let len = (count * self.bits).min(self.bytes.len());
            self.packed = (self.bytes.split_off(..len)?, 0..count * 8);
        }
    }
}

/// The rows that the pages so far have begun.
#[derive(Clone, Default, PartialEq)]
pub(super) struct Rows {
    /// How many elements come before each.
    pub(super) starts: Vec<usize>,
    pub(super) valid: Vec<bool>,
    pub(super) elements: usize,
}

impl Rows {
    /// Takes `entries` levels off a page, and says how many elements follow them. It gives `None`
    /// if they are malformed, begin more than `max_rows` rows, or have a null inside a row.
    pub(super) fn read(
        &mut self,
        page: &mut &[u8],
        mut entries: usize,
        [max_repetition, present]: [u8; 2],
        max_rows: usize,
    ) -> Option<usize> {
        let mut repetitions = Runs::new(split_off(page)?, max_repetition);
        let mut definitions = Runs::new(split_off(page)?, present);
        let (before, mut repetition, mut definition) = (self.elements, (0, 0), (0, 0));
        while entries > 0 {
            if repetition.1 == 0 {
                repetition = repetitions.next()?;
            }
            if definition.1 == 0 {
                definition = definitions.next()?;
            }
            let run = entries.min(repetition.1).min(definition.1);
            let each = usize::from(definition.0 == present);
            if repetition.0 == 0 {
                let is_whole = [NULL_ROW, EMPTY_ROW, present].contains(&definition.0);
                (is_whole && self.starts.len() + run <= max_rows).then_some(())?;
                self.starts.extend((0..run).map(|row| self.elements + row * each));
                self.valid.extend(repeat_n(definition.0 != NULL_ROW, run));
            } else {
                let has_begun = self.starts.last().is_some_and(|&start| start < self.elements);
                (has_begun && each == 1).then_some(())?;
            }
            self.elements += run * each;
            (entries, repetition.1, definition.1) =
                (entries - run, repetition.1 - run, definition.1 - run);
        }
        Some(self.elements - before)
    }
}

/// Collects one page's levels of one kind.
#[cfg(feature = "ingest")]
#[derive(Default)]
pub(crate) struct RunWriter(Vec<(u8, usize)>);

#[cfg(feature = "ingest")]
impl RunWriter {
    pub(crate) fn push(&mut self, level: u8, count: usize) {
        match self.0.last_mut() {
            Some((last, sum)) if *last == level => *sum += count,
            _ => self.0.push((level, count)),
        }
    }

    pub(crate) fn entries(&self) -> usize {
        self.0.iter().map(|&(_, count)| count).sum()
    }

    /// The levels, run-length encoded.
    pub(crate) fn bytes(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        for &(level, count) in &self.0 {
            let mut header = count << 1;
            while header >= 0x80 {
                bytes.push(header as u8 | 0x80);
                header >>= 7;
            }
            bytes.extend([header as u8, level]);
        }
        bytes
    }
}
