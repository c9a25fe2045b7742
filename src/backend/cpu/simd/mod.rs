//! The few vector operations that the kernels are written over, and the choice between their
//! implementations at run time.

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
#[cfg(target_arch = "aarch64")]
mod neon;
mod portable;

use std::{env, fmt};

use anyhow::{Context, Result};
use half::f16;

/// Names the instruction set to use in place of the best one.
const OVERRIDE: &str = "MICA_SIMD";

/// Vector instructions that this processor is known to have.
#[derive(Clone, Copy)]
pub struct InstructionSet(pub(super) Proof);

#[derive(Clone, Copy)]
pub(super) enum Proof {
    #[cfg(target_arch = "x86_64")]
    Zen(avx512::Avx512<true>),
    #[cfg(target_arch = "x86_64")]
    Avx512(avx512::Avx512<false>),
    #[cfg(target_arch = "x86_64")]
    AvxVnni(avx2::Avx2<true>),
    #[cfg(target_arch = "x86_64")]
    Avx2(avx2::Avx2<false>),
    #[cfg(target_arch = "aarch64")]
    Neon(neon::Neon),
    Portable(portable::Portable),
}

/// Evaluates `body` with `simd` bound to the set's [`Simd`], and compiled for its instructions.
#[rustfmt::skip]
macro_rules! dispatch {
    ($set:expr, |$simd:ident| $body:expr) => {{
        use $crate::backend::cpu::simd::{Proof, Simd};
        match $set.0 {
            #[cfg(target_arch = "x86_64")]
            Proof::Zen($simd) => $simd.enable(#[inline(always)] || $body),
            #[cfg(target_arch = "x86_64")]
            Proof::Avx512($simd) => $simd.enable(#[inline(always)] || $body),
            #[cfg(target_arch = "x86_64")]
            Proof::AvxVnni($simd) => $simd.enable(#[inline(always)] || $body),
            #[cfg(target_arch = "x86_64")]
            Proof::Avx2($simd) => $simd.enable(#[inline(always)] || $body),
            #[cfg(target_arch = "aarch64")]
            Proof::Neon($simd) => $simd.enable(#[inline(always)] || $body),
            Proof::Portable($simd) => $simd.enable(#[inline(always)] || $body),
        }
    }};
}
pub(super) use dispatch;

impl InstructionSet {
    /// Every set that this processor has, fastest first.
    pub fn available() -> Vec<Self> {
        let detected = [
            #[cfg(target_arch = "x86_64")]
            avx512::Avx512::detect().map(Proof::Zen),
            #[cfg(target_arch = "x86_64")]
            avx512::Avx512::detect().map(Proof::Avx512),
            #[cfg(target_arch = "x86_64")]
            avx2::Avx2::detect().map(Proof::AvxVnni),
            #[cfg(target_arch = "x86_64")]
            avx2::Avx2::detect().map(Proof::Avx2),
            #[cfg(target_arch = "aarch64")]
            neon::Neon::detect().map(Proof::Neon),
            Some(Proof::Portable(portable::Portable)),
        ];
        detected.into_iter().flatten().map(Self).collect()
    }

    /// The set that `MICA_SIMD` names, or else the fastest.
    pub fn chosen() -> Result<Self> {
        let sets = Self::available();
        let Some(wanted) = env::var_os(OVERRIDE).filter(|name| !name.is_empty()) else {
            return Ok(sets[0]);
        };
        sets.iter().copied().find(|set| wanted.eq_ignore_ascii_case(set.name())).with_context(
            || {
                let names: Vec<_> = sets.iter().map(|set| set.name()).collect();
                format!(
                    "{OVERRIDE} is {wanted:?}, but this processor has only {}",
                    names.join(", ")
                )
            },
        )
    }

    /// The set to multiply this many rows with. Preparing weights for pairing pays only over several
    /// rows, and the results are the same without.
    pub(super) fn for_rows(self, rows: usize) -> Self {
        match (self.0, rows) {
            #[cfg(target_arch = "x86_64")]
            (Proof::Zen(zen), ..3) => Self(Proof::Avx512(zen.plain())),
            _ => self,
        }
    }

    pub(super) fn lanes(self) -> usize {
        fn lanes<S: Simd>(_: S) -> usize {
            S::LANES
        }
        dispatch!(self, |simd| lanes(simd))
    }

    fn name(self) -> &'static str {
        dispatch!(self, |simd| simd.name())
    }
}

impl fmt::Display for InstructionSet {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(self.name())
    }
}

/// Operations on vectors of 32-bit lanes. A value of the type proves that the processor has them.
///
/// They become single instructions only in code that is inlined into [`Simd::enable`], which is why
/// the kernels are `#[inline(always)]` and use plain loops in place of closures.
///
/// # Safety
///
/// `Floats` and `Words` must be plain data of `4 * LANES` bytes.
pub(super) unsafe trait Simd: Copy {
    /// 4, 8 or 16.
    const LANES: usize;
    /// How many vectors of weights, 1 or 2, the registers can hold eight slices of.
    const VECTORS: usize;
    /// How many rows' dot products, at most 4, to interleave to cover the latency of each.
    const ROWS: usize = 4;
    /// Whether [`Simd::dot`] takes 8-bit codes as signed.
    const SIGNED_BYTES: bool = false;
    /// Whether [`Simd::mul_add`] rounds only once.
    const FUSED: bool = true;
    /// Whether it pays to trade multiplications for additions, as `pairing` does.
    const PAIRS: bool = false;

    type Floats: Copy;
    type Words: Copy;
    /// A dot product in progress.
    type Dot: Copy;

    fn name(self) -> &'static str;
    /// Calls `body` from a function of its own that may use these instructions.
    fn enable<R>(self, body: impl FnOnce() -> R) -> R;

    fn splat(self, value: f32) -> Self::Floats;
    fn add(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    fn sub(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    fn mul(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    fn div(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    /// `a * b + c`.
    fn mul_add(self, a: Self::Floats, b: Self::Floats, c: Self::Floats) -> Self::Floats;
    /// NaN if `b` is.
    fn max(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    /// NaN if `b` is.
    fn min(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    /// The even lanes of `a` and then `b`, and likewise the odd ones.
    fn unzip(self, a: Self::Floats, b: Self::Floats) -> [Self::Floats; 2];
    /// Exchanges each even lane with the odd one after it.
    fn swap_pairs(self, values: Self::Floats) -> Self::Floats;
    /// The highest lane.
    fn highest(self, values: Self::Floats) -> f32;
    /// The sum of the lanes.
    fn total(self, values: Self::Floats) -> f32;

    fn splat_word(self, word: u32) -> Self::Words;
    fn sub_words(self, a: Self::Words, b: Self::Words) -> Self::Words;
    fn add_bytes(self, a: Self::Words, b: Self::Words) -> Self::Words;
    fn and(self, a: Self::Words, b: Self::Words) -> Self::Words;
    fn or(self, a: Self::Words, b: Self::Words) -> Self::Words;
    fn shift_left(self, words: Self::Words, bits: usize) -> Self::Words;
    fn shift_right(self, words: Self::Words, bits: usize) -> Self::Words;
    /// Replaces each byte, which is under 16, by its entry in `table`.
    fn look_up(self, table: &[u8; 16], bytes: Self::Words) -> Self::Words;

    /// Converts signed integers.
    fn convert(self, words: Self::Words) -> Self::Floats;
    /// Converts the f16 in the low half of each word.
    fn convert_low_halves(self, words: Self::Words) -> Self::Floats;
    /// Reads an f16 for each lane.
    fn load_halves(self, bytes: &[u8]) -> Self::Floats;
    fn store_halves(self, values: Self::Floats, halves: &mut [f16]);
    /// Reads an i8 for each lane.
    fn load_bytes(self, bytes: &[u8]) -> Self::Words;
    /// Writes the low byte of each lane.
    fn store_bytes(self, words: Self::Words, bytes: &mut [u8]);

    fn begin_dot(self, start: Self::Words) -> Self::Dot;
    /// Adds one slice: in each lane, four `codes` times four signed `inputs`. Codes are unsigned,
    /// but see [`Simd::SIGNED_BYTES`].
    fn dot(
        self,
        size: DotSize,
        dot: Self::Dot,
        codes: Self::Words,
        inputs: Self::Words,
    ) -> Self::Dot;
    fn end_dot(self, size: DotSize, dot: Self::Dot) -> Self::Words;

    /// Reads an i8 for each lane, times [`FACTOR_UNIT`], in the form that [`Simd::weigh_dots`] takes.
    #[inline(always)]
    fn load_factors(self, bytes: &[u8]) -> Self::Words {
        factors_as_floats(self, bytes)
    }

    /// Ends two dot products, and gives the exact sum of each times its factor. They and their
    /// starts must be under 2^13, which lets a set do this in 16 bits.
    #[inline(always)]
    fn weigh_dots(
        self,
        size: DotSize,
        dots: [Self::Dot; 2],
        factors: [Self::Words; 2],
    ) -> Self::Floats {
        weigh_as_floats(self, size, dots, factors)
    }

    #[inline(always)]
    fn load(self, values: &[f32]) -> Self::Floats {
        // SAFETY: the slice is as long as the vector, which is plain data.
        unsafe { values[..Self::LANES].as_ptr().cast::<Self::Floats>().read_unaligned() }
    }

    #[inline(always)]
    fn store(self, vector: Self::Floats, values: &mut [f32]) {
        // SAFETY: the slice is as long as the vector, which is plain data.
        unsafe { values[..Self::LANES].as_mut_ptr().cast::<Self::Floats>().write_unaligned(vector) }
    }

    #[inline(always)]
    fn load_words(self, bytes: &[u8]) -> Self::Words {
        // SAFETY: the slice is as long as the vector, which is plain data.
        unsafe { bytes[..4 * Self::LANES].as_ptr().cast::<Self::Words>().read_unaligned() }
    }

    #[inline(always)]
    fn as_floats(self, words: Self::Words) -> Self::Floats {
        // SAFETY: both are plain data of one size.
        unsafe { std::mem::transmute_copy(&words) }
    }

    #[inline(always)]
    fn as_words(self, floats: Self::Floats) -> Self::Words {
        // SAFETY: both are plain data of one size.
        unsafe { std::mem::transmute_copy(&floats) }
    }

    /// Two to the power of each lane, within 3 parts in 10^7. It is exactly 1 at 0, and exactly 0
    /// from -127 down.
    #[inline(always)]
    fn exp2(self, power: Self::Floats) -> Self::Floats {
        let power = self.min(self.splat(127.0), self.max(self.splat(-127.0), power));
        let bias = self.splat(ROUNDER + 127.0);
        let biased = self.add(power, bias);
        let fraction = self.sub(power, self.sub(biased, bias));
        let mut series = self.splat(1.327_647e-3);
        for coefficient in [9.675_541e-3, 5.550_713e-2, 0.240_221_2, 0.693_146_94, 1.0] {
            series = self.mul_add(series, fraction, self.splat(coefficient));
        }
        self.mul(series, self.as_floats(self.shift_left(self.as_words(biased), 23)))
    }
}

/// A byte in the high half of an i16 is this many times itself.
pub(super) const FACTOR_UNIT: f32 = 256.0;

#[inline(always)]
fn factors_as_floats<S: Simd>(simd: S, bytes: &[u8]) -> S::Words {
    simd.as_words(simd.convert(simd.shift_left(simd.load_bytes(bytes), 8)))
}

#[inline(always)]
fn weigh_as_floats<S: Simd>(
    simd: S,
    size: DotSize,
    dots: [S::Dot; 2],
    factors: [S::Words; 2],
) -> S::Floats {
    let first = simd.mul(simd.convert(simd.end_dot(size, dots[0])), simd.as_floats(factors[0]));
    simd.mul_add(simd.convert(simd.end_dot(size, dots[1])), simd.as_floats(factors[1]), first)
}

/// What bounds an integer dot product.
#[cfg_attr(not(target_arch = "x86_64"), expect(dead_code, reason = "only AVX2 has short sums"))]
#[derive(Clone, Copy)]
pub(super) struct DotSize {
    /// In each code.
    pub bits: usize,
    /// At most 8.
    pub slices: usize,
}

/// Adding this to a small number leaves the nearest integer in the low bits of the sum.
pub(super) const ROUNDER: f32 = (3 << 22) as f32;

/// Defines methods of [`Simd`] whose bodies are intrinsics.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
macro_rules! intrinsics {
    ($(fn $name:ident($($argument:ident: $type:ty),*) -> $result:ty = $body:expr;)*) => {$(
        #[inline(always)]
        fn $name(self, $($argument: $type),*) -> $result {
            // SAFETY: `self` proves that the instructions exist, and each pointer comes from a
            // slice cut to the length that is accessed.
            unsafe { $body }
        }
    )*};
}
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
use intrinsics;

/// Starts to bring a cache line in from memory. Any address will do.
#[inline(always)]
pub(super) fn prefetch<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has the instruction, and it never faults.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: every 64-bit Arm processor has the instruction, and it never faults.
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address, options(readonly, nostack, preserves_flags));
    }
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    let _ = address;
}
