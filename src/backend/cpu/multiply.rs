//! One block of columns: its weights are unpacked into registers, and every row streams past them.

// The indices select registers: these loops must unroll, and read best as they would in assembly.
#![allow(clippy::needless_range_loop)]

use std::marker::PhantomData;
use std::slice;

use super::pairing::{self, PAIRED_SLICES};
use super::quantised::{Quantised, dot_origin};
use super::simd::{DotSize, ROUNDER, Simd};
use super::unpack::{Block, code_bits, code_place, is_narrow, zero_code};
use crate::quant::{BLOCK_COLUMNS, Coding, Format, Levels, SLICES, TILE_ROWS};

/// The most that [`Simd::ROWS`] may be.
const INTERLEAVED: usize = 4;
/// Columns of float weights that are in registers at a time.
const FLOAT_COLUMNS: usize = 8;

/// One row's outputs from each of two tiles.
#[derive(Clone, Copy)]
#[repr(align(64))]
pub struct Sums(pub [[f32; TILE_ROWS]; 2]);

impl Sums {
    #[inline(always)]
    fn starting_at(&mut self, output: usize) -> &mut [f32] {
        &mut self.0.as_flattened_mut()[output..]
    }
}

pub(super) trait Multiply {
    /// A block's worth of one row.
    type Input: bytemuck::Pod;

    /// The layout of its blocks.
    const FORMAT: Format;

    fn new(format: Format) -> Self;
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

/// A coding that is known at compile time, but for the values of its levels.
pub trait Pattern {
    const CODING: Coding;
    const GROUPS: usize = BLOCK_COLUMNS / Self::CODING.group;
    const DOT: DotSize = DotSize {
        bits: code_bits(&Self::CODING) + code_place(&Self::CODING, Self::GROUPS - 1),
        slices: SLICES / Self::GROUPS,
    };
}

pub struct Coded<P>(Coding, PhantomData<P>);

/// One vector's rows of a coded block, in registers.
#[derive(Clone, Copy)]
struct Unpacked<S: Simd> {
    codes: [S::Words; SLICES],
    /// What pairing adds to every dot product with these codes.
    surplus: S::Words,
    scales: [S::Floats; 2],
    /// The first scale times minus [`ROUNDER`], which is exact.
    unround: S::Floats,
    offsets: [S::Floats; 2],
    /// For a narrow coding, whose first scale is then that of the whole strip.
    factors: [S::Words; 2],
}

impl<P: Pattern> Multiply for Coded<P> {
    type Input = Quantised;
    const FORMAT: Format = Format::Coded(P::CODING);

    #[inline(always)]
    fn new(format: Format) -> Self {
        let Format::Coded(coding) = format else { unreachable!("the pattern fits the format") };
        let levels = match (P::CODING.levels, coding.levels) {
            (Levels::Linear { .. }, Levels::Linear { zero }) => Levels::Linear { zero },
            (Levels::Table(_), Levels::Table(table)) => Levels::Table(table),
            _ => unreachable!("the pattern fits the format"),
        };
        Self(Coding { levels, ..P::CODING }, PhantomData)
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
        // Pairing halves a row's chain of dot products, and takes the registers of a second row.
        let together = const {
            if pairing::is_used::<S>(&P::CODING) { 1 } else { S::ROWS.div_ceil(P::GROUPS) }
        };
        let inputs = &inputs[..sums.len()];
        let (inputs, last_inputs) = inputs.split_at(sums.len() - sums.len() % together);
        let (sums, last_sums) = sums.split_at_mut(inputs.len());
        for (inputs, sums) in inputs.chunks_exact(together).zip(sums.chunks_exact_mut(together)) {
            Self::add_rows(simd, &weights, &inputs[..together], &mut sums[..together], first);
        }
        for (input, sums) in last_inputs.iter().zip(last_sums) {
            Self::add_rows(simd, &weights, slice::from_ref(input), slice::from_mut(sums), first);
        }
    }
}

impl<P: Pattern> Coded<P> {
    #[inline(always)]
    fn unpack<S: Simd>(&self, simd: S, block: Block) -> Unpacked<S> {
        let coding = &self.0;
        let (mut scales, mut offsets) = ([simd.splat(0.0); 2], [simd.splat(0.0); 2]);
        for group in 0..P::GROUPS {
            scales[group] = block.factor(simd, coding, group, false);
            if const { P::CODING.offsets } {
                offsets[group] = block.factor(simd, coding, group, true);
                if const { zero_code::<S>(&P::CODING) != 0 } {
                    let zero = simd.splat(-zero_code::<S>(&P::CODING) as f32);
                    offsets[group] = simd.mul_add(scales[group], zero, offsets[group]);
                }
            }
        }
        let mut factors = [simd.splat_word(0); 2];
        if const { is_narrow(&P::CODING) } {
            (factors, scales[0]) = block.levels_apart(simd, coding);
        }
        let (mut codes, mut surplus) =
            (block.codes(simd, coding, const { code_bits(&P::CODING) }), simd.splat_word(0));
        if const { pairing::is_used::<S>(&P::CODING) } {
            surplus = pairing::shift_codes(
                simd,
                const { pairing::largest_input(&P::CODING) },
                &mut codes,
            );
        }
        let unround = simd.mul(scales[0], simd.splat(-ROUNDER));
        Unpacked { codes, surplus, scales, unround, offsets, factors }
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
        let dots = Self::dots(simd, weights, inputs);
        for row in 0..inputs.len() {
            for vector in 0..S::VECTORS {
                let out = sums[row].starting_at(first + vector * S::LANES);
                let (weights, mut sum) = (&weights[vector], simd.load(out));
                if const { P::CODING.offsets } {
                    for group in 0..P::GROUPS {
                        let total = simd.splat(inputs[row].total(group));
                        sum = simd.mul_add(weights.offsets[group], total, sum);
                    }
                }
                let scaled = Self::scaled(simd, weights, dots[row][vector]);
                simd.store(simd.mul_add(scaled, simd.splat(inputs[row].scale), sum), out);
            }
        }
    }

    /// The sum of the groups' dot products, each times its scale.
    #[inline(always)]
    fn scaled<S: Simd>(simd: S, weights: &Unpacked<S>, dots: [S::Dot; 2]) -> S::Floats {
        let Unpacked { scales, unround, factors, .. } = *weights;
        if const { is_narrow(&P::CODING) } {
            return simd.mul(simd.weigh_dots(P::DOT, dots, factors), scales[0]);
        }
        let first = simd.end_dot(P::DOT, dots[0]);
        if const { dot_origin::<S>(&P::CODING) != 0 } {
            return simd.mul_add(simd.as_floats(first), scales[0], unround);
        }
        let first = simd.mul(simd.convert(first), scales[0]);
        match P::GROUPS {
            1 => first,
            _ => simd.mul_add(simd.convert(simd.end_dot(P::DOT, dots[1])), scales[1], first),
        }
    }

    /// The integer dot products, by row, vector and group. Each starts from [`dot_origin`].
    #[inline(always)]
    fn dots<S: Simd>(
        simd: S,
        weights: &[Unpacked<S>; 2],
        inputs: &[Quantised],
    ) -> [[[S::Dot; 2]; 2]; INTERLEAVED] {
        let paired = const { if pairing::is_used::<S>(&P::CODING) { PAIRED_SLICES } else { 0 } };
        let origin = simd.splat_word(const { dot_origin::<S>(&P::CODING) });
        let mut dots = [[[simd.begin_dot(origin); 2]; 2]; INTERLEAVED];
        if !P::CODING.offsets || paired > 0 {
            for row in 0..inputs.len() {
                for vector in 0..S::VECTORS {
                    for group in 0..P::GROUPS {
                        let start = simd.splat_word(inputs[row].start(group));
                        dots[row][vector][group] =
                            simd.begin_dot(simd.sub_words(start, weights[vector].surplus));
                    }
                }
            }
        }
        for pair in 0..paired / 2 {
            for row in 0..inputs.len() {
                let x = simd.splat_word(inputs[row].slice(2 * pair));
                let y = simd.splat_word(inputs[row].slice(2 * pair + 1));
                for vector in 0..S::VECTORS {
                    let ([v, w], dot) =
                        (weights[vector].codes.as_chunks().0[pair], &mut dots[row][vector][0]);
                    *dot = simd.dot(pairing::DOT, *dot, simd.add_bytes(x, w), simd.add_bytes(y, v));
                }
            }
        }
        for slice in paired..SLICES {
            for row in 0..inputs.len() {
                let input = simd.splat_word(inputs[row].slice(slice));
                for vector in 0..S::VECTORS {
                    let dot = &mut dots[row][vector][slice % P::GROUPS];
                    *dot = simd.dot(P::DOT, *dot, weights[vector].codes[slice], input);
                }
            }
        }
        dots
    }
}

/// Floats with this many bits of fraction.
pub struct Float<const FRACTION: usize>;

impl<const FRACTION: usize> Multiply for Float<FRACTION> {
    type Input = [f32; BLOCK_COLUMNS];
    const FORMAT: Format = match FRACTION {
        7 => Format::Bf16,
        10 => Format::F16,
        _ => Format::F32,
    };

    #[inline(always)]
    fn new(_: Format) -> Self {
        Self
    }

    #[inline(always)]
    fn add<S: Simd>(
        &self,
        simd: S,
        blocks: [Block; 2],
        inputs: &[Self::Input],
        sums: &mut [Sums],
        first: usize,
    ) {
        for column in (0..BLOCK_COLUMNS).step_by(FLOAT_COLUMNS) {
            let mut weights = [[simd.splat(0.0); FLOAT_COLUMNS]; 2];
            for vector in 0..S::VECTORS {
                weights[vector] = blocks[vector].floats(simd, Self::FORMAT, column);
            }
            for (input, sums) in inputs.iter().zip(&mut *sums) {
                for vector in 0..S::VECTORS {
                    // Summing these columns apart keeps the chain through memory short.
                    let mut sum = simd.mul(weights[vector][0], simd.splat(input[column]));
                    for index in 1..FLOAT_COLUMNS {
                        let input = simd.splat(input[column + index]);
                        sum = simd.mul_add(weights[vector][index], input, sum);
                    }
                    let out = sums.starting_at(first + vector * S::LANES);
                    simd.store(simd.add(simd.load(out), sum), out);
                }
            }
        }
    }
}
