//! Plain arrays, which the compiler vectorises as far as the target allows.

use std::array::from_fn;

use half::f16;

use super::{DotSize, Simd};

const LANES: usize = 4;
type Floats = [f32; LANES];
type Words = [u32; LANES];

#[derive(Clone, Copy)]
pub struct Portable;

/// Defines methods of [`Simd`] by what each gives in one lane.
macro_rules! lanewise {
    (|$lane:ident| $(fn $name:ident($($argument:ident: $type:ty),*) -> $result:ty = $body:expr;)*) => {$(
        #[inline]
        fn $name(self, $($argument: $type),*) -> $result {
            from_fn(|$lane| $body)
        }
    )*};
}

// SAFETY: both vectors are arrays of `LANES` 32-bit numbers.
unsafe impl Simd for Portable {
    const LANES: usize = LANES;
    const VECTORS: usize = 1;
    const ROWS: usize = 1;
    const FUSED: bool = false;

    type Floats = Floats;
    type Words = Words;
    type Dot = Words;

    fn name(self) -> &'static str {
        "portable"
    }

    #[inline(never)]
    fn enable<R>(self, body: impl FnOnce() -> R) -> R {
        body()
    }

    lanewise! { |i|
        fn add(a: Floats, b: Floats) -> Floats = a[i] + b[i];
        fn sub(a: Floats, b: Floats) -> Floats = a[i] - b[i];
        fn mul(a: Floats, b: Floats) -> Floats = a[i] * b[i];
        fn div(a: Floats, b: Floats) -> Floats = a[i] / b[i];
        fn mul_add(a: Floats, b: Floats, c: Floats) -> Floats = a[i] * b[i] + c[i];
        fn swap_pairs(values: Floats) -> Floats = values[i ^ 1];
        fn max(a: Floats, b: Floats) -> Floats = if a[i] > b[i] { a[i] } else { b[i] };
        fn min(a: Floats, b: Floats) -> Floats = if a[i] < b[i] { a[i] } else { b[i] };

        fn sub_words(a: Words, b: Words) -> Words = a[i].wrapping_sub(b[i]);
        fn add_bytes(a: Words, b: Words) -> Words =
            u32::from_ne_bytes(from_fn(|k| a[i].to_ne_bytes()[k].wrapping_add(b[i].to_ne_bytes()[k])));
        fn and(a: Words, b: Words) -> Words = a[i] & b[i];
        fn or(a: Words, b: Words) -> Words = a[i] | b[i];
        fn shift_left(words: Words, bits: usize) -> Words = words[i] << bits;
        fn shift_right(words: Words, bits: usize) -> Words = words[i] >> bits;
        fn look_up(table: &[u8; 16], bytes: Words) -> Words =
            u32::from_le_bytes(bytes[i].to_le_bytes().map(|byte| table[usize::from(byte & 15)]));

        fn convert(words: Words) -> Floats = words[i].cast_signed() as f32;
        fn convert_low_halves(words: Words) -> Floats = f16::from_bits(words[i] as u16).to_f32();
        fn load_halves(bytes: &[u8]) -> Floats =
            f16::from_le_bytes([bytes[2 * i], bytes[2 * i + 1]]).to_f32();
        fn load_bytes(bytes: &[u8]) -> Words = i32::from(bytes[i].cast_signed()).cast_unsigned();
    }

    #[inline]
    fn splat(self, value: f32) -> Floats {
        [value; LANES]
    }

    #[inline]
    fn unzip(self, a: Floats, b: Floats) -> [Floats; 2] {
        [[a[0], a[2], b[0], b[2]], [a[1], a[3], b[1], b[3]]]
    }

    #[inline]
    fn highest(self, values: Floats) -> f32 {
        values.into_iter().fold(f32::NEG_INFINITY, f32::max)
    }

    #[inline]
    fn total(self, values: Floats) -> f32 {
        values.into_iter().sum()
    }

    #[inline]
    fn splat_word(self, word: u32) -> Words {
        [word; LANES]
    }

    #[inline]
    fn store_halves(self, values: Floats, halves: &mut [f16]) {
        halves[..LANES].copy_from_slice(&values.map(f16::from_f32));
    }

    #[inline]
    fn store_bytes(self, words: Words, bytes: &mut [u8]) {
        bytes[..LANES].copy_from_slice(&words.map(|word| word as u8));
    }

    #[inline]
    fn begin_dot(self, start: Words) -> Words {
        start
    }

    #[inline(always)]
    fn dot(self, _: DotSize, mut dot: Words, codes: Words, inputs: Words) -> Words {
        for lane in 0..LANES {
            for shift in [0, 8, 16, 24] {
                let code = i32::from((codes[lane] >> shift) as u8);
                let input = i32::from((inputs[lane] >> shift) as i8);
                dot[lane] = dot[lane].wrapping_add_signed(code * input);
            }
        }
        dot
    }

    #[inline]
    fn end_dot(self, _: DotSize, dot: Words) -> Words {
        dot
    }
}
