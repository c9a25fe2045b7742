//! The tile routine: two tiles of weights times any number of input rows.
//!
//! A block of weights is unpacked into registers once, and stays there while the rows stream past
//! and their sums wait in the first-level cache. So one row and a hundred take the same path, in
//! the same order of operations, and get the same bits.

// The indices select registers: these loops must unroll, and read best as they would in assembly.
#![allow(clippy::needless_range_loop)]

use std::slice;

use super::input::{Floats, Inputs, Quantised};
use super::routes::Group;
use super::simd::{Simd, prefetch};
use super::unpack::{Block, code_bits, zero_code};
use crate::quant::{BLOCK_COLUMNS, Coding, Format, Levels, SLICES, Scales, TILE_ROWS};

/// The most rows in one pass. Their sums take half of a small first-level cache.
pub const MAX_ROWS: usize = 128;
/// Rows whose dot products are interleaved, to cover the latency of each.
const INTERLEAVED: usize = 4;
/// Columns of float weights that are in registers at a time.
const FLOAT_COLUMNS: usize = 8;
/// How far ahead of its use each tile is fetched, in bytes.
const LOOKAHEAD: usize = 2048;

/// One row's outputs from each tile.
#[derive(Clone, Copy)]
#[repr(align(64))]
pub struct Sums(pub [[f32; TILE_ROWS]; 2]);

impl Sums {
    #[inline(always)]
    fn from(&mut self, output: usize) -> &mut [f32] {
        &mut self.0.as_flattened_mut()[output..]
    }
}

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

/// The routine is compiled for each of these shapes of block, which makes its every shift and
/// address a constant. Any other shape needs only a line here.
pub fn routine<S: Simd>(_: S, format: Format) -> Option<Routine<S>> {
    let Format::Coded(coding) = format else { return Some(walk::<S, FloatStep>) };
    macro_rules! shapes {
        ($(($bits:literal, $table:literal, $groups:literal, $scales:ident, $offsets:literal)),*) => {
            match (
                coding.bits,
                matches!(coding.levels, Levels::Table(_)),
                BLOCK_COLUMNS / coding.group,
                coding.scales,
                coding.offsets,
            ) {
                $(($bits, $table, $groups, Scales::$scales, $offsets) => Some(
                    walk::<S, CodedStep<$bits, $table, $groups, { Scales::$scales as u8 }, $offsets>>,
                ),)*
                _ => None,
            }
        };
    }
    shapes! {
        (2, false, 2, TwoLevel, true),
        (3, false, 2, TwoLevel, false),
        (4, false, 1, Half, false),
        (4, false, 1, Half, true),
        (4, false, 1, TwoLevel, true),
        (4, true, 1, Half, false),
        (4, true, 1, Exponent, false),
        (4, true, 1, TwoLevel, false),
        (5, false, 1, Half, false),
        (5, false, 1, Half, true),
        (5, false, 1, TwoLevel, true),
        (6, false, 2, TwoLevel, false),
        (8, false, 1, Half, false)
    }
}

/// Takes a step over the tiles' blocks, from left to right.
fn walk<S: Simd, B: BlockStep>(simd: S, product: &Product, sums: &mut [Sums]) {
    let inputs = product.inputs.group::<B::Input>(product.group).chunks_exact(sums.len());
    simd.enable(
        #[inline(always)]
        move || {
            let step = B::new(product.format);
            let format = step.format();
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
                    step.add(simd, [block(first), block(first + S::LANES)], inputs, sums, first);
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

/// Multiplies one block of columns.
trait BlockStep {
    type Input: bytemuck::Pod;

    fn new(format: Format) -> Self;
    fn format(&self) -> Format;
    /// Adds to the outputs from `first` on, for the first [`Simd::VECTORS`] of `blocks`.
    fn add<S: Simd>(
        &self,
        simd: S,
        blocks: [Block; 2],
        inputs: &[Self::Input],
        sums: &mut [Sums],
        first: usize,
    );
}

struct CodedStep<
    const BITS: usize,
    const TABLE: bool,
    const GROUPS: usize,
    const SCALES: u8,
    const OFFSETS: bool,
>(Coding);

/// One vector's rows of a coded block, in registers.
#[derive(Clone, Copy)]
struct Unpacked<S: Simd> {
    codes: [S::Words; SLICES],
    scales: [S::Floats; 2],
    offsets: [S::Floats; 2],
}

impl<
    const BITS: usize,
    const TABLE: bool,
    const GROUPS: usize,
    const SCALES: u8,
    const OFFSETS: bool,
> BlockStep for CodedStep<BITS, TABLE, GROUPS, SCALES, OFFSETS>
{
    type Input = Quantised;

    #[inline(always)]
    fn new(format: Format) -> Self {
        let levels = match format {
            Format::Coded(Coding { levels, .. }) if matches!(levels, Levels::Table(_)) == TABLE => {
                levels
            }
            _ => unreachable!("`routine` chose by the format"),
        };
        let scales = [Scales::Half, Scales::Exponent, Scales::TwoLevel][SCALES as usize];
        Self(Coding { bits: BITS, group: BLOCK_COLUMNS / GROUPS, levels, scales, offsets: OFFSETS })
    }

    #[inline(always)]
    fn format(&self) -> Format {
        Format::Coded(self.0)
    }

    #[inline(always)]
    fn add<S: Simd>(
        &self,
        simd: S,
        blocks: [Block; 2],
        inputs: &[Quantised],
        sums: &mut [Sums],
        first: usize,
    ) {
        let mut weights = [self.unpack(simd, blocks[0]); 2];
        if const { S::VECTORS == 2 } {
            weights[1] = self.unpack(simd, blocks[1]);
        }
        // Two groups make two chains of each row already.
        let together = INTERLEAVED / GROUPS;
        let inputs = &inputs[..sums.len()];
        let (inputs, last_inputs) = inputs.split_at(sums.len() - sums.len() % together);
        let (sums, last_sums) = sums.split_at_mut(inputs.len());
        for (inputs, sums) in inputs.chunks_exact(together).zip(sums.chunks_exact_mut(together)) {
            self.add_rows(simd, &weights, &inputs[..together], &mut sums[..together], first);
        }
        for (input, sums) in last_inputs.iter().zip(last_sums) {
            self.add_rows(simd, &weights, slice::from_ref(input), slice::from_mut(sums), first);
        }
    }
}

impl<
    const BITS: usize,
    const TABLE: bool,
    const GROUPS: usize,
    const SCALES: u8,
    const OFFSETS: bool,
> CodedStep<BITS, TABLE, GROUPS, SCALES, OFFSETS>
{
    #[inline(always)]
    fn unpack<S: Simd>(&self, simd: S, block: Block) -> Unpacked<S> {
        let coding = &self.0;
        let (mut scales, mut offsets) = ([simd.splat(0.0); 2], [simd.splat(0.0); 2]);
        for group in 0..GROUPS {
            scales[group] = block.factor(simd, coding, group, false);
            if OFFSETS {
                let offset = block.factor(simd, coding, group, true);
                let zero = simd.splat(-zero_code::<S>(coding) as f32);
                offsets[group] = simd.mul_add(scales[group], zero, offset);
            }
        }
        Unpacked { codes: block.codes(simd, coding), scales, offsets }
    }

    /// Takes up to [`INTERLEAVED`] rows, whose number must be a constant once this is inlined.
    #[inline(always)]
    fn add_rows<S: Simd>(
        &self,
        simd: S,
        weights: &[Unpacked<S>; 2],
        inputs: &[Quantised],
        sums: &mut [Sums],
        first: usize,
    ) {
        let bits = code_bits(&self.0);
        let mut dots = [[[simd.begin_dot(simd.splat_word(0)); 2]; GROUPS]; INTERLEAVED];
        if !OFFSETS {
            for row in 0..inputs.len() {
                for group in 0..GROUPS {
                    let start = simd.splat_word(inputs[row].corrections[group]);
                    dots[row][group] = [simd.begin_dot(start); 2];
                }
            }
        }
        for slice in 0..SLICES {
            for row in 0..inputs.len() {
                let input = simd.splat_word(inputs[row].slice(slice));
                for vector in 0..S::VECTORS {
                    let dot = &mut dots[row][slice % GROUPS][vector];
                    *dot = simd.dot(bits, *dot, weights[vector].codes[slice], input);
                }
            }
        }
        for row in 0..inputs.len() {
            for vector in 0..S::VECTORS {
                let Unpacked { scales, offsets, .. } = &weights[vector];
                let out = sums[row].from(first + vector * S::LANES);
                let (mut sum, mut scaled) = (simd.load(out), simd.splat(0.0));
                for group in 0..GROUPS {
                    let dot = simd.convert(simd.end_dot(bits, dots[row][group][vector]));
                    scaled = match group {
                        0 => simd.mul(dot, scales[group]),
                        _ => simd.mul_add(dot, scales[group], scaled),
                    };
                    if OFFSETS {
                        let total = simd.splat(f32::from_bits(inputs[row].corrections[group]));
                        sum = simd.mul_add(offsets[group], total, sum);
                    }
                }
                simd.store(simd.mul_add(scaled, simd.splat(inputs[row].scale), sum), out);
            }
        }
    }
}

struct FloatStep(Format);

impl BlockStep for FloatStep {
    type Input = Floats;

    #[inline(always)]
    fn new(format: Format) -> Self {
        Self(format)
    }

    #[inline(always)]
    fn format(&self) -> Format {
        self.0
    }

    #[inline(always)]
    fn add<S: Simd>(
        &self,
        simd: S,
        blocks: [Block; 2],
        inputs: &[Floats],
        sums: &mut [Sums],
        first: usize,
    ) {
        for column in (0..BLOCK_COLUMNS).step_by(FLOAT_COLUMNS) {
            let mut weights = [[simd.splat(0.0); FLOAT_COLUMNS]; 2];
            for vector in 0..S::VECTORS {
                weights[vector] = blocks[vector].floats(simd, self.0, column);
            }
            for (input, sums) in inputs.iter().zip(&mut *sums) {
                for vector in 0..S::VECTORS {
                    // Summing these columns apart keeps the chain through memory short.
                    let mut sum = simd.mul(weights[vector][0], simd.splat(input[column]));
                    for index in 1..FLOAT_COLUMNS {
                        let input = simd.splat(input[column + index]);
                        sum = simd.mul_add(weights[vector][index], input, sum);
                    }
                    let out = sums.from(first + vector * S::LANES);
                    simd.store(simd.add(simd.load(out), sum), out);
                }
            }
        }
    }
}
