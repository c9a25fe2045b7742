//! `--steps`: where the time goes, and how fast each kind of step reads and multiplies.

use anyhow::Result;
use serde::Serialize;

use crate::backend::{Backend, Span};
use crate::cli::print;
use crate::model::plan::{Ending, Plan, Shape, Step};

/// All the steps of one name.
#[derive(Serialize)]
pub struct StepCost {
    name: &'static str,
    ms: f64,
    /// Of the time of all steps.
    share: f64,
    gb_per_s: f64,
    gop_per_s: f64,
}

/// Seconds, bytes and operations, by step name.
pub struct Profile<'a> {
    plan: &'a Plan,
    totals: Vec<(&'static str, [f64; 3])>,
}

impl<'a> Profile<'a> {
    pub fn new(plan: &'a Plan) -> Self {
        Self { plan, totals: Vec::new() }
    }

    pub fn add(&mut self, backend: &mut dyn Backend, span: Span) -> Result<()> {
        for (step, time) in self.plan.steps.iter().zip(backend.time_steps(&[span])?) {
            let known = self.totals.iter().position(|(name, _)| *name == step.name());
            let index = known.unwrap_or_else(|| {
                self.totals.push((step.name(), [0.0; 3]));
                self.totals.len() - 1
            });
            let ([bytes, operations], totals) =
                (work(step, &self.plan.shape, &span), &mut self.totals[index].1);
            *totals = [totals[0] + time.as_secs_f64(), totals[1] + bytes, totals[2] + operations];
        }
        Ok(())
    }

    /// With times divided by `passes`, and the total last.
    pub fn costs(mut self, passes: usize) -> Vec<StepCost> {
        let all = [0, 1, 2].map(|index| self.totals.iter().map(|(_, sums)| sums[index]).sum());
        self.totals.push(("all", all));
        let cost = |(name, [seconds, bytes, operations]): (_, [f64; 3])| StepCost {
            name,
            ms: 1e3 * seconds / passes as f64,
            share: seconds / all[0],
            gb_per_s: 1e-9 * bytes / seconds.max(1e-9),
            gop_per_s: 1e-9 * operations / seconds.max(1e-9),
        };
        self.totals.into_iter().map(cost).collect()
    }
}

/// The bytes of weights or cache that a step must read, and its multiplications and additions.
fn work(step: &Step, shape: &Shape, span: &Span) -> [f64; 2] {
    let (rows, end) = (span.tokens.len(), span.start + span.tokens.len());
    match step {
        Step::Embed { .. } | Step::NormHeads { .. } => [0.0; 2],
        Step::Attend(attend) => {
            let window = attend.window.unwrap_or(end);
            let scores: usize = (span.start + 1..=end).map(|seen| seen.min(window)).sum();
            let positions = end.min(window + rows - 1);
            [(4 * positions * shape.kv_width()) as f64, (4 * scores * shape.query_width()) as f64]
        }
        Step::Project(project) => {
            let matrix = &project.matrix;
            let rows = if let Ending::Logits { .. } = project.ending { span.outputs } else { rows };
            let active = shape.active_experts.min(matrix.experts);
            // The share of the experts that the rows reach, if they are routed at random.
            let reached = 1.0 - (1.0 - active as f64 / matrix.experts as f64).powi(rows as i32);
            let operations = 2 * rows * active * matrix.rows * matrix.columns;
            [reached * matrix.bytes().len() as f64, operations as f64]
        }
    }
}

pub fn print_table(title: &str, costs: &[StepCost]) -> Result<()> {
    if !costs.is_empty() {
        print(format_args!(
            "\n{title:14} {:>10} {:>6} {:>9} {:>10}",
            "ms", "share", "GB/s", "Gop/s"
        ))?;
    }
    costs.iter().try_for_each(|StepCost { name, ms, share, gb_per_s, gop_per_s }| {
        let percent = 100.0 * share;
        print(format_args!("{name:14} {ms:10.3} {percent:5.1}% {gb_per_s:9.1} {gop_per_s:10.0}"))
    })
}
