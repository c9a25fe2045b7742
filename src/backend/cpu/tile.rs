//! The tile routine: two tiles of weights times any number of input rows.
//!
//! A block of weights is unpacked into registers once, and stays there while the rows stream past
//! and their sums wait in the first-level cache. So one row and a hundred take the same path, in
//! the same order of operations, and get the same bits.

use std::mem::discriminant;

use super::input::Inputs;
use super::multiply::{Coded, Float, Multiply, Pattern, Sums};
use super::routes::Group;
use super::simd::{Simd, prefetch};
use super::unpack::{Block, code_bits};
use crate::quant::{Coding, Format, Levels, Scales, TILE_ROWS};

/// The most rows in one pass. Their sums take half of a small first-level cache.
pub const MAX_ROWS: usize = 128;
/// How far ahead of its use each tile is fetched, in bytes.
const LOOKAHEAD: usize = 4096;

pub struct Product<'a> {
    pub format: Format,
    pub tiles: [&'a [u8]; 2],
    /// The tiles that this thread is likely to take next.
    pub next: [&'a [u8]; 2],
    pub inputs: &'a Inputs,
    pub group: &'a Group,
}

/// Adds a product to the sums, which have an entry for each row of its group.
pub type Routine<S> = fn(S, &Product, &mut [Sums]);

/// The routine is compiled for each of these patterns of block, which makes its every shift and
/// address a constant. Another pattern needs only a line here.
pub fn routine<S: Simd>(_: S, format: Format) -> Option<Routine<S>> {
    const LINEAR: Levels = Levels::Linear { zero: 0 };
    const TABLE5: Levels = Levels::Table([15; 16]);
    const TABLE8: Levels = Levels::Table([127; 16]);
    let Format::Coded(coding) = format else { return Some(walk::<S, Float>) };
    let fits = |pattern: Coding| {
        discriminant(&coding.levels) == discriminant(&pattern.levels)
            && code_bits(&coding) == code_bits(&pattern)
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
                return Some(walk::<S, Coded<Row>>);
            }
        })*};
    }
    // Bits, levels, columns in a group, scales, and whether there are offsets.
    patterns! {
        2 LINEAR 16 TwoLevel true;
        3 LINEAR 16 TwoLevel false;
        4 LINEAR 32 Half     false;
        4 LINEAR 32 Half     true;
        4 LINEAR 32 TwoLevel true;
        4 TABLE8 32 Half     false;
        4 TABLE5 32 Exponent false;
        4 TABLE8 32 TwoLevel false;
        5 LINEAR 32 Half     false;
        5 LINEAR 32 Half     true;
        5 LINEAR 32 TwoLevel true;
        6 LINEAR 16 TwoLevel false;
        8 LINEAR 32 Half     false;
    }
    None
}

/// Multiplies the tiles' blocks, from left to right.
fn walk<S: Simd, M: Multiply>(simd: S, product: &Product, sums: &mut [Sums]) {
    let inputs = product.inputs.group::<M::Input>(product.group).chunks_exact(sums.len());
    simd.enable(
        #[inline(always)]
        move || {
            let multiply = M::new(product.format);
            let format = multiply.format();
            let (header_bytes, block_bytes) = (format.header_bytes(), format.block_bytes());
            let (tile_bytes, [top, bottom]) = (product.tiles[0].len(), product.tiles);
            let tiles = [top, &bottom[..tile_bytes]];
            let mut ahead = Lookahead::new(product);
            let (mut headers, mut at) = ([&[][..]; 2], 0);
            for (index, inputs) in inputs.enumerate() {
                if index % format.strip_blocks() == 0 {
                    headers = [&tiles[0][at..at + header_bytes], &tiles[1][at..at + header_bytes]];
                    ahead.fetch(at, header_bytes);
                    at += header_bytes;
                }
                let blocks = [&tiles[0][at..at + block_bytes], &tiles[1][at..at + block_bytes]];
                ahead.fetch(at, block_bytes);
                at += block_bytes;
                for first in (0..2 * TILE_ROWS).step_by(S::VECTORS * S::LANES) {
                    let block = |output: usize| {
                        let (tile, row) = (output / TILE_ROWS % 2, output % TILE_ROWS);
                        Block { header: headers[tile], bytes: blocks[tile], row }
                    };
                    multiply.add(
                        simd,
                        [block(first), block(first + S::LANES)],
                        inputs,
                        sums,
                        first,
                    );
                }
            }
        },
    );
}

/// Fetches weights shortly before they are needed, running on into the next tiles.
struct Lookahead {
    /// What to fetch while the start of each tile is read.
    origins: [*const u8; 2],
    /// From this place in the tiles on, `next_origins` apply.
    turn: usize,
    next_origins: [*const u8; 2],
}

impl Lookahead {
    #[inline(always)]
    fn new(product: &Product) -> Self {
        let distance = LOOKAHEAD.min(product.tiles[0].len());
        let turn = product.tiles[0].len() - distance;
        Self {
            origins: product.tiles.map(|tile| tile.as_ptr().wrapping_add(distance)),
            turn,
            next_origins: product.next.map(|tile| tile.as_ptr().wrapping_sub(turn)),
        }
    }

    #[inline(always)]
    fn fetch(&mut self, at: usize, bytes: usize) {
        if at >= self.turn {
            self.origins = self.next_origins;
        }
        for line in 0..bytes.div_ceil(64) {
            for origin in self.origins {
                prefetch(origin.wrapping_add(at + 64 * line));
            }
        }
    }
}
