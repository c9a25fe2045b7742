//! The attention kernel: a few queries at a time over one segment of a key-value head.
//!
//! Segments lie at fixed positions, and each has a softmax of its own that is then merged into the
//! query's total. That makes the result the same however the work is divided. Scores are in base 2.

// The indices select registers: these loops must unroll, and read best as they would in assembly.
#![allow(clippy::needless_range_loop)]

use std::ops::Range;

use super::buffer::Rows;
use super::cache::{Cache, LINE, Line};
use super::simd::{Simd, prefetch};
use crate::backend::PAGE_POSITIONS;

const SEGMENT_PAGES: usize = 8;
/// Positions in a segment.
pub const SEGMENT: usize = SEGMENT_PAGES * PAGE_POSITIONS;
/// The most queries that share one read of a line.
const TOGETHER: usize = 8;
/// Divides the size of every head.
const PIECE: usize = 16;

/// One key-value head of one sequence.
pub struct Context<'a> {
    pub cache: &'a Cache,
    pub pages: &'a [u32],
    pub layer: usize,
    pub kv_head: usize,
}

impl Context<'_> {
    /// Keys and values.
    #[inline(always)]
    fn page(&self, page: usize) -> (&[Line], &[Line]) {
        self.cache.read(self.pages[page], self.layer, self.kv_head)
    }

    /// The keys that are likely to be scored a segment after this page's: past the end of the
    /// sequence, the first ones of the next head, which lies straight after this one.
    #[inline(always)]
    fn keys_after(&self, page: usize) -> *const Line {
        if page + SEGMENT_PAGES < self.pages.len() {
            self.page(page + SEGMENT_PAGES).0.as_ptr()
        } else {
            self.page(page % SEGMENT_PAGES).1.as_ptr_range().end
        }
    }
}

/// A query's attention over some positions: whole lines of weighted values, then a line that starts
/// with the highest score and the sum of the weights, which are relative to that score.
pub struct Partial<'a>(pub &'a mut [f32]);

impl Partial<'_> {
    pub fn width(head_dim: usize) -> usize {
        head_dim.next_multiple_of(LINE) + LINE
    }

    #[inline(always)]
    fn clear(&mut self) {
        self.0.fill(0.0);
        self.0[self.0.len() - LINE] = f32::MIN;
    }

    #[inline(always)]
    pub(super) fn merge<S: Simd>(&mut self, simd: S, other: &[f32]) {
        let end = self.0.len() - LINE;
        let highest = self.0[end].max(other[end]);
        let mine = simd.exp2(simd.splat(self.0[end] - highest));
        let theirs = simd.exp2(simd.splat(other[end] - highest));
        // The last vector holds the sum of the weights.
        for lane in (0..=end).step_by(S::LANES) {
            let kept = simd.mul(simd.load(&self.0[lane..]), mine);
            simd.store(simd.mul_add(simd.load(&other[lane..]), theirs, kept), &mut self.0[lane..]);
        }
        self.0[end] = highest;
    }

    #[inline(always)]
    pub fn finish(&self, sink: Option<f32>, out: &mut [f32]) {
        let (values, tail) = self.0.split_at(self.0.len() - LINE);
        let inverse = (tail[1] + sink.map_or(0.0, |sink| (sink - tail[0]).exp2())).recip();
        for (out, value) in out.iter_mut().zip(values) {
            *out = value * inverse;
        }
    }
}

/// One thread's working memory.
pub struct Scratch {
    head_dim: usize,
    /// For each [`TOGETHER`] queries, for each [`PIECE`] of a head, those lanes of each.
    queries: Vec<[[f32; PIECE]; TOGETHER]>,
    /// The positions that each query sees.
    visible: Vec<Range<usize>>,
    scores: Rows,
    partials: Rows,
}

impl Scratch {
    pub fn new(head_dim: usize) -> Self {
        let (mut scores, mut partials) = (Rows::default(), Rows::default());
        scores.packed(TOGETHER, SEGMENT);
        partials.packed(TOGETHER, Partial::width(head_dim));
        Self { head_dim, queries: Vec::new(), visible: Vec::new(), scores, partials }
    }

    /// The queries' positions must not descend.
    pub fn set_queries<'a>(
        &mut self,
        scale: f32,
        queries: impl Iterator<Item = (&'a [f32], Range<usize>)>,
    ) {
        self.queries.clear();
        self.visible.clear();
        for (index, (query, visible)) in queries.enumerate() {
            let (pieces, _) = query.as_chunks::<PIECE>();
            let first = index / TOGETHER * pieces.len();
            self.queries.resize(first + pieces.len(), Default::default());
            for (queries, piece) in self.queries[first..].iter_mut().zip(pieces) {
                queries[index % TOGETHER] = piece.map(|value| scale * value);
            }
            self.visible.push(visible);
        }
    }

    /// Makes `totals` each query's [`Partial`] over these segments.
    #[inline(always)]
    pub(super) fn attend<S: Simd>(
        &mut self,
        simd: S,
        context: &Context,
        segments: Range<usize>,
        totals: &mut [f32],
    ) {
        let width = self.partials.width();
        for total in totals.chunks_exact_mut(width) {
            Partial(total).clear();
        }
        for segment in segments {
            let mut first = 0;
            while first < self.visible.len() {
                let totals = &mut totals[first * width..];
                first += if const { S::VECTORS == 2 } && self.visible.len() - first > TOGETHER / 2 {
                    self.attend_segment::<S, TOGETHER>(simd, context, segment, first, totals)
                } else {
                    self.attend_segment::<S, { TOGETHER / 2 }>(
                        simd, context, segment, first, totals,
                    )
                };
            }
        }
    }

    /// Merges a segment into the totals of up to `N` queries from `first` on, and says how many.
    #[inline(always)]
    fn attend_segment<S: Simd, const N: usize>(
        &mut self,
        simd: S,
        context: &Context,
        segment: usize,
        first: usize,
        totals: &mut [f32],
    ) -> usize {
        let visible = &self.visible[first..self.visible.len().min(first + N)];
        let (count, origin) = (visible.len(), segment * SEGMENT);
        let within = |position: usize| position.clamp(origin, origin + SEGMENT) - origin;
        let seen = within(visible[0].start)..within(visible[count - 1].end);
        if seen.is_empty() {
            return count;
        }
        let pages = seen.start / LINE..seen.end.div_ceil(LINE);
        let stretch = Stretch { context, first_page: origin / LINE, pages: pages.clone(), seen };
        let scores: &mut [[f32; SEGMENT]] = &mut self.scores.values_mut().as_chunks_mut().0[..N];
        let pieces = self.head_dim / PIECE;
        let queries = &self.queries[first / TOGETHER * pieces..][..pieces];
        stretch.score::<S, N>(simd, queries, first % TOGETHER / N * N, scores);

        let width = self.partials.width();
        let partials = self.partials.values_mut();
        for (query, visible) in visible.iter().enumerate() {
            let (scores, all) = (&mut scores[query], pages.start * LINE..pages.end * LINE);
            for hidden in [all.start..within(visible.start), within(visible.end)..all.end] {
                if !hidden.is_empty() {
                    scores[hidden].fill(f32::NEG_INFINITY);
                }
            }
            let tail = exponentiate(simd, &mut scores[all]);
            partials[(query + 1) * width - LINE..][..2].copy_from_slice(&tail);
        }
        stretch.weigh::<S, N>(simd, scores, partials, width);

        let totals = totals.chunks_exact_mut(width).take(count);
        for (total, partial) in totals.zip(partials.chunks_exact(width)) {
            Partial(total).merge(simd, partial);
        }
        count
    }
}

/// The part of a segment that some queries see. While a page's keys are scored its values are
/// fetched, and while those are weighed, the keys of the next segment.
struct Stretch<'a> {
    context: &'a Context<'a>,
    /// The segment's, in the sequence.
    first_page: usize,
    /// Pages and positions, counted from the segment's start.
    pages: Range<usize>,
    seen: Range<usize>,
}

impl Stretch<'_> {
    /// Scores whole pages, for `N` of the queries from `first` on.
    #[inline(always)]
    fn score<S: Simd, const N: usize>(
        &self,
        simd: S,
        queries: &[[[f32; PIECE]; TOGETHER]],
        first: usize,
        scores: &mut [[f32; SEGMENT]],
    ) {
        for page in self.pages.clone() {
            let (keys, values) = self.context.page(self.first_page + page);
            for lane in (0..LINE).step_by(2 * S::LANES) {
                let mut sums = [[simd.splat(0.0); 2]; N];
                let pieces = keys.as_chunks::<PIECE>().0.iter().zip(queries);
                for (piece, (lines, queries)) in pieces.enumerate() {
                    for (index, line) in lines.iter().enumerate() {
                        prefetch(values.as_ptr().wrapping_add(piece * PIECE + index));
                        add_line(simd, &mut sums, &line[lane..], |query| {
                            queries[first + query][index]
                        });
                    }
                }
                for query in 0..N {
                    store_pair(simd, sums[query], &mut scores[query][page * LINE + lane..]);
                }
            }
        }
    }

    /// Sums the values, times each query's `weights`, into its partial of `width`.
    #[inline(always)]
    fn weigh<S: Simd, const N: usize>(
        &self,
        simd: S,
        weights: &[[f32; SEGMENT]],
        partials: &mut [f32],
        width: usize,
    ) {
        let Self { context, first_page, seen, .. } = self;
        for lane in (0..width - LINE).step_by(2 * S::LANES) {
            let mut sums = [[simd.splat(0.0); 2]; N];
            let lines = lane / LINE * PAGE_POSITIONS;
            for page in self.pages.clone() {
                let values = &context.page(first_page + page).1[lines..][..PAGE_POSITIONS];
                let ahead = context.keys_after(first_page + page);
                // Other positions of the page may hold anything, and zero times NaN is not zero.
                for position in seen.start.max(page * LINE)..seen.end.min((page + 1) * LINE) {
                    prefetch(ahead.wrapping_add(lines + position % LINE));
                    let line = &values[position % LINE][lane % LINE..];
                    add_line(simd, &mut sums, line, |query| weights[query][position % SEGMENT]);
                }
            }
            for query in 0..N {
                store_pair(simd, sums[query], &mut partials[query * width + lane..]);
            }
        }
    }
}

/// Adds two vectors of a line, times each query's factor, to that query's sums.
#[inline(always)]
fn add_line<S: Simd, const N: usize>(
    simd: S,
    sums: &mut [[S::Floats; 2]; N],
    line: &[half::f16],
    factor: impl Fn(usize) -> f32,
) {
    let bytes: &[u8] = bytemuck::cast_slice(line);
    let vectors = [simd.load_halves(bytes), simd.load_halves(&bytes[2 * S::LANES..])];
    for query in 0..N {
        let factor = simd.splat(factor(query));
        for vector in 0..2 {
            sums[query][vector] = simd.mul_add(vectors[vector], factor, sums[query][vector]);
        }
    }
}

#[inline(always)]
fn store_pair<S: Simd>(simd: S, pair: [S::Floats; 2], out: &mut [f32]) {
    simd.store(pair[0], out);
    simd.store(pair[1], &mut out[S::LANES..]);
}

/// Turns scores into weights relative to the highest. Gives that score and the sum of the weights.
#[inline(always)]
fn exponentiate<S: Simd>(simd: S, scores: &mut [f32]) -> [f32; 2] {
    let mut highest = simd.splat(f32::MIN);
    for scores in scores.chunks_exact(S::LANES) {
        highest = simd.max(simd.load(scores), highest);
    }
    let highest = simd.highest(highest);
    let mut sum = simd.splat(0.0);
    for scores in scores.chunks_exact_mut(S::LANES) {
        let weights = simd.exp2(simd.sub(simd.load(scores), simd.splat(highest)));
        simd.store(weights, scores);
        sum = simd.add(sum, weights);
    }
    [highest, simd.total(sum)]
}
