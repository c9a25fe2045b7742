//! A projection: its input is prepared, its tiles are shared out, and each ends in place.

use std::ops::Range;

use super::Cpu;
use super::buffer::Divided;
use super::ending::Outputs;
use super::input::Source;
use super::multiply::Sums;
use super::rotate::Rotation;
use super::simd::dispatch;
use super::tile::{MAX_ROWS, Product, routine};
use crate::model::plan::{Ending, Input, Project};
use crate::quant::TILE_ROWS;

/// Wider bands are read faster; more of them share out more evenly.
const BANDS_PER_THREAD: usize = 4;

impl Cpu {
    pub(super) fn project(&mut self, project: &Project) {
        let Project { input, matrix, ending, .. } = project;
        let (buffers, rows) = (&mut self.buffers, self.rows.len());
        let routes = if matrix.experts > 1 { &self.routed } else { &self.direct };
        let set = self.set.for_rows(routes.routes.len() / routes.groups.len());

        let (values, norm) = match input {
            Input::Normed(weights) => {
                (&buffers.residual, Some((&weights[..], self.plan.norm_epsilon)))
            }
            Input::Attention => (&buffers.attention, None),
            Input::Hidden => (&buffers.hidden, None),
        };
        let source = Source { rows: values, norm };
        self.inputs.prepare((&mut self.pool, set), &source, routes, matrix.format);

        let out = match ending {
            Ending::Rotate { .. } | Ending::Heads { .. } => &mut buffers.heads,
            Ending::Residual { .. } => &mut buffers.residual,
            Ending::Route => buffers.scores.spaced(rows, matrix.rows),
            Ending::Gate(_) => buffers.hidden.spaced(routes.routes.len(), matrix.rows / 2),
            Ending::Logits { .. } => buffers.logits.packed(rows, matrix.rows),
        };
        let outputs = Outputs {
            project,
            stride: out.stride(),
            values: Divided::new(out.values_mut()),
            rotation: Rotation {
                shape: &self.plan.shape,
                rows: &self.rows,
                turns: &buffers.turns,
                cache: &self.cache,
            },
        };

        let (inputs, order) =
            (&self.inputs, Order::new(project, routes.groups.len(), self.pool.threads()));
        self.pool.run(order.units(), &|units| {
            let mut sums = [Sums([[0.0; TILE_ROWS]; 2]); MAX_ROWS];
            dispatch!(set, |simd| {
                let multiply =
                    routine(simd, matrix.format).expect("`Cpu::new` checked the formats");
                for item in units.flat_map(|unit| order.items(unit)) {
                    let ((group, tiles), (next_group, next)) =
                        (order.locate(item), order.locate(item + 1));
                    let (group, next_group) = (&routes.groups[group], &routes.groups[next_group]);
                    let product = Product {
                        format: matrix.format,
                        tiles: tiles.map(|tile| matrix.tile(group.expert, tile)),
                        next: next.map(|tile| matrix.tile(next_group.expert, tile)),
                        inputs,
                        group,
                    };
                    let routes = &routes.routes[group.routes.clone()];
                    let sums = &mut sums[..routes.len()];
                    sums.fill(Sums(tiles.map(|tile| outputs.bias(group.expert, tile))));
                    multiply(simd, &product, sums);
                    // SAFETY: no other unit has these tiles of these rows.
                    unsafe { outputs.end(simd, tiles, routes, sums) };
                }
            });
        });

        if *ending == Ending::Route {
            let scores = (0..rows).map(|row| buffers.scores.row(row));
            self.routed.choose(scores, self.plan.shape.active_experts);
        }
    }
}

/// The order of a projection's items, each a pair of tiles for one group, and their division into
/// units.
///
/// A pair has one tile from each half of the matrix, so that consecutive items read memory as two
/// unbroken streams.
struct Order {
    tiles: usize,
    groups: usize,
    /// Consecutive pairs that a group takes before the next group takes them too.
    band: usize,
    unit_items: usize,
}

impl Order {
    fn new(project: &Project, groups: usize, threads: usize) -> Self {
        let tiles = project.matrix.tiles();
        let pairs = tiles.div_ceil(2);
        if matches!(project.ending, Ending::Residual { .. }) && project.matrix.experts > 1 {
            // Experts add to the same outputs, so one unit has to take them all, in order.
            let widest = (pairs / (BANDS_PER_THREAD * threads)).max(1);
            let band = (1..=widest).rfind(|&band| pairs.is_multiple_of(band)).unwrap_or(1);
            Self { tiles, groups, band, unit_items: band * groups }
        } else {
            Self { tiles, groups, band: pairs, unit_items: 1 }
        }
    }

    fn units(&self) -> usize {
        self.tiles.div_ceil(2) * self.groups / self.unit_items
    }

    fn items(&self, unit: usize) -> Range<usize> {
        unit * self.unit_items..(unit + 1) * self.unit_items
    }

    /// An item's group and tiles. A tile that is left over is paired with itself.
    #[inline(always)]
    fn locate(&self, item: usize) -> (usize, [usize; 2]) {
        let (visit, pairs) = (item / self.band, self.tiles.div_ceil(2));
        let pair = (visit / self.groups * self.band + item % self.band).min(pairs - 1);
        (visit % self.groups, [pair, if pair + pairs < self.tiles { pair + pairs } else { pair }])
    }
}
