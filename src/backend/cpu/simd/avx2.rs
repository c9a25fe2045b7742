//! AVX2, with or without the int8 dot product of AVX-VNNI.

use std::arch::x86_64::*;

use half::f16;

use super::{DotSize, Simd, factors_as_floats, intrinsics, weigh_as_floats};

#[derive(Clone, Copy)]
pub struct Avx2<const VNNI: bool>(());

impl<const VNNI: bool> Avx2<VNNI> {
    pub fn detect() -> Option<Self> {
        let found = is_x86_feature_detected!("avx2")
            && is_x86_feature_detected!("fma")
            && is_x86_feature_detected!("f16c")
            && (!VNNI || is_x86_feature_detected!("avxvnni"));
        found.then_some(Self(()))
    }

    #[inline(always)]
    fn add_products(self, short: __m256i, codes: __m256i, inputs: __m256i) -> __m256i {
        // SAFETY: `self` proves that the instructions exist.
        unsafe { _mm256_add_epi16(short, _mm256_maddubs_epi16(codes, inputs)) }
    }

    /// Two products of unsigned bytes would overflow, so the codes' signs move to the inputs.
    #[inline(always)]
    fn signed_products(self, codes: __m256i, inputs: __m256i) -> __m256i {
        // SAFETY: `self` proves that the instructions exist.
        unsafe { _mm256_maddubs_epi16(_mm256_abs_epi8(codes), _mm256_sign_epi8(inputs, codes)) }
    }

    #[inline(always)]
    fn add_widened(self, total: __m256i, short: __m256i) -> __m256i {
        // SAFETY: `self` proves that the instructions exist.
        unsafe { _mm256_add_epi32(total, _mm256_madd_epi16(short, _mm256_set1_epi16(1))) }
    }
}

/// Without VNNI, products are summed in 16 bits for as long as they fit.
#[derive(Clone, Copy)]
pub struct Dot {
    total: __m256i,
    short: [__m256i; 2],
}

/// How many short sums take the slices in turn. With none, each slice is widened at once.
#[inline(always)]
fn short_sums(size: DotSize) -> usize {
    // A short sum holds eight slices of 4-bit codes: 8 * 2 * 15 * 127 is under 2^15.
    if size.bits == 8 { 0 } else { (size.slices << size.bits).div_ceil(128) }
}

/// Combines eight lanes, half of them at a time.
macro_rules! reduce {
    ($combine:ident, $values:ident) => {{
        let four = $combine(_mm256_castps256_ps128($values), _mm256_extractf128_ps::<1>($values));
        let two = $combine(four, _mm_movehl_ps(four, four));
        _mm_cvtss_f32($combine(two, _mm_movehdup_ps(two)))
    }};
}

// SAFETY: both vectors are 32 bytes of plain data.
unsafe impl<const VNNI: bool> Simd for Avx2<VNNI> {
    const LANES: usize = 8;
    const VECTORS: usize = 1;
    const ROWS: usize = if VNNI { 4 } else { 1 };
    const SIGNED_BYTES: bool = !VNNI;

    type Floats = __m256;
    type Words = __m256i;
    type Dot = Dot;

    fn name(self) -> &'static str {
        if VNNI { "AVX-VNNI" } else { "AVX2" }
    }

    #[inline(always)]
    fn enable<R>(self, body: impl FnOnce() -> R) -> R {
        #[inline(never)]
        #[target_feature(enable = "avx2,fma,f16c")]
        fn plain<R>(body: impl FnOnce() -> R) -> R {
            body()
        }
        #[inline(never)]
        #[target_feature(enable = "avx2,fma,f16c,avxvnni")]
        fn with_vnni<R>(body: impl FnOnce() -> R) -> R {
            body()
        }
        // SAFETY: `detect` found these features.
        unsafe { if VNNI { with_vnni(body) } else { plain(body) } }
    }

    intrinsics! {
        fn splat(value: f32) -> __m256 = _mm256_set1_ps(value);
        fn add(a: __m256, b: __m256) -> __m256 = _mm256_add_ps(a, b);
        fn sub(a: __m256, b: __m256) -> __m256 = _mm256_sub_ps(a, b);
        fn mul(a: __m256, b: __m256) -> __m256 = _mm256_mul_ps(a, b);
        fn div(a: __m256, b: __m256) -> __m256 = _mm256_div_ps(a, b);
        fn mul_add(a: __m256, b: __m256, c: __m256) -> __m256 = _mm256_fmadd_ps(a, b, c);
        fn max(a: __m256, b: __m256) -> __m256 = _mm256_max_ps(a, b);
        fn min(a: __m256, b: __m256) -> __m256 = _mm256_min_ps(a, b);
        fn unzip(a: __m256, b: __m256) -> [__m256; 2] = {
            let low = _mm256_permute2f128_ps::<0x20>(a, b);
            let high = _mm256_permute2f128_ps::<0x31>(a, b);
            [_mm256_shuffle_ps::<0x88>(low, high), _mm256_shuffle_ps::<0xdd>(low, high)]
        };
        fn swap_pairs(values: __m256) -> __m256 = _mm256_permute_ps::<0b10_11_00_01>(values);
        fn highest(values: __m256) -> f32 = reduce!(_mm_max_ps, values);
        fn total(values: __m256) -> f32 = reduce!(_mm_add_ps, values);

        fn splat_word(word: u32) -> __m256i = _mm256_set1_epi32(word.cast_signed());
        fn sub_words(a: __m256i, b: __m256i) -> __m256i = _mm256_sub_epi32(a, b);
        fn add_bytes(a: __m256i, b: __m256i) -> __m256i = _mm256_add_epi8(a, b);
        fn and(a: __m256i, b: __m256i) -> __m256i = _mm256_and_si256(a, b);
        fn or(a: __m256i, b: __m256i) -> __m256i = _mm256_or_si256(a, b);
        fn shift_left(words: __m256i, bits: usize) -> __m256i =
            _mm256_sll_epi32(words, _mm_cvtsi32_si128(bits as i32));
        fn shift_right(words: __m256i, bits: usize) -> __m256i =
            _mm256_srl_epi32(words, _mm_cvtsi32_si128(bits as i32));
        fn look_up(table: &[u8; 16], bytes: __m256i) -> __m256i =
            _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(bytemuck::cast(*table)), bytes);

        fn convert(words: __m256i) -> __m256 = _mm256_cvtepi32_ps(words);
        fn convert_low_halves(words: __m256i) -> __m256 = {
            let low = _mm256_and_si256(words, _mm256_set1_epi32(0xffff));
            let upper_lanes = _mm256_extracti128_si256::<1>(low);
            _mm256_cvtph_ps(_mm_packus_epi32(_mm256_castsi256_si128(low), upper_lanes))
        };
        fn load_halves(bytes: &[u8]) -> __m256 =
            _mm256_cvtph_ps(_mm_loadu_si128(bytes[..16].as_ptr().cast()));
        fn store_halves(values: __m256, halves: &mut [f16]) -> () = _mm_storeu_si128(
            halves[..8].as_mut_ptr().cast(),
            _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(values),
        );
        fn store_bytes(words: __m256i, bytes: &mut [u8]) -> () = {
            let low = _mm256_shuffle_epi8(words, _mm256_set1_epi32(0x0c08_0400));
            let both = _mm_unpacklo_epi32(_mm256_castsi256_si128(low), _mm256_extracti128_si256::<1>(low));
            _mm_storel_epi64(bytes[..8].as_mut_ptr().cast(), both);
        };
        fn load_bytes(bytes: &[u8]) -> __m256i =
            _mm256_cvtepi8_epi32(_mm_loadl_epi64(bytes[..8].as_ptr().cast()));
    }

    #[inline(always)]
    fn begin_dot(self, start: __m256i) -> Dot {
        Dot { total: start, short: [self.splat_word(0); 2] }
    }

    #[inline(always)]
    fn dot(self, size: DotSize, dot: Dot, codes: __m256i, inputs: __m256i) -> Dot {
        let Dot { total, short: [first, second] } = dot;
        if VNNI {
            // SAFETY: `self` proves that the instruction exists.
            return Dot { total: unsafe { _mm256_dpbusd_avx_epi32(total, codes, inputs) }, ..dot };
        }
        match short_sums(size) {
            0 => Dot { total: self.add_widened(total, self.signed_products(codes, inputs)), ..dot },
            1 => Dot { total, short: [self.add_products(first, codes, inputs), second] },
            _ => Dot { total, short: [second, self.add_products(first, codes, inputs)] },
        }
    }

    /// Without VNNI, each factor is the high byte of both halves of its lane.
    #[inline(always)]
    fn load_factors(self, bytes: &[u8]) -> __m256i {
        if VNNI {
            return factors_as_floats(self, bytes);
        }
        let places: [u32; 8] = std::array::from_fn(|lane| 0x0080_0080 + 0x0100_0100 * lane as u32);
        let all = [u64::from_le_bytes(bytes[..8].try_into().expect("eight bytes")); 4];
        // SAFETY: `self` proves that the instruction exists.
        unsafe { _mm256_shuffle_epi8(bytemuck::cast(all), bytemuck::cast(places)) }
    }

    #[inline(always)]
    fn weigh_dots(self, size: DotSize, dots: [Dot; 2], factors: [__m256i; 2]) -> __m256 {
        if VNNI {
            return weigh_as_floats(self, size, dots, factors);
        }
        let mut sum = self.splat_word(0);
        for (Dot { total: start, short }, factor) in dots.into_iter().zip(factors) {
            // SAFETY: `self` proves that the instructions exist.
            unsafe {
                let short = _mm256_add_epi16(short[0], self.and(start, self.splat_word(0xffff)));
                sum = _mm256_add_epi32(sum, _mm256_madd_epi16(short, factor));
            }
        }
        self.convert(sum)
    }

    #[inline(always)]
    fn end_dot(self, size: DotSize, dot: Dot) -> __m256i {
        match if VNNI { 0 } else { short_sums(size) } {
            0 => dot.total,
            1 => self.add_widened(dot.total, dot.short[0]),
            _ => self.add_widened(self.add_widened(dot.total, dot.short[0]), dot.short[1]),
        }
    }
}
