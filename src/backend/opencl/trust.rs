//! The trial that a newly built program must pass: a few tokens, beside the CPU back end.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};

use super::OpenCl;
use crate::backend::cpu::Cpu;
use crate::backend::{Backend, Span, relative_error};
use crate::model::plan::{Plan, Step};

/// The CPU's 8-bit activations move these logits by up to 3%; losing attention moves them by 20%.
const TOLERANCE: f32 = 0.1;
/// The rows of each batch, and how many are compared: many rows, a few, and one at a time.
const BATCHES: [(&str, &[usize], usize); 3] =
    [("many rows", &[40], 3), ("a few rows", &[3], 3), ("one row", &[1, 1, 1], 1)];

/// Only the first layers run, as far as every kind of step has: rounding grows from layer to layer.
pub fn check(plan: &Plan, backend: &mut OpenCl) -> Result<()> {
    let (last, leading) = plan.steps.split_last().context("the plan is empty")?;
    let kinds: Vec<_> = backend.layout().steps.iter().map(|step| step.kind).collect();
    let newest =
        (0..leading.len()).rfind(|&step| !kinds[..step].contains(&kinds[step])).unwrap_or(0);
    let count = leading[newest..]
        .iter()
        .position(Step::ends_block)
        .map_or(leading.len(), |more| newest + more + 1);

    let steps = leading[..count].iter().chain([last]).cloned().collect();
    let mut cpu = Cpu::new(Arc::new(plan.with_steps(steps)), 0)?;
    backend.leading_steps = count;
    compare(plan, backend, &mut cpu)?;
    backend.leading_steps = leading.len();
    Ok(())
}

fn compare(plan: &Plan, backend: &mut OpenCl, cpu: &mut Cpu) -> Result<()> {
    let vocabulary = plan.shape.vocabulary;
    let tokens: Vec<u32> =
        (1..=64).map(|index| (index * 7919 % vocabulary.min(8192)) as u32).collect();
    cpu.reserve_pages(2)?;
    backend.reserve_pages(2)?;
    let mut start = 0;
    for (name, batches, outputs) in BATCHES {
        let mut errors = Vec::new();
        for rows in batches {
            let span =
                Span { tokens: &tokens[start..start + rows], start, pages: &[1, 0], outputs };
            backend.forward(&[span])?;
            cpu.forward(&[span])?;
            let rows_of_both =
                backend.logits()?.chunks(vocabulary).zip(cpu.logits()?.chunks(vocabulary));
            errors.extend(rows_of_both.map(|(found, expected)| relative_error(found, expected)));
            start += rows;
        }
        // The median, since a near tie between experts may go either way in one row.
        errors.sort_by(f32::total_cmp);
        let error = errors[errors.len() / 2];
        ensure!(
            error < TOLERANCE,
            "its logits for {name} differ from the CPU's by {:.0}%",
            100.0 * error
        );
    }
    Ok(())
}
