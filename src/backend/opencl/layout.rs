//! A plan fitted to a device: its kinds of step, and where everything lies in device memory.

use anyhow::{Result, ensure};
use bytemuck::{Pod, Zeroable};

use super::devices::Limits;
use super::kind::Kind;
use super::tuning::{Path, Tuning};
use super::{LANES, PANEL_ROWS};
use crate::backend::PAGE_POSITIONS;
use crate::model::plan::{Ending, Input, Plan, Shape, Step};
use crate::quant::{Matrix, TILE_ROWS};

/// The most splits of the keys in attention.
pub const MOST_SPLITS: usize = 16;
/// The most arenas that a resident launch can be given.
pub const RESIDENT_ARENAS: usize = 4;

/// `Step` in `kernels/memory.cl`.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct PlacedStep {
    pub weights: u64,
    pub arena: u32,
    pub kind: u32,
    pub layer: u32,
    pub norm: u32,
    pub bias: u32,
    pub has_sequel: u32,
}

/// One buffer of weights. There are several when a device's largest is too small for them all.
#[derive(Default)]
pub struct Arena {
    pub bytes: usize,
    pub matrices: Vec<(usize, Matrix)>,
}

pub struct Layout {
    pub shape: Shape,
    pub rope_magnitude: f32,
    pub norm_epsilon: f32,
    pub tuning: Tuning,
    pub compute_units: usize,
    /// How many groups for a few rows the device runs together.
    pub groups_at_once: usize,
    pub kinds: Vec<Kind>,
    pub steps: Vec<PlacedStep>,
    pub arenas: Vec<Arena>,
    /// RoPE's frequencies, then every norm's weights, bias and sink.
    pub vectors: Vec<f32>,
}

impl Layout {
    pub fn new(plan: &Plan, limits: &Limits, mut tuning: Tuning) -> Result<Self> {
        let shape = plan.shape;
        ensure!(
            limits.largest_group >= tuning.few_warps * LANES,
            "its work-groups end at {} work-items, and mica needs {}",
            limits.largest_group,
            tuning.few_warps * LANES
        );
        while tuning.few_rows > 1 && step_local_bytes(&shape, &tuning) > tuning.local_memory {
            tuning.few_rows /= 2;
        }
        // A compute unit runs about 32 warps of the portable path, or one group of the others.
        let groups = limits.compute_units
            * if tuning.path == Path::Portable { 32 / tuning.few_warps } else { 1 };
        let mut layout = Self {
            shape,
            rope_magnitude: plan.rope.magnitude,
            norm_epsilon: plan.norm_epsilon,
            tuning,
            compute_units: limits.compute_units,
            groups_at_once: groups,
            kinds: Vec::new(),
            steps: Vec::new(),
            arenas: vec![Arena::default()],
            vectors: Vec::new(),
        };
        layout.place_vector(&plan.rope.frequencies, 1);
        for step in &plan.steps {
            let kind = Kind::of(step, &shape, &layout.tuning, groups)?;
            layout.place_step(step, kind, limits)?;
        }
        layout.tuning.resident &= layout.arenas.len() <= RESIDENT_ARENAS;
        let spare =
            layout.tuning.local_memory.saturating_sub(step_local_bytes(&shape, &layout.tuning));
        let slots = spare / (layout.tuning.few_warps * (layout.slot_bytes() + 16));
        layout.tuning.ring_slots = layout.tuning.ring_slots.min(slots);
        Ok(layout)
    }

    fn place_step(&mut self, step: &Step, kind: Kind, limits: &Limits) -> Result<()> {
        let known = self.kinds.iter().position(|other| *other == kind).unwrap_or_else(|| {
            self.kinds.push(kind);
            self.kinds.len() - 1
        });
        let mut placed = PlacedStep { kind: known as u32, ..PlacedStep::zeroed() };
        if let Some(matrix) = step.matrix() {
            (placed.arena, placed.weights) = self.place_matrix(matrix, limits)?;
        }
        match step {
            Step::Embed { .. } => {}
            Step::Project(project) => {
                if let Input::Normed(weights) = &project.input {
                    placed.norm = self.place_vector(weights, 1);
                }
                if let Some(bias) = &project.bias {
                    placed.bias = self.place_vector(bias, project.matrix.experts);
                }
                if let Ending::Rotate { layer, .. } = project.ending {
                    placed.layer = layer as u32;
                }
                if let Ending::Rotate { first: 1.., .. } | Ending::Heads { first: 1.. } =
                    project.ending
                    && let Some(earlier) = self.steps.last_mut()
                {
                    earlier.has_sequel = 1;
                }
            }
            Step::NormHeads { layer, queries, keys } => {
                placed.layer = *layer as u32;
                placed.norm = self.place_vector(&[&queries[..], keys].concat(), 1);
            }
            Step::Attend(attend) => {
                placed.layer = attend.layer as u32;
                placed.bias = attend.sinks.as_ref().map_or(0, |sinks| self.place_vector(sinks, 1));
            }
        }
        self.steps.push(placed);
        Ok(())
    }

    /// Appends `values` as `parts` equal parts, each padded to whole tiles.
    fn place_vector(&mut self, values: &[f32], parts: usize) -> u32 {
        let at = self.vectors.len();
        for part in values.chunks(values.len() / parts) {
            self.vectors.extend(part);
            self.vectors.resize(self.vectors.len().next_multiple_of(TILE_ROWS), 0.0);
        }
        at as u32
    }

    /// Gives the arena and the offset. A matrix that two steps share is placed once.
    fn place_matrix(&mut self, matrix: &Matrix, limits: &Limits) -> Result<(u32, u64)> {
        for (index, arena) in (0..).zip(&self.arenas) {
            if let Some((at, _)) = arena.matrices.iter().find(|(_, other)| other.is_same(matrix)) {
                return Ok((index, *at as u64));
            }
        }
        let (bytes, largest) =
            (matrix.bytes().len().next_multiple_of(256), limits.largest_buffer as usize);
        ensure!(
            bytes <= largest,
            "one matrix takes {} MB and its buffers end at {} MB",
            bytes >> 20,
            largest >> 20
        );
        if self.arenas[self.arenas.len() - 1].bytes + bytes > largest {
            self.arenas.push(Arena::default());
        }
        let index = self.arenas.len() - 1;
        let arena = &mut self.arenas[index];
        arena.matrices.push((arena.bytes, matrix.clone()));
        arena.bytes += bytes;
        Ok((index as u32, (arena.bytes - bytes) as u64))
    }

    /// The largest unit of any projection, in whole cache lines.
    pub fn slot_bytes(&self) -> usize {
        let units = self.kinds.iter().filter_map(|kind| match kind {
            Kind::Project(projection) => {
                Some(projection.weights.unit_bytes(projection.unit_blocks))
            }
            _ => None,
        });
        units.max().unwrap_or(0).next_multiple_of(128)
    }

    pub fn page_bytes(&self) -> usize {
        self.shape.layers * 2 * PAGE_POSITIONS * self.shape.kv_width() * 2
    }

    /// Floats from one output's logits to the next: whole tiles, and whole words of a mask.
    pub fn logits_stride(&self) -> usize {
        self.shape.vocabulary.next_multiple_of(32)
    }

    /// The most panels that `rows` can need once they are grouped by expert.
    pub fn routed_panels(&self, rows: usize) -> usize {
        let routes = rows * self.shape.active_experts;
        routes / PANEL_ROWS + self.shape.experts.min(routes)
    }

    pub fn most_panels(&self) -> usize {
        self.tuning.tilings.iter().map(|tiling| tiling.panels).max().unwrap_or(1)
    }

    /// The activation buffers, each with its name in the kernels and its offset, and last their end.
    pub fn scratch(&self) -> Vec<(&'static str, usize)> {
        let shape = &self.shape;
        let rows = self
            .tuning
            .batch_rows
            .max(self.tuning.few_limit)
            .next_multiple_of(PANEL_ROWS * self.most_panels());
        let routes = rows * shape.active_experts;
        let routed = usize::from(shape.experts > 1);
        let places = rows.max(routed * self.routed_panels(rows) * PANEL_ROWS);
        let norms_heads = usize::from(self.kinds.contains(&Kind::NormHeads));
        let input = |rows: usize, columns: usize| rows * columns * 2;
        let sizes = [
            ("RESIDUAL", rows * shape.width * 4),
            ("TURNS", rows * shape.head_dim * 4),
            ("NORMED", input(places, shape.width)),
            ("HEADS", norms_heads * rows * (shape.query_width() + 2 * shape.kv_width()) * 4),
            ("QUERIES", rows * shape.query_width() * 2),
            ("SPLIT_MEANS", rows * shape.query_width() * 2),
            ("SPLIT_WEIGHTS", rows * shape.heads * 4),
            ("ATTENTION", input(rows, shape.query_width())),
            ("HIDDEN", input(places, shape.hidden)),
            ("SCORES", rows * shape.experts.next_multiple_of(TILE_ROWS) * 4),
            ("COUNTS", shape.experts * 4),
            ("TICKETS", routes * 12),
            ("PLACES", routes * 4),
            ("PLACE_WEIGHTS", places * 4),
            ("PANEL_COUNT", 4),
            ("PANELS", places / PANEL_ROWS * 8),
            ("EXPERT_OUTPUTS", routed * places * shape.width * 4),
            ("TIMES", (self.steps.len() + 1) * 4),
            ("END", 0),
        ];
        let offsets = sizes.into_iter().scan(0, |end, (name, bytes)| {
            Some((name, std::mem::replace(end, *end + bytes.next_multiple_of(256))))
        });
        offsets.collect()
    }

    pub fn scratch_offset(&self, name: &str) -> usize {
        self.scratch().iter().find(|(other, _)| *other == name).expect("a listed buffer").1
    }

    pub fn scratch_bytes(&self) -> usize {
        self.scratch_offset("END")
    }
}

/// No less than the size of `StepLocal` in `kernels/launches.cl`.
fn step_local_bytes(shape: &Shape, tuning: &Tuning) -> usize {
    let Tuning { few_rows: rows, few_warps: warps, .. } = *tuning;
    let staged = rows * shape.width * 2;
    let routes = tuning.few_limit * shape.active_experts * 8;
    let (sums, attend) = match tuning.path {
        Path::Portable => (
            warps * (256 * rows + 4 * LANES + 16),
            warps * 4 * (shape.head_dim + (warps + 1) * LANES),
        ),
        _ => (warps * (128 * rows + 4), warps * (16 * shape.head_dim + 32)),
    };
    attend.max(staged + sums + routes) + 128
}
