//! Huffman decoding of a block's coefficients, and skipping of a block, which is about twice as
//! fast.

use std::hint::select_unpredictable;

use super::segments::{Codes, Tables};

/// Codes of up to this many bits are decoded by one table lookup.
const LOOKAHEAD_BITS: u32 = 10;
const ENTRIES: usize = 1 << LOOKAHEAD_BITS;
const LAST_COEFFICIENT: usize = 63;
/// The advance of the end-of-block code. It is more than any run can reach, and 1 modulo 64, so
/// that its zero value is written to a coefficient that is not yet set.
const END_OF_BLOCK: usize = 129;
/// The most that the standard allows with 8-bit samples.
const MAX_VALUE_BITS: u32 = 11;
/// How many bytes must follow the entropy-coded data: more than the longest block, plus one 64-bit
/// load.
pub(super) const PADDING: usize = 256 + 8;

/// Maps a coefficient's zigzag index to its row-major index.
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

/// A table entry: a code and the value bits after it, or several of those, packed for one load.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Symbol(u32);

impl Symbol {
    /// Marks a code that is too long for the lookup table.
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

    /// The length in bits of the code and its value.
    #[inline(always)]
    fn bits(self) -> u32 {
        self.0 & 0xff
    }

    /// How many coefficients it advances in the block.
    #[inline(always)]
    fn advance(self) -> usize {
        self.0 as usize >> 8 & 0xff
    }

    /// The mask of the value's bits.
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
    /// The first code that is too long for `short`, and its index among the symbols.
    first_long: (usize, usize),
}

impl<'a> Table<'a> {
    fn new(codes @ (counts, symbols): Codes<'a>, is_dc: bool) -> Option<Self> {
        let (mut short, mut entry, mut index) = ([Symbol::NONE; ENTRIES], 0, 0);
        for (len, &count) in (1..=LOOKAHEAD_BITS).zip(counts) {
            for &symbol in &symbols[index..][..count.into()] {
                let span = 1 << (LOOKAHEAD_BITS - len);
                short.get_mut(entry..entry + span)?.fill(Symbol::new(len, symbol, is_dc)?);
                (entry, index) = (entry + span, index + 1);
            }
        }
        Some(Self { short, codes, is_dc, first_long: (entry << 1, index) })
    }

    /// Decodes the code at the top of `window`, which is longer than [`LOOKAHEAD_BITS`] bits.
    #[inline(always)]
    fn long(&self, window: u64) -> Option<Symbol> {
        let ((counts, symbols), (mut first, mut index)) = (self.codes, self.first_long);
        let mut len = LOOKAHEAD_BITS + 1;
        loop {
            let count = usize::from(*counts.get(len as usize - 1)?);
            let nth = ((window >> (64 - len)) as usize).wrapping_sub(first);
            if nth < count {
                return Symbol::new(len, symbols[index + nth], self.is_dc);
            }
            (first, index, len) = ((first + count) << 1, index + count, len + 1);
        }
    }

    /// Builds the table for skipping blocks. Each entry joins up to three symbols of one block,
    /// whose bits must all be in the lookahead, except for the last symbol's value.
    fn build_skip_table(&self) -> Lookup {
        let code_bits = self.short.map(|it| (it.bits() + it.mask().leading_zeros() - 32) as u8);
        let mut skip_table = self.short;
        for _ in 0..2 {
            for (lookahead, joined) in skip_table.iter_mut().enumerate() {
                let next = (lookahead << joined.bits()) % ENTRIES;
                let is_in_lookahead = joined.bits() + u32::from(code_bits[next]) <= LOOKAHEAD_BITS;
                let joins = is_in_lookahead & (joined.advance() < END_OF_BLOCK);
                joined.0 += u32::from(joins) * (self.short[next].0 & 0xffff);
            }
        }
        skip_table
    }
}

/// Reads entropy-coded bits.
#[derive(Clone, Copy)]
pub(super) struct BitReader<'a> {
    /// The unstuffed data, followed by [`PADDING`].
    all: &'a [u8],
    /// Enough of `all` for one block, from byte `base`. Indexing it by a `u8` needs no bounds
    /// check.
    block_bytes: &'a [u8; PADDING],
    base: usize,
    next: u8,
    /// The bit buffer, with the next bit at the top.
    window: u64,
    /// How many bits of `window` come from before byte `next`.
    bit_count: u32,
}

impl<'a> BitReader<'a> {
    #[inline(always)]
    pub(super) fn new(all: &'a [u8], base: usize) -> Option<Self> {
        let block_bytes = all.get(base..)?.first_chunk()?;
        let mut reader = Self { all, block_bytes, base, next: 0, window: 0, bit_count: 0 };
        reader.fill();
        Some(reader)
    }

    #[inline(always)]
    pub(super) fn bytes_read(self) -> usize {
        self.base + usize::from(self.next) - self.bit_count as usize / 8
    }

    #[inline(always)]
    fn begin_block(&mut self) -> Option<()> {
        (self.base, self.next) = (self.base + usize::from(self.next), 0);
        self.block_bytes = self.all.get(self.base..)?.first_chunk()?;
        Some(())
    }

    /// Refills the window to 56 bits or more: enough for two short symbols and a peek at the next.
    #[inline(always)]
    fn fill(&mut self) {
        let word = self.block_bytes[self.next.into()..].first_chunk().unwrap_or(&[0; 8]);
        self.window |= u64::from_be_bytes(*word) >> self.bit_count;
        self.next = self.next.wrapping_add((self.bit_count ^ 63) as u8 / 8);
        self.bit_count |= 56;
    }

    /// The next [`LOOKAHEAD_BITS`] bits. They are taken before the refill, so that the lookup need not wait
    /// for it.
    #[inline(always)]
    fn peek(&mut self, then_fill: bool) -> usize {
        let lookahead = (self.window >> (64 - LOOKAHEAD_BITS)) as usize;
        if then_fill {
            self.fill();
        }
        lookahead
    }

    /// Consumes a symbol, and returns its sign-extended value.
    #[inline(always)]
    fn consume(&mut self, symbol: Symbol) -> i32 {
        let value = self.window.rotate_left(symbol.0) as i32 & symbol.mask();
        self.window = self.window.wrapping_shl(symbol.0);
        self.bit_count -= symbol.bits();
        // The lower half of the values stands for the negative ones.
        let negative = value - symbol.mask();
        select_unpredictable(value + negative < 0, negative, value)
    }

    /// Consumes one symbol of any length, and returns its advance and value.
    #[inline(always)]
    fn read(&mut self, table: &Table<'_>, lookahead: usize) -> Option<(usize, i32)> {
        let symbol = table.short[lookahead];
        if symbol != Symbol::NONE {
            return Some((symbol.advance(), self.consume(symbol)));
        }
        cold_path();
        self.fill();
        let symbol = table.long(self.window)?;
        let value = self.consume(symbol);
        self.fill();
        Some((symbol.advance(), value))
    }
}

/// Marks the branch that calls it as unlikely.
#[cold]
#[inline(always)]
fn cold_path() {}

/// One component's Huffman tables, quantisation table and DC predictor.
pub(super) struct Component<'a> {
    dc: Table<'a>,
    ac: Table<'a>,
    skip_table: Lookup,
    pub(super) quant_table: Block,
    pub(super) dc_predictor: i32,
}

impl<'a> Component<'a> {
    /// `will_skip` says whether enough blocks are skipped to be worth building the skip table.
    pub(super) fn new(tables: &Tables<'a>, will_skip: bool) -> Option<Self> {
        let mut quant_table = [0; 64];
        for (&index, &quantiser) in ZIGZAG.iter().zip(tables.quant_table) {
            quant_table[usize::from(index)] = quantiser.into();
        }
        let (dc, ac) = (Table::new(tables.dc, true)?, Table::new(tables.ac, false)?);
        Some(Self {
            skip_table: if will_skip { ac.build_skip_table() } else { ac.short },
            dc,
            ac,
            quant_table,
            dc_predictor: 0,
        })
    }

    /// Updates the DC predictor, and then calls `step` on the AC symbols until the block ends.
    /// `None` means damaged data.
    #[inline(always)]
    fn scan_block<'r>(
        &mut self,
        reader: &mut BitReader<'r>,
        mut step: impl FnMut(&Self, &mut BitReader<'r>, usize, usize) -> Option<usize>,
    ) -> Option<()> {
        reader.begin_block()?;
        let (lookahead, mut index) = (reader.peek(true), 0);
        self.dc_predictor = self.dc_predictor.wrapping_add(reader.read(&self.dc, lookahead)?.1);
        while index < LAST_COEFFICIENT {
            let lookahead = reader.peek(true);
            index = step(self, reader, lookahead, index)?;
            if index >= LAST_COEFFICIENT {
                break;
            }
            let lookahead = reader.peek(false);
            index = step(self, reader, lookahead, index)?;
        }
        (index.wrapping_sub(LAST_COEFFICIENT + 1) >= END_OF_BLOCK - (LAST_COEFFICIENT + 1))
            .then_some(())
    }

    #[inline(always)]
    pub(super) fn read(&mut self, reader: &mut BitReader<'_>, block: &mut Block) -> Option<()> {
        *block = [0; 64];
        self.scan_block(
            reader,
            #[inline(always)]
            |component, reader, lookahead, index| {
                let (advance, value) = reader.read(&component.ac, lookahead)?;
                block[usize::from(ZIGZAG[(index + advance) % 64]) % 64] = value;
                Some(index + advance)
            },
        )?;
        block[0] = self.dc_predictor;
        Some(())
    }

    #[inline(always)]
    pub(super) fn skip(&mut self, reader: &mut BitReader<'_>) -> Option<()> {
        self.scan_block(
            reader,
            #[inline(always)]
            |component, reader, lookahead, index| {
                let joined = component.skip_table[lookahead];
                // A full block has no end-of-block code, so a joined entry could run into the next
                // block.
                if joined == Symbol::NONE
                    || index + joined.advance() % (END_OF_BLOCK - 1) > LAST_COEFFICIENT
                {
                    cold_path();
                    return Some(index + reader.read(&component.ac, lookahead)?.0);
                }
                reader.consume(joined);
                Some(index + joined.advance())
            },
        )
    }
}
