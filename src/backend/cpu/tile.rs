//! The tile routine: two tiles of weights times any number of input rows.
//!
//! A block of weights is unpacked into registers once, and stays there while the rows stream past
//! and their sums wait in the first-level cache. So one row and a hundred take the same path, in
//! the same order of operations, and get the same bits.

// The indices select registers: these loops must unroll, and read best as they would in assembly.
#![allow(clippy::needless_range_loop)]

use super::input::{Floats, Inputs, Quantised};
use super::routes::Group;
use super::simd::{Simd, prefetch};
use super::unpack::{Block, is_narrow, zero_code};
use crate::quant::{BLOCK_COLUMNS, Coding, Format, Matrix, SLICES, TILE_ROWS};

/// The outputs of a [`Panel`].
pub const PANEL: usize = 2 * TILE_ROWS;
/// The most rows in one pass. Their sums take half of a small first-level cache.
pub const MAX_ROWS: usize = 128;
/// Rows whose dot products are interleaved, to cover the latency of each.
const INTERLEAVED: usize = 4;
/// Columns of float weights that are in registers at a time.
const FLOAT_COLUMNS: usize = 8;
/// How far ahead of its use each tile is fetched, in bytes.
const LOOKAHEAD: usize = 2048;

/// One row's outputs.
#[derive(Clone, Copy)]
#[repr(align(64))]
pub struct Sums(pub [f32; PANEL]);

/// Two adjacent tiles. An odd tile at the end of a matrix stands for both.
#[derive(Clone, Copy)]
pub struct Panel<'a>([&'a [u8]; 2]);

impl<'a> Panel<'a> {
    pub fn new(matrix: &'a Matrix, expert: usize, panel: usize) -> Self {
        let second = (2 * panel + 1).min(matrix.tiles() - 1);
        Self([matrix.tile(expert, 2 * panel), matrix.tile(expert, second)])
    }
}

pub struct Product<'a> {
    pub format: Format,
    pub panel: Panel<'a>,
    /// The panel that this thread is likely to take next.
    pub next: Panel<'a>,
    pub inputs: &'a Inputs,
    pub group: &'a Group,
}

impl Product<'_> {
    /// Adds the product to `sums`, which has an entry for each row of the group.
    #[inline(always)]
    pub fn add_to<S: Simd>(&self, simd: S, sums: &mut [Sums]) {
        match &self.format {
            Format::Coded(coding) if const { S::FAVOURS_NARROW } && is_narrow(coding) => {
                self.add_coded::<S, true>(simd, coding, sums);
            }
            Format::Coded(coding) => self.add_coded::<S, false>(simd, coding, sums),
            _ => self.walk(simd, &FloatStep(self.format), sums),
        }
    }

    #[inline(always)]
    fn add_coded<S: Simd, const NARROW: bool>(&self, simd: S, coding: &Coding, sums: &mut [Sums]) {
        match (BLOCK_COLUMNS / coding.group, coding.offsets) {
            (1, false) => self.walk(simd, &CodedStep::<1, false, NARROW>(*coding), sums),
            (1, true) => self.walk(simd, &CodedStep::<1, true, NARROW>(*coding), sums),
            (_, false) => self.walk(simd, &CodedStep::<2, false, NARROW>(*coding), sums),
            (_, true) => self.walk(simd, &CodedStep::<2, true, NARROW>(*coding), sums),
        }
    }

    /// Takes `step` over the panel's blocks, from left to right.
    #[inline(always)]
    fn walk<S: Simd, B: BlockStep>(&self, simd: S, step: &B, sums: &mut [Sums]) {
        let (header_bytes, block_bytes) = (self.format.header_bytes(), self.format.block_bytes());
        let strip_blocks = self.format.strip_blocks();
        let inputs = self.inputs.group::<B::Input>(self.group).chunks_exact(sums.len());
        simd.enable(
            #[inline(always)]
            move || {
                let (mut strip, mut at) = (0, 0);
                for (index, inputs) in inputs.enumerate() {
                    if index & (strip_blocks - 1) == 0 {
                        (strip, at) = (at, at + header_bytes);
                    }
                    self.fetch_ahead(at, block_bytes);
                    for first in (0..PANEL).step_by(S::VECTORS * S::LANES) {
                        let block = |output: usize| {
                            let tile = self.panel.0[output / TILE_ROWS % 2];
                            let row = output % TILE_ROWS;
                            Block { header: &tile[strip..], bytes: &tile[at..], row }
                        };
                        step.add(
                            simd,
                            [block(first), block(first + S::LANES)],
                            inputs,
                            sums,
                            first,
                        );
                    }
                    at += block_bytes;
                }
            },
        );
    }

    #[inline(always)]
    fn fetch_ahead(&self, at: usize, bytes: usize) {
        let tile_bytes = self.panel.0[0].len();
        let ahead = at + LOOKAHEAD.min(tile_bytes);
        let (panel, ahead) = match ahead.checked_sub(tile_bytes) {
            Some(ahead) => (self.next, ahead),
            None => (self.panel, ahead),
        };
        for line in 0..bytes / 64 + 1 {
            for tile in panel.0 {
                prefetch(tile.as_ptr().wrapping_add(ahead + 64 * line));
            }
        }
    }
}

/// Multiplies one block of columns.
trait BlockStep {
    type Input: bytemuck::Pod;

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

struct CodedStep<const GROUPS: usize, const OFFSETS: bool, const NARROW: bool>(Coding);

/// One vector's rows of a coded block, in registers.
#[derive(Clone, Copy)]
struct Unpacked<S: Simd> {
    codes: [S::Words; SLICES],
    scales: [S::Floats; 2],
    offsets: [S::Floats; 2],
}

impl<const GROUPS: usize, const OFFSETS: bool, const NARROW: bool> BlockStep
    for CodedStep<GROUPS, OFFSETS, NARROW>
{
    type Input = Quantised;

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
        if S::VECTORS == 2 {
            weights[1] = self.unpack(simd, blocks[1]);
        }
        // Two groups make two chains of each row already.
        let together = INTERLEAVED / GROUPS;
        let (mut inputs, mut sums) =
            (inputs.chunks_exact(together), sums.chunks_exact_mut(together));
        for (inputs, sums) in inputs.by_ref().zip(sums.by_ref()) {
            Self::add_rows(simd, &weights, &inputs[..together], &mut sums[..together], first);
        }
        for (input, sums) in inputs.remainder().iter().zip(sums.into_remainder()) {
            let (input, sums) = (std::slice::from_ref(input), std::slice::from_mut(sums));
            Self::add_rows(simd, &weights, input, sums, first);
        }
    }
}

impl<const GROUPS: usize, const OFFSETS: bool, const NARROW: bool>
    CodedStep<GROUPS, OFFSETS, NARROW>
{
    #[inline(always)]
    fn unpack<S: Simd>(&self, simd: S, block: Block) -> Unpacked<S> {
        let coding = &self.0;
        let (mut scales, mut offsets) = ([simd.splat(0.0); 2], [simd.splat(0.0); 2]);
        for group in 0..GROUPS {
            scales[group] = block.factor(simd, coding, group, false);
            if OFFSETS {
                let offset = block.factor(simd, coding, group, true);
                let zero = simd.splat(-zero_code(coding) as f32);
                offsets[group] = simd.mul_add(scales[group], zero, offset);
            }
        }
        Unpacked { codes: block.codes(simd, coding), scales, offsets }
    }

    /// Takes up to [`INTERLEAVED`] rows, whose number must be a constant once this is inlined.
    #[inline(always)]
    fn add_rows<S: Simd>(
        simd: S,
        weights: &[Unpacked<S>; 2],
        inputs: &[Quantised],
        sums: &mut [Sums],
        first: usize,
    ) {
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
                    *dot = simd.dot::<NARROW>(*dot, weights[vector].codes[slice], input);
                }
            }
        }
        for row in 0..inputs.len() {
            for vector in 0..S::VECTORS {
                let Unpacked { scales, offsets, .. } = &weights[vector];
                let out = &mut sums[row].0[first + vector * S::LANES..];
                let (mut sum, mut scaled) = (simd.load(out), simd.splat(0.0));
                for group in 0..GROUPS {
                    let dot = simd.convert(simd.end_dot::<NARROW>(dots[row][group][vector]));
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
                    let out = &mut sums.0[first + vector * S::LANES..];
                    simd.store(simd.add(simd.load(out), sum), out);
                }
            }
        }
    }
}
