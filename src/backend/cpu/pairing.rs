//! Winograd's inner product, for processors whose adders idle while their multipliers are busy.
//!
//! With inputs `x`, `y` and their weights `v`, `w`:
//!
//! ```text
//! (x + w)(y + v) = xv + yw + xy + vw
//! ```
//!
//! `xy` is known for the row and `vw` for the weights, so one multiplication and two additions do
//! the work of two multiplications. It is exact if the sums fit a byte, so inputs leave room for the
//! codes. With `m` the middle code and `L = 128 - m` the largest input, the unsigned operand is
//! `x + w + L` and the signed one `y + v - m`. `x` comes from an even slice and `y` from the next.

use super::simd::{DotSize, Simd};
use super::unpack::code_bits;
use crate::quant::{BLOCK_COLUMNS, Coding, SLICES, slice_column};

/// The slices that are paired. Multiplying the other two as they are balances the two kinds of unit.
pub const PAIRED_SLICES: usize = 6;
/// The operands fill their bytes.
pub const DOT: DotSize = DotSize { bits: 8, slices: SLICES };

/// Whether the codes are short enough to pair, and all slices share their scale.
#[inline(always)]
const fn suits(coding: &Coding) -> bool {
    code_bits(coding) <= 5 && coding.group == BLOCK_COLUMNS
}

#[inline(always)]
pub const fn is_used<S: Simd>(coding: &Coding) -> bool {
    S::PAIRS && suits(coding)
}

/// The largest input level. It is the same on every processor, so that they all round alike.
#[inline(always)]
pub const fn largest_input(coding: &Coding) -> u8 {
    if suits(coding) { 128 - (1 << (code_bits(coding) - 1)) } else { 127 }
}

/// Adds `L` to `w` and takes `m` from `v`, and gives their products, which are to be subtracted.
#[inline(always)]
pub fn shift_codes<S: Simd>(simd: S, largest: u8, codes: &mut [S::Words; SLICES]) -> S::Words {
    let bytes = |byte: u8| u32::from_ne_bytes([byte; 4]);
    let mut surplus = simd.begin_dot(simd.splat_word(0));
    for [v, w] in codes[..PAIRED_SLICES].as_chunks_mut().0 {
        *w = simd.add_bytes(*w, simd.splat_word(bytes(largest)));
        *v = simd.add_bytes(*v, simd.splat_word(bytes(largest.wrapping_sub(128))));
        surplus = simd.dot(DOT, surplus, *w, *v);
    }
    simd.end_dot(DOT, surplus)
}

/// `(x + L) y - m x` for the columns from `column` on in each half of a block: the inputs' share of
/// what is to be subtracted.
#[inline(always)]
pub fn input_surplus<S: Simd>(
    simd: S,
    largest: f32,
    column: usize,
    [x, y]: [S::Floats; 2],
) -> S::Floats {
    const PAIRED: [f32; BLOCK_COLUMNS / 2] = {
        let (mut paired, mut index) = ([0.0; BLOCK_COLUMNS / 2], 0);
        while index < 2 * PAIRED_SLICES {
            paired[slice_column(index / 4 * 2, index % 4)] = 1.0;
            index += 1;
        }
        paired
    };
    let scaled = simd.mul(x, simd.splat(largest - 128.0));
    let surplus = simd.mul_add(simd.add(x, simd.splat(largest)), y, scaled);
    simd.mul(surplus, simd.load(&PAIRED[column..]))
}
