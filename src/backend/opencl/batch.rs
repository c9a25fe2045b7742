//! Spans and picks as the tables that kernels read. The structs are in `kernels/memory.cl` and
//! `kernels/steps/pick.cl`.

use bytemuck::{Pod, Zeroable};

use super::layout::{Layout, MOST_SPLITS};
use crate::backend::{PAGE_POSITIONS, Pick, Span};

/// The tables begin with a resident launch's counter, on a cache line of its own. Sending them
/// thus clears it.
const COUNTER_WORDS: usize = 32;
const PICK_WORDS: usize = 10;

#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Batch {
    pub rows: u32,
    pub outputs: u32,
    pub query_tiles: u32,
    pub key_splits: u32,
    rows_at: u32,
    outputs_at: u32,
    query_tiles_at: u32,
    /// Asks a resident launch to note when each step begins.
    pub timed: u32,
}

impl Batch {
    pub fn encode(spans: &[Span], layout: &Layout) -> (Self, Vec<u32>) {
        let Layout { shape, tuning, .. } = layout;
        let row_count: usize = spans.iter().map(|span| span.tokens.len()).sum();
        let tile_queries = tuning.tile_queries(!layout.is_few(row_count), shape.head_dim);
        let mut words = vec![0; COUNTER_WORDS];
        let (mut rows, mut outputs, mut tiles) = (Vec::new(), Vec::new(), Vec::new());
        let mut longest = 0;
        for span in spans {
            let (first_row, end) = (rows.len(), span.start + span.tokens.len());
            let pages = &span.pages[..end.div_ceil(PAGE_POSITIONS)];
            let queries = span.tokens.len() * shape.heads / shape.kv_heads;
            tiles.extend((0..queries).step_by(tile_queries).map(|first| {
                [first_row, span.start, first, tile_queries.min(queries - first), words.len()]
                    .map(|n| n as u32)
            }));
            words.extend(pages);
            longest = longest.max(pages.len());
            let positions = (span.start..).zip(span.tokens);
            rows.extend(positions.map(|(position, &token)| {
                [token, position as u32, pages[position / PAGE_POSITIONS]]
            }));
            outputs.extend((rows.len() - span.outputs..rows.len()).map(|row| row as u32));
        }
        // Later queries see more keys, so they go first.
        tiles.reverse();

        // Split the keys until the device is full, as far as they are worth it and the shares fit.
        let idle = layout.groups_at_once / (tiles.len() * shape.kv_heads).max(1);
        let room = tuning.batch_rows / row_count.max(1);
        let key_splits =
            longest.div_ceil(tuning.split_pages).min(idle).min(room).clamp(1, MOST_SPLITS);

        let mut append = |table: &[u32]| {
            words.extend(table);
            (words.len() - table.len()) as u32
        };
        let batch = Self {
            rows: rows.len() as u32,
            outputs: outputs.len() as u32,
            query_tiles: tiles.len() as u32,
            key_splits: key_splits as u32,
            rows_at: append(rows.as_flattened()),
            outputs_at: append(&outputs),
            query_tiles_at: append(tiles.as_flattened()),
            timed: 0,
        };
        (batch, words)
    }
}

pub fn encode_picks(picks: &[Pick], layout: &Layout) -> Vec<u32> {
    let mut words = vec![0; picks.len() * PICK_WORDS];
    for (index, pick) in picks.iter().enumerate() {
        let penalised_at = words.len() as u32;
        words.extend(pick.penalised);
        let allowed_at = pick.allowed.map_or(0, |allowed| {
            let at = words.len();
            words.extend(allowed);
            words.resize(at + layout.logits_stride() / 32, 0);
            at as u32
        });
        let settings = [pick.temperature, pick.top_p, pick.min_p, pick.penalty].map(f32::to_bits);
        let (low, high) = (pick.seed as u32, (pick.seed >> 32) as u32);
        let rest = [pick.top_k, low, high, penalised_at, pick.penalised.len() as u32, allowed_at];
        words[index * PICK_WORDS..][..PICK_WORDS].copy_from_slice(&[&settings[..], &rest].concat());
    }
    words
}
