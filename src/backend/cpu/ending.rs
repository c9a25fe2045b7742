//! What becomes of a tile's outputs while they are still in the first-level cache.

use std::f32::consts::LOG2_E;

use super::buffer::Divided;
use super::multiply::Sums;
use super::rotate::Rotation;
use super::routes::Route;
use super::simd::Simd;
use crate::model::plan::{Activation, Ending, Project};
use crate::quant::TILE_ROWS;

/// Where a projection's outputs go.
pub struct Outputs<'a> {
    pub project: &'a Project,
    /// The buffer that its ending writes.
    pub values: Divided<'a, f32>,
    pub stride: usize,
    pub rotation: Rotation<'a>,
}

impl Outputs<'_> {
    /// A tile's first output, and how many of its outputs are not padding.
    #[inline(always)]
    fn extent(&self, tile: usize) -> (usize, usize) {
        (tile * TILE_ROWS, TILE_ROWS.min(self.project.matrix.rows - tile * TILE_ROWS))
    }

    #[inline(always)]
    pub fn biases(&self, expert: usize, tiles: [usize; 2]) -> Sums {
        let mut sums = [[0.0; TILE_ROWS]; 2];
        if let Some(bias) = &self.project.bias {
            for (sums, tile) in sums.iter_mut().zip(tiles) {
                let (first, count) = self.extent(tile);
                sums[..count]
                    .copy_from_slice(&bias[expert * self.project.matrix.rows + first..][..count]);
            }
        }
        Sums(sums)
    }

    /// Applies the ending to the outputs of a pair of tiles.
    ///
    /// # Safety
    ///
    /// No other thread may be ending these tiles for the same rows of the buffer.
    #[inline(always)]
    pub(super) unsafe fn end<S: Simd>(
        &self,
        simd: S,
        tiles: [usize; 2],
        routes: &[Route],
        sums: &mut [Sums],
    ) {
        let (values, stride) = (&self.values, self.stride);
        let part = |row: usize, column: usize, count: usize| {
            let at = row * stride + column;
            // SAFETY: each use below asks only for what a tile maps to, which the caller has.
            unsafe { values.part(at..at + count) }
        };
        if let Ending::Gate(activation) = self.project.ending {
            for Sums(sums) in sums.iter_mut() {
                activate(simd, activation, sums);
            }
        }
        for side in 0..if tiles[0] == tiles[1] { 1 } else { 2 } {
            let (first, count) = self.extent(tiles[side]);
            let rows = routes.iter().zip(sums.iter_mut());
            match self.project.ending {
                Ending::Rotate { layer, first: start } => {
                    let piece = self.rotation.piece(layer, start + first);
                    for (route, Sums(sums)) in rows {
                        // SAFETY: the caller has these columns, and no projection reads the cache.
                        unsafe { piece.apply(simd, route.row, &mut sums[side]) };
                        part(route.row, start + first, TILE_ROWS).copy_from_slice(&sums[side]);
                    }
                }
                Ending::Heads { first: start } => {
                    for (route, Sums(sums)) in rows {
                        part(route.row, start + first, TILE_ROWS).copy_from_slice(&sums[side]);
                    }
                }
                Ending::Route => {
                    for (route, Sums(sums)) in rows {
                        part(route.row, first, count).copy_from_slice(&sums[side][..count]);
                    }
                }
                Ending::Gate(_) => {
                    for (route, Sums([hidden, _])) in rows {
                        let hidden = &hidden[side * HIDDEN..][..HIDDEN];
                        part(route.index, first / 2, HIDDEN).copy_from_slice(hidden);
                    }
                }
                Ending::Residual { scale } => {
                    for (route, Sums(sums)) in rows {
                        let (out, scale) =
                            (part(route.row, first, TILE_ROWS), simd.splat(scale * route.weight));
                        for lane in (0..TILE_ROWS).step_by(S::LANES) {
                            let (sum, old) =
                                (simd.load(&sums[side][lane..]), simd.load(&out[lane..]));
                            simd.store(simd.mul_add(sum, scale, old), &mut out[lane..]);
                        }
                    }
                }
                Ending::Logits { scale } => {
                    for (route, Sums(sums)) in rows {
                        let logits = sums[side].map(|sum| scale * sum);
                        part(route.row, first, count).copy_from_slice(&logits[..count]);
                    }
                }
            }
        }
    }
}

/// Hidden values that one tile gives.
const HIDDEN: usize = TILE_ROWS / 2;

/// Turns two tiles' pairs of gate and input into hidden values, which replace the first tile's.
#[inline(always)]
fn activate<S: Simd>(simd: S, activation: Activation, sums: &mut [[f32; TILE_ROWS]; 2]) {
    let (pairs, one) = (sums.as_flattened_mut(), simd.splat(1.0));
    for lane in (0..TILE_ROWS).step_by(S::LANES) {
        let [gate, up] =
            simd.unzip(simd.load(&pairs[2 * lane..]), simd.load(&pairs[2 * lane + S::LANES..]));
        let (gate, up, steepness) = match activation {
            Activation::Swiglu => (gate, up, 1.0),
            Activation::ClampedSwiglu { alpha, limit } => {
                let up = simd.max(simd.splat(-limit), simd.min(simd.splat(limit), up));
                (simd.min(simd.splat(limit), gate), simd.add(up, one), alpha)
            }
        };
        let decay = simd.exp2(simd.mul(gate, simd.splat(-steepness * LOG2_E)));
        simd.store(simd.mul(simd.div(gate, simd.add(one, decay)), up), &mut pairs[lane..]);
    }
}
