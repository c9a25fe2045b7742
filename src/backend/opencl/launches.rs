//! The separate launches that carry out one step for one batch. `kernels/launches.cl` has the kernels.

use std::fmt;

use super::batch::Batch;
use super::kind::{Kind, Pipeline, Projection, Source};
use super::layout::Layout;
use super::{LANES, PANEL_ROWS};
use crate::backend::PAGE_POSITIONS;
use crate::model::plan::Ending;

/// A kernel. It displays as its name; the first number is a kind's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Name {
    Step(usize),
    Norm(usize),
    ProjectMany(usize, usize),
    AttendMany(usize),
    MergeFew(usize),
    MergeMany(usize),
    DrawTickets,
    PlaceRoutes,
    GatherRoutes,
    Resident,
    Pick,
}

pub struct Launch {
    pub name: Name,
    pub groups: usize,
    pub warps: usize,
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Step(kind) => write!(f, "step_{kind}"),
            Self::Norm(kind) => write!(f, "norm_{kind}"),
            Self::ProjectMany(kind, variant) => write!(f, "project_many_{kind}_{variant}"),
            Self::AttendMany(kind) => write!(f, "attend_many_{kind}"),
            Self::MergeFew(kind) => write!(f, "merge_few_{kind}"),
            Self::MergeMany(kind) => write!(f, "merge_many_{kind}"),
            Self::DrawTickets => f.write_str("draw_tickets"),
            Self::PlaceRoutes => f.write_str("place_routes"),
            Self::GatherRoutes => f.write_str("gather_routes"),
            Self::Resident => f.write_str("resident"),
            Self::Pick => f.write_str("pick"),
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

    pub fn launches(&self, kind: usize, batch: &Batch) -> Vec<Launch> {
        let (shape, rows) = (&self.shape, batch.rows as usize);
        match &self.kinds[kind] {
            Kind::Embed { .. } => vec![self.groups(Name::Step(kind), rows)],
            Kind::NormHeads => vec![
                self.items(Name::Step(kind), rows * (shape.query_width() / 2 + shape.kv_width())),
            ],
            Kind::Project(projection) => self.project(kind, projection, batch),
            Kind::Attend { window, .. } => self.attend(kind, *window, batch),
        }
    }

    fn groups(&self, name: Name, groups: usize) -> Launch {
        Launch { name, groups, warps: self.tuning.few_warps }
    }

    fn items(&self, name: Name, items: usize) -> Launch {
        self.groups(name, items.div_ceil(self.tuning.few_warps * LANES))
    }

    fn project(&self, kind: usize, projection: &Projection, batch: &Batch) -> Vec<Launch> {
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

        let mut launches = Vec::new();
        if projection.source == Source::Norm {
            if weights.routed {
                launches.push(self.groups(Name::DrawTickets, rows));
                launches.push(self.items(Name::PlaceRoutes, rows * shape.active_experts));
            }
            launches.push(self.groups(Name::Norm(kind), rows));
        }
        let panels =
            if weights.routed { self.routed_panels(rows) } else { rows.div_ceil(PANEL_ROWS) };
        let groups = |Pipeline { tiling, .. }: &Pipeline| {
            weights.tiles.div_ceil(tiling.warps) * panels.div_ceil(tiling.panels)
        };
        let fills = |pipeline: &Pipeline| {
            panels >= pipeline.tiling.panels
                && 10 * groups(pipeline) >= 7 * self.compute_units * pipeline.tiling.together
        };
        let variant =
            projection.pipelines.iter().position(fills).unwrap_or(projection.pipelines.len() - 1);
        let pipeline = &projection.pipelines[variant];
        launches.push(Launch {
            name: Name::ProjectMany(kind, variant),
            groups: groups(pipeline),
            warps: pipeline.tiling.warps,
        });
        if projection.sums_routes() {
            launches.push(self.items(Name::GatherRoutes, rows * shape.width / 4));
        }
        launches
    }

    fn attend(&self, kind: usize, window: Option<usize>, batch: &Batch) -> Vec<Launch> {
        let rows = batch.rows as usize;
        let splits = self.key_splits(window, batch.key_splits as usize);
        let groups = batch.query_tiles as usize * self.shape.kv_heads * splits;
        let (attend, merge) = if self.is_few(rows) {
            (self.groups(Name::Step(kind), groups), Name::MergeFew(kind))
        } else {
            (
                Launch { name: Name::AttendMany(kind), groups, warps: self.tuning.attend_warps },
                Name::MergeMany(kind),
            )
        };
        let merge = (splits > 1).then(|| self.items(merge, rows * self.shape.query_width() / 2));
        [attend].into_iter().chain(merge).collect()
    }
}
