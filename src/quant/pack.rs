//! From stored rows, in any order, to tiles.

use std::borrow::Cow;

use half::{bf16, f16};
use rayon::prelude::*;

use super::strip::StripRow;
use super::{Encoding, Format, TILE_ROWS, WORD_BYTES, quantise};

/// A row of weights as a file stores it.
pub struct Row<'a> {
    pub encoding: &'a Encoding,
    pub bytes: Cow<'a, [u8]>,
}

/// The tiles of one matrix whose rows are `row(0)` to `row(rows - 1)`, made in parallel.
///
/// A row whose encoding has this `format` is repacked exactly. Any other is rounded to it, for
/// which `format` must be of floats, [`Format::Q4_0`] or [`Format::Q8_0`].
pub fn pack<'a>(
    format: Format,
    [rows, columns]: [usize; 2],
    row: impl Fn(usize) -> Row<'a> + Sync,
) -> Vec<u8> {
    let mut tiles = vec![0; format.matrix_bytes(rows, columns)];
    tiles.par_chunks_mut(format.tile_bytes(columns)).enumerate().for_each(|(index, tile)| {
        let mut weights = vec![0.0; columns];
        for (lane, index) in (index * TILE_ROWS..rows).take(TILE_ROWS).enumerate() {
            let Row { encoding, bytes } = row(index);
            if encoding.format == format {
                repack(encoding, &bytes, lane, tile);
            } else {
                encoding.decode(&bytes, &mut weights);
                round(format, &weights, lane, tile);
            }
        }
    });
    tiles
}

fn repack(encoding: &Encoding, row: &[u8], lane: usize, tile: &mut [u8]) {
    let Format::Coded(coding) = &encoding.format else { return store_floats(row, lane, tile) };
    let strips = tile.chunks_exact_mut(encoding.format.strip_bytes());
    encoding.unpack_into(row, strips, |row, strip| row.store(coding, lane, strip));
}

fn round(format: Format, weights: &[f32], lane: usize, tile: &mut [u8]) {
    let halves = |narrow: fn(f32) -> [u8; 2]| -> Vec<u8> {
        weights.iter().copied().flat_map(narrow).collect()
    };
    match &format {
        Format::F32 => store_floats(bytemuck::cast_slice(weights), lane, tile),
        Format::F16 => store_floats(&halves(|x| f16::from_f32(x).to_le_bytes()), lane, tile),
        Format::Bf16 => store_floats(&halves(|x| bf16::from_f32(x).to_le_bytes()), lane, tile),
        Format::Coded(coding) => {
            assert!(matches!(format, Format::Q4_0 | Format::Q8_0), "cannot round to {coding:?}");
            let mut row = StripRow::EMPTY;
            let strips = tile.chunks_exact_mut(format.strip_bytes());
            for (block, strip) in weights.as_chunks().0.iter().zip(strips) {
                quantise::block(coding.bits, block, &mut row);
                row.store(coding, lane, strip);
            }
        }
    }
}

fn store_floats(row: &[u8], lane: usize, tile: &mut [u8]) {
    for (word, words) in row.chunks_exact(4).zip(tile.chunks_exact_mut(WORD_BYTES)) {
        words[4 * lane..][..4].copy_from_slice(word);
    }
}
