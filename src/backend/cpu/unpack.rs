//! From a block of weights in any format to vectors, with one row of the tile in each lane.

use std::array::from_fn;

use super::simd::{FACTOR_UNIT, Simd};
use crate::quant::{
    BLOCK_COLUMNS, Coding, Format, Levels, Plane, SLICES, Scales, TILE_ROWS, WORD_BYTES,
};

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
pub const fn zero_code<S: Simd>(coding: &Coding) -> i32 {
    let bits = code_bits(coding);
    let zero = match coding.levels {
        Levels::Linear { zero } => zero as i32,
        Levels::Table(_) => 1 << (bits - 1),
    };
    zero - sign_bias::<S>(bits) as i32
}

/// What is taken from a code of `bits` to suit [`Simd::SIGNED_BYTES`].
#[inline(always)]
const fn sign_bias<S: Simd>(bits: usize) -> u8 {
    if bits == 8 && S::SIGNED_BYTES { 128 } else { 0 }
}

/// The bit of their bytes at which a group's codes start. The second group's two-bit codes lie
/// two bits up, and leaving them there saves most of the shifts.
#[inline(always)]
pub const fn code_place(coding: &Coding, group: usize) -> usize {
    if coding.bits == 2 { 2 * group } else { 0 }
}

/// Whether a block's two dot products are small enough for [`Simd::weigh_dots`], and need nothing else.
#[inline(always)]
pub const fn is_narrow(coding: &Coding) -> bool {
    matches!(coding, Coding { bits: 3, group: 16, scales: Scales::TwoLevel, offsets: false, .. })
}

/// A strip's header as floats: what multiplies each group's stored scales, and the stored offsets.
#[derive(Clone, Copy, Default)]
pub struct Header {
    scales: [[f32; TILE_ROWS]; 2],
    offsets: [f32; TILE_ROWS],
}

impl Header {
    #[inline(always)]
    pub fn read<S: Simd>(&mut self, simd: S, format: Format, bytes: &[u8]) {
        let Format::Coded(coding @ Coding { scales: Scales::TwoLevel, .. }) = format else {
            return;
        };
        for row in (0..TILE_ROWS).step_by(S::LANES) {
            let scales = simd.load_halves(&bytes[2 * row..]);
            for group in 0..BLOCK_COLUMNS / coding.group {
                let excess = if is_narrow(&coding) {
                    FACTOR_UNIT
                } else {
                    (1 << code_place(&coding, group)) as f32
                };
                let lowering = simd.splat(excess.recip());
                simd.store(simd.mul(scales, lowering), &mut self.scales[group][row..]);
            }
            if coding.offsets {
                let offsets = simd.load_halves(&bytes[2 * (TILE_ROWS + row)..]);
                simd.store(offsets, &mut self.offsets[row..]);
            }
        }
    }
}

/// One vector's rows of a block.
#[derive(Clone, Copy)]
pub struct Block<'a> {
    pub header: &'a Header,
    pub bytes: &'a [u8],
    /// The row of the tile in the first lane.
    pub row: usize,
}

impl Block<'_> {
    /// The codes of each slice as [`Simd::dot`] takes them, which have [`code_bits`] `bits`.
    #[inline(always)]
    pub fn codes<S: Simd>(self, simd: S, coding: &Coding, bits: usize) -> [S::Words; SLICES] {
        if coding.bits == 3 {
            return self.three_bit_codes(simd);
        }
        let low = Plane { bits: 1 << coding.bits.ilog2(), first: 0 };
        let high = Plane { bits: coding.bits - low.bits, first: low.bits };
        let (mut codes, bias) = ([simd.splat_word(0); SLICES], sign_bias::<S>(bits));
        for (slice, codes) in codes.iter_mut().enumerate() {
            let place = code_place(coding, slice % (BLOCK_COLUMNS / coding.group));
            *codes = self.plane(simd, low, slice, place);
            if high.bits > 0 {
                *codes = simd.or(*codes, self.plane(simd, high, slice, place));
            }
            if let Levels::Table(table) = coding.levels {
                let raise = (1 << (bits - 1)) - bias;
                let levels = table.map(|level| level.cast_unsigned().wrapping_add(raise));
                *codes = simd.look_up(&levels, *codes);
            } else if bias > 0 {
                *codes = simd.add_bytes(*codes, simd.splat_word(u32::from_ne_bytes([bias; 4])));
            }
        }
        codes
    }

    /// Joins the planes of two slices at a time, one in each nibble.
    #[inline(always)]
    fn three_bit_codes<S: Simd>(self, simd: S) -> [S::Words; SLICES] {
        let (nibble, low) = (simd.splat_word(0x0f0f_0f0f), simd.splat_word(0x3333_3333));
        let mut codes = [nibble; SLICES];
        for word in 0..2 {
            let high = simd.and(simd.shift_right(self.word(simd, 2), 4 * word), nibble);
            for odd in 0..2 {
                let table =
                    from_fn(|bits| PICKED_BITS[2][odd][bits] | PICKED_BITS[6][odd + 2][bits]);
                let low = simd.and(simd.shift_right(self.word(simd, word), 2 * odd), low);
                let both = simd.or(low, simd.look_up(&table, high));
                codes[4 * word + odd] = simd.and(both, nibble);
                codes[4 * word + odd + 2] = simd.and(simd.shift_right(both, 4), nibble);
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
                let outer = if offset { &self.header.offsets } else { &self.header.scales[group] };
                let inner = simd.convert(simd.load_bytes(&self.bytes[at + index..]));
                simd.mul(simd.load(&outer[self.row..]), inner)
            }
        }
    }

    /// Two-level scales as [`Simd::weigh_dots`] needs them: each group's factor, and what multiplies
    /// the result.
    #[inline(always)]
    pub fn levels_apart<S: Simd>(self, simd: S, coding: &Coding) -> ([S::Words; 2], S::Floats) {
        let inner = &self.bytes[coding.scales_at() + self.row..];
        let factors = [simd.load_factors(inner), simd.load_factors(&inner[TILE_ROWS..])];
        (factors, simd.load(&self.header.scales[0][self.row..]))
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

    /// A plane's bits of one slice, where they belong in a code that starts at bit `place`.
    #[inline(always)]
    fn plane<S: Simd>(self, simd: S, plane: Plane, slice: usize, place: usize) -> S::Words {
        let ((word, shift), first) = (plane.locate(slice), plane.first + place);
        let word = self.word(simd, word);
        if plane.bits == 1 {
            // Four slices share a nibble, from which one look-up both picks a bit and moves it.
            let nibble =
                simd.and(simd.shift_right(word, shift / 4 * 4), simd.splat_word(0x0f0f_0f0f));
            return simd.look_up(&PICKED_BITS[first][shift % 4], nibble);
        }
        let moved = match shift.checked_sub(first) {
            Some(down) => simd.shift_right(word, down),
            None => simd.shift_left(word, first - shift),
        };
        simd.and(moved, simd.splat_word((0x0101_0101 * ((1 << plane.bits) - 1)) << first))
    }
}

/// Entry `[to][from][nibble]` is the nibble's bit `from`, moved to bit `to`.
const PICKED_BITS: [[[u8; 16]; 4]; 8] = {
    let (mut tables, mut index) = ([[[0; 16]; 4]; 8], 0);
    while index < 8 * 4 * 16 {
        let (to, from, nibble) = (index / 64, index / 16 % 4, index % 16);
        tables[to][from][nibble] = (nibble as u8 >> from & 1) << to;
        index += 1;
    }
    tables
};
