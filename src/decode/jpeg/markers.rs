//! A JPEG's marker segments, read as leniently as libjpeg reads them.

pub(super) const SOF0: u8 = 0xc0;
pub(super) const SOF1: u8 = 0xc1;
const SOF2: u8 = 0xc2;
const SOF3: u8 = 0xc3;
pub(super) const DHT: u8 = 0xc4;
const SOF9: u8 = 0xc9;
const SOF10: u8 = 0xca;
const SOF11: u8 = 0xcb;
const RST0: u8 = 0xd0;
const RST7: u8 = 0xd7;
pub(super) const SOI: u8 = 0xd8;
pub(super) const EOI: u8 = 0xd9;
pub(super) const SOS: u8 = 0xda;
pub(super) const DQT: u8 = 0xdb;
pub(super) const DRI: u8 = 0xdd;
/// A marker for private use, which has no length.
const TEM: u8 = 0x01;

pub(super) struct Segment<'a> {
    pub(super) marker: u8,
    pub(super) body: &'a [u8],
    /// The entropy-coded data that follows a scan's header, with its restart markers.
    pub(super) coded: &'a [u8],
}

/// Where the first marker is whose code is `wanted`. The length of `bytes` if there is none.
fn find(bytes: &[u8], wanted: impl Fn(u8) -> bool) -> usize {
    bytes.windows(2).position(|pair| pair[0] == 0xff && wanted(pair[1])).unwrap_or(bytes.len())
}

/// The segments up to and including the end marker, or up to one that is cut short.
///
/// Whatever lies between segments is skipped, and a length of 0 or 1 means an empty segment.
pub(super) fn segments(file: &[u8]) -> impl Iterator<Item = Segment<'_>> {
    let split = |bytes| find(bytes, |code| !matches!(code, 0 | TEM | RST0..=RST7 | 0xff));
    let mut rest = file.get(2..).unwrap_or_default();
    rest = &rest[split(rest)..];
    std::iter::from_fn(move || match *std::mem::take(&mut rest) {
        [_, EOI, ..] => Some(Segment { marker: EOI, body: &[], coded: &[] }),
        [_, marker, high, low, ref after @ ..] => {
            let len = u16::from_be_bytes([high, low]).saturating_sub(2);
            let (body, after) = after.split_at_checked(len.into())?;
            let between;
            (between, rest) = after.split_at(split(after));
            Some(Segment { marker, body, coded: if marker == SOS { between } else { &[] } })
        }
        _ => None,
    })
}

/// Whether an arithmetic-coded file lacks its end marker. That code reads on past its data, so
/// nothing else shows a cut.
pub(super) fn is_cut_arithmetic(file: &[u8]) -> bool {
    let mut markers = segments(file).map(|it| it.marker);
    let frame = markers.find(|it| matches!(it, SOF0..=SOF3 | SOF9..=SOF11));
    matches!(frame, Some(SOF9..)) && markers.last() != Some(EOI)
}

/// Appends a segment whose body is no longer than one that was read.
pub(super) fn write(file: &mut Vec<u8>, marker: u8, body: &[u8]) {
    file.extend([0xff, marker]);
    file.extend((body.len() as u16 + 2).to_be_bytes());
    file.extend(body);
}

/// A copy without the oddities that libjpeg ignores and the library does not. `None` if it has none.
///
/// Nothing is made up, so a file that is cut short stays so.
pub(super) fn normalised(file: &[u8]) -> Option<Vec<u8>> {
    let (mut copy, mut is_progressive, mut ids) = (vec![0xff, SOI], false, Vec::new());
    copy.try_reserve(file.len()).ok()?;
    for Segment { marker, body, coded } in segments(file) {
        let mut body = body.to_vec();
        match (marker, &mut body[..]) {
            (EOI, _) => {
                copy.extend([0xff, EOI]);
                break;
            }
            (DHT, tables) => body = without_impossible_codes(tables)?,
            (SOF0..=SOF3 | SOF9..=SOF11, [_, _, _, _, _, _, components @ ..]) => {
                is_progressive = matches!(marker, SOF2 | SOF10);
                ids = components.iter().step_by(3).take(4).copied().collect();
                if has_repeats(&ids) {
                    components.iter_mut().step_by(3).zip(1..=4).for_each(|(id, new)| *id = new);
                }
            }
            (SOS, [_, components @ .., first_coefficient, _, approximation]) => {
                // A progressive scan may name any table where it uses none.
                let used_tables = match (is_progressive, *first_coefficient, *approximation >> 4) {
                    (false, ..) => 0xff,
                    (true, 0, 0) => 0xf0,
                    (true, 0, _) => 0,
                    (true, ..) => 0x0f,
                };
                for (place, [id, tables]) in components.as_chunks_mut().0.iter_mut().enumerate() {
                    *tables &= used_tables;
                    if has_repeats(&ids) {
                        *id = 1 + (place..ids.len()).find(|&it| ids[it] == *id)? as u8;
                    }
                }
            }
            _ => {}
        }
        write(&mut copy, marker, &body);
        copy_restart_intervals(coded, &mut copy);
    }
    (copy != file).then_some(copy)
}

/// Whether components share an id. libjpeg then tells them apart by their places in a scan.
pub(super) fn has_repeats(ids: &[u8]) -> bool {
    (1..ids.len()).any(|at| ids[..at].contains(&ids[at]))
}

/// Empties each Huffman table that has more codes than their lengths allow. Only its use is an error.
fn without_impossible_codes(mut tables: &[u8]) -> Option<Vec<u8>> {
    let mut body = Vec::new();
    while let Some((&id, rest)) = tables.split_first() {
        let counts = rest.first_chunk::<16>()?.map(usize::from);
        let table;
        (table, tables) = rest.split_at_checked(16 + counts.iter().sum::<usize>())?;
        let is_possible = counts.iter().fold(0, |used, count| 2 * used + count) <= 1 << 16;
        body.push(id);
        body.extend(if is_possible { table } else { &[0; 16] });
    }
    Some(body)
}

/// Leaves out each interval whose marker repeats one of the last two, as libjpeg does.
fn copy_restart_intervals(mut coded: &[u8], to: &mut Vec<u8>) {
    let mut expected = RST0;
    while !coded.is_empty() {
        let interval;
        (interval, coded) =
            coded.split_at(1 + find(&coded[1..], |code| matches!(code, RST0..=RST7)));
        if let [0xff, code @ RST0..=RST7, ..] = *interval {
            if matches!(expected.wrapping_sub(code) % 8, 1 | 2) {
                continue;
            }
            expected = RST0 + (expected + 1) % 8;
        }
        to.extend(interval);
    }
}
