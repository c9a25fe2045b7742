//! AVX-512 with VNNI: a vector is a whole tile's rows.

use std::arch::x86_64::*;

use half::f16;

use super::{DotSize, Simd, intrinsics};

/// AMD's `ZEN` cores have two vector adders beside their two multipliers; Intel's share two ports.
#[derive(Clone, Copy)]
pub struct Avx512<const ZEN: bool>(());

impl<const ZEN: bool> Avx512<ZEN> {
    pub fn detect() -> Option<Self> {
        // Only AMD's processors have SSE4a.
        let is_amd = is_x86_feature_detected!("sse4a");
        let found = is_x86_feature_detected!("avx512bw")
            && is_x86_feature_detected!("avx512dq")
            && is_x86_feature_detected!("avx512vl")
            && is_x86_feature_detected!("avx512vnni")
            && (!ZEN || is_amd);
        found.then_some(Self(()))
    }

    pub fn plain(self) -> Avx512<false> {
        Avx512(())
    }
}

// SAFETY: both vectors are 64 bytes of plain data.
unsafe impl<const ZEN: bool> Simd for Avx512<ZEN> {
    const LANES: usize = 16;
    const VECTORS: usize = 2;
    const PAIRS: bool = ZEN;

    type Floats = __m512;
    type Words = __m512i;
    type Dot = __m512i;

    fn name(self) -> &'static str {
        if ZEN { "AVX-512-Zen" } else { "AVX-512" }
    }

    #[inline(always)]
    fn enable<R>(self, body: impl FnOnce() -> R) -> R {
        #[inline(never)]
        #[target_feature(enable = "avx512bw,avx512dq,avx512vl,avx512vnni")]
        fn enabled<R>(body: impl FnOnce() -> R) -> R {
            body()
        }
        // SAFETY: `detect` found these features.
        unsafe { enabled(body) }
    }

    intrinsics! {
        fn splat(value: f32) -> __m512 = _mm512_set1_ps(value);
        fn add(a: __m512, b: __m512) -> __m512 = _mm512_add_ps(a, b);
        fn sub(a: __m512, b: __m512) -> __m512 = _mm512_sub_ps(a, b);
        fn mul(a: __m512, b: __m512) -> __m512 = _mm512_mul_ps(a, b);
        fn div(a: __m512, b: __m512) -> __m512 = _mm512_div_ps(a, b);
        fn mul_add(a: __m512, b: __m512, c: __m512) -> __m512 = _mm512_fmadd_ps(a, b, c);
        fn max(a: __m512, b: __m512) -> __m512 = _mm512_max_ps(a, b);
        fn min(a: __m512, b: __m512) -> __m512 = _mm512_min_ps(a, b);
        fn unzip(a: __m512, b: __m512) -> [__m512; 2] = {
            let even = _mm512_setr_epi32(0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30);
            let odd = _mm512_or_si512(even, _mm512_set1_epi32(1));
            [_mm512_permutex2var_ps(a, even, b), _mm512_permutex2var_ps(a, odd, b)]
        };
        fn swap_pairs(values: __m512) -> __m512 = _mm512_permute_ps::<0b10_11_00_01>(values);
        fn highest(values: __m512) -> f32 = _mm512_reduce_max_ps(values);
        fn total(values: __m512) -> f32 = _mm512_reduce_add_ps(values);

        fn splat_word(word: u32) -> __m512i = _mm512_set1_epi32(word.cast_signed());
        fn sub_words(a: __m512i, b: __m512i) -> __m512i = _mm512_sub_epi32(a, b);
        fn add_bytes(a: __m512i, b: __m512i) -> __m512i = _mm512_add_epi8(a, b);
        fn and(a: __m512i, b: __m512i) -> __m512i = _mm512_and_si512(a, b);
        fn or(a: __m512i, b: __m512i) -> __m512i = _mm512_or_si512(a, b);
        fn shift_left(words: __m512i, bits: usize) -> __m512i =
            _mm512_sll_epi32(words, _mm_cvtsi32_si128(bits as i32));
        fn shift_right(words: __m512i, bits: usize) -> __m512i =
            _mm512_srl_epi32(words, _mm_cvtsi32_si128(bits as i32));
        fn look_up(table: &[u8; 16], bytes: __m512i) -> __m512i =
            _mm512_shuffle_epi8(_mm512_broadcast_i32x4(bytemuck::cast(*table)), bytes);

        fn convert(words: __m512i) -> __m512 = _mm512_cvtepi32_ps(words);
        fn convert_low_halves(words: __m512i) -> __m512 =
            _mm512_cvtph_ps(_mm512_cvtepi32_epi16(words));
        fn load_halves(bytes: &[u8]) -> __m512 =
            _mm512_cvtph_ps(_mm256_loadu_si256(bytes[..32].as_ptr().cast()));
        fn store_halves(values: __m512, halves: &mut [f16]) -> () = _mm256_storeu_si256(
            halves[..16].as_mut_ptr().cast(),
            _mm512_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(values),
        );
        fn store_bytes(words: __m512i, bytes: &mut [u8]) -> () =
            _mm_storeu_si128(bytes[..16].as_mut_ptr().cast(), _mm512_cvtepi32_epi8(words));
        fn load_bytes(bytes: &[u8]) -> __m512i =
            _mm512_cvtepi8_epi32(_mm_loadu_si128(bytes[..16].as_ptr().cast()));
    }

    #[inline(always)]
    fn begin_dot(self, start: __m512i) -> __m512i {
        start
    }

    #[inline(always)]
    fn dot(self, _: DotSize, dot: __m512i, codes: __m512i, inputs: __m512i) -> __m512i {
        // SAFETY: `self` proves that the instruction exists.
        unsafe { _mm512_dpbusd_epi32(dot, codes, inputs) }
    }

    #[inline(always)]
    fn end_dot(self, _: DotSize, dot: __m512i) -> __m512i {
        dot
    }
}
