//! What happens to queries, keys and values between their projection and attention.

use half::f16;

use super::buffer::{Divided, Rows};
use super::cache::{Cache, Lanes};
use super::input::inverse_rms;
use super::simd::{Simd, dispatch};
use super::{Cpu, Row};
use crate::model::plan::{Rope, Shape};

/// Lanes that are handled together. They never straddle two heads.
const PIECE: usize = crate::quant::TILE_ROWS;

#[derive(Clone, Copy)]
pub struct Rotation<'a> {
    pub shape: &'a Shape,
    pub(super) rows: &'a [Row],
    /// A row of [`write_turns`] for each.
    pub turns: &'a Rows,
    pub cache: &'a Cache,
}

/// The same [`PIECE`] columns of every row of the heads buffer.
pub struct Piece<'a> {
    rotation: Rotation<'a>,
    /// For a query or key, its first lane in the head.
    turned: Option<usize>,
    cached: Option<Lanes>,
}

/// For each lane of a head what multiplies the lane itself, and then what multiplies its partner.
pub fn write_turns(rope: &Rope, position: usize, out: &mut [f32]) {
    let (own, partners) = out.split_at_mut(out.len() / 2);
    let turns = rope.turns(position).chain(std::iter::repeat([1.0, 0.0]));
    let pairs = own.as_chunks_mut().0.iter_mut().zip(partners.as_chunks_mut().0);
    for ((own, partners), [cos, sin]) in pairs.zip(turns) {
        (*own, *partners) = ([cos, cos], [-sin, sin]);
    }
}

impl<'a> Rotation<'a> {
    #[inline(always)]
    pub fn piece(self, layer: usize, column: usize) -> Piece<'a> {
        let queries = self.shape.query_width();
        Piece {
            rotation: self,
            turned: (column < queries + self.shape.kv_width())
                .then_some(column % self.shape.head_dim),
            cached: column.checked_sub(queries).map(|first| self.cache.lanes(layer, first)),
        }
    }
}

impl Piece<'_> {
    /// Turns a piece of a query or key, and stores a piece of a key or value in the cache.
    ///
    /// # Safety
    ///
    /// Nothing may read the cache, or apply this to the same row and columns, meanwhile.
    #[inline(always)]
    pub(super) unsafe fn apply<S: Simd>(&self, simd: S, row: usize, values: &mut [f32; PIECE]) {
        let Rotation { shape, rows, turns, cache } = self.rotation;
        if let Some(first) = self.turned {
            let (own, partners) = turns.row(row).split_at(shape.head_dim);
            for lane in (0..PIECE).step_by(S::LANES) {
                let value = simd.load(&values[lane..]);
                let across = simd.mul(simd.swap_pairs(value), simd.load(&partners[first + lane..]));
                let turned = simd.mul_add(value, simd.load(&own[first + lane..]), across);
                simd.store(turned, &mut values[lane..]);
            }
        }
        if let Some(lanes) = self.cached {
            let (mut halves, most) = ([f16::ZERO; PIECE], f16::MAX.to_f32_const());
            for lane in (0..PIECE).step_by(S::LANES) {
                let value = simd.min(simd.splat(most), simd.load(&values[lane..]));
                simd.store_halves(simd.max(simd.splat(-most), value), &mut halves[lane..]);
            }
            // SAFETY: each row has a slot of its own, and the caller promises the rest.
            unsafe { cache.write(rows[row].slot, lanes, halves) };
        }
    }
}

impl Cpu {
    pub(super) fn norm_heads(&mut self, layer: usize, queries: &[f32], keys: &[f32]) {
        let (shape, epsilon, set) = (&self.plan.shape, self.plan.norm_epsilon, self.set);
        let rotation =
            Rotation { shape, rows: &self.rows, turns: &self.buffers.turns, cache: &self.cache };
        let (width, stride) = (self.buffers.heads.width(), self.buffers.heads.stride());
        let heads = Divided::new(self.buffers.heads.values_mut());
        self.pool.run(self.rows.len(), &|rows| {
            for row in rows {
                // SAFETY: a row is one unit.
                let values = unsafe { heads.part(row * stride..row * stride + width) };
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
                        unsafe { rotation.piece(layer, index * PIECE).apply(simd, row, piece) };
                    }
                });
            }
        });
    }
}
