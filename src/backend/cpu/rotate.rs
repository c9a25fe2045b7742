//! What happens to queries, keys and values between their projection and attention.

use half::f16;

use super::buffer::{Divided, Rows};
use super::cache::Cache;
use super::input::inverse_rms;
use super::simd::{Simd, dispatch};
use super::{Cpu, Row};
use crate::model::plan::Shape;

/// Lanes that are handled together. They never straddle two heads.
const PIECE: usize = crate::quant::TILE_ROWS;

pub struct Rotation<'a> {
    shape: &'a Shape,
    rows: &'a [Row],
    /// For each row, `[cos, sin]` of each pair of a head's lanes.
    turns: &'a Rows,
    cache: &'a Cache,
}

impl<'a> Rotation<'a> {
    pub(super) fn new(
        shape: &'a Shape,
        rows: &'a [Row],
        turns: &'a Rows,
        cache: &'a Cache,
    ) -> Self {
        Self { shape, rows, turns, cache }
    }

    /// Turns a piece of a query or key, and stores a piece of a key or value in the cache.
    /// `column` is its place in the heads buffer.
    ///
    /// # Safety
    ///
    /// Nothing may read the cache, or apply this to the same row and column, meanwhile.
    #[inline(always)]
    pub(super) unsafe fn apply<S: Simd>(
        &self,
        simd: S,
        layer: usize,
        row: usize,
        column: usize,
        piece: &mut [f32; PIECE],
    ) {
        let queries = self.shape.query_width();
        if column < queries + self.shape.kv_width() {
            let turns = &self.turns.row(row)[column % self.shape.head_dim..][..PIECE];
            for (pair, &[cos, sin]) in piece.as_chunks_mut().0.iter_mut().zip(turns.as_chunks().0) {
                let [x, y] = *pair;
                *pair = [x * cos - y * sin, x * sin + y * cos];
            }
        }
        if column >= queries {
            let mut halves = [f16::ZERO; PIECE];
            let (least, most) =
                (simd.splat(f16::MIN.to_f32_const()), simd.splat(f16::MAX.to_f32_const()));
            for lane in (0..PIECE).step_by(S::LANES) {
                let finite = simd.max(least, simd.min(most, simd.load(&piece[lane..])));
                simd.store_halves(finite, &mut halves[lane..]);
            }
            // SAFETY: each row has a slot of its own, and the caller promises the rest.
            unsafe { self.cache.write(self.rows[row].slot, layer, column - queries, halves) };
        }
    }
}

impl Cpu {
    pub(super) fn norm_heads(&mut self, layer: usize, queries: &[f32], keys: &[f32]) {
        let (shape, epsilon, set) = (&self.plan.shape, self.plan.norm_epsilon, self.set);
        let rotation = Rotation::new(shape, &self.rows, &self.buffers.turns, &self.cache);
        let width = self.buffers.heads.width();
        let heads = Divided::new(self.buffers.heads.values_mut());
        self.pool.run(self.rows.len(), &|rows| {
            for row in rows {
                // SAFETY: a row is one unit.
                let values = unsafe { heads.part(row * width..(row + 1) * width) };
                let normed =
                    values.chunks_exact_mut(shape.head_dim).take(shape.heads + shape.kv_heads);
                for (head, values) in normed.enumerate() {
                    let factor = inverse_rms(values, epsilon);
                    let weights = if head < shape.heads { queries } else { keys };
                    values
                        .iter_mut()
                        .zip(weights)
                        .for_each(|(value, weight)| *value *= factor * weight);
                }
                dispatch!(set, |simd| {
                    for (index, piece) in values.as_chunks_mut().0.iter_mut().enumerate() {
                        // SAFETY: a row is one unit, and this step does not read the cache.
                        unsafe { rotation.apply(simd, layer, row, index * PIECE, piece) };
                    }
                });
            }
        });
    }
}
