//! From stored rows, in any order, to tiles.

use std::borrow::Cow;

use half::{bf16, f16};
use rayon::prelude::*;

use super::{Encoding, Feedback, Format, TILE_ROWS, WORD_BYTES, quantise};

/// A row of weights as a file stores it.
pub struct Row<'a> {
    pub encoding: &'a Encoding,
    pub bytes: Cow<'a, [u8]>,
}

impl<'a> Row<'a> {
    pub fn floats(weights: &'a [f32]) -> Self {
        let encoding = Encoding::named("F32").expect("a listed encoding");
        Self { encoding, bytes: bytemuck::cast_slice(weights).into() }
    }

    pub fn copy_of(weights: &[f32]) -> Self {
        Self { bytes: bytemuck::cast_slice(weights).to_vec().into(), ..Self::floats(&[]) }
    }
}

/// The tiles of one matrix whose rows are `row(0)` to `row(rows - 1)`, made in parallel.
///
/// Rows whose encoding this `format` [holds](Format::holding) are repacked exactly. Others are rounded to it, for which
/// `format` must be of floats, or [`Format::centred`] with no exponents for scales.
pub fn pack<'a>(
    format: Format,
    size: [usize; 2],
    row: impl Fn(usize) -> Row<'a> + Sync,
) -> Vec<u8> {
    pack_with(format, size, None, row)
}

/// As [`pack`], with `feedback` to guide any rounding to codes.
pub fn pack_with<'a>(
    format: Format,
    [rows, columns]: [usize; 2],
    feedback: Option<&Feedback>,
    row: impl Fn(usize) -> Row<'a> + Sync,
) -> Vec<u8> {
    let mut tiles = vec![0; format.matrix_bytes(rows, columns)];
    let each = tiles.par_chunks_mut(format.tile_bytes(columns)).enumerate();
    each.for_each_init(Vec::new, |weights, (index, tile)| {
        let stored: Vec<_> = (index * TILE_ROWS..rows).take(TILE_ROWS).map(&row).collect();
        if stored.iter().all(|row| format.holds_codes_of(row.encoding.format)) {
            let rows = stored.iter().enumerate();
            return rows.for_each(|(lane, row)| repack(row, format, lane, tile));
        }
        weights.resize(TILE_ROWS * columns, 0.0);
        weights[stored.len() * columns..].fill(0.0);
        for (row, weights) in stored.iter().zip(weights.chunks_exact_mut(columns)) {
            row.encoding.decode(&row.bytes, weights);
        }
        match &format {
            Format::Coded(coding) => {
                quantise::tile(coding, weights, feedback, tile);
            }
            _ => {
                for (lane, weights) in weights.chunks_exact(columns).enumerate() {
                    store_floats(&narrow(format, weights), lane, tile);
                }
            }
        }
    });
    tiles
}

fn repack(Row { encoding, bytes }: &Row, format: Format, lane: usize, tile: &mut [u8]) {
    let (Format::Coded(stored), Format::Coded(coding)) = (&encoding.format, &format) else {
        return store_floats(bytes, lane, tile);
    };
    let strips = tile.chunks_exact_mut(format.strip_bytes());
    encoding.unpack_into(bytes, strips, |row, strip| match stored == coding {
        true => row.store(coding, lane, strip),
        false => row.widened(stored, coding).store(coding, lane, strip),
    });
}

fn narrow(format: Format, weights: &[f32]) -> Cow<'_, [u8]> {
    match format {
        Format::F16 => weights.iter().flat_map(|&x| f16::from_f32(x).to_le_bytes()).collect(),
        Format::Bf16 => weights.iter().flat_map(|&x| bf16::from_f32(x).to_le_bytes()).collect(),
        _ => bytemuck::cast_slice(weights).into(),
    }
}

fn store_floats(row: &[u8], lane: usize, tile: &mut [u8]) {
    for (word, words) in row.chunks_exact(4).zip(tile.chunks_exact_mut(WORD_BYTES)) {
        words[4 * lane..][..4].copy_from_slice(word);
    }
}
