//! One row's share of a strip, unpacked: the form between a file's blocks and a tile.

use half::f16;

use super::{BLOCK_COLUMNS, Coding, Format, SLICES, Scales, TILE_ROWS, WORD_BYTES, slice_column};

/// Has room for the widest strip; a narrower one fills the start of each array.
pub(super) struct StripRow {
    /// One for each column.
    pub codes: [u8; 256],
    /// The stored bits of each group's scale, then of each group's offset.
    pub factors: [[u16; 16]; 2],
    /// With two-level scales, the bits of the f16 that multiplies the scales, then the offsets.
    pub header: [u16; 2],
}

impl StripRow {
    pub const EMPTY: Self = Self { codes: [0; 256], factors: [[0; 16]; 2], header: [0; 2] };

    /// Writes itself as `row` of a tile's `strip`.
    pub fn store(&self, coding: &Coding, row: usize, strip: &mut [u8]) {
        let format = Format::Coded(*coding);
        let (header, blocks) = strip.split_at_mut(format.header_bytes());
        for (halves, bits) in header.chunks_exact_mut(2 * TILE_ROWS).zip(self.header) {
            halves[2 * row..][..2].copy_from_slice(&bits.to_le_bytes());
        }
        let groups = BLOCK_COLUMNS / coding.group;
        for (index, block) in blocks.chunks_exact_mut(format.block_bytes()).enumerate() {
            let (words, factors) = block.split_at_mut(coding.scales_at());
            let packed = pack_codes(coding, &self.codes.as_chunks().0[index]);
            for (words, word) in words.chunks_exact_mut(WORD_BYTES).zip(packed) {
                words[4 * row..][..4].copy_from_slice(&word.to_le_bytes());
            }
            let stored = self.factors.iter().flat_map(|all| &all[index * groups..][..groups]);
            let size = coding.scale_bytes();
            for (factors, bits) in factors.chunks_exact_mut(size * TILE_ROWS).zip(stored) {
                factors[size * row..][..size].copy_from_slice(&bits.to_le_bytes()[..size]);
            }
        }
    }

    /// The same weights in a `wider` coding, which holds the codes of this one.
    pub fn widened(&self, coding: &Coding, wider: &Coding) -> Self {
        let codes = self.codes.map(|code| (coding.levels.of(code) - wider.levels.of(0)) as u8);
        let stored = |group: usize| group * wider.group / coding.group;
        let factors = self.factors.map(|all| std::array::from_fn(|group| all[stored(group)]));
        Self { codes, factors, header: self.header }
    }

    /// Writes the weights that it stands for.
    pub fn decode(&self, coding: &Coding, weights: &mut [f32]) {
        let half = |bits| f16::from_bits(bits).to_f32();
        let groups = weights.chunks_exact_mut(coding.group).zip(self.codes.chunks(coding.group));
        for (group, (weights, codes)) in groups.enumerate() {
            let [scale, offset] =
                [0, 1].map(|kind| match (coding.scales, self.factors[kind][group]) {
                    _ if kind == 1 && !coding.offsets => 0.0,
                    (Scales::Half, bits) => half(bits),
                    (Scales::Exponent, bits) => (f32::from(bits) - 128.0).exp2(),
                    (Scales::TwoLevel, bits) => half(self.header[kind]) * f32::from(bits as i8),
                });
            for (weight, &code) in weights.iter_mut().zip(codes) {
                *weight = scale * coding.levels.of(code) as f32 + offset;
            }
        }
    }
}

/// One row's words of a block; the first `coding.bits` are used.
fn pack_codes(coding: &Coding, codes: &[u8; BLOCK_COLUMNS]) -> [u32; 8] {
    let slices: [u32; SLICES] = std::array::from_fn(|slice| {
        u32::from_le_bytes(std::array::from_fn(|byte| codes[slice_column(slice, byte)]))
    });
    let mut words = [0; 8];
    for plane in coding.planes() {
        let mask = 0x0101_0101 * ((1 << plane.bits) - 1);
        for (slice, codes) in slices.into_iter().enumerate() {
            let (word, shift) = plane.locate(slice);
            words[word] |= (codes >> plane.first & mask) << shift;
        }
    }
    words
}
