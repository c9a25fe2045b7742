//! A projection: its input is prepared, its tiles are shared out, and each ends in place.

use super::Cpu;
use super::buffer::Divided;
use super::ending::Outputs;
use super::input::{Inputs, Source};
use super::multiply::Sums;
use super::order::{Order, Pass};
use super::pool::{Pool, Units};
use super::rotate::Rotation;
use super::routes::Routes;
use super::simd::{Simd, dispatch};
use super::tile::{MAX_ROWS, Product, Routine, routine};
use crate::model::plan::{Ending, Input, Project};
use crate::quant::TILE_ROWS;

impl Cpu {
    /// Threads that have to wait start to fetch the weights of the `next` projection.
    pub(super) fn project(&mut self, project: &Project, next: Option<&Project>) {
        let Project { input, matrix, ending, .. } = project;
        let (buffers, rows) = (&mut self.buffers, self.rows.len());
        let routes_of = |project: &Project| {
            if project.matrix.experts > 1 { &self.routed } else { &self.direct }
        };
        let routes = routes_of(project);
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
        // The experts that follow a router are not known yet.
        if let Some(next) = next.filter(|_| *ending != Ending::Route) {
            expect(&self.pool, next, routes_of(next));
        }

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

        let order = Order::new(project, routes, self.pool.threads());
        let job = Job { order, routes, inputs: &self.inputs, outputs };
        self.pool.run(job.order.units(), &|units| dispatch!(set, |simd| job.work(simd, units)));

        if *ending == Ending::Route {
            let scores = (0..rows).map(|row| buffers.scores.row(row));
            self.routed.choose(scores, self.plan.shape.active_experts);
        }
    }
}

/// What the threads share while they multiply.
struct Job<'a> {
    order: Order<'a>,
    routes: &'a Routes,
    inputs: &'a Inputs,
    outputs: Outputs<'a>,
}

impl Job<'_> {
    #[inline(always)]
    fn work<S: Simd>(&self, simd: S, mut units: Units) {
        let format = self.outputs.project.matrix.format;
        let multiply = routine(simd, format).expect("`Cpu::new` checked the formats");
        let mut sums = [Sums([[0.0; TILE_ROWS]; 2]); MAX_ROWS];
        while let Some(units) = units.claim(self.order.claim) {
            for pass in self.order.passes(units) {
                self.take_pass(simd, multiply, &pass, &mut sums);
            }
        }
    }

    #[inline(always)]
    fn take_pass<S: Simd>(&self, simd: S, multiply: Routine<S>, pass: &Pass, sums: &mut [Sums]) {
        let (Self { order, inputs, outputs, .. }, group) = (self, pass.group);
        let routes = &self.routes.routes[group.routes.clone()];
        let sums = &mut sums[..pass.pairs.len() * routes.len()];
        for (pair, sums) in pass.pairs.clone().zip(sums.chunks_exact_mut(routes.len())) {
            sums.fill(outputs.biases(group.expert, order.tiles(pair)));
        }
        let (tiles, next) = (order.weights(pass), order.start(pass.next_item));
        let format = outputs.project.matrix.format;
        multiply(simd, &Product { format, tiles, next, inputs, group }, sums);
        for (pair, sums) in pass.pairs.clone().zip(sums.chunks_exact_mut(routes.len())) {
            // SAFETY: no other unit has these tiles of these rows.
            unsafe { outputs.end(simd, order.tiles(pair), routes, sums) };
        }
    }
}

/// Tells each thread which of a projection's weights it will start on.
fn expect(pool: &Pool, project: &Project, routes: &Routes) {
    let order = Order::new(project, routes, pool.threads());
    for thread in 0..pool.threads() {
        pool.expect(thread, order.start(pool.first_unit(order.units(), thread) * order.unit_items));
    }
}
