//! Inputs as int8, for coded weights.

use bytemuck::{Pod, Zeroable};

use super::pairing;
use super::simd::{ROUNDER, Simd};
use super::unpack::{code_place, zero_code};
use crate::quant::{BLOCK_COLUMNS, Coding, SLICES, slice_column};

const HALF: usize = BLOCK_COLUMNS / 2;

/// A block's worth of one row.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Quantised {
    /// The even slices, then the odd ones.
    words: [u32; SLICES],
    pub scale: f32,
    /// Starts from the front and totals from the back. No coding needs more than two in all.
    terms: [u32; 2],
}

/// What a coding asks of its inputs.
#[derive(Clone, Copy)]
pub struct Quantiser {
    coding: Coding,
    largest: f32,
    /// Each group's code for a weight of zero, unless the weights' offsets allow for it.
    zeros: [f32; 2],
    origin: u32,
    paired: bool,
}

/// What a dot product is added to. From the bits of [`ROUNDER`] it ends as a float that is too large
/// by just that, and so is converted and scaled by one fused operation.
#[inline(always)]
pub const fn dot_origin<S: Simd>(coding: &Coding) -> u32 {
    if S::FUSED && coding.group == BLOCK_COLUMNS { ROUNDER.to_bits() } else { 0 }
}

impl Quantised {
    #[inline(always)]
    pub fn slice(&self, slice: usize) -> u32 {
        self.words[slice % 2 * (SLICES / 2) + slice / 2]
    }

    /// The word that a group's dot product starts from: [`dot_origin`], less what makes up
    /// for its codes being unsigned or paired. With offsets and no pairing there is none.
    #[inline(always)]
    pub fn start(&self, group: usize) -> u32 {
        self.terms[group]
    }

    /// The sum of a group's inputs, if the weights have offsets.
    #[inline(always)]
    pub fn total(&self, group: usize) -> f32 {
        f32::from_bits(self.terms[1 - group])
    }
}

impl Quantiser {
    #[inline(always)]
    pub fn new<S: Simd>(_: S, coding: Coding) -> Self {
        let zero = if coding.offsets { 0 } else { zero_code::<S>(&coding) };
        Self {
            coding,
            largest: pairing::largest_input(&coding).into(),
            zeros: [0, 1].map(|group| (zero << code_place(&coding, group)) as f32),
            origin: dot_origin::<S>(&coding),
            paired: pairing::is_used::<S>(&coding),
        }
    }

    /// Quantises a row. Its scales are found first, so that the processor can overlap more blocks.
    #[inline(always)]
    pub fn quantise<S: Simd>(
        &self,
        simd: S,
        values: &[[f32; BLOCK_COLUMNS]],
        out: &mut [Quantised],
    ) {
        let (step, magnitude) = (self.largest.recip(), simd.splat_word(u32::MAX >> 1));
        for (values, out) in values.iter().zip(&mut *out) {
            let mut largest = simd.splat(128.0 * f32::MIN_POSITIVE);
            for values in values.chunks_exact(S::LANES) {
                let size = simd.and(simd.as_words(simd.load(values)), magnitude);
                largest = simd.max(simd.as_floats(size), largest);
            }
            out.scale = simd.highest(largest) * step;
        }
        for (values, out) in values.iter().zip(out) {
            self.round(simd, values, out);
        }
    }

    #[inline(always)]
    fn round<S: Simd>(&self, simd: S, values: &[f32; BLOCK_COLUMNS], out: &mut Quantised) {
        let (inverse, rounder) = (simd.splat(out.scale.recip()), simd.splat(ROUNDER));
        let mut levels = [0; BLOCK_COLUMNS];
        let (mut sums, mut surplus) = ([simd.splat(0.0); 2], simd.splat(0.0));
        for column in (0..HALF).step_by(S::LANES) {
            let mut halves = [rounder; 2];
            for (half, level) in halves.iter_mut().enumerate() {
                let at = half * HALF + column;
                let rounded = simd.mul_add(simd.load(&values[at..]), inverse, rounder);
                simd.store_bytes(simd.as_words(rounded), &mut levels[at..]);
                *level = simd.sub(rounded, rounder);
                sums[half] = simd.add(sums[half], *level);
            }
            if S::PAIRS && self.paired {
                surplus =
                    simd.add(surplus, pairing::input_surplus(simd, self.largest, column, halves));
            }
        }
        let mut bytes = [0u8; BLOCK_COLUMNS];
        for (index, byte) in bytes.iter_mut().enumerate() {
            *byte = levels[slice_column(index % HALF / 4 * 2 + index / HALF, index % 4)];
        }
        out.words = bytemuck::cast(bytes);

        // These floats are whole numbers under 2^22, so nothing is rounded.
        let negated =
            |sum: f32| (ROUNDER - sum).to_bits().wrapping_sub(ROUNDER.to_bits() - self.origin);
        let scaled = |sum: f32| (sum * out.scale).to_bits();
        let (terms, any_nan) = if self.coding.group == BLOCK_COLUMNS {
            let sum = simd.add(sums[0], sums[1]);
            let excess = simd.total(simd.mul_add(sum, simd.splat(self.zeros[0]), surplus));
            let total = if self.coding.offsets { scaled(simd.total(sum)) } else { 0 };
            ([negated(excess), total], excess)
        } else {
            let [low, high] = [simd.total(sums[0]), simd.total(sums[1])];
            match self.coding.offsets {
                true => ([scaled(high), scaled(low)], low + high),
                false => {
                    ([negated(low * self.zeros[0]), negated(high * self.zeros[1])], low + high)
                }
            }
        };
        out.terms = terms;
        // An int8 cannot be NaN, so the scale carries one on.
        out.scale += 0.0 * any_nan;
    }
}
