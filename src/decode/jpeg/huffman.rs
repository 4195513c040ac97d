//! Reading a block's coefficients, or stepping over them, which is about twice as fast.

use std::hint::select_unpredictable;

use super::segments::{Codes, Tables};

/// Codes of up to this many bits take one look in a table.
const LOOK: u32 = 10;
const ENTRIES: usize = 1 << LOOK;
const LAST: usize = 63;
/// The end of a block advances this far: out of reach of any run, and modulo 64 to a free place.
const END_OF_BLOCK: usize = 129;
/// The most that the standard allows with 8-bit samples.
const MAX_VALUE_BITS: u32 = 11;
/// How many bytes must follow the coded bits: more than a block can take, and a word.
pub(super) const PADDING: usize = 256 + 8;

/// Where in a block each coefficient of the coded order stands.
const ZIGZAG: [u8; 64] = {
    let (mut order, mut at, mut count) = ([0; 64], 0, 0);
    while at < 15 * 8 {
        let (diagonal, along) = (at / 8, at % 8);
        if along <= diagonal && diagonal - along < 8 {
            let (row, column) = if diagonal % 2 == 1 {
                (along, diagonal - along)
            } else {
                (diagonal - along, along)
            };
            order[count] = row * 8 + column;
            count += 1;
        }
        at += 1;
    }
    order
};

/// Coefficients, row by row.
pub(super) type Block = [i32; 64];

/// A code and the value that follows it, or several in a row, packed to be read by one load.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Symbol(u32);

impl Symbol {
    /// Where a table has no entry.
    const NONE: Self = Self(0);

    fn new(code_bits: u32, symbol: u8, is_dc: bool) -> Option<Self> {
        let (advance, value_bits) = match (u32::from(symbol >> 4), u32::from(symbol & 15)) {
            (1.., _) if is_dc => return None,
            (_, value_bits) if value_bits > MAX_VALUE_BITS => return None,
            (..15, 0) => (END_OF_BLOCK as u32, 0),
            (run, value_bits) => (run + 1, value_bits),
        };
        Some(Self((code_bits + value_bits) | advance << 8 | ((1 << value_bits) - 1) << 16))
    }

    /// Its length, with the value.
    #[inline(always)]
    fn bits(self) -> u32 {
        self.0 & 0xff
    }

    /// How many places it moves along the block.
    #[inline(always)]
    fn advance(self) -> usize {
        self.0 as usize >> 8 & 0xff
    }

    /// A one for each bit of the value.
    #[inline(always)]
    fn mask(self) -> i32 {
        (self.0 >> 16) as i32
    }
}

type Lookup = [Symbol; ENTRIES];

struct Table<'a> {
    short: Lookup,
    codes: Codes<'a>,
    is_dc: bool,
    /// The first code that is too long for `short`, and its place among the symbols.
    first_long: (usize, usize),
}

impl<'a> Table<'a> {
    fn new(codes @ (counts, symbols): Codes<'a>, is_dc: bool) -> Option<Self> {
        let (mut short, mut entry, mut place) = ([Symbol::NONE; ENTRIES], 0, 0);
        for (len, &count) in (1..=LOOK).zip(counts) {
            for &symbol in &symbols[place..][..count.into()] {
                let span = 1 << (LOOK - len);
                short.get_mut(entry..entry + span)?.fill(Symbol::new(len, symbol, is_dc)?);
                (entry, place) = (entry + span, place + 1);
            }
        }
        Some(Self { short, codes, is_dc, first_long: (entry << 1, place) })
    }

    /// The symbol that `window` begins with, whose code is not a short one.
    #[inline(always)]
    fn long(&self, window: u64) -> Option<Symbol> {
        let ((counts, symbols), (mut first, mut place)) = (self.codes, self.first_long);
        let mut len = LOOK + 1;
        loop {
            let count = usize::from(*counts.get(len as usize - 1)?);
            let nth = ((window >> (64 - len)) as usize).wrapping_sub(first);
            if nth < count {
                return Symbol::new(len, symbols[place + nth], self.is_dc);
            }
            (first, place, len) = ((first + count) << 1, place + count, len + 1);
        }
    }

    /// For each look, up to three symbols of one block as one. Only the last value may lie beyond.
    fn leaps(&self) -> Lookup {
        let code_bits = self.short.map(|it| (it.bits() + it.mask().leading_zeros() - 32) as u8);
        let mut leaps = self.short;
        for _ in 0..2 {
            for (look, leap) in leaps.iter_mut().enumerate() {
                let next = (look << leap.bits()) % ENTRIES;
                let is_seen = leap.bits() + u32::from(code_bits[next]) <= LOOK;
                let joins = is_seen & (leap.advance() < END_OF_BLOCK);
                leap.0 += u32::from(joins) * (self.short[next].0 & 0xffff);
            }
        }
        leaps
    }
}

/// Reads coded bits.
#[derive(Clone, Copy)]
pub(super) struct Reader<'a> {
    /// All of them, and then [`PADDING`].
    all: &'a [u8],
    /// As many as a block can take, from byte `base`. Reading these needs no check of bounds.
    near: &'a [u8; PADDING],
    base: usize,
    next: u8,
    /// The next bits, from the top.
    window: u64,
    /// How many of them come before byte `next`.
    held: u32,
}

impl<'a> Reader<'a> {
    #[inline(always)]
    pub(super) fn new(all: &'a [u8], base: usize) -> Option<Self> {
        let near = all.get(base..)?.first_chunk()?;
        let mut reader = Self { all, near, base, next: 0, window: 0, held: 0 };
        reader.fill();
        Some(reader)
    }

    #[inline(always)]
    pub(super) fn bytes_read(self) -> usize {
        self.base + usize::from(self.next) - self.held as usize / 8
    }

    #[inline(always)]
    fn begin_block(&mut self) -> Option<()> {
        (self.base, self.next) = (self.base + usize::from(self.next), 0);
        self.near = self.all.get(self.base..)?.first_chunk()?;
        Some(())
    }

    /// Brings the window to 56 bits or more: two short symbols, and a look at the next.
    #[inline(always)]
    fn fill(&mut self) {
        let word = self.near[self.next.into()..].first_chunk().unwrap_or(&[0; 8]);
        self.window |= u64::from_be_bytes(*word) >> self.held;
        self.next = self.next.wrapping_add((self.held ^ 63) as u8 / 8);
        self.held |= 56;
    }

    /// The next look. It is taken before any filling, so that it need not wait for it.
    #[inline(always)]
    fn look(&mut self, then_fill: bool) -> usize {
        let look = (self.window >> (64 - LOOK)) as usize;
        if then_fill {
            self.fill();
        }
        look
    }

    /// Moves past a symbol, and returns its value.
    #[inline(always)]
    fn take(&mut self, symbol: Symbol) -> i32 {
        let value = self.window.rotate_left(symbol.0) as i32 & symbol.mask();
        self.window = self.window.wrapping_shl(symbol.0);
        self.held -= symbol.bits();
        // The lower half of the values stands for the negative ones.
        let negative = value - symbol.mask();
        select_unpredictable(value + negative < 0, negative, value)
    }

    /// Moves past one symbol of any length, and returns its advance and value.
    #[inline(always)]
    fn read(&mut self, table: &Table<'_>, look: usize) -> Option<(usize, i32)> {
        let symbol = table.short[look];
        if symbol != Symbol::NONE {
            return Some((symbol.advance(), self.take(symbol)));
        }
        rare();
        self.fill();
        let symbol = table.long(self.window)?;
        let value = self.take(symbol);
        self.fill();
        Some((symbol.advance(), value))
    }
}

/// Marks the branch that calls it as unlikely.
#[cold]
#[inline(always)]
fn rare() {}

/// One component's tables and its running mean.
pub(super) struct Component<'a> {
    dc: Table<'a>,
    ac: Table<'a>,
    leaps: Lookup,
    pub(super) steps: Block,
    pub(super) mean: i32,
}

impl<'a> Component<'a> {
    /// `will_skip` says whether enough blocks are stepped over to repay a table for that.
    pub(super) fn new(tables: &Tables<'a>, will_skip: bool) -> Option<Self> {
        let mut steps = [0; 64];
        for (&place, &step) in ZIGZAG.iter().zip(tables.steps) {
            steps[usize::from(place)] = step.into();
        }
        let (dc, ac) = (Table::new(tables.dc, true)?, Table::new(tables.ac, false)?);
        Some(Self { leaps: if will_skip { ac.leaps() } else { ac.short }, dc, ac, steps, mean: 0 })
    }

    /// Reads the mean, and then takes `step` until the block ends. `None` is damaged data.
    #[inline(always)]
    fn walk<'r>(
        &mut self,
        reader: &mut Reader<'r>,
        mut step: impl FnMut(&Self, &mut Reader<'r>, usize, usize) -> Option<usize>,
    ) -> Option<()> {
        reader.begin_block()?;
        let (look, mut place) = (reader.look(true), 0);
        self.mean = self.mean.wrapping_add(reader.read(&self.dc, look)?.1);
        while place < LAST {
            let look = reader.look(true);
            place = step(self, reader, look, place)?;
            if place >= LAST {
                break;
            }
            let look = reader.look(false);
            place = step(self, reader, look, place)?;
        }
        (place.wrapping_sub(LAST + 1) >= END_OF_BLOCK - (LAST + 1)).then_some(())
    }

    #[inline(always)]
    pub(super) fn read(&mut self, reader: &mut Reader<'_>, block: &mut Block) -> Option<()> {
        *block = [0; 64];
        self.walk(
            reader,
            #[inline(always)]
            |component, reader, look, place| {
                let (advance, value) = reader.read(&component.ac, look)?;
                block[usize::from(ZIGZAG[(place + advance) % 64]) % 64] = value;
                Some(place + advance)
            },
        )?;
        block[0] = self.mean;
        Some(())
    }

    #[inline(always)]
    pub(super) fn skip(&mut self, reader: &mut Reader<'_>) -> Option<()> {
        self.walk(
            reader,
            #[inline(always)]
            |component, reader, look, place| {
                let leap = component.leaps[look];
                // A full block has no end mark, so a leap could run on into the next.
                if leap == Symbol::NONE || place + leap.advance() % (END_OF_BLOCK - 1) > LAST {
                    rare();
                    return Some(place + reader.read(&component.ac, look)?.0);
                }
                reader.take(leap);
                Some(place + leap.advance())
            },
        )
    }
}
