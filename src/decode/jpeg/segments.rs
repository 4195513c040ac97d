//! The tables and the entropy-coded data of a JPEG that has one scan.

use std::ops::Range;

use super::markers::{DHT, DQT, DRI, EOI, SOF0, SOF1, SOS};

const RESTARTS: Range<u8> = 0xd0..0xd8;
/// Bytes that are searched for a marker at once.
const SEARCH: usize = 32;

/// A Huffman table as the file has it: the number of codes of each length, then their symbols.
pub(super) type Codes<'a> = (&'a [u8; 16], &'a [u8]);

/// The quantisation and Huffman tables of one component.
pub(super) struct Tables<'a> {
    /// In zigzag order.
    pub(super) quant_table: &'a [u8; 64],
    pub(super) dc: Codes<'a>,
    pub(super) ac: Codes<'a>,
}

pub(super) struct Scan<'a> {
    pub(super) components: Vec<Tables<'a>>,
    /// How many MCUs lie between restart markers; 0 if there are none.
    pub(super) restart_interval: usize,
    coded: &'a [u8],
}

impl<'a> Scan<'a> {
    /// `None` unless the file is sequential, Huffman-coded and 8-bit, with only the usual markers.
    pub(super) fn find(file: &'a [u8]) -> Option<Self> {
        let (mut quant_tables, mut codes) = ([None; 4], [[None; 4]; 2]);
        let (mut frame, mut restart_interval, mut rest) = (&[][..], 0, file.get(2..)?);
        loop {
            let &[0xff, marker, high, low, ..] = rest else { return None };
            let (segment, after) =
                rest[2..].split_at_checked(u16::from_be_bytes([high, low]).into())?;
            let mut body = segment.get(2..)?;
            match (marker, body) {
                (SOF0 | SOF1, [8, _, _, _, _, count, components @ ..])
                    if components.len() == 3 * usize::from(*count) =>
                {
                    frame = components.as_chunks().0
                }
                (DHT, _) => {
                    while let Some((&id, table)) = body.split_first() {
                        let (counts, symbols) = table.split_first_chunk()?;
                        let total = counts.iter().map(|&count| usize::from(count)).sum();
                        let class = codes.get_mut(usize::from(id >> 4))?;
                        *class.get_mut(usize::from(id & 15))? =
                            Some((counts, symbols.get(..total)?));
                        body = &symbols[total..];
                    }
                }
                (DQT, _) => {
                    while let Some((&id, table)) = body.split_first() {
                        *quant_tables.get_mut(usize::from(id))? = Some(table.first_chunk()?);
                        body = &table[64..];
                    }
                }
                (DRI, &[high, low]) => restart_interval = u16::from_be_bytes([high, low]).into(),
                (SOS, [count, selectors @ .., 0, 63, 0])
                    if usize::from(*count) == frame.len() && selectors.len() == 2 * frame.len() =>
                {
                    let tables =
                        |(&[id, _, table_id], &[selected_id, ids]): (&[u8; 3], &[u8; 2])| {
                            (id == selected_id).then_some(Tables {
                                quant_table: (*quant_tables.get(usize::from(table_id))?)?,
                                dc: (*codes[0].get(usize::from(ids >> 4))?)?,
                                ac: (*codes[1].get(usize::from(ids & 15))?)?,
                            })
                        };
                    let components = frame.iter().zip(selectors.as_chunks().0).map(tables);
                    let components = components.collect::<Option<_>>()?;
                    return Some(Self { components, restart_interval, coded: after });
                }
                (0xe0..=0xef | 0xfe, _) => {}
                _ => return None,
            }
            rest = after;
        }
    }

    /// Copies the entropy-coded data without byte stuffing, and returns where each restart interval
    /// ends.
    ///
    /// It reads up to the end-of-image marker, so that a truncated file is refused whatever the
    /// crop.
    #[inline(always)]
    pub(super) fn unstuff(&self, bits: &mut Vec<u8>) -> Option<Vec<usize>> {
        let (mut rest, mut ends) = (self.coded, Vec::new());
        bits.clear();
        loop {
            let is_plain =
                |chunk: &&[u8; SEARCH]| chunk.iter().fold(0, |most, &b| b.max(most)) < 0xff;
            let from = rest.as_chunks().0.iter().take_while(is_plain).count() * SEARCH;
            let marker = from + rest[from..].iter().position(|&byte| byte == 0xff)?;
            bits.extend(&rest[..marker]);
            match *rest.get(marker + 1)? {
                0 => bits.push(0xff),
                EOI => break,
                next if Some(next) == RESTARTS.clone().nth(ends.len() % RESTARTS.len()) => {
                    ends.push(bits.len());
                }
                _ => return None,
            }
            rest = &rest[marker + 2..];
        }
        ends.push(bits.len());
        Some(ends)
    }
}
