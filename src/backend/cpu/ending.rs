//! What becomes of a tile's outputs while they are still in the first-level cache.

use std::f32::consts::LOG2_E;

use super::buffer::Divided;
use super::rotate::Rotation;
use super::routes::Route;
use super::simd::Simd;
use super::tile::Sums;
use crate::model::plan::{Activation, Ending, Project};
use crate::quant::TILE_ROWS;

/// Where a projection's outputs go.
pub struct Outputs<'a> {
    pub project: &'a Project,
    /// The buffer that its ending writes.
    pub values: Divided<'a, f32>,
    pub width: usize,
    pub rotation: Rotation<'a>,
}

impl Outputs<'_> {
    /// A tile's first output, and how many of its outputs are not padding.
    #[inline(always)]
    fn extent(&self, tile: usize) -> (usize, usize) {
        (tile * TILE_ROWS, TILE_ROWS.min(self.project.matrix.rows - tile * TILE_ROWS))
    }

    #[inline(always)]
    pub fn bias(&self, expert: usize, tile: usize) -> [f32; TILE_ROWS] {
        let mut sums = [0.0; TILE_ROWS];
        if let Some(bias) = &self.project.bias {
            let (first, count) = self.extent(tile);
            sums[..count]
                .copy_from_slice(&bias[expert * self.project.matrix.rows + first..][..count]);
        }
        sums
    }

    /// Applies the ending to a tile's outputs, which are one `side` of the sums.
    ///
    /// # Safety
    ///
    /// No other thread may be ending the same tile for the same rows of the buffer.
    #[inline(always)]
    pub(super) unsafe fn end<S: Simd>(
        &self,
        simd: S,
        tile: usize,
        routes: &[Route],
        sums: &[Sums],
        side: usize,
    ) {
        let (first, count) = self.extent(tile);
        let part = |row: usize, column: usize, count: usize| {
            let at = row * self.width + column;
            // SAFETY: each use below asks only for what the tile maps to, which the caller has.
            unsafe { self.values.part(at..at + count) }
        };
        for (route, sums) in routes.iter().zip(sums) {
            let mut sums = sums.0[side];
            match self.project.ending {
                Ending::Rotate { layer, first: start } => {
                    // SAFETY: the caller has these columns, and no projection reads the cache.
                    unsafe {
                        self.rotation.apply(simd, layer, route.row, start + first, &mut sums)
                    };
                    part(route.row, start + first, TILE_ROWS).copy_from_slice(&sums);
                }
                Ending::Heads { first: start } => {
                    part(route.row, start + first, TILE_ROWS).copy_from_slice(&sums);
                }
                Ending::Route => part(route.row, first, count).copy_from_slice(&sums[..count]),
                Ending::Gate(activation) => {
                    let hidden = activate(simd, activation, &sums);
                    part(route.index, first / 2, hidden.len()).copy_from_slice(&hidden);
                }
                Ending::Residual { scale } => {
                    let (out, scale) = (part(route.row, first, TILE_ROWS), scale * route.weight);
                    for lane in (0..TILE_ROWS).step_by(S::LANES) {
                        let (sum, old) = (simd.load(&sums[lane..]), simd.load(&out[lane..]));
                        simd.store(simd.mul_add(sum, simd.splat(scale), old), &mut out[lane..]);
                    }
                }
                Ending::Logits { scale } => {
                    for (logit, sum) in part(route.row, first, count).iter_mut().zip(sums) {
                        *logit = scale * sum;
                    }
                }
            }
        }
    }
}

/// Turns pairs of gate and input into hidden values.
#[inline(always)]
fn activate<S: Simd>(
    simd: S,
    activation: Activation,
    pairs: &[f32; TILE_ROWS],
) -> [f32; TILE_ROWS / 2] {
    // Only the even lanes are kept, so the vectors need no more sorting than this.
    let (mut ups, mut products) = ([0.0; TILE_ROWS], [0.0; TILE_ROWS]);
    for (lane, up) in ups.iter_mut().enumerate() {
        *up = pairs[lane | 1];
    }
    let one = simd.splat(1.0);
    for lane in (0..TILE_ROWS).step_by(S::LANES) {
        let (gate, up) = (simd.load(&pairs[lane..]), simd.load(&ups[lane..]));
        let (gate, up, steepness) = match activation {
            Activation::Swiglu => (gate, up, 1.0),
            Activation::ClampedSwiglu { alpha, limit } => {
                let up = simd.max(simd.splat(-limit), simd.min(simd.splat(limit), up));
                (simd.min(simd.splat(limit), gate), simd.add(up, one), alpha)
            }
        };
        let decay = simd.exp2(simd.mul(gate, simd.splat(-steepness * LOG2_E)));
        simd.store(simd.mul(simd.div(gate, simd.add(one, decay)), up), &mut products[lane..]);
    }
    std::array::from_fn(|index| products[2 * index])
}
