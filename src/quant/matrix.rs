//! A matrix of weights, and the scalar decoder that every fast path is tested against.

use anyhow::{Result, ensure};
use bytemuck::pod_read_unaligned;
use bytes::Bytes;
use half::{bf16, f16};

use super::{BLOCK_COLUMNS, Coding, Format, SLICES, Scales, TILE_ROWS, WORD_BYTES, slice_column};

/// Converted matrices each begin on a page, since drivers read nothing else in place.
pub const PAGE_BYTES: usize = 4096;

/// One or more equally shaped matrices, one after another, each laid out as [`Format`] describes.
/// Cloning shares the bytes, which are usually a mapped file.
#[derive(Clone)]
pub struct Matrix {
    pub format: Format,
    /// 1 in a dense layer.
    pub experts: usize,
    /// Outputs of each expert.
    pub rows: usize,
    /// Inputs.
    pub columns: usize,
    bytes: Bytes,
}

impl Matrix {
    pub fn new(format: Format, [experts, rows, columns]: [usize; 3], bytes: Bytes) -> Result<Self> {
        let strip = format.strip_columns();
        ensure!(
            columns > 0 && columns.is_multiple_of(strip),
            "its width, {columns}, is not a multiple of {strip}"
        );
        let size = experts * format.matrix_bytes(rows, columns);
        ensure!(bytes.len() == size, "it has {} bytes where its shape needs {size}", bytes.len());
        Ok(Self { format, experts, rows, columns, bytes })
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Whether the two are one in memory, as a tied embedding and its logits are.
    pub fn is_same(&self, other: &Self) -> bool {
        std::ptr::eq(self.bytes(), other.bytes())
    }

    /// Tiles in each expert.
    pub fn tiles(&self) -> usize {
        self.rows.div_ceil(TILE_ROWS)
    }

    pub fn tile_bytes(&self) -> usize {
        self.format.tile_bytes(self.columns)
    }

    pub fn tile(&self, expert: usize, tile: usize) -> &[u8] {
        &self.bytes[(expert * self.tiles() + tile) * self.tile_bytes()..][..self.tile_bytes()]
    }

    /// Writes one row's `columns` weights to `out`.
    pub fn decode_row(&self, expert: usize, row: usize, out: &mut [f32]) {
        let format = self.format;
        let strips = self.tile(expert, row / TILE_ROWS).chunks_exact(format.strip_bytes());
        let blocks = strips.flat_map(|strip| {
            let (header, bytes) = strip.split_at(format.header_bytes());
            let row = row % TILE_ROWS;
            bytes.chunks_exact(format.block_bytes()).map(move |block| BlockRow {
                header,
                block,
                row,
            })
        });
        for (block, out) in blocks.zip(out.as_chunks_mut().0) {
            *out = block.decode(format);
        }
    }
}

/// One row's share of a block.
struct BlockRow<'a> {
    header: &'a [u8],
    block: &'a [u8],
    row: usize,
}

impl BlockRow<'_> {
    fn decode(&self, format: Format) -> [f32; BLOCK_COLUMNS] {
        let bits = |column: usize| (self.word(column / 2) >> (16 * (column % 2))) as u16;
        match format {
            Format::F32 => std::array::from_fn(|column| f32::from_bits(self.word(column))),
            Format::F16 => std::array::from_fn(|column| f16::from_bits(bits(column)).to_f32()),
            Format::Bf16 => std::array::from_fn(|column| bf16::from_bits(bits(column)).to_f32()),
            Format::Coded(coding) => self.decode_codes(&coding),
        }
    }

    fn decode_codes(&self, coding: &Coding) -> [f32; BLOCK_COLUMNS] {
        let mut weights = [0.0; BLOCK_COLUMNS];
        for slice in 0..SLICES {
            let group = slice_column(slice, 0) / coding.group;
            let scale = self.factor(coding, group, false);
            let offset = if coding.offsets { self.factor(coding, group, true) } else { 0.0 };
            for (byte, code) in self.codes(coding, slice).into_iter().enumerate() {
                weights[slice_column(slice, byte)] = scale * coding.levels.of(code) as f32 + offset;
            }
        }
        weights
    }

    fn word(&self, index: usize) -> u32 {
        pod_read_unaligned(&self.block[index * WORD_BYTES + 4 * self.row..][..4])
    }

    fn codes(&self, coding: &Coding, slice: usize) -> [u8; 4] {
        let planes = coding.planes().map(|plane| {
            let (word, shift) = plane.locate(slice);
            let mask = 0x0101_0101 * ((1 << plane.bits) - 1);
            (self.word(word) >> shift & mask) << plane.first
        });
        planes.sum::<u32>().to_le_bytes()
    }

    /// A group's scale, or its offset.
    fn factor(&self, coding: &Coding, group: usize, offset: bool) -> f32 {
        let half =
            |bytes: &[u8], i: usize| pod_read_unaligned::<f16>(&bytes[2 * i..][..2]).to_f32();
        let stored = &self.block[if offset { coding.offsets_at() } else { coding.scales_at() }..];
        let index = group * TILE_ROWS + self.row;
        match coding.scales {
            Scales::Half => half(stored, index),
            Scales::Exponent => (f32::from(stored[index]) - 128.0).exp2(),
            Scales::TwoLevel => {
                let outer = half(self.header, usize::from(offset) * TILE_ROWS + self.row);
                outer * f32::from(stored[index].cast_signed())
            }
        }
    }
}
