//! What the steps of one kernel have in common, and the best way to share out their work.

use anyhow::{Context, Result};

use super::arenas::Piece;
use super::path::Path;
use super::tuning::{Tiling, Tuning};
use super::{LANES, PANEL_ROWS};
use crate::model::plan::{Ending, Input, Project, Shape};
use crate::quant::{BLOCK_COLUMNS, Format, TILE_ROWS};

#[derive(Clone, Debug, PartialEq)]
pub enum Kind {
    Embed { table: Weights, scale: f32 },
    Project(Projection),
    NormHeads,
    Attend { scale: f32, window: Option<usize>, sinks: bool },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Weights {
    pub format: Format,
    pub tiles: usize,
    pub columns: usize,
    /// Whether there are several experts.
    pub routed: bool,
    /// The first of its rows, if it is a piece of a matrix.
    pub piece_from: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum InputKind {
    Norm,
    Attention,
    Hidden,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Projection {
    pub weights: Weights,
    pub input: InputKind,
    /// With its layer set to 0.
    pub ending: Ending,
    pub biased: bool,
    /// For a few rows, as `kernels/jobs.cl` describes.
    pub job_tiles: usize,
    pub unit_blocks: usize,
    /// For many rows, in the tuning's order.
    pub pipelines: Vec<Pipeline>,
}

/// A [`Tiling`] fitted to a matrix and to local memory.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pipeline {
    pub tiling: Tiling,
    pub stage_blocks: usize,
    pub stages: usize,
    pub stage_bytes: usize,
}

impl Weights {
    pub fn of(piece: &Piece) -> Self {
        Self {
            format: piece.matrix.format,
            tiles: piece.tiles.len(),
            columns: piece.matrix.columns,
            routed: piece.matrix.experts > 1,
            piece_from: (!piece.is_whole()).then_some(piece.tiles.start * TILE_ROWS),
        }
    }

    pub fn unit_bytes(&self, blocks: usize) -> usize {
        self.format.header_bytes() + blocks * self.format.block_bytes()
    }

    /// The numbers of blocks, up to `most`, that cut a tile evenly and cross no header. Largest first.
    fn even_cuts(&self, most: usize) -> impl Iterator<Item = usize> {
        let whole = match self.format.strip_blocks() {
            1 => self.columns / BLOCK_COLUMNS,
            strip => strip,
        };
        (1..=most).rev().filter(move |blocks| whole.is_multiple_of(*blocks))
    }

    fn pipeline(&self, tiling: Tiling, tuning: &Tuning) -> Option<Pipeline> {
        // One stage is in use and one on its way. Hopper is also still reading the one before.
        let (fewest, most) = match tuning.path {
            Path::Hopper => (4, 7),
            Path::Ampere => (2, 4),
            _ => (2, 2),
        };
        self.even_cuts(tiling.blocks).find_map(|stage_blocks| {
            let input = tiling.panels * stage_blocks * PANEL_ROWS * BLOCK_COLUMNS * 2;
            let stage_bytes =
                (input + tiling.warps * self.unit_bytes(stage_blocks)).next_multiple_of(128);
            let stages = most.min(tuning.local_memory / tiling.together / (stage_bytes + 8));
            (stages >= fewest).then_some(Pipeline { tiling, stage_blocks, stages, stage_bytes })
        })
    }
}

impl Projection {
    /// `groups` is how many groups of a few rows the device runs at once.
    pub fn of(
        project: &Project,
        weights: Weights,
        shape: &Shape,
        tuning: &Tuning,
        groups: usize,
    ) -> Result<Self> {
        let input = match project.input {
            Input::Normed(_) => InputKind::Norm,
            Input::Attention => InputKind::Attention,
            Input::Hidden => InputKind::Hidden,
        };
        let ending = match project.ending {
            Ending::Rotate { first, .. } => Ending::Rotate { layer: 0, first },
            other => other,
        };
        // Adjacent panels may belong to different experts.
        let tilings = tuning.tilings.iter().map(|&tiling| match weights.routed {
            true => Tiling { panels: 1, ..tiling },
            false => tiling,
        });
        let mut pipelines: Vec<_> =
            tilings.filter_map(|tiling| weights.pipeline(tiling, tuning)).collect();
        if pipelines.is_empty() {
            let smallest = Tiling::new(4, 1, 1);
            pipelines.push(
                weights.pipeline(smallest, tuning).context("it has too little local memory")?,
            );
        }
        let mut projection = Self {
            weights,
            input,
            ending,
            biased: project.bias.is_some(),
            job_tiles: 1,
            unit_blocks: 1,
            pipelines,
        };
        (projection.job_tiles, projection.unit_blocks) = projection
            .quickest_jobs(shape, tuning, groups)
            .with_context(|| format!("it takes at most {} active experts", tuning.few_warps))?;
        Ok(projection)
    }

    /// Whether each output is a sum over the routes.
    pub fn sums_routes(&self) -> bool {
        self.weights.routed && self.input == InputKind::Hidden
    }

    /// Passes over the tiles for a few `rows`, of which one multiplication takes `at_once`.
    pub fn passes(&self, rows: usize, at_once: usize, shape: &Shape) -> usize {
        match (self.weights.routed, self.sums_routes()) {
            (false, _) => rows.div_ceil(at_once),
            (true, true) => rows,
            (true, false) => rows * shape.active_experts,
        }
    }

    /// The job and unit sizes that leave the busiest warp the least to do for one row.
    fn quickest_jobs(
        &self,
        shape: &Shape,
        tuning: &Tuning,
        groups: usize,
    ) -> Option<(usize, usize)> {
        // Beside its blocks, what a unit and a job cost, in blocks.
        const UNIT_COST: usize = 4;
        const JOB_COST: usize = 8;
        let Weights { tiles, columns, .. } = self.weights;
        let warps = tuning.few_warps / if self.sums_routes() { shape.active_experts } else { 1 };
        // A work-item ends one pair of outputs of one row.
        let most_tiles = warps.min(tuning.few_warps * LANES / (8 * tuning.few_rows));
        let units = || {
            let cuts = self.weights.even_cuts(tuning.unit_blocks);
            cuts.filter(|&blocks| {
                blocks == 1 || self.weights.unit_bytes(blocks) <= tuning.unit_bytes
            })
        };
        let choices =
            (1..=most_tiles).flat_map(|job_tiles| units().map(move |blocks| (job_tiles, blocks)));
        choices.min_by_key(|&(job_tiles, blocks)| {
            let rounds = (self.passes(1, 1, shape) * tiles.div_ceil(job_tiles)).div_ceil(groups);
            let run = (columns / BLOCK_COLUMNS / blocks).div_ceil(warps / job_tiles);
            rounds * (run * (blocks + UNIT_COST) + JOB_COST)
        })
    }
}
