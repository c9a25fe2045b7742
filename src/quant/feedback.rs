//! What samples of a matrix's input say about how to round its weights.
//!
//! Errors `e` in a row of weights cost `eᵀ H e`, where `H` is the mean of `x xᵀ` over its inputs.
//! `H` is taken as `D + U Uᵀ`: a few directions `U` in which the inputs move together, and for each
//! column a variance `D` of its own. Error along `U` can be made up for by the columns that are
//! rounded later, as in GPTQ, but at a cost a weight that grows with the rank and not the width.

use rayon::prelude::*;

use super::BLOCK_COLUMNS;
use super::lanes::{LANES, add_scaled, dot, product_transposed, vectorised};

/// The most directions in `U`. A few thousand samples show no more that also hold for other text.
const RANK: usize = 128;
const ITERATIONS: usize = 2;
/// Other text wakes columns that the samples left quiet, so each gains this many typical variances.
const PRIOR: f32 = 1.5;
/// `U` fits its own samples too well, so each column keeps this share of its variance besides.
const DOUBT: f32 = 0.2;
/// How far a column's factor may be from 1, which keeps scales and activations well inside f16.
const FURTHEST_FACTOR: f32 = 16.0;

/// `D + U Uᵀ` for one input, summed over its samples.
pub struct Moments {
    /// `D`.
    own: Vec<f32>,
    /// `U`: `rank` values for each column.
    shared: Vec<f32>,
    rank: usize,
}

impl Moments {
    /// `samples` are inputs of `columns` values; there is a multiple of four of them.
    pub fn new(samples: &[f32], columns: usize) -> Self {
        let count = samples.len() / columns;
        let rank = RANK.min(count / 4).min(columns / 2).next_multiple_of(LANES);
        let mut squares = vec![0.0; columns];
        for sample in samples.chunks_exact(columns) {
            squares.iter_mut().zip(sample).for_each(|(square, value)| *square += value * value);
        }
        let prior = PRIOR * median(&squares).max(1e-20);
        squares.iter_mut().for_each(|square| *square += prior);

        // Subspace iteration from a few of the samples, with every column counted alike. As `U` is a
        // projection of the samples, what it leaves of a variance is never negative.
        let start = |i: usize| samples[i % rank * count / rank * columns + i / rank];
        let mut shared: Vec<f32> = (0..columns * rank).map(start).collect();
        for _ in 0..ITERATIONS {
            for (shared, square) in shared.chunks_exact_mut(rank).zip(&squares) {
                shared.iter_mut().for_each(|value| *value /= square);
            }
            let mut basis = product_transposed(samples, &shared, rank);
            orthonormalise(&mut basis, count);
            shared = product_transposed(&basis, samples, columns);
        }
        let own = shared.chunks_exact(rank).zip(squares);
        let own = own.map(|(shared, square)| (1.0 + DOUBT) * square - dot(shared, shared));
        Self { own: own.collect(), shared, rank }
    }

    /// A factor for each `group` of columns, by which to widen weights like these `rows` before
    /// they are rounded.
    ///
    /// Widening a column makes its own rounding finer and that of the rest of its block coarser. If
    /// a block's step followed its mean square, the best factor would be the fourth root of the
    /// input's variance over the weights'. It follows the peak, so the input counts a little less.
    pub fn factors(
        &self,
        rows: impl Iterator<Item = Vec<f32>>,
        groups: usize,
        group: impl Fn(usize) -> usize,
    ) -> Vec<f32> {
        let (mut inputs, mut weights) = (vec![0.0_f32; groups], vec![0.0_f32; groups]);
        self.own.iter().enumerate().for_each(|(column, own)| inputs[group(column)] += own);
        for (column, weight) in rows.flat_map(|row| row.into_iter().enumerate()) {
            weights[group(column)] += weight * weight;
        }
        let ratios =
            inputs.iter().zip(weights).map(|(input, weight)| input.powf(0.19) / weight.powf(0.25));
        let ratios: Vec<f32> = ratios.collect();
        let middle = median(&ratios);
        let factor = |ratio: f32| match ratio / middle {
            factor if factor.is_finite() => factor.clamp(FURTHEST_FACTOR.recip(), FURTHEST_FACTOR),
            _ => 1.0,
        };
        ratios.into_iter().map(factor).collect()
    }

    /// For weights whose columns have been multiplied by `scales`, and inputs divided by them.
    pub fn feedback(&self, scales: &[f32]) -> Feedback {
        let rank = self.rank;
        // What error along `U` still costs once the columns after this one have done their best.
        let mut cost: Vec<f32> = (0..rank * rank).map(|i| f32::from(i % (rank + 1) == 0)).collect();
        let mut gains = vec![0.0; self.shared.len()];
        let mut importance = vec![0.0; self.own.len()];
        vectorised(
            #[inline(always)]
            || {
                let columns = self.shared.chunks_exact(rank).zip(gains.chunks_exact_mut(rank));
                for (column, (shared, gain)) in columns.enumerate().rev() {
                    for (row, &factor) in cost.chunks_exact(rank).zip(shared) {
                        add_scaled(gain, factor, row);
                    }
                    let total = self.own[column] + dot(shared, gain).max(0.0);
                    for (row, &factor) in cost.chunks_exact_mut(rank).zip(&*gain) {
                        add_scaled(row, -factor / total, gain);
                    }
                    gain.iter_mut().for_each(|gain| *gain *= -scales[column] / total);
                    importance[column] = total / scales[column].powi(2);
                }
            },
        );

        let blocks = (0..scales.len() / BLOCK_COLUMNS).into_par_iter().map(|block| {
            let first = block * BLOCK_COLUMNS;
            let gains = gains[first * rank..][..BLOCK_COLUMNS * rank].to_vec();
            let shared = |column: usize| &self.shared[(first + column) * rank..][..rank];
            let effect = |i: usize| {
                shared(i % BLOCK_COLUMNS)[i / BLOCK_COLUMNS] / scales[first + i % BLOCK_COLUMNS]
            };
            let within = std::array::from_fn(|later| {
                let gain = &gains[later * rank..][..rank];
                std::array::from_fn(|earlier| match earlier < later {
                    true => dot(gain, shared(earlier)) / scales[first + earlier],
                    false => 0.0,
                })
            });
            let importance = &importance[first..][..BLOCK_COLUMNS];
            let total: f32 = importance.iter().sum();
            let importance = std::array::from_fn(|column| importance[column] / total);
            BlockFeedback {
                importance,
                effects: (0..rank * BLOCK_COLUMNS).map(effect).collect(),
                gains,
                within,
            }
        });
        Feedback { blocks: blocks.collect(), rank }
    }
}

/// How to round a row from left to right, carrying its *drift*: the error so far along `U`.
pub struct Feedback {
    pub(super) blocks: Vec<BlockFeedback>,
    pub(super) rank: usize,
}

pub(super) struct BlockFeedback {
    /// What each column's squared error costs, against the others'.
    pub importance: [f32; BLOCK_COLUMNS],
    /// For each column, how the drift before this block moves its target.
    pub gains: Vec<f32>,
    /// For each column, how the errors of those before it in this block do.
    pub within: [[f32; BLOCK_COLUMNS]; BLOCK_COLUMNS],
    /// For each direction, how each column's error adds to the drift.
    pub effects: Vec<f32>,
}

fn median(values: &[f32]) -> f32 {
    *values.to_vec().select_nth_unstable_by(values.len() / 2, f32::total_cmp).1
}

/// Gram-Schmidt on rows of `length`. A row with next to nothing of its own becomes zero.
fn orthonormalise(rows: &mut [f32], length: usize) {
    vectorised(
        #[inline(always)]
        || {
            for start in (0..rows.len()).step_by(length) {
                let (done, rest) = rows.split_at_mut(start);
                let row = &mut rest[..length];
                let before = dot(row, row);
                for other in done.chunks_exact(length) {
                    add_scaled(row, -dot(row, other), other);
                }
                let after = dot(row, row);
                let factor = if after > 1e-6 * before { after.sqrt().recip() } else { 0.0 };
                row.iter_mut().for_each(|value| *value *= factor);
            }
        },
    );
}
