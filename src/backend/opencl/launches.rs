//! A layout's kernels, which are in `kernels/launches.cl`, and the launches that carry out a step.

use std::collections::BTreeSet;
use std::fmt;
use std::ops::Range;

use super::batch::Batch;
use super::hardware::Dot;
use super::kind::{InputKind, Kind, Pipeline, Projection};
use super::layout::{Layout, PlacedStep};
use super::{LANES, PANEL_ROWS};
use crate::backend::PAGE_POSITIONS;
use crate::model::plan::Ending;
use crate::quant::{BLOCK_COLUMNS, Format};

/// A kernel. It displays as its name; the first number is a kind's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Name {
    Step(usize),
    Norm(usize),
    Recode(usize),
    ProjectMany(usize, usize),
    AttendMany(usize),
    MergeFew(usize),
    MergeMany(usize),
    DrawTickets,
    PlaceRoutes,
    GatherRoutes,
    Resident,
    Pick,
    ReadPeak,
    MultiplyPeak,
}

pub struct Launch {
    pub name: Name,
    pub groups: usize,
    pub warps: usize,
    /// Which of the step's pieces it is given.
    pub piece: usize,
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Step(kind) => write!(f, "step_{kind}"),
            Self::Norm(kind) => write!(f, "norm_{kind}"),
            Self::Recode(kind) => write!(f, "recode_{kind}"),
            Self::ProjectMany(kind, variant) => write!(f, "project_many_{kind}_{variant}"),
            Self::AttendMany(kind) => write!(f, "attend_many_{kind}"),
            Self::MergeFew(kind) => write!(f, "merge_few_{kind}"),
            Self::MergeMany(kind) => write!(f, "merge_many_{kind}"),
            Self::DrawTickets => f.write_str("draw_tickets"),
            Self::PlaceRoutes => f.write_str("place_routes"),
            Self::GatherRoutes => f.write_str("gather_routes"),
            Self::Resident => f.write_str("resident"),
            Self::Pick => f.write_str("pick"),
            Self::ReadPeak => f.write_str("read_peak"),
            Self::MultiplyPeak => f.write_str("multiply_peak"),
        }
    }
}

impl Layout {
    pub fn is_few(&self, rows: usize) -> bool {
        rows <= self.tuning.few_limit
    }

    /// The splits of the keys in one layer, of those that a batch has. The kernels agree.
    fn key_splits(&self, window: Option<usize>, in_batch: usize) -> usize {
        let split = self.tuning.split_pages * PAGE_POSITIONS;
        window.map_or(in_batch, |window| in_batch.min(window.div_ceil(split)))
    }

    pub fn runs_resident(&self, rows: usize) -> bool {
        self.tuning.resident && self.is_few(rows)
    }

    /// The kernels that its program needs: those of one row, if that is all it takes, or else all.
    pub fn kernels(&self) -> Vec<Name> {
        match self.tuning.few_limit {
            1 => self.kernels_for(&Batch::of_one_row(), 0..self.steps.len()),
            _ => self.all_kernels(),
        }
    }

    pub fn kernels_for(&self, batch: &Batch, steps: Range<usize>) -> Vec<Name> {
        if self.runs_resident(batch.rows as usize) {
            return vec![Name::Resident];
        }
        let launches = self.steps[steps].iter().flat_map(|pieces| self.launches(pieces, batch));
        let names: BTreeSet<_> = launches.map(|launch| launch.name).collect();
        names.into_iter().collect()
    }

    pub fn all_kernels(&self) -> Vec<Name> {
        let mut names = vec![Name::Pick];
        names.extend(self.tuning.resident.then_some(Name::Resident));
        if self.shape.experts > 1 {
            names.extend([Name::DrawTickets, Name::PlaceRoutes, Name::GatherRoutes]);
        }
        for (number, kind) in self.kinds.iter().enumerate() {
            names.push(Name::Step(number));
            match kind {
                Kind::Project(projection) => {
                    names.extend(
                        (projection.input == InputKind::Norm).then_some(Name::Norm(number)),
                    );
                    names.extend(self.recodes(projection).then_some(Name::Recode(number)));
                    let variants = 0..projection.pipelines.len();
                    names.extend(variants.map(|variant| Name::ProjectMany(number, variant)));
                }
                Kind::Attend { .. } => {
                    names.extend(
                        [Name::AttendMany, Name::MergeFew, Name::MergeMany].map(|it| it(number)),
                    );
                }
                Kind::Embed { .. } | Kind::NormHeads => {}
            }
        }
        names
    }

    /// For one step, given its pieces.
    pub fn launches(&self, pieces: &[PlacedStep], batch: &Batch) -> Vec<Launch> {
        let (shape, rows) = (&self.shape, batch.rows as usize);
        let mut launches = Vec::new();
        for (piece, placed) in pieces.iter().enumerate() {
            let kind = placed.kind as usize;
            let own = match &self.kinds[kind] {
                Kind::Embed { .. } => vec![self.items(Name::Step(kind), rows * shape.width / 2)],
                Kind::NormHeads => {
                    let pairs = shape.query_width() / 2 + shape.kv_width();
                    vec![self.items(Name::Step(kind), rows * pairs)]
                }
                Kind::Project(projection) => {
                    self.project(kind, projection, batch, piece == 0, piece + 1 == pieces.len())
                }
                Kind::Attend { window, .. } => self.attend(kind, *window, batch),
            };
            launches.extend(own.into_iter().map(|launch| Launch { piece, ..launch }));
        }
        launches
    }

    fn groups(&self, name: Name, groups: usize) -> Launch {
        Launch { name, groups, warps: self.tuning.few_warps, piece: 0 }
    }

    fn items(&self, name: Name, items: usize) -> Launch {
        self.groups(name, items.div_ceil(self.tuning.few_warps * LANES))
    }

    /// Whether many rows of its input must become something else than f16.
    fn recodes(&self, projection: &Projection) -> bool {
        let is_coded = matches!(projection.weights.format, Format::Coded(_));
        self.tuning.path.rdna() > 0 || (self.tuning.dot != Dot::None && is_coded)
    }

    /// The first piece also prepares the input, and the last gathers the output.
    fn project(
        &self,
        kind: usize,
        projection: &Projection,
        batch: &Batch,
        is_first: bool,
        is_last: bool,
    ) -> Vec<Launch> {
        let rows = if matches!(projection.ending, Ending::Logits { .. }) {
            batch.outputs
        } else {
            batch.rows
        } as usize;
        let (shape, weights) = (&self.shape, &projection.weights);
        if self.is_few(rows) {
            let jobs = projection.passes(rows, self.tuning.few_rows, shape)
                * weights.tiles.div_ceil(projection.job_tiles);
            return Vec::from_iter((jobs > 0).then(|| self.groups(Name::Step(kind), jobs)));
        }

        let panels =
            if weights.routed { self.routed_panels(rows) } else { rows.div_ceil(PANEL_ROWS) };
        let mut launches = Vec::new();
        if is_first && projection.input == InputKind::Norm {
            if weights.routed {
                launches.push(self.groups(Name::DrawTickets, rows));
                launches.push(self.items(Name::PlaceRoutes, rows * shape.active_experts));
            }
            launches.push(self.groups(Name::Norm(kind), rows));
        }
        if is_first && self.recodes(projection) {
            let blocks = self.groups(Name::Recode(kind), panels * weights.columns / BLOCK_COLUMNS);
            launches.push(Launch { warps: PANEL_ROWS / LANES, ..blocks });
        }
        launches.push(self.project_many(kind, projection, panels));
        if is_last && projection.sums_routes() {
            launches.push(self.items(Name::GatherRoutes, rows * shape.width / 4));
        }
        launches
    }

    fn project_many(&self, kind: usize, projection: &Projection, panels: usize) -> Launch {
        let Projection { weights, pipelines, .. } = projection;
        let groups = |Pipeline { tiling, .. }: &Pipeline| {
            weights.tiles.div_ceil(tiling.warps) * panels.div_ceil(tiling.panels)
        };
        let fills = |pipeline: &Pipeline| {
            panels >= pipeline.tiling.panels
                && 10 * groups(pipeline) >= 7 * self.compute_units * pipeline.tiling.together
        };
        let variant = pipelines.iter().position(fills).unwrap_or(pipelines.len() - 1);
        let launch = self.groups(Name::ProjectMany(kind, variant), groups(&pipelines[variant]));
        Launch { warps: pipelines[variant].tiling.warps, ..launch }
    }

    fn attend(&self, kind: usize, window: Option<usize>, batch: &Batch) -> Vec<Launch> {
        let rows = batch.rows as usize;
        let splits = self.key_splits(window, batch.key_splits as usize);
        let groups = batch.query_tiles as usize * self.shape.kv_heads * splits;
        let (attend, merge) = if self.is_few(rows) {
            (self.groups(Name::Step(kind), groups), Name::MergeFew(kind))
        } else {
            let launch = self.groups(Name::AttendMany(kind), groups);
            (Launch { warps: self.tuning.warps_attending(), ..launch }, Name::MergeMany(kind))
        };
        let merge = (splits > 1).then(|| self.items(merge, rows * self.shape.query_width() / 2));
        [attend].into_iter().chain(merge).collect()
    }
}
