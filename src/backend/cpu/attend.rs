//! Attention, shared out by key-value head, by runs of rows and, when those are too few, by
//! segments of the context.

use std::f32::consts::LOG2_E;
use std::ops::Range;

use super::Cpu;
use super::buffer::Divided;
use super::simd::dispatch;
use super::softmax::{Context, Partial, SEGMENT, Scratch};
use crate::backend::Span;
use crate::model::plan::Attend;

/// Rows of a span that go over the cache together.
const RUN_ROWS: usize = 16;
/// With fewer units than this for each thread, the context is split too.
const UNITS_PER_THREAD: usize = 4;

/// The queries of some rows of one span that share a key-value head.
struct Run {
    rows: Range<usize>,
    kv_head: usize,
    /// Its entries in the list of units.
    units: Range<usize>,
}

struct Unit {
    run: usize,
    segments: Range<usize>,
    /// Its rows of the partials buffer: one for each query.
    partials: Range<usize>,
}

impl Cpu {
    pub(super) fn attend(&mut self, attend: &Attend, spans: &[Span]) {
        let (runs, units) = self.divide_attention(attend);
        let (shape, set, rows, cache) = (&self.plan.shape, self.set, &self.rows, &self.cache);
        let (group, head_dim) = (shape.heads / shape.kv_heads, shape.head_dim);
        // The row and the head of each of a run's queries.
        let queries = |run: &Run| {
            let heads = run.kv_head * group..(run.kv_head + 1) * group;
            run.rows.clone().flat_map(move |row| heads.clone().map(move |head| (row, head)))
        };

        let (heads, width) = (&self.buffers.heads, Partial::width(head_dim));
        let count = units.last().map_or(0, |unit| unit.partials.end);
        let partials = Divided::new(self.buffers.partials.packed(count, width).values_mut());
        // SAFETY: a unit's partials are its own, and then its run's.
        let partials_of = |unit: &Unit| unsafe {
            partials.part(unit.partials.start * width..unit.partials.end * width)
        };
        let attention = self.buffers.attention.spaced(rows.len(), shape.query_width());
        let (stride, attention) = (attention.stride(), Divided::new(attention.values_mut()));

        let finish = |run: &Run| {
            let (first, rest) = units[run.units.clone()].split_first().expect("a row sees itself");
            let totals = partials_of(first).chunks_exact_mut(width).map(Partial);
            for (index, ((row, head), mut total)) in queries(run).zip(totals).enumerate() {
                let at = row * stride + head * head_dim;
                // SAFETY: each query belongs to one run.
                let out = unsafe { attention.part(at..at + head_dim) };
                let sink = attend.sinks.as_ref().map(|sinks| sinks[head] * LOG2_E);
                dispatch!(set, |simd| {
                    for unit in rest {
                        total.merge(simd, &partials_of(unit)[index * width..][..width]);
                    }
                    total.finish(sink, out);
                });
            }
        };

        let split = units.len() > runs.len();
        self.pool.run(units.len(), &|claims| {
            let mut scratch = Scratch::new(head_dim);
            for unit in claims.map(|unit| &units[unit]) {
                let run = &runs[unit.run];
                scratch.set_queries(
                    attend.scale * LOG2_E,
                    queries(run).map(|(row, head)| {
                        let query = &heads.row(row)[head * head_dim..][..head_dim];
                        (query, visible(attend, rows[row].position))
                    }),
                );
                let pages = spans[rows[run.rows.start].span].pages;
                let context = Context { cache, pages, layer: attend.layer, kv_head: run.kv_head };
                dispatch!(set, |simd| {
                    scratch.attend(simd, &context, unit.segments.clone(), partials_of(unit));
                });
                if !split {
                    finish(run);
                }
            }
        });
        if split {
            self.pool.run(runs.len(), &|claims| claims.for_each(|run| finish(&runs[run])));
        }
    }

    /// A run is one unit, or one for each segment. Both merge the segments in the same order.
    fn divide_attention(&self, attend: &Attend) -> (Vec<Run>, Vec<Unit>) {
        let shape = &self.plan.shape;
        let spans = self.rows.chunk_by(|a, b| a.span == b.span);
        let chunks = spans.flat_map(|rows| rows.chunks(RUN_ROWS));
        let split =
            chunks.clone().count() * shape.kv_heads < UNITS_PER_THREAD * self.pool.threads();

        let (mut runs, mut units, mut partials) = (Vec::new(), Vec::new(), 0..0);
        for kv_head in 0..shape.kv_heads {
            let mut rows = 0..0;
            for chunk in chunks.clone() {
                rows = rows.end..rows.end + chunk.len();
                let first = visible(attend, chunk[0].position).start / SEGMENT;
                let end = chunk[chunk.len() - 1].position / SEGMENT + 1;
                let (step, first_unit) = (if split { 1 } else { end - first }, units.len());
                for segment in (first..end).step_by(step) {
                    partials =
                        partials.end..partials.end + chunk.len() * shape.heads / shape.kv_heads;
                    let segments = segment..segment + step;
                    units.push(Unit { run: runs.len(), segments, partials: partials.clone() });
                }
                runs.push(Run { rows: rows.clone(), kv_head, units: first_unit..units.len() });
            }
        }
        (runs, units)
    }
}

/// The positions that a query at `position` sees.
fn visible(attend: &Attend, position: usize) -> Range<usize> {
    attend.window.map_or(0, |window| (position + 1).saturating_sub(window))..position + 1
}
