//! A look at what passes between a plan's steps, for calibrating the rounding of its weights.

use std::sync::Arc;

use anyhow::Result;

use super::Cpu;
use crate::backend::{Backend, PAGE_POSITIONS, Span};
use crate::model::plan::{Input, Plan, Project, Step};

/// A [`Probe`](crate::model::Probe).
pub fn probe(plan: Arc<Plan>, sequences: &[&[u32]]) -> Result<Vec<Vec<f32>>> {
    let mut cpu = Cpu::new(plan.clone(), rayon::current_num_threads())?;
    let (batch, mut seen) = (cpu.batch_rows(), vec![Vec::new(); plan.steps.len()]);
    for sequence in sequences {
        let pages: Vec<u32> = (0..).take(sequence.len().div_ceil(PAGE_POSITIONS)).collect();
        cpu.reserve_pages(pages.len())?;
        for (index, tokens) in sequence.chunks(batch).enumerate() {
            let span = Span { tokens, start: index * batch, pages: &pages, outputs: tokens.len() };
            let mut done = 0;
            cpu.run(&[span], &mut |cpu| {
                done += 1;
                let rows = match plan.steps.get(done) {
                    None | Some(Step::Project(Project { input: Input::Normed(_), .. })) => {
                        &cpu.buffers.residual
                    }
                    Some(Step::Project(Project { input: Input::Attention, .. })) => {
                        &cpu.buffers.attention
                    }
                    Some(Step::Project(project)) if project.matrix.experts == 1 => {
                        &cpu.buffers.hidden
                    }
                    _ => return,
                };
                (0..rows.count()).for_each(|row| seen[done - 1].extend_from_slice(rows.row(row)));
            })?;
        }
    }
    Ok(seen)
}
