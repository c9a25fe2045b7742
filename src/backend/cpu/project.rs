//! A projection: its input is prepared, its panels are shared out, and each ends in place.

use std::f32::consts::LOG2_E;

use super::Cpu;
use super::buffer::Divided;
use super::input::Source;
use super::rotate::{PIECE, Rotation};
use super::routes::Route;
use super::simd::{Simd, dispatch};
use super::tile::{MAX_ROWS, PANEL, Panel, Product, Sums};
use crate::model::plan::{Activation, Ending, Input, Project};

impl Cpu {
    pub(super) fn project(&mut self, project: &Project) {
        let Project { input, matrix, ending, .. } = project;
        let (set, buffers, rows) = (self.set, &mut self.buffers, self.rows.len());
        let routes = if matrix.experts > 1 { &self.routed } else { &self.direct };

        let (values, norm) = match input {
            Input::Normed(weights) => {
                (&buffers.residual, Some((&weights[..], self.plan.norm_epsilon)))
            }
            Input::Attention => (&buffers.attention, None),
            Input::Hidden => (&buffers.hidden, None),
        };
        let source = Source { values: values.values(), columns: matrix.columns, norm };
        self.inputs.prepare((&mut self.pool, set), &source, routes, matrix.format);

        let out = match ending {
            Ending::Rotate { .. } | Ending::Heads { .. } => &mut buffers.heads,
            Ending::Residual { .. } => &mut buffers.residual,
            Ending::Route => buffers.scores.resized(rows, matrix.rows),
            Ending::Gate(_) => buffers.hidden.resized(routes.routes.len(), matrix.rows / 2),
            Ending::Logits { .. } => buffers.logits.resized(rows, matrix.rows),
        };
        let outputs = Outputs {
            project,
            width: out.width(),
            values: Divided::new(out.values_mut()),
            rotation: Rotation::new(&self.plan.shape, &self.rows, &buffers.turns, &self.cache),
        };

        // Experts add to the same residual, so there a unit is a panel of every group, in order.
        let (panels, groups) = (matrix.rows.div_ceil(PANEL), routes.groups.len());
        let summed = matches!(ending, Ending::Residual { .. }) && matrix.experts > 1;
        let unit_items = if summed { groups } else { 1 };
        let locate = |item: usize| match summed {
            true => (&routes.groups[item % groups], item / groups),
            false => (&routes.groups[item / panels], item % panels),
        };
        let (inputs, items) = (&self.inputs, panels * groups);
        self.pool.run(items / unit_items, &|units| {
            let mut sums = [Sums([0.0; PANEL]); MAX_ROWS];
            for item in units.flat_map(|unit| unit * unit_items..(unit + 1) * unit_items) {
                let (group, panel) = locate(item);
                let (next_group, next_panel) = locate((item + 1).min(items - 1));
                let product = Product {
                    format: matrix.format,
                    panel: Panel::new(matrix, group.expert, panel),
                    next: Panel::new(matrix, next_group.expert, next_panel),
                    inputs,
                    group,
                };
                let routes = &routes.routes[group.routes.clone()];
                let sums = &mut sums[..routes.len()];
                dispatch!(set, |simd| {
                    sums.fill(outputs.bias(group.expert, panel * PANEL));
                    product.add_to(simd, sums);
                    // SAFETY: no other unit has this panel of these rows.
                    unsafe { outputs.end(simd, panel * PANEL, routes, sums) }
                });
            }
        });

        if *ending == Ending::Route {
            let scores = buffers.scores.values().chunks_exact(matrix.rows);
            self.routed.choose(scores, self.plan.shape.active_experts);
        }
    }
}

/// Where a projection's outputs go.
struct Outputs<'a> {
    project: &'a Project,
    values: Divided<'a, f32>,
    width: usize,
    rotation: Rotation<'a>,
}

impl Outputs<'_> {
    /// How many of a panel's outputs, from `first` on, are no padding.
    #[inline(always)]
    fn count(&self, first: usize) -> usize {
        PANEL.min(self.project.matrix.rows - first)
    }

    #[inline(always)]
    fn bias(&self, expert: usize, first: usize) -> Sums {
        let mut sums = Sums([0.0; PANEL]);
        if let Some(bias) = &self.project.bias {
            let bias = &bias[expert * self.project.matrix.rows + first..][..self.count(first)];
            sums.0[..bias.len()].copy_from_slice(bias);
        }
        sums
    }

    /// Applies the ending to a panel's outputs, which start at `first`.
    ///
    /// # Safety
    ///
    /// No other thread may be ending the same panel for the same rows of the buffer.
    #[inline(always)]
    unsafe fn end<S: Simd>(&self, simd: S, first: usize, routes: &[Route], sums: &[Sums]) {
        let count = self.count(first);
        let part = |row: usize, column: usize, count: usize| {
            let at = row * self.width + column;
            // SAFETY: each use below asks only for what the panel maps to, which the caller has.
            unsafe { self.values.part(at..at + count) }
        };
        for (route, Sums(sums)) in routes.iter().zip(sums) {
            match self.project.ending {
                Ending::Rotate { layer, first: start } => {
                    let out = part(route.row, start + first, count);
                    out.copy_from_slice(&sums[..count]);
                    for (index, piece) in out.as_chunks_mut().0.iter_mut().enumerate() {
                        let column = start + first + index * PIECE;
                        // SAFETY: the caller has these columns, and no projection reads the cache.
                        unsafe { self.rotation.apply(simd, layer, route.row, column, piece) };
                    }
                }
                Ending::Heads { first: start } => {
                    part(route.row, start + first, count).copy_from_slice(&sums[..count]);
                }
                Ending::Route => part(route.row, first, count).copy_from_slice(&sums[..count]),
                Ending::Gate(activation) => {
                    let out = part(route.index, first / 2, PANEL / 2);
                    activate(simd, activation, sums, out);
                }
                Ending::Residual { scale } => {
                    let (out, scale) = (part(route.row, first, PANEL), scale * route.weight);
                    for lane in (0..PANEL).step_by(S::LANES) {
                        let (sum, old) = (simd.load(&sums[lane..]), simd.load(&out[lane..]));
                        simd.store(simd.mul_add(sum, simd.splat(scale), old), &mut out[lane..]);
                    }
                }
                Ending::Logits { scale } => {
                    for (logit, sum) in part(route.row, first, count).iter_mut().zip(sums) {
                        *logit = scale * sum;
                    }
                }
            }
        }
    }
}

/// Turns pairs of gate and input into hidden values.
#[inline(always)]
fn activate<S: Simd>(simd: S, activation: Activation, pairs: &[f32; PANEL], out: &mut [f32]) {
    let (mut gates, mut ups) = ([0.0; PANEL / 2], [0.0; PANEL / 2]);
    for (index, &[gate, up]) in pairs.as_chunks().0.iter().enumerate() {
        (gates[index], ups[index]) = (gate, up);
    }
    let one = simd.splat(1.0);
    for lane in (0..PANEL / 2).step_by(S::LANES) {
        let (gate, up) = (simd.load(&gates[lane..]), simd.load(&ups[lane..]));
        let (gate, up, steepness) = match activation {
            Activation::Swiglu => (gate, up, 1.0),
            Activation::ClampedSwiglu { alpha, limit } => {
                let up = simd.max(simd.splat(-limit), simd.min(simd.splat(limit), up));
                (simd.min(simd.splat(limit), gate), simd.add(up, one), alpha)
            }
        };
        let decay = simd.exp2(simd.mul(gate, simd.splat(-steepness * LOG2_E)));
        simd.store(simd.mul(simd.div(gate, simd.add(one, decay)), up), &mut out[lane..]);
    }
}
