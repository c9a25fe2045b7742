//! The tile routine: two tiles of weights times any number of input rows.
//!
//! A block of weights is unpacked into registers once, and stays there while the rows stream past
//! and their sums wait in the first-level cache. So one row and a hundred take the same path, in
//! the same order of operations, and get the same bits.

use std::mem::discriminant;

use super::buffer::LINE_BYTES;
use super::input::Inputs;
use super::multiply::{Coded, Float, Multiply, Pattern, Sums};
use super::routes::Group;
use super::simd::{Simd, prefetch};
use super::unpack::{Block, Header, code_bits};
use crate::quant::{Coding, Format, Levels, Scales, TILE_ROWS};

/// The most rows in one pass. Their sums take half of a small first-level cache.
pub const MAX_ROWS: usize = 128;
/// How far ahead of its use each tile is fetched, in bytes: for one row, and for several.
const LOOKAHEAD: [usize; 2] = [3840, 6656];

pub struct Product<'a> {
    pub format: Format,
    /// Two runs of as many tiles, which are taken in pairs.
    pub tiles: [&'a [u8]; 2],
    /// Where this thread is likely to go on.
    pub next: [*const u8; 2],
    pub inputs: &'a Inputs,
    pub group: &'a Group,
}

/// Adds a product to the sums, which have an entry for each pair of tiles and row of its group.
pub type Routine<S> = fn(S, &Product, &mut [Sums]);

/// The routine is compiled for each of these patterns of block, which makes its every shift and
/// address a constant. Another pattern needs only a line here.
pub fn routine<S: Simd>(_: S, format: Format) -> Option<Routine<S>> {
    const LINEAR: Levels = Levels::Linear { zero: 0 };
    const CENTRE: Levels = Levels::Linear { zero: 128 };
    const TABLE5: Levels = Levels::Table([15; 16]);
    const TABLE8: Levels = Levels::Table([127; 16]);
    let coding = match format {
        Format::F32 => return Some(multiply::<S, Float<23>>),
        Format::F16 => return Some(multiply::<S, Float<10>>),
        Format::Bf16 => return Some(multiply::<S, Float<7>>),
        Format::Coded(coding) => coding,
    };
    let fits = |pattern: Coding| {
        discriminant(&coding.levels) == discriminant(&pattern.levels)
            && code_bits(&coding) == code_bits(&pattern)
            && (!coding.offsets || coding.levels == pattern.levels)
            && Coding { levels: pattern.levels, ..coding } == pattern
    };
    macro_rules! patterns {
        ($($bits:literal $levels:ident $group:literal $scales:ident $offsets:literal;)*) => {$({
            struct Row;
            impl Pattern for Row {
                const CODING: Coding = Coding {
                    bits: $bits,
                    levels: $levels,
                    group: $group,
                    scales: Scales::$scales,
                    offsets: $offsets,
                };
            }
            if fits(Row::CODING) {
                return Some(multiply::<S, Coded<Row>>);
            }
        })*};
    }
    // Bits, levels, columns in a group, scales, and whether there are offsets. With
    // offsets the zero of the levels must match too.
    patterns! {
        2 LINEAR 16 TwoLevel true;
        3 LINEAR 16 TwoLevel false;
        4 LINEAR 32 Half     false;
        4 LINEAR 32 Half     true;
        4 LINEAR 32 TwoLevel false;
        4 LINEAR 32 TwoLevel true;
        4 TABLE8 32 Half     false;
        4 TABLE5 32 Exponent false;
        4 TABLE8 32 TwoLevel false;
        5 LINEAR 32 Half     false;
        5 LINEAR 32 Half     true;
        5 LINEAR 32 TwoLevel false;
        5 LINEAR 32 TwoLevel true;
        6 LINEAR 16 TwoLevel false;
        8 CENTRE 16 TwoLevel true;
        8 LINEAR 32 Half     false;
    }
    None
}

fn multiply<S: Simd, M: Multiply>(simd: S, product: &Product, sums: &mut [Sums]) {
    let rows = product.group.routes.len();
    if const { !S::PAIRS } && rows == 1 {
        // Compiled apart, one row's sums stay in registers and no block is unpacked before its use.
        simd.enable(
            #[inline(always)]
            || {
                let mut walk = Walk::<M>::new(product);
                for sums in sums {
                    let mut held = [*sums];
                    walk.add_pair::<S, true>(simd, &mut held);
                    [*sums] = held;
                }
            },
        );
    } else {
        simd.enable(
            #[inline(always)]
            || {
                let mut walk = Walk::<M>::new(product);
                for sums in sums.chunks_exact_mut(rows) {
                    walk.add_pair::<S, false>(simd, sums);
                }
            },
        );
    }
}

/// A block of each tile, after their strips' headers.
type Blocks<'a> = (&'a [Header; 2], [&'a [u8]; 2]);

/// Goes through a product's tiles, block by block.
struct Walk<'a, M: Multiply> {
    multiply: M,
    inputs: &'a [M::Input],
    /// What is left of them.
    tiles: [&'a [u8]; 2],
    ahead: Lookahead,
}

impl<'a, M: Multiply> Walk<'a, M> {
    #[inline(always)]
    fn new(product: &Product<'a>) -> Self {
        let [top, bottom] = product.tiles;
        Self {
            multiply: M::new(product.format),
            inputs: product.inputs.group(product.group),
            tiles: [top, &bottom[..top.len()]],
            ahead: Lookahead::new(product),
        }
    }

    /// Multiplies the next pair of tiles.
    #[inline(always)]
    fn add_pair<S: Simd, const UNROLLED: bool>(&mut self, simd: S, sums: &mut [Sums]) {
        let (format, mut inputs) = (M::FORMAT, self.inputs);
        let mut headers = [Header::default(); 2];
        while !inputs.is_empty() {
            if const { M::FORMAT.header_bytes() > 0 } {
                let [top, bottom] = self.take(format.header_bytes());
                headers[0].read(simd, format, top);
                headers[1].read(simd, format, bottom);
            }
            for _ in 0..format.strip_blocks() {
                let blocks = (&headers, self.take(format.block_bytes()));
                let inputs = inputs.split_off(..sums.len()).expect("a tile is whole strips");
                if const { UNROLLED && S::VECTORS * S::LANES == 8 } {
                    // The compiler would not unroll this, and so would check bounds in each turn.
                    self.add_outputs(simd, blocks, inputs, sums, 0);
                    self.add_outputs(simd, blocks, inputs, sums, 8);
                    self.add_outputs(simd, blocks, inputs, sums, 16);
                    self.add_outputs(simd, blocks, inputs, sums, 24);
                } else {
                    for first in (0..2 * TILE_ROWS).step_by(S::VECTORS * S::LANES) {
                        self.add_outputs(simd, blocks, inputs, sums, first);
                    }
                }
            }
        }
    }

    /// Adds to as many outputs, from `first` on, as the registers hold weights for.
    #[inline(always)]
    fn add_outputs<S: Simd>(
        &self,
        simd: S,
        blocks: Blocks,
        inputs: &[M::Input],
        sums: &mut [Sums],
        first: usize,
    ) {
        let blocks = [Self::block::<S>(blocks, first), Self::block::<S>(blocks, first + S::LANES)];
        self.multiply.add(simd, blocks, inputs, sums, first);
    }

    /// The vector that starts at an output. Its bounds are spelled out, so that they need no checks.
    #[inline(always)]
    fn block<'b, S: Simd>((headers, blocks): Blocks<'b>, output: usize) -> Block<'b> {
        let (tile, row) = (output / TILE_ROWS % 2, output % TILE_ROWS / S::LANES * S::LANES);
        Block { header: &headers[tile], bytes: &blocks[tile][..M::FORMAT.block_bytes()], row }
    }

    #[inline(always)]
    fn take(&mut self, bytes: usize) -> [&'a [u8]; 2] {
        self.ahead.fetch(bytes);
        let (top, bottom) = (self.tiles[0].split_at(bytes), self.tiles[1].split_at(bytes));
        self.tiles = [top.1, bottom.1];
        [top.0, bottom.0]
    }
}

/// Fetches weights shortly before they are needed, running on into the next tiles.
struct Lookahead {
    /// What to fetch while the start of each tile is read.
    origins: [*const u8; 2],
    /// The place in the tiles that is being read.
    at: usize,
    /// From this place in the tiles on, `next_origins` apply.
    turn: usize,
    next_origins: [*const u8; 2],
}

impl Lookahead {
    #[inline(always)]
    fn new(product: &Product) -> Self {
        let several = product.group.routes.len() > 1;
        let distance = LOOKAHEAD[usize::from(several)].min(product.tiles[0].len());
        let turn = product.tiles[0].len() - distance;
        Self {
            origins: product.tiles.map(|tile| tile.as_ptr().wrapping_add(distance)),
            at: 0,
            turn,
            next_origins: product.next.map(|tile| tile.wrapping_sub(turn)),
        }
    }

    #[inline(always)]
    fn fetch(&mut self, bytes: usize) {
        if self.at >= self.turn {
            self.origins = self.next_origins;
        }
        for line in 0..bytes.div_ceil(LINE_BYTES) {
            for origin in self.origins {
                prefetch(origin.wrapping_add(self.at + line * LINE_BYTES));
            }
        }
        self.at += bytes;
    }
}
