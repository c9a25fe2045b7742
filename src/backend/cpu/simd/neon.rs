//! NEON with the int8 dot product, which Apple silicon and Arm cores since the Cortex-A75 have.

use std::arch::aarch64::*;
use std::arch::{asm, is_aarch64_feature_detected};

use half::f16;

use super::{DotSize, Simd, intrinsics};

#[derive(Clone, Copy)]
pub struct Neon(());

impl Neon {
    pub fn detect() -> Option<Self> {
        is_aarch64_feature_detected!("dotprod").then_some(Self(()))
    }
}

/// Stands in for `vdotq_s32`, which is not stable.
#[inline]
#[target_feature(enable = "dotprod")]
fn signed_dot(mut sums: uint32x4_t, a: uint32x4_t, b: uint32x4_t) -> uint32x4_t {
    // SAFETY: the instruction is enabled, and touches only these registers.
    unsafe {
        asm!(
            "sdot {0:v}.4s, {1:v}.16b, {2:v}.16b",
            inout(vreg) sums, in(vreg) a, in(vreg) b,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    sums
}

// SAFETY: both vectors are 16 bytes of plain data.
unsafe impl Simd for Neon {
    const LANES: usize = 4;
    const VECTORS: usize = 2;
    const SIGNED_BYTES: bool = true;

    type Floats = float32x4_t;
    type Words = uint32x4_t;
    type Dot = uint32x4_t;

    fn name(self) -> &'static str {
        "NEON"
    }

    #[inline(always)]
    fn enable<R>(self, body: impl FnOnce() -> R) -> R {
        #[inline(never)]
        #[target_feature(enable = "dotprod")]
        fn enabled<R>(body: impl FnOnce() -> R) -> R {
            body()
        }
        // SAFETY: `detect` found the feature.
        unsafe { enabled(body) }
    }

    intrinsics! {
        fn splat(value: f32) -> float32x4_t = vdupq_n_f32(value);
        fn add(a: float32x4_t, b: float32x4_t) -> float32x4_t = vaddq_f32(a, b);
        fn sub(a: float32x4_t, b: float32x4_t) -> float32x4_t = vsubq_f32(a, b);
        fn mul(a: float32x4_t, b: float32x4_t) -> float32x4_t = vmulq_f32(a, b);
        fn div(a: float32x4_t, b: float32x4_t) -> float32x4_t = vdivq_f32(a, b);
        fn mul_add(a: float32x4_t, b: float32x4_t, c: float32x4_t) -> float32x4_t = vfmaq_f32(c, a, b);
        fn max(a: float32x4_t, b: float32x4_t) -> float32x4_t = vmaxq_f32(a, b);
        fn min(a: float32x4_t, b: float32x4_t) -> float32x4_t = vminq_f32(a, b);
        fn unzip(a: float32x4_t, b: float32x4_t) -> [float32x4_t; 2] =
            [vuzp1q_f32(a, b), vuzp2q_f32(a, b)];
        fn swap_pairs(values: float32x4_t) -> float32x4_t = vrev64q_f32(values);
        fn highest(values: float32x4_t) -> f32 = vmaxvq_f32(values);
        fn total(values: float32x4_t) -> f32 = vaddvq_f32(values);

        fn splat_word(word: u32) -> uint32x4_t = vdupq_n_u32(word);
        fn sub_words(a: uint32x4_t, b: uint32x4_t) -> uint32x4_t = vsubq_u32(a, b);
        fn add_bytes(a: uint32x4_t, b: uint32x4_t) -> uint32x4_t =
            vreinterpretq_u32_u8(vaddq_u8(vreinterpretq_u8_u32(a), vreinterpretq_u8_u32(b)));
        fn and(a: uint32x4_t, b: uint32x4_t) -> uint32x4_t = vandq_u32(a, b);
        fn or(a: uint32x4_t, b: uint32x4_t) -> uint32x4_t = vorrq_u32(a, b);
        fn shift_left(words: uint32x4_t, bits: usize) -> uint32x4_t =
            vshlq_u32(words, vdupq_n_s32(bits as i32));
        fn shift_right(words: uint32x4_t, bits: usize) -> uint32x4_t =
            vshlq_u32(words, vdupq_n_s32(-(bits as i32)));
        fn look_up(table: &[u8; 16], bytes: uint32x4_t) -> uint32x4_t =
            vreinterpretq_u32_u8(vqtbl1q_u8(vld1q_u8(table.as_ptr()), vreinterpretq_u8_u32(bytes)));

        fn convert(words: uint32x4_t) -> float32x4_t = vcvtq_f32_s32(vreinterpretq_s32_u32(words));
        fn convert_low_halves(words: uint32x4_t) -> float32x4_t =
            vcvt_f32_f16(vreinterpret_f16_u16(vmovn_u32(words)));
        fn load_halves(bytes: &[u8]) -> float32x4_t =
            vcvt_f32_f16(vreinterpret_f16_u8(vld1_u8(bytes[..8].as_ptr())));
        fn store_halves(values: float32x4_t, halves: &mut [f16]) -> () =
            vst1_u16(halves[..4].as_mut_ptr().cast(), vreinterpret_u16_f16(vcvt_f16_f32(values)));
        fn load_bytes(bytes: &[u8]) -> uint32x4_t = {
            let word = bytes[..4].as_ptr().cast::<u32>().read_unaligned();
            let widened = vmovl_s8(vreinterpret_s8_u32(vdup_n_u32(word)));
            vreinterpretq_u32_s32(vmovl_s16(vget_low_s16(widened)))
        };
        fn store_bytes(words: uint32x4_t, bytes: &mut [u8]) -> () = {
            let narrowed = vmovn_u16(vcombine_u16(vmovn_u32(words), vdup_n_u16(0)));
            let word = vget_lane_u32::<0>(vreinterpret_u32_u8(narrowed));
            bytes[..4].copy_from_slice(&word.to_le_bytes());
        };

        fn dot(_size: DotSize, dot: uint32x4_t, codes: uint32x4_t, inputs: uint32x4_t) -> uint32x4_t =
            signed_dot(dot, codes, inputs);
    }

    #[inline(always)]
    fn begin_dot(self, start: uint32x4_t) -> uint32x4_t {
        start
    }

    #[inline(always)]
    fn end_dot(self, _: DotSize, dot: uint32x4_t) -> uint32x4_t {
        dot
    }
}
