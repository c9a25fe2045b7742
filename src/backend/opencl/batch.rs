//! Spans and picks as the tables that kernels read. The structs are in `kernels/memory.cl` and
//! `kernels/steps/pick.cl`.

use bytemuck::{Pod, Zeroable};

use super::layout::{Layout, MOST_SPLITS};
use crate::backend::{PAGE_POSITIONS, Pick, Span};

/// The tables begin with a resident launch's counter, on a cache line of its own. Sending them
/// thus clears it.
const COUNTER_WORDS: usize = 32;
/// As many as fit in the 1,024 bytes of arguments that every device takes.
pub const PICKS_AT_ONCE: usize = 16;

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
    /// How many steps run before the last. A trial leaves the rest out.
    pub leading_steps: u32,
    /// Asks a resident launch to note when each step begins.
    pub timed: u32,
    /// Which set of places a launch relays through.
    pub relay: u32,
}

impl Batch {
    /// One that takes every launch that a single row can.
    pub fn of_one_row() -> Self {
        Self {
            rows: 1,
            outputs: 1,
            query_tiles: 1,
            key_splits: MOST_SPLITS as u32,
            ..Self::default()
        }
    }

    pub fn encode(spans: &[Span], layout: &Layout, leading_steps: usize) -> (Self, Vec<u32>) {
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
            leading_steps: leading_steps as u32,
            timed: 0,
            relay: 0,
        };
        (batch, words)
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Picks {
    picks: [[u32; 10]; PICKS_AT_ONCE],
    first: u32,
    outputs: u32,
}

impl Picks {
    /// The argument of each launch, and the penalised and allowed tokens if any pick has some.
    pub fn encode(picks: &[Pick], layout: &Layout) -> (Vec<Self>, Option<Vec<u32>>) {
        let mut launches = vec![Self::zeroed(); picks.len().div_ceil(PICKS_AT_ONCE)];
        // Nothing lies at 0, which stands for no mask.
        let mut lists = vec![0];
        for (index, pick) in picks.iter().enumerate() {
            let penalised = if pick.penalty == 1.0 { &[] } else { pick.penalised };
            let penalised_at = lists.len() as u32;
            lists.extend(penalised);
            let allowed_at = pick.allowed.map_or(0, |allowed| {
                let at = lists.len();
                lists.extend(allowed);
                lists.resize(at + layout.logits_stride() / 32, 0);
                at as u32
            });
            let [temperature, top_p, min_p, penalty] =
                [pick.temperature, pick.top_p, pick.min_p, pick.penalty].map(f32::to_bits);
            let (low, high, count) =
                (pick.seed as u32, (pick.seed >> 32) as u32, penalised.len() as u32);
            let (launch, place) = (&mut launches[index / PICKS_AT_ONCE], index % PICKS_AT_ONCE);
            (launch.first, launch.outputs) = ((index - place) as u32, picks.len() as u32);
            launch.picks[place] = [
                temperature,
                top_p,
                min_p,
                penalty,
                pick.top_k,
                low,
                high,
                penalised_at,
                count,
                allowed_at,
            ];
        }
        (launches, (lists.len() > 1).then_some(lists))
    }

    pub fn count(&self) -> usize {
        PICKS_AT_ONCE.min((self.outputs - self.first) as usize)
    }
}
