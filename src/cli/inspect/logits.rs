//! `mica inspect logits`, and the walk through a text that `quality` shares.

use std::io;
use std::num::NonZeroUsize;

use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;

use crate::backend::{Backend, PAGE_POSITIONS, Span};
use crate::cli::print;
use crate::config::Config;
use crate::engine::log_sum_exp;
use crate::script::status;

const SHOWN: usize = 8;

#[derive(Serialize)]
struct Position {
    top: Vec<(u32, f32)>,
    lse: f32,
}

pub fn run(config: &Config, batch: Option<NonZeroUsize>) -> Result<()> {
    let tokens: Vec<u32> = serde_json::from_str(&io::read_to_string(io::stdin())?)
        .context("stdin must be a JSON array of token ids")?;
    let (weights, mut backend) = super::open(&super::locate(config)?, config.model.quant, config)?;
    let (vocabulary, context) = (weights.plan.shape.vocabulary, weights.plan.shape.context);
    if let Some(token) = tokens.iter().find(|&&token| token as usize >= vocabulary) {
        bail!("token {token} is outside the model's vocabulary of {vocabulary}");
    }
    let count = tokens.len();
    ensure!(count <= context, "there are {count} tokens, but the model's context holds {context}");

    let batch = batch.map_or(usize::MAX, NonZeroUsize::get);
    walk(&mut *backend, &tokens, batch, 0, |logits| {
        let mut top: Vec<(u32, f32)> = (0..).zip(logits.iter().copied()).collect();
        let highest = |a: &(u32, f32), b: &(u32, f32)| b.1.total_cmp(&a.1).then(a.0.cmp(&b.0));
        top.select_nth_unstable_by(SHOWN.min(vocabulary - 1), highest);
        top.truncate(SHOWN);
        top.sort_by(highest);
        print(serde_json::to_string(&Position { top, lse: log_sum_exp(logits) })?)
    })
}

/// Runs `tokens` from a cold start, at most `batch` a step, and visits the logits of each position
/// from `first` on.
pub fn walk(
    backend: &mut dyn Backend,
    tokens: &[u32],
    batch: usize,
    first: usize,
    mut visit: impl FnMut(&[f32]) -> Result<()>,
) -> Result<()> {
    let pages: Vec<u32> = (0..tokens.len().div_ceil(PAGE_POSITIONS) as u32).collect();
    backend.reserve_pages(pages.len().max(1))?;
    let batch = batch.min(backend.batch_rows());
    for (start, tokens) in (0..).step_by(batch).zip(tokens.chunks(batch)) {
        let end = start + tokens.len();
        let outputs = end.saturating_sub(start.max(first));
        let pages = &pages[..end.div_ceil(PAGE_POSITIONS)];
        backend.forward(&[Span { tokens, start, pages, outputs }])?;
        if let Some(outputs) = NonZeroUsize::new(outputs) {
            let logits = backend.logits()?;
            ensure!(!logits.iter().any(|logit| logit.is_nan()), "a logit is not a number");
            logits.chunks_exact(logits.len() / outputs).try_for_each(&mut visit)?;
        }
    }
    backend.take_notices().iter().for_each(|text| status::notice(text));
    Ok(())
}
