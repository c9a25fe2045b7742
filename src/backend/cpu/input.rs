//! A projection's input, in the form and order in which the tile routine reads it.

use bytemuck::{Pod, Zeroable};

use super::buffer::{Divided, Rows};
use super::pool::Pool;
use super::routes::{Group, Routes};
use super::simd::{InstructionSet, ROUNDER, Simd, dispatch};
use super::unpack::zero_code;
use crate::quant::{BLOCK_COLUMNS, Coding, Format, SLICES, slice_column};

/// Rows that one thread prepares at a time. Their blocks are neighbours in memory.
const UNIT_ROWS: usize = 16;

/// A block's worth of one row, for float weights.
pub type Floats = [f32; BLOCK_COLUMNS];

/// A block's worth of one row as int8, for coded weights.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Quantised {
    /// The even slices, then the odd ones.
    words: [u32; SLICES],
    pub scale: f32,
    /// For each group, what makes up for codes being unsigned. If the weights have offsets it is
    /// the f32 sum of the inputs; if not, the i32 that the dot product starts from.
    pub corrections: [u32; 2],
}

impl Quantised {
    #[inline(always)]
    pub fn slice(&self, slice: usize) -> u32 {
        self.words[slice % 2 * (SLICES / 2) + slice / 2]
    }

    #[inline(always)]
    fn new<S: Simd>(simd: S, values: &Floats, coding: &Coding) -> Self {
        let mut largest = simd.splat(127.0 * f32::MIN_POSITIVE);
        for values in values.chunks_exact(S::LANES) {
            let size = simd.and(simd.as_words(simd.load(values)), simd.splat_word(u32::MAX >> 1));
            largest = simd.max(simd.as_floats(size), largest);
        }
        let scale = simd.highest(largest) * (1.0 / 127.0);
        let (inverse, rounder) = (simd.splat(scale.recip()), simd.splat(ROUNDER));

        let mut levels = [0; BLOCK_COLUMNS];
        let mut halves = [simd.splat(0.0); 2];
        for column in (0..BLOCK_COLUMNS).step_by(S::LANES) {
            let rounded = simd.mul_add(simd.load(&values[column..]), inverse, rounder);
            simd.store_bytes(simd.as_words(rounded), &mut levels[column..]);
            halves[column / 16] = simd.add(halves[column / 16], simd.sub(rounded, rounder));
        }
        let sums = match coding.group {
            BLOCK_COLUMNS => [simd.total(simd.add(halves[0], halves[1])), 0.0],
            _ => [simd.total(halves[0]), simd.total(halves[1])],
        };
        let mut bytes = [0u8; BLOCK_COLUMNS];
        for (index, byte) in bytes.iter_mut().enumerate() {
            *byte = levels[slice_column(index % 16 / 4 * 2 + index / 16, index % 4)];
        }
        let correction = |sum: f32| match coding.offsets {
            true => (sum * scale).to_bits(),
            false => ((sum + ROUNDER).to_bits().wrapping_sub(ROUNDER.to_bits()))
                .wrapping_mul((-zero_code::<S>(coding)).cast_unsigned()),
        };
        Self {
            words: bytemuck::cast(bytes),
            // An int8 cannot be NaN, so the scale carries one on.
            scale: scale + 0.0 * (sums[0] + sums[1]),
            corrections: [correction(sums[0]), correction(sums[1])],
        }
    }
}

/// The rows to be multiplied: one for each row of the batch, or one for each route.
pub struct Source<'a> {
    pub rows: &'a Rows,
    /// Weights and epsilon.
    pub norm: Option<(&'a [f32], f32)>,
}

/// For each group, for each block of columns, that block of each of the group's rows.
#[derive(Default)]
pub struct Inputs {
    memory: Rows,
    blocks: usize,
}

impl Inputs {
    pub fn prepare(
        &mut self,
        (pool, set): (&mut Pool, InstructionSet),
        source: &Source,
        routes: &Routes,
        format: Format,
    ) {
        self.blocks = source.rows.width() / BLOCK_COLUMNS;
        let units = source.rows.count().div_ceil(UNIT_ROWS);
        if let Format::Coded(coding) = format {
            let blocks = self.divide(routes);
            pool.run(units, &|units| {
                for unit in units {
                    dispatch!(set, |simd| source.spread(
                        unit,
                        routes,
                        &blocks,
                        #[inline(always)]
                        |values| Quantised::new(simd, values, &coding)
                    ));
                }
            });
        } else {
            let blocks = self.divide(routes);
            pool.run(units, &|units| {
                units.for_each(|unit| source.spread(unit, routes, &blocks, |values| *values));
            });
        }
    }

    /// `T` is what the format of the last `prepare` calls for.
    pub fn group<T: Pod>(&self, group: &Group) -> &[T] {
        &bytemuck::cast_slice(self.memory.values())
            [group.routes.start * self.blocks..group.routes.end * self.blocks]
    }

    fn divide<T: Pod>(&mut self, routes: &Routes) -> Divided<'_, T> {
        self.memory.packed(routes.routes.len() * self.blocks, size_of::<T>() / size_of::<f32>());
        Divided::new(bytemuck::cast_slice_mut(self.memory.values_mut()))
    }
}

impl Source<'_> {
    /// Encodes one unit's rows, and copies each to all of its routes.
    #[inline(always)]
    fn spread<T: Copy>(
        &self,
        unit: usize,
        routes: &Routes,
        out: &Divided<T>,
        encode: impl Fn(&Floats) -> T,
    ) {
        let (rows, blocks) = (self.rows.count(), self.rows.width() / BLOCK_COLUMNS);
        let copies = routes.routes.len() / rows;
        let mut encoded = Vec::with_capacity(blocks);
        for row in unit * UNIT_ROWS..rows.min((unit + 1) * UNIT_ROWS) {
            let values = self.rows.row(row);
            let factor = match self.norm {
                Some((_, epsilon)) => inverse_rms(values, epsilon),
                None => 1.0,
            };
            encoded.clear();
            for (block, mut values) in values.as_chunks().0.iter().copied().enumerate() {
                if let Some((weights, _)) = self.norm {
                    let weights: &Floats = &weights.as_chunks().0[block];
                    for (value, weight) in values.iter_mut().zip(weights) {
                        *value = *value * factor * weight;
                    }
                }
                encoded.push(encode(&values));
            }
            for &(group, place) in &routes.places[row * copies..][..copies] {
                let group = &routes.groups[group].routes;
                for (block, &encoded) in encoded.iter().enumerate() {
                    let at = group.start * blocks + block * group.len() + place;
                    // SAFETY: each route has a place of its own, and belongs to one row.
                    unsafe { out.part(at..at + 1)[0] = encoded };
                }
            }
        }
    }
}

/// One over the root mean square of a multiple of 16 values.
#[inline(always)]
pub fn inverse_rms(values: &[f32], epsilon: f32) -> f32 {
    let mut squares = [0.0; 16];
    for values in values.as_chunks::<16>().0 {
        for (square, value) in squares.iter_mut().zip(values) {
            *square += value * value;
        }
    }
    (squares.iter().sum::<f32>() / values.len() as f32 + epsilon).sqrt().recip()
}
