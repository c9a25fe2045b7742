//! A projection: its input is prepared, its tiles are shared out, and each ends in place.

use super::Cpu;
use super::buffer::Divided;
use super::ending::Outputs;
use super::input::Source;
use super::multiply::Sums;
use super::order::{Order, Pass};
use super::pool::Pool;
use super::rotate::Rotation;
use super::routes::Routes;
use super::simd::dispatch;
use super::tile::{MAX_ROWS, Product, routine};
use crate::model::plan::{Ending, Input, Project};
use crate::quant::TILE_ROWS;

impl Cpu {
    pub(super) fn project(&mut self, project: &Project, next: Option<&Project>) {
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
        if let Some(next) = next {
            // A router's choice is not known yet.
            match next.matrix.experts {
                1 => expect(&self.pool, next, &self.direct),
                _ if matrix.experts > 1 => expect(&self.pool, next, &self.routed),
                _ => {}
            }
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

        let (inputs, order) = (&self.inputs, Order::new(project, routes, self.pool.threads()));
        self.pool.run(order.units(), &|mut units| {
            let mut sums = [Sums([[0.0; TILE_ROWS]; 2]); MAX_ROWS];
            dispatch!(set, |simd| {
                let multiply =
                    routine(simd, matrix.format).expect("`Cpu::new` checked the formats");
                while let Some(units) = units.claim(order.claim) {
                    for pass in order.passes(units) {
                        let Pass { group, ref pairs, .. } = pass;
                        let routes = &routes.routes[group.routes.clone()];
                        let sums = &mut sums[..pairs.len() * routes.len()];
                        for (pair, sums) in pairs.clone().zip(sums.chunks_exact_mut(routes.len())) {
                            sums.fill(outputs.biases(group.expert, order.tiles(pair)));
                        }
                        let (tiles, next) = (order.weights(&pass), order.start(pass.next_item));
                        multiply(
                            simd,
                            &Product { format: matrix.format, tiles, next, inputs, group },
                            sums,
                        );
                        for (pair, sums) in pairs.clone().zip(sums.chunks_exact_mut(routes.len())) {
                            // SAFETY: no other unit has these tiles of these rows.
                            unsafe { outputs.end(simd, order.tiles(pair), routes, sums) };
                        }
                    }
                }
            });
        });

        if *ending == Ending::Route {
            let scores = (0..rows).map(|row| buffers.scores.row(row));
            self.routed.choose(scores, self.plan.shape.active_experts);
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
