//! How files store a row of weights: GGUF's tensor types, of which safetensors has the floats.

use std::fmt;

use bytemuck::pod_read_unaligned;
use half::f16;

use super::strip::StripRow;
use super::{Coding, Format, Levels, Scales};

/// A row is a run of equal blocks, each of which becomes one row of a strip of `format`.
pub struct Encoding {
    pub name: &'static str,
    pub gguf_id: u32,
    /// What it is repacked into, with no loss.
    pub format: Format,
    blocks: Blocks,
}

enum Blocks {
    /// Single values of this many bytes.
    Floats(usize),
    Coded {
        bytes: usize,
        unpack: fn(&[u8], &mut StripRow),
    },
}

const IQ4_LEVELS: Levels =
    Levels::Table([-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113]);
/// Twice the values of a 4-bit float, which makes them whole; the scale is halved to match.
pub const FP4_LEVELS: Levels =
    Levels::Table([0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12]);

/// Every type that mica reads.
#[rustfmt::skip]
pub static ENCODINGS: [Encoding; 16] = {
    use Scales::{Exponent, Half, TwoLevel};
    [
        floats("F32", 0, Format::F32, 4),
        floats("F16", 1, Format::F16, 2),
        floats("BF16", 30, Format::Bf16, 2),
        coded("Q4_0", 2, Coding::centred(4, 32, Half), 18, q4_0),
        coded("Q4_1", 3, Coding::with_offsets(4, 32, Half), 20, q4_1),
        coded("Q5_0", 6, Coding::centred(5, 32, Half), 22, q5_0),
        coded("Q5_1", 7, Coding::with_offsets(5, 32, Half), 24, q5_1),
        coded("Q8_0", 8, Coding::centred(8, 32, Half), 34, q8_0),
        coded("Q2_K", 10, Coding::with_offsets(2, 16, TwoLevel), 84, q2_k),
        coded("Q3_K", 11, Coding::centred(3, 16, TwoLevel), 110, q3_k),
        coded("Q4_K", 12, Coding::with_offsets(4, 32, TwoLevel), 144, q4_k),
        coded("Q5_K", 13, Coding::with_offsets(5, 32, TwoLevel), 176, q5_k),
        coded("Q6_K", 14, Coding::centred(6, 16, TwoLevel), 210, q6_k),
        coded("IQ4_NL", 20, Coding::tabled(IQ4_LEVELS, Half), 18, q4_0),
        coded("IQ4_XS", 23, Coding::tabled(IQ4_LEVELS, TwoLevel), 136, iq4_xs),
        coded("MXFP4", 39, Coding::tabled(FP4_LEVELS, Exponent), 17, mxfp4),
    ]
};

impl Format {
    /// Holds every type that has two-level scales, though no file has it.
    pub const ANY_K: Self =
        Self::Coded(Coding { offsets: true, ..Coding::centred(8, 16, Scales::TwoLevel) });

    /// The smallest that holds weights of all these formats exactly, as one matrix must.
    pub fn holding(formats: impl Iterator<Item = Self> + Clone) -> Self {
        let known = formats.clone().take(1).chain(ENCODINGS.iter().map(|encoding| encoding.format));
        let known = known.chain([Self::ANY_K]);
        let holding =
            known.filter(|wide| formats.clone().all(|format| wide.holds_codes_of(format)));
        holding.min_by_key(|format| format.tile_bytes(256)).unwrap_or(Self::F32)
    }
}

const fn floats(name: &'static str, gguf_id: u32, format: Format, bytes: usize) -> Encoding {
    Encoding { name, gguf_id, format, blocks: Blocks::Floats(bytes) }
}

const fn coded(
    name: &'static str,
    gguf_id: u32,
    coding: Coding,
    bytes: usize,
    unpack: fn(&[u8], &mut StripRow),
) -> Encoding {
    Encoding {
        name,
        gguf_id,
        format: Format::Coded(coding),
        blocks: Blocks::Coded { bytes, unpack },
    }
}

impl Encoding {
    pub fn named(name: &str) -> Option<&'static Self> {
        ENCODINGS.iter().find(|encoding| encoding.name == name)
    }

    /// The bytes in a stored row, or nothing if `columns` is no whole number of blocks.
    pub fn row_bytes(&self, columns: usize) -> Option<usize> {
        let (block_columns, bytes) = match self.blocks {
            Blocks::Floats(bytes) => (1, bytes),
            Blocks::Coded { bytes, .. } => (self.format.strip_columns(), bytes),
        };
        (columns / block_columns)
            .checked_mul(bytes)
            .filter(|_| columns.is_multiple_of(block_columns))
    }

    /// Writes the weights of a stored row.
    pub fn decode(&self, row: &[u8], weights: &mut [f32]) {
        fn widen<T: bytemuck::Pod>(row: &[u8], weights: &mut [f32], to_f32: impl Fn(T) -> f32) {
            for (weight, bytes) in weights.iter_mut().zip(row.chunks_exact(size_of::<T>())) {
                *weight = to_f32(pod_read_unaligned(bytes));
            }
        }
        match &self.format {
            Format::F32 => widen(row, weights, f32::from_bits),
            Format::F16 => widen(row, weights, f16::to_f32),
            Format::Bf16 => widen(row, weights, |top: u16| f32::from_bits(u32::from(top) << 16)),
            Format::Coded(coding) => {
                let strips = weights.chunks_exact_mut(self.format.strip_columns());
                self.unpack_into(row, strips, |strip, weights| strip.decode(coding, weights));
            }
        }
    }

    /// Unpacks each block of a row of codes, and hands it to `put` with the next of `places`.
    pub(super) fn unpack_into<P>(
        &self,
        row: &[u8],
        places: impl Iterator<Item = P>,
        put: impl Fn(&StripRow, P),
    ) {
        let Blocks::Coded { bytes, unpack } = self.blocks else {
            unreachable!("{} has no codes", self.name)
        };
        let mut strip = StripRow::EMPTY;
        for (block, place) in row.chunks_exact(bytes).zip(places) {
            unpack(block, &mut strip);
            put(&strip, place);
        }
    }
}

impl fmt::Debug for Encoding {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(self.name)
    }
}

/// Splits bytes into fields of `BITS`, and stores each above the low `LOW` bits of a code. Each
/// `RUN` bytes give `RUN` codes from their lowest fields, then `RUN` from the next, and so on.
fn spread<const BITS: usize, const RUN: usize, const LOW: usize>(bytes: &[u8], codes: &mut [u8]) {
    for (bytes, codes) in bytes.chunks_exact(RUN).zip(codes.chunks_exact_mut(RUN * 8 / BITS)) {
        for (field, codes) in codes.chunks_exact_mut(RUN).enumerate() {
            for (code, byte) in codes.iter_mut().zip(bytes) {
                let bits = byte >> (field * BITS) & ((1 << BITS) - 1);
                *code = *code & ((1 << LOW) - 1) | bits << LOW;
            }
        }
    }
}

fn half_at(block: &[u8], at: usize) -> u16 {
    u16::from_le_bytes([block[at], block[at + 1]])
}

/// The K types subtract a minimum where [`Coding`] adds an offset, so its f16 changes sign.
fn scale_and_minimum(block: &[u8], at: usize) -> [u16; 2] {
    [half_at(block, at), half_at(block, at + 2) ^ 0x8000]
}

/// Six-bit scales that are stored 32 too high, as the bits of an i8.
fn signed_scales(scales: [u8; 16]) -> [u16; 16] {
    scales.map(|scale| scale.wrapping_sub(32).into())
}

fn q4_0(block: &[u8], strip: &mut StripRow) {
    strip.factors[0][0] = half_at(block, 0);
    spread::<4, 16, 0>(&block[block.len() - 16..], &mut strip.codes);
}

fn q4_1(block: &[u8], strip: &mut StripRow) {
    q4_0(block, strip);
    strip.factors[1][0] = half_at(block, 2);
}

fn q5_0(block: &[u8], strip: &mut StripRow) {
    q4_0(block, strip);
    spread::<1, 1, 4>(&block[2..6], &mut strip.codes);
}

fn q5_1(block: &[u8], strip: &mut StripRow) {
    q4_1(block, strip);
    spread::<1, 1, 4>(&block[4..8], &mut strip.codes);
}

fn q8_0(block: &[u8], strip: &mut StripRow) {
    strip.factors[0][0] = half_at(block, 0);
    for (code, byte) in strip.codes.iter_mut().zip(&block[2..]) {
        *code = byte ^ 0x80;
    }
}

fn q2_k(block: &[u8], strip: &mut StripRow) {
    strip.factors = [0, 4].map(|shift| std::array::from_fn(|i| (block[i] >> shift & 15).into()));
    spread::<2, 32, 0>(&block[16..80], &mut strip.codes);
    strip.header = scale_and_minimum(block, 80);
}

fn q3_k(block: &[u8], strip: &mut StripRow) {
    spread::<2, 32, 0>(&block[32..96], &mut strip.codes);
    spread::<1, 32, 2>(&block[..32], &mut strip.codes);
    let mut scales = [0; 16];
    spread::<4, 8, 0>(&block[96..104], &mut scales);
    spread::<2, 4, 4>(&block[104..108], &mut scales);
    strip.factors[0] = signed_scales(scales);
    strip.header[0] = half_at(block, 108);
}

fn q4_k(block: &[u8], strip: &mut StripRow) {
    strip.header = scale_and_minimum(block, 0);
    // Twelve bytes hold sixteen values of six bits. Those of the first four groups have a byte
    // each; the rest have half a byte, and the two bits that the first four leave over.
    for (kind, factors) in strip.factors.iter_mut().enumerate() {
        for group in 0..4 {
            let (whole, halves) = (block[4 + 4 * kind + group], block[12 + group]);
            factors[group] = (whole & 63).into();
            factors[group + 4] = (halves >> (4 * kind) & 15 | whole >> 6 << 4).into();
        }
    }
    spread::<4, 32, 0>(&block[block.len() - 128..], &mut strip.codes);
}

fn q5_k(block: &[u8], strip: &mut StripRow) {
    q4_k(block, strip);
    spread::<1, 32, 4>(&block[16..48], &mut strip.codes);
}

fn q6_k(block: &[u8], strip: &mut StripRow) {
    spread::<4, 64, 0>(&block[..128], &mut strip.codes);
    spread::<2, 32, 4>(&block[128..192], &mut strip.codes);
    strip.factors[0] = std::array::from_fn(|group| block[192 + group].into());
    strip.header[0] = half_at(block, 208);
}

fn iq4_xs(block: &[u8], strip: &mut StripRow) {
    strip.header[0] = half_at(block, 0);
    let mut scales = [0; 16];
    spread::<4, 1, 0>(&block[4..8], &mut scales);
    spread::<2, 1, 4>(&block[2..4], &mut scales);
    strip.factors[0] = signed_scales(scales);
    spread::<4, 16, 0>(&block[8..], &mut strip.codes);
}

fn mxfp4(block: &[u8], strip: &mut StripRow) {
    strip.factors[0][0] = block[0].into();
    spread::<4, 16, 0>(&block[1..], &mut strip.codes);
}
