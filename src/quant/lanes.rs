//! Arithmetic on sixteen floats at once, in plain code that compiles to any processor's vectors.
//!
//! Nothing here fuses a multiplication with an addition, so every processor gives the same bits.

use std::array::from_fn;

use rayon::prelude::*;

use super::TILE_ROWS;

pub const LANES: usize = TILE_ROWS;

#[derive(Clone, Copy, Default)]
#[repr(align(64))]
pub struct Lanes(pub [f32; LANES]);

impl Lanes {
    #[inline(always)]
    pub fn new(lane: impl FnMut(usize) -> f32) -> Self {
        Self(from_fn(lane))
    }

    #[inline(always)]
    pub fn add_scaled(&mut self, factor: f32, other: &Self) {
        for lane in 0..LANES {
            self.0[lane] += factor * other.0[lane];
        }
    }
}

impl std::ops::Index<usize> for Lanes {
    type Output = f32;

    #[inline(always)]
    fn index(&self, lane: usize) -> &f32 {
        &self.0[lane]
    }
}

/// Runs `work`, which must be inlined here, with the widest vectors that the processor has.
#[inline(always)]
pub fn vectorised<R>(work: impl FnOnce() -> R) -> R {
    #[cfg(target_arch = "x86_64")]
    {
        #[target_feature(enable = "avx512f")]
        fn avx512<R>(work: impl FnOnce() -> R) -> R {
            work()
        }
        #[target_feature(enable = "avx2")]
        fn avx2<R>(work: impl FnOnce() -> R) -> R {
            work()
        }
        if is_x86_feature_detected!("avx512f") {
            // SAFETY: the processor has just been found to have it.
            return unsafe { avx512(work) };
        } else if is_x86_feature_detected!("avx2") {
            // SAFETY: likewise.
            return unsafe { avx2(work) };
        }
    }
    work()
}

/// Adds `matrix * vector` to `sums`. The matrix is row-major, and has a multiple of four rows.
pub fn accumulate(sums: &mut [Lanes], matrix: &[f32], vector: &[Lanes]) {
    let depth = vector.len();
    vectorised(
        #[inline(always)]
        || {
            for (sums, rows) in
                sums.as_chunks_mut().0.iter_mut().zip(matrix.chunks_exact(4 * depth))
            {
                let row = |index: usize| &rows[index * depth..][..depth];
                let (rows, [mut a, mut b, mut c, mut d]) =
                    ([row(0), row(1), row(2), row(3)], *sums);
                for (index, lanes) in vector.iter().enumerate() {
                    a.add_scaled(rows[0][index], lanes);
                    b.add_scaled(rows[1][index], lanes);
                    c.add_scaled(rows[2][index], lanes);
                    d.add_scaled(rows[3][index], lanes);
                }
                *sums = [a, b, c, d];
            }
        },
    );
}

/// The transpose of `left * right`, all row-major, where `right` has `columns`, a multiple of 16.
pub fn product_transposed(left: &[f32], right: &[f32], columns: usize) -> Vec<f32> {
    /// Rows of `left` that stay in cache while a thread's share of `right` passes them.
    const BAND: usize = 16;
    let depth = right.len() / columns;
    let rows = left.len() / depth;
    let mut product = vec![0.0; columns * rows];
    product.par_chunks_mut(4 * LANES * rows).enumerate().for_each(|(share, product)| {
        let panel = |panel: usize| -> Vec<Lanes> {
            let first = (4 * share + panel) * LANES;
            right.chunks_exact(columns).map(|row| Lanes::new(|lane| row[first + lane])).collect()
        };
        let panels: Vec<_> = (0..product.len() / rows / LANES).map(panel).collect();
        for (band, left) in left.chunks(BAND * depth).enumerate() {
            for (panel, product) in panels.iter().zip(product.chunks_mut(LANES * rows)) {
                let sums = &mut [Lanes::default(); BAND][..left.len() / depth];
                accumulate(sums, left, panel);
                for (lane, product) in product.chunks_mut(rows).enumerate() {
                    let places = product[band * BAND..].iter_mut();
                    places.zip(&*sums).for_each(|(place, sums)| *place = sums[lane]);
                }
            }
        }
    });
    product
}

#[inline(always)]
pub fn dot(left: &[f32], right: &[f32]) -> f32 {
    let ((left, left_rest), (right, right_rest)) =
        (left.as_chunks::<LANES>(), right.as_chunks::<LANES>());
    let mut sums = Lanes::default();
    for (left, right) in left.iter().zip(right) {
        sums = Lanes::new(|lane| sums[lane] + left[lane] * right[lane]);
    }
    sums.0.iter().copied().chain(left_rest.iter().zip(right_rest).map(|(a, b)| a * b)).sum()
}

/// Adds `factor` times `other` to `values`.
#[inline(always)]
pub fn add_scaled(values: &mut [f32], factor: f32, other: &[f32]) {
    values.iter_mut().zip(other).for_each(|(value, other)| *value += factor * other);
}
