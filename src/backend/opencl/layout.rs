//! A plan fitted to a device: its kinds of step, and where everything lies in device memory.

use anyhow::{Result, ensure};
use bytemuck::{Pod, Zeroable};

use super::arenas::{Arenas, Piece};
use super::devices::Limits;
use super::kind::{Kind, Projection, Weights};
use super::tuning::Tuning;
use super::{LANES, PANEL_ROWS};
use crate::backend::PAGE_POSITIONS;
use crate::model::plan::{Attend, Ending, Input, Plan, Project, Shape, Step};
use crate::quant::TILE_ROWS;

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
    pub meets: u32,
    pub input_at: u32,
    pub output_at: u32,
}

#[derive(Clone)]
pub struct Layout {
    pub shape: Shape,
    pub rope_magnitude: f32,
    pub norm_epsilon: f32,
    pub tuning: Tuning,
    pub compute_units: usize,
    /// The major version of the device's OpenCL.
    pub opencl: u32,
    /// How many groups for a few rows the device runs together.
    pub groups_at_once: usize,
    pub kinds: Vec<Kind>,
    /// For each of the plan's steps, one for each piece of its matrix.
    pub steps: Vec<Vec<PlacedStep>>,
    pub arenas: Arenas,
    /// In one set of places; see `kernels/relay.cl`.
    pub relay_bytes: usize,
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
        tuning.relays &= tuning.few_limit == 1;
        while tuning.few_rows > 1 && step_local_bytes(&shape, &tuning) > tuning.local_memory {
            tuning.few_rows /= 2;
        }
        let groups_at_once = match tuning.path.is_nvidia() {
            true => limits.compute_units,
            false => tuning.items_at_once.div_ceil(tuning.few_warps * LANES),
        };
        let arenas = Arenas::new(limits.largest_buffer as usize, tuning.shares_weights);
        let mut layout = Self {
            shape,
            rope_magnitude: plan.rope.magnitude,
            norm_epsilon: plan.norm_epsilon,
            tuning,
            compute_units: limits.compute_units,
            opencl: limits.hardware.opencl,
            groups_at_once,
            kinds: Vec::new(),
            steps: Vec::new(),
            arenas,
            relay_bytes: 0,
            vectors: Vec::new(),
        };
        layout.place_vector([&plan.rope.frequencies[..]]);
        for step in &plan.steps {
            let pieces = layout.place_step(step)?;
            layout.steps.push(pieces);
        }
        layout.tuning.resident &= layout.arenas.count() <= RESIDENT_ARENAS
            && layout.steps.iter().all(|pieces| pieces.len() == 1);
        layout.tuning.relays &= layout.tuning.resident
            && step_local_bytes(&shape, &layout.tuning) <= layout.tuning.local_memory;
        layout.link_steps(plan);
        let spare =
            layout.tuning.local_memory.saturating_sub(step_local_bytes(&shape, &layout.tuning));
        let slots = spare / (layout.tuning.few_warps * (layout.slot_bytes() + 16));
        layout.tuning.ring_slots = layout.tuning.ring_slots.min(slots);
        Ok(layout)
    }

    /// Settles where each step of a resident launch relays its outputs, or else whether a barrier
    /// follows it.
    fn link_steps(&mut self, plan: &Plan) {
        let mut output_at = 0;
        for (number, step) in plan.steps.iter().enumerate() {
            let input_at = output_at;
            if self.tuning.relays && !continues_heads(step) {
                output_at = self.relay_bytes as u32;
                self.relay_bytes += relayed_bytes(step, &self.shape).next_multiple_of(256);
            }
            let meets = plan.steps.get(number + 1).is_some_and(|next| !continues_heads(next));
            let placed = &mut self.steps[number][0];
            (placed.input_at, placed.output_at, placed.meets) = (input_at, output_at, meets.into());
        }
    }

    fn place_step(&mut self, step: &Step) -> Result<Vec<PlacedStep>> {
        let placed = match step {
            Step::Embed { table, scale } => {
                let pieces = self.arenas.cut(table)?;
                let embed = |piece| Kind::Embed { table: Weights::of(piece), scale: *scale };
                return Ok(pieces.iter().map(|it| self.place_piece(it, embed(it))).collect());
            }
            Step::Project(project) => {
                let pieces = self.arenas.cut(&project.matrix)?;
                return pieces.iter().map(|piece| self.place_projection(project, piece)).collect();
            }
            Step::NormHeads { layer, queries, keys } => PlacedStep {
                layer: *layer as u32,
                norm: self.place_vector([&queries[..], keys]),
                ..self.place_kind(Kind::NormHeads)
            },
            Step::Attend(Attend { layer, scale, window, sinks }) => PlacedStep {
                layer: *layer as u32,
                bias: self.place_vector(sinks.as_deref()),
                ..self.place_kind(Kind::Attend {
                    scale: *scale,
                    window: *window,
                    sinks: sinks.is_some(),
                })
            },
        };
        Ok(vec![placed])
    }

    fn place_projection(&mut self, project: &Project, piece: &Piece) -> Result<PlacedStep> {
        let (weights, groups) = (Weights::of(piece), self.groups_at_once);
        let kind = Projection::of(project, weights, &self.shape, &self.tuning, groups)?;
        let mut placed = self.place_piece(piece, Kind::Project(kind));
        if let Input::Normed(weights) = &project.input {
            placed.norm = self.place_vector([&weights[..]]);
        }
        let rows = project.matrix.rows;
        let own = piece.tiles.start * TILE_ROWS..rows.min(piece.tiles.end * TILE_ROWS);
        let experts = project.bias.iter().flat_map(|bias| bias.chunks(rows));
        placed.bias = self.place_vector(experts.map(|bias| &bias[own.clone()]));
        if let Ending::Rotate { layer, .. } = project.ending {
            placed.layer = layer as u32;
        }
        Ok(placed)
    }

    fn place_piece(&mut self, piece: &Piece, kind: Kind) -> PlacedStep {
        let (arena, at) = self.arenas.place(piece);
        PlacedStep { arena: arena as u32, weights: at as u64, ..self.place_kind(kind) }
    }

    fn place_kind(&mut self, kind: Kind) -> PlacedStep {
        let number = self.kinds.iter().position(|other| *other == kind).unwrap_or_else(|| {
            self.kinds.push(kind);
            self.kinds.len() - 1
        });
        PlacedStep { kind: number as u32, ..PlacedStep::zeroed() }
    }

    /// Appends each part, padded to whole tiles, and gives where the first begins.
    fn place_vector<'a>(&mut self, parts: impl IntoIterator<Item = &'a [f32]>) -> u32 {
        let at = self.vectors.len();
        for part in parts {
            self.vectors.extend(part);
            self.vectors.resize(self.vectors.len().next_multiple_of(TILE_ROWS), 0.0);
        }
        at as u32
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
        let relayed_splits = usize::from(self.tuning.relays) * shape.layers * MOST_SPLITS;
        let input = |rows: usize, columns: usize| rows * columns * 2;
        let sizes = [
            ("RESIDUAL", rows * shape.width * 4),
            ("TURNS", rows * shape.head_dim * 4),
            ("NORMED", input(places, shape.width)),
            ("HEADS", norms_heads * rows * (shape.query_width() + 2 * shape.kv_width()) * 4),
            ("QUERIES", rows * shape.query_width() * 2),
            ("SPLITS", rows * shape.query_width() * 4),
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
            // These are last, where no other program of the same back end writes.
            ("RELAYS", 2 * self.relay_bytes),
            ("RELAYED_SPLITS", relayed_splits * shape.query_width() * 4),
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

/// A later part of the heads needs nothing from the part before, and writes beside it.
fn continues_heads(step: &Step) -> bool {
    let Step::Project(Project { ending, .. }) = step else { return false };
    matches!(ending, Ending::Rotate { first: 1.., .. } | Ending::Heads { first: 1.. })
}

/// What a step of one row hands to the next.
fn relayed_bytes(step: &Step, shape: &Shape) -> usize {
    let heads = shape.query_width() + 2 * shape.kv_width();
    match step {
        Step::Embed { .. } => 4 * shape.width,
        Step::Attend(_) => 2 * shape.query_width(),
        Step::NormHeads { .. } => 2 * heads,
        Step::Project(project) => match project.ending {
            Ending::Rotate { .. } => 2 * heads,
            Ending::Heads { .. } => 4 * heads,
            Ending::Residual { .. } => 4 * shape.width,
            Ending::Route => 4 * shape.experts.next_multiple_of(TILE_ROWS),
            Ending::Gate(_) => 2 * shape.active_experts * shape.hidden,
            Ending::Logits { .. } => 0,
        },
    }
}

/// Room for a pass's normed rows, or for a router's scores.
pub fn staged_bytes(shape: &Shape, tuning: &Tuning) -> usize {
    (2 * tuning.few_rows * shape.width).max(4 * shape.experts.next_multiple_of(TILE_ROWS))
}

/// No less than the size of `StepLocal` in `kernels/launches.cl`.
fn step_local_bytes(shape: &Shape, tuning: &Tuning) -> usize {
    let Tuning { few_rows: rows, few_warps: warps, .. } = *tuning;
    let staged = staged_bytes(shape, tuning);
    let routes = tuning.few_limit * shape.active_experts * 8;
    let (sums, attend) = match tuning.path.is_nvidia() {
        false => (
            warps * (256 * rows + 4 * LANES + 16),
            warps * 4 * (shape.head_dim + (warps + 1) * LANES),
        ),
        true => (
            warps * (128 * rows + 4 * LANES + 4),
            (warps + 2 * usize::from(tuning.relays)) * (16 * shape.head_dim + 32),
        ),
    };
    attend.max(staged + sums + routes) + 128
}
