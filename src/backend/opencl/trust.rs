//! The trial that a newly built program must pass: a few tokens, beside the CPU back end.

use anyhow::{Result, ensure};

use super::OpenCl;
use super::timing::{cpu_through, some_tokens, through_block};
use crate::backend::cpu::Cpu;
use crate::backend::{Backend, Span, relative_error};
use crate::model::plan::Plan;

/// The CPU's 8-bit activations move these logits by up to 3%; losing attention moves them by 20%.
const TOLERANCE: f32 = 0.1;
/// The rows of each batch, and how many are compared: many rows, a few, and one at a time.
const BATCHES: [(&str, &[usize], usize); 3] =
    [("many rows", &[40], 3), ("a few rows", &[3], 3), ("one row", &[1, 1, 1], 1)];

/// Gives the worst error. Only the first layers run, as far as every kind of step has: rounding
/// grows from layer to layer.
pub fn check(plan: &Plan, backend: &mut OpenCl) -> Result<f32> {
    let steps = &backend.layout().steps[..plan.steps.len() - 1];
    let kinds: Vec<_> = steps.iter().map(|pieces| pieces[0].kind).collect();
    let newest = (0..kinds.len()).rfind(|&step| !kinds[..step].contains(&kinds[step]));
    let count = through_block(plan, newest.unwrap_or(0));
    let mut cpu = cpu_through(plan, count)?;
    backend.with_leading_steps(count, |backend| compare(plan, backend, &mut cpu))
}

fn compare(plan: &Plan, backend: &mut OpenCl, cpu: &mut Cpu) -> Result<f32> {
    let (tokens, vocabulary) = (some_tokens(plan, 64), plan.shape.vocabulary);
    cpu.reserve_pages(2)?;
    backend.reserve_pages(2)?;
    let (mut start, mut worst) = (0, 0f32);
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
        worst = worst.max(error);
    }
    Ok(worst)
}
