//! Short timings on a model's first layers, for choosing between shapes and between back ends.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::executor::OpenCl;
use crate::backend::cpu::Cpu;
use crate::backend::{Backend, PAGE_POSITIONS, Span};
use crate::model::plan::{Plan, Step};

/// More weights than any cache holds, so that decode is timed on memory.
const DECODED_BYTES: usize = 400 << 20;
/// Batches are repeated for about this long.
const PATIENCE: Duration = Duration::from_millis(30);

/// One batch through some of a plan's steps, and then its last.
pub struct Workload {
    pub leading_steps: usize,
    tokens: Vec<u32>,
    start: usize,
    pages: Vec<u32>,
}

/// How many steps there are up to the end of the block that has step number `last`.
pub fn through_block(plan: &Plan, last: usize) -> usize {
    let leading = &plan.steps[..plan.steps.len() - 1];
    (last..leading.len())
        .find(|&step| leading[step].ends_block())
        .map_or(leading.len(), |end| end + 1)
}

/// The CPU back end, for the plan's first `count` steps and its last.
pub fn cpu_through(plan: &Plan, count: usize) -> Result<Cpu> {
    let steps = plan.steps[..count].iter().chain(plan.steps.last()).cloned().collect();
    Cpu::new(Arc::new(plan.with_steps(steps)), 0)
}

/// Different tokens, so that they choose different experts.
pub fn some_tokens(plan: &Plan, count: usize) -> Vec<u32> {
    (1..=count).map(|index| (index * 7919 % plan.shape.vocabulary.min(8192)) as u32).collect()
}

impl Workload {
    /// The first layer, for `rows` that follow `start` positions.
    pub fn first_layer(plan: &Plan, start: usize, rows: usize) -> Self {
        let leading_steps = through_block(plan, through_block(plan, 0));
        // What the cache holds does not matter, so one page serves for all that are only read.
        let (read, all) = (start / PAGE_POSITIONS, (start + rows).div_ceil(PAGE_POSITIONS));
        let pages = (0..all).map(|page| (page + 1).saturating_sub(read) as u32).collect();
        Self { leading_steps, tokens: some_tokens(plan, rows), start, pages }
    }

    pub fn prefill(plan: &Plan, batch_rows: usize) -> Self {
        Self::first_layer(plan, 0, batch_rows.min(512))
    }

    pub fn decode(plan: &Plan) -> Self {
        let mut read = 0;
        let enough = plan.steps[1..].iter().position(|step| {
            read += bytes_read(plan, step);
            read >= DECODED_BYTES
        });
        let leading_steps = through_block(plan, enough.unwrap_or(plan.steps.len()));
        Self { leading_steps, ..Self::first_layer(plan, 100, 1) }
    }

    /// Only a single row has an output: the logits are a small part of a whole prompt's work.
    pub fn span(&self) -> Span<'_> {
        let outputs = usize::from(self.tokens.len() == 1);
        Span { tokens: &self.tokens, start: self.start, pages: &self.pages, outputs }
    }

    pub fn page_count(&self) -> usize {
        self.pages.last().map_or(0, |&last| last as usize + 1)
    }

    fn time_device(&self, device: &mut OpenCl) -> Result<f64> {
        device.with_leading_steps(self.leading_steps, |device| self.time(device))
    }

    fn time_cpu(&self, plan: &Plan) -> Result<f64> {
        self.time(&mut cpu_through(plan, self.leading_steps)?)
    }

    fn time(&self, backend: &mut dyn Backend) -> Result<f64> {
        backend.reserve_pages(self.page_count())?;
        quickest(|| {
            for tokens in self.tokens.chunks(backend.batch_rows()) {
                backend.forward(&[Span { tokens, ..self.span() }])?;
            }
            backend.logits().map(drop)
        })
    }
}

/// The seconds of the quickest run. The first also loads the kernels, and so is never the only one.
pub fn quickest(mut work: impl FnMut() -> Result<()>) -> Result<f64> {
    let mut run = || {
        let began = Instant::now();
        work().map(|()| began.elapsed())
    };
    let (mut best, began) = (run()?, Instant::now());
    while began.elapsed() < PATIENCE {
        best = best.min(run()?);
    }
    Ok(best.as_secs_f64())
}

fn bytes_read(plan: &Plan, step: &Step) -> usize {
    step.matrix().map_or(0, |matrix| {
        matrix.bytes().len() / matrix.experts * plan.shape.active_experts.min(matrix.experts)
    })
}

/// The device's time over the CPU back end's, for a turn with as many tokens read as written.
pub fn time_against_cpu(plan: &Plan, device: &mut OpenCl) -> Result<f64> {
    let (mut on_device, mut on_cpu) = (0.0, 0.0);
    for workload in [Workload::prefill(plan, 128), Workload::decode(plan)] {
        // From these steps and rows to one token of the whole plan.
        let weight =
            plan.steps.len() as f64 / (workload.leading_steps * workload.tokens.len()) as f64;
        on_device += weight * workload.time_device(device)?;
        on_cpu += weight * workload.time_cpu(plan)?;
    }
    Ok(on_device / on_cpu)
}
