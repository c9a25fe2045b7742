//! A request's sampling settings, and the [`Pick`] that they make at each position.

use std::hash::{BuildHasher, RandomState};

use anyhow::{Result, ensure};
use serde::Deserialize;

use crate::backend::Pick;

/// How many of the latest tokens the repetition penalty applies to.
const PENALTY_WINDOW: usize = 64;

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Sampling {
    pub temperature: f32,
    pub top_k: u32,
    pub top_p: f32,
    pub min_p: f32,
    pub repetition_penalty: f32,
    /// `None` draws a new one for each request.
    pub seed: Option<u64>,
    /// 0 goes on until the context is full.
    pub max_tokens: usize,
    /// For a [`TextStream`](super::TextStream): the engine itself sees no text.
    pub stop: Vec<String>,
}

impl Sampling {
    pub const GREEDY: Self = Self {
        temperature: 0.0,
        top_k: 0,
        top_p: 1.0,
        min_p: 0.0,
        repetition_penalty: 1.0,
        seed: None,
        max_tokens: 0,
        stop: Vec::new(),
    };

    pub fn check(&self) -> Result<()> {
        for (name, value, range) in [
            ("temperature", self.temperature, 0.0..=100.0),
            ("top_p", self.top_p, 0.0..=1.0),
            ("min_p", self.min_p, 0.0..=1.0),
            ("repetition_penalty", self.repetition_penalty, 0.01..=100.0),
        ] {
            let (low, high) = (range.start(), range.end());
            ensure!(range.contains(&value), "{name} must be from {low} to {high}, not {value}");
        }
        ensure!(!self.stop.iter().any(String::is_empty), "a stop string cannot be empty");
        Ok(())
    }

    pub(super) fn seed_or_random(&self) -> u64 {
        self.seed.unwrap_or_else(|| RandomState::new().hash_one(()))
    }

    /// The tokens to penalise after `tokens`.
    pub(super) fn penalised(&self, tokens: &[u32]) -> Vec<u32> {
        if self.repetition_penalty == 1.0 {
            return Vec::new();
        }
        let mut recent = tokens[tokens.len().saturating_sub(PENALTY_WINDOW)..].to_vec();
        recent.sort_unstable();
        recent.dedup();
        recent
    }

    /// The noise depends on nothing but `seed` and `position`, so a token is the same whether it is
    /// chosen alone, in a batch, or while a draft is checked.
    pub(super) fn pick<'a>(&self, seed: u64, position: usize, penalised: &'a [u32]) -> Pick<'a> {
        Pick {
            temperature: self.temperature,
            top_k: self.top_k,
            top_p: self.top_p,
            min_p: self.min_p,
            penalty: self.repetition_penalty,
            penalised,
            allowed: None,
            seed: scramble(scramble(seed).wrapping_add(position as u64)),
        }
    }
}

/// SplitMix64's output function, so that neighbouring seeds share no noise.
fn scramble(x: u64) -> u64 {
    let x = (x ^ x >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let x = (x ^ x >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    x ^ x >> 31
}

/// What to take from a logit to make it a log probability.
pub fn log_sum_exp(logits: &[f32]) -> f32 {
    let best = logits.iter().copied().fold(f32::NEG_INFINITY, f32::max);
    let total: f64 = logits.iter().map(|logit| f64::from((logit - best).exp())).sum();
    best + total.ln() as f32
}
