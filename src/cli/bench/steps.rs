//! `--steps`: where the time goes, and how fast each kind of step reads and multiplies.

use std::ops::Add;

use anyhow::Result;
use serde::Serialize;

use crate::backend::{Backend, Peaks, Span};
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
    /// Of the device's peaks, if it has them.
    bandwidth_share: Option<f64>,
    arithmetic_share: Option<f64>,
}

#[derive(Clone, Copy, Default)]
struct Work {
    seconds: f64,
    bytes: f64,
    operations: f64,
}

impl Add for Work {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            seconds: self.seconds + other.seconds,
            bytes: self.bytes + other.bytes,
            operations: self.operations + other.operations,
        }
    }
}

/// The work done so far, by step name.
pub struct Profile<'a> {
    plan: &'a Plan,
    totals: Vec<(&'static str, Work)>,
}

impl<'a> Profile<'a> {
    pub fn new(plan: &'a Plan) -> Self {
        Self { plan, totals: Vec::new() }
    }

    pub fn add(&mut self, backend: &mut dyn Backend, span: Span) -> Result<()> {
        for (step, time) in self.plan.steps.iter().zip(backend.time_steps(&[span])?) {
            let [bytes, operations] = needs(step, &self.plan.shape, &span);
            let work = Work { seconds: time.as_secs_f64(), bytes, operations };
            match self.totals.iter_mut().find(|(name, _)| *name == step.name()) {
                Some((_, total)) => *total = *total + work,
                None => self.totals.push((step.name(), work)),
            }
        }
        Ok(())
    }

    /// With times divided by `passes`, and the total last.
    pub fn costs(mut self, passes: usize, peaks: Option<Peaks>) -> Vec<StepCost> {
        let all = self.totals.iter().fold(Work::default(), |all, &(_, work)| all + work);
        self.totals.push(("all", all));
        let cost = |(name, work): (_, Work)| {
            let [bytes_per_s, operations_per_s] =
                [work.bytes, work.operations].map(|amount| amount / work.seconds.max(1e-9));
            StepCost {
                name,
                ms: 1e3 * work.seconds / passes as f64,
                share: work.seconds / all.seconds,
                gb_per_s: 1e-9 * bytes_per_s,
                gop_per_s: 1e-9 * operations_per_s,
                bandwidth_share: peaks.map(|peaks| bytes_per_s / peaks.bytes_per_s),
                arithmetic_share: peaks.map(|peaks| operations_per_s / peaks.operations_per_s),
            }
        };
        self.totals.into_iter().map(cost).collect()
    }
}

/// The bytes of weights or cache that a step must read, and its multiplications and additions.
fn needs(step: &Step, shape: &Shape, span: &Span) -> [f64; 2] {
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
            "\n{title:14}         ms   share      GB/s of peak      Gop/s of peak"
        ))?;
    }
    let percent = |share: f64| format!("{:.1}%", 100.0 * share);
    costs.iter().try_for_each(|cost| {
        let StepCost { name, ms, gb_per_s, gop_per_s, .. } = cost;
        let [time, read, multiplied] = [Some(cost.share), cost.bandwidth_share, cost.arithmetic_share]
            .map(|share| share.map_or("-".into(), percent));
        print(format_args!(
            "{name:14} {ms:10.3} {time:>7} {gb_per_s:9.1} {read:>7} {gop_per_s:10.0} {multiplied:>7}"
        ))
    })
}
