//! `mica inspect quality`, scored as llama.cpp's `llama-perplexity` scores, so that figures compare.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use serde_json::json;

use super::logits::walk;
use crate::cli::print;
use crate::config::Config;
use crate::engine::log_sum_exp;
use crate::model;
use crate::quant::Quant;
use crate::tools;

const CHUNK: usize = 512;
/// Scoring starts half-way through a chunk, so that every token has some context.
const FIRST_SCORED: usize = CHUNK / 2;

#[derive(clap::Args)]
pub struct Args {
    /// The text to score
    file: PathBuf,
    /// The most 512-token chunks to score
    #[arg(long, value_name = "N", default_value = "8")]
    chunks: NonZeroUsize,
    /// The model that has the unquantised weights, which a GGUF file needs
    #[arg(long, value_name = "MODEL")]
    against: Option<String>,
}

/// Sums over the scored positions.
#[derive(Default)]
struct Score {
    positions: f64,
    surprise: f64,
    reference_surprise: f64,
    divergence: f64,
    same_top: f64,
}

pub fn run(args: &Args, config: &Config) -> Result<()> {
    let text = tools::attach(&args.file)?.text;
    let source = super::locate(config)?;
    let tokenizer = source.tokenizer()?;
    let bos = tokenizer.defaults.bos.filter(|_| tokenizer.defaults.adds_bos);
    let tokens: Vec<u32> = bos.into_iter().chain(tokenizer.encode_plain(&text)?).collect();
    let (name, count) = (args.file.display(), tokens.len());
    ensure!(count >= CHUNK, "{name} has {count} tokens, and scoring needs at least {CHUNK}");

    let name = args.against.as_ref().unwrap_or(&config.model.name).clone();
    let original =
        model::locate(&model::Settings { name, ..config.model.clone() }, &model::stderr_bar())?;
    let (weights, mut scored) = super::open(&source, config.model.quant, config)?;
    let (exact, mut reference) = super::open(&original, Quant::None, config)?;
    ensure!(
        weights.identity != exact.identity,
        "these weights would be compared with themselves; choose a --quant, or name the \
         unquantised model with --against"
    );
    let vocabulary = weights.plan.shape.vocabulary;
    ensure!(vocabulary == exact.plan.shape.vocabulary, "the two models' vocabularies differ");

    let mut score = Score::default();
    for chunk in tokens.as_chunks::<CHUNK>().0.iter().take(args.chunks.get()) {
        let mut chunk = *chunk;
        chunk[0] = bos.unwrap_or(chunk[0]);
        let inputs = &chunk[..CHUNK - 1];
        let mut expected = Vec::new();
        walk(&mut *reference, inputs, CHUNK, FIRST_SCORED, |logits| {
            expected.extend_from_slice(logits);
            Ok(())
        })?;
        let mut targets = expected.chunks_exact(vocabulary).zip(&chunk[FIRST_SCORED + 1..]);
        walk(&mut *scored, inputs, CHUNK, FIRST_SCORED, |logits| {
            let (expected, &next) = targets.next().expect("both walks visit the same positions");
            score.add(logits, expected, next as usize);
            Ok(())
        })?;
    }
    print(json!({
        "perplexity": (score.surprise / score.positions).exp(),
        "kl": score.divergence / score.positions,
        "same_top": score.same_top / score.positions,
        "bytes": weights.bytes,
        "reference_perplexity": (score.reference_surprise / score.positions).exp(),
        "tokens": score.positions as usize,
    }))
}

impl Score {
    fn add(&mut self, logits: &[f32], expected: &[f32], next: usize) {
        let (total, expected_total) = (log_sum_exp(logits), log_sum_exp(expected));
        let terms = logits.iter().zip(expected).map(|(logit, expected)| {
            let (log_q, log_p) = (logit - total, expected - expected_total);
            f64::from(log_p.exp() * (log_p - log_q))
        });
        let top = |row: &[f32]| (0..row.len()).max_by(|&a, &b| row[a].total_cmp(&row[b]));
        self.positions += 1.0;
        self.surprise += f64::from(total - logits[next]);
        self.reference_surprise += f64::from(expected_total - expected[next]);
        self.divergence += terms.sum::<f64>();
        self.same_top += f64::from(top(logits) == top(expected));
    }
}
