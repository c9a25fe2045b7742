//! `--check`: the same tokens on two back ends, through each path that a reply takes.

use anyhow::Result;
use serde::Serialize;

use super::{Bench, span};
use crate::backend::relative_error;
use crate::cli::print;

const PROMPT: usize = 70;
/// After the prompt: a name, a number of steps, and the rows in each.
const STAGES: [(&str, usize, usize); 2] = [("decode", 4, 1), ("batch", 2, 5)];
pub const POSITIONS: usize = PROMPT + STAGES[0].1 * STAGES[0].2 + STAGES[1].1 * STAGES[1].2;

#[derive(Serialize)]
pub struct Agreement {
    name: &'static str,
    rows: usize,
    /// In the worst row, the length of the difference over the length of the reference's logits.
    relative_error: f32,
    /// Rows whose likeliest token is the same.
    same_top: usize,
}

pub fn compare(device: &mut Bench, reference: &mut Bench) -> Result<Vec<Agreement>> {
    let stages = logits(device)?.into_iter().zip(logits(reference)?);
    Ok(stages.map(|((name, found), (_, expected))| agreement(name, &found, &expected)).collect())
}

type Logits = Vec<Vec<f32>>;

fn logits(bench: &mut Bench) -> Result<Vec<(&'static str, Logits)>> {
    bench.batches(0, PROMPT, |backend, span| backend.forward(&[span]))?;
    let mut stages = vec![("prefill", vec![bench.backend.logits()?.to_vec()])];
    let mut start = PROMPT;
    for (name, steps, rows) in STAGES {
        let mut outputs = Vec::new();
        for _ in 0..steps {
            let tokens = &bench.tokens[start..start + rows];
            bench.backend.forward(&[span(tokens, start, &bench.pages, rows)])?;
            let logits = bench.backend.logits()?;
            outputs.extend(logits.chunks(logits.len() / rows).map(<[f32]>::to_vec));
            start += rows;
        }
        stages.push((name, outputs));
    }
    Ok(stages)
}

fn agreement(name: &'static str, found: &Logits, expected: &Logits) -> Agreement {
    let top = |logits: &[f32]| (0..logits.len()).max_by(|&a, &b| logits[a].total_cmp(&logits[b]));
    let error = |(found, expected): (&Vec<f32>, &Vec<f32>)| relative_error(found, expected);
    let rows = found.iter().zip(expected);
    Agreement {
        name,
        rows: rows.len(),
        relative_error: rows.clone().map(error).max_by(f32::total_cmp).unwrap_or(f32::NAN),
        same_top: rows.filter(|(found, expected)| top(found) == top(expected)).count(),
    }
}

pub fn print_table(agreements: &[Agreement]) -> Result<()> {
    if !agreements.is_empty() {
        print("\nagainst the CPU  relative error  same top token")?;
    }
    agreements.iter().try_for_each(|Agreement { name, rows, relative_error, same_top }| {
        print(format_args!("{name:16} {relative_error:14.2e}  {same_top} of {rows}"))
    })
}
