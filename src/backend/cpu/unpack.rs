//! From a block of weights in any format to vectors, with one row of the tile in each lane.

use super::simd::Simd;
use crate::quant::{Coding, Format, Levels, Plane, SLICES, Scales, TILE_ROWS, WORD_BYTES};

/// The bits in an unpacked code. A table's levels are raised by half of their range, so that they
/// are unsigned.
#[inline(always)]
pub const fn code_bits(coding: &Coding) -> usize {
    let Levels::Table(table) = coding.levels else { return coding.bits };
    let (mut raised, mut index) = (0, 0);
    while index < table.len() {
        raised |= table[index].cast_unsigned().wrapping_add(16);
        index += 1;
    }
    if raised < 32 { 5 } else { 8 }
}

/// What [`Simd::dot`] multiplies by for a weight of zero.
#[inline(always)]
pub fn zero_code<S: Simd>(coding: &Coding) -> i32 {
    let bits = code_bits(coding);
    let zero = match coding.levels {
        Levels::Linear { zero } => zero.into(),
        Levels::Table(_) => 1 << (bits - 1),
    };
    if bits == 8 { zero - S::BYTE_BIAS } else { zero }
}

/// One vector's rows of a block.
#[derive(Clone, Copy)]
pub struct Block<'a> {
    /// The strip's header.
    pub header: &'a [u8],
    pub bytes: &'a [u8],
    /// The row of the tile in the first lane.
    pub row: usize,
}

impl Block<'_> {
    /// The unsigned codes of each slice, which have [`code_bits`] `bits`.
    #[inline(always)]
    pub fn codes<S: Simd>(self, simd: S, coding: &Coding, bits: usize) -> [S::Words; SLICES] {
        let low = Plane { bits: 1 << coding.bits.ilog2(), first: 0 };
        let high = Plane { bits: coding.bits - low.bits, first: low.bits };
        let mut codes = [simd.splat_word(0); SLICES];
        for (slice, codes) in codes.iter_mut().enumerate() {
            *codes = self.plane(simd, low, slice);
            if high.bits > 0 {
                *codes = simd.or(*codes, self.plane(simd, high, slice));
            }
            if let Levels::Table(table) = coding.levels {
                let unsigned =
                    table.map(|level| level.cast_unsigned().wrapping_add(1 << (bits - 1)));
                *codes = simd.look_up(&unsigned, *codes);
            }
        }
        codes
    }

    /// A group's scale, or its offset.
    #[inline(always)]
    pub fn factor<S: Simd>(
        self,
        simd: S,
        coding: &Coding,
        group: usize,
        offset: bool,
    ) -> S::Floats {
        let at = if offset { coding.offsets_at() } else { coding.scales_at() };
        let index = group * TILE_ROWS + self.row;
        match coding.scales {
            Scales::Half => simd.load_halves(&self.bytes[at + 2 * index..]),
            Scales::Exponent => {
                let exponent = simd.shift_left(simd.load_bytes(&self.bytes[at + index..]), 24);
                simd.mul(simd.as_floats(simd.shift_right(exponent, 1)), simd.splat(0.5))
            }
            Scales::TwoLevel => {
                let outer = &self.header[2 * (usize::from(offset) * TILE_ROWS + self.row)..];
                let inner = simd.convert(simd.load_bytes(&self.bytes[at + index..]));
                simd.mul(simd.load_halves(outer), inner)
            }
        }
    }

    /// `N` columns of floats, from an even column on.
    #[inline(always)]
    pub fn floats<S: Simd, const N: usize>(
        self,
        simd: S,
        format: Format,
        first: usize,
    ) -> [S::Floats; N] {
        let mut columns = [simd.splat(0.0); N];
        for (pair, columns) in columns.as_chunks_mut().0.iter_mut().enumerate() {
            let column = first + 2 * pair;
            *columns = if matches!(format, Format::F32) {
                [
                    simd.as_floats(self.word(simd, column)),
                    simd.as_floats(self.word(simd, column + 1)),
                ]
            } else if matches!(format, Format::F16) {
                let word = self.word(simd, column / 2);
                [simd.convert_low_halves(word), simd.convert_low_halves(simd.shift_right(word, 16))]
            } else {
                let word = self.word(simd, column / 2);
                let high = simd.and(word, simd.splat_word(0xffff_0000));
                [simd.as_floats(simd.shift_left(word, 16)), simd.as_floats(high)]
            };
        }
        columns
    }

    #[inline(always)]
    fn word<S: Simd>(self, simd: S, index: usize) -> S::Words {
        simd.load_words(&self.bytes[index * WORD_BYTES + 4 * self.row..])
    }

    /// A plane's bits of one slice, moved to their place in the code.
    #[inline(always)]
    fn plane<S: Simd>(self, simd: S, plane: Plane, slice: usize) -> S::Words {
        let (word, shift) = plane.locate(slice);
        let word = self.word(simd, word);
        let moved = match shift.checked_sub(plane.first) {
            Some(down) => simd.shift_right(word, down),
            None => simd.shift_left(word, plane.first - shift),
        };
        simd.and(moved, simd.splat_word((0x0101_0101 * ((1 << plane.bits) - 1)) << plane.first))
    }
}
