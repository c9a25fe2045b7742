//! Choosing a token from logits. `kernels/steps/pick.cl` makes the same choice on a device.
//!
//! The token is the one whose tempered logit plus Gumbel noise is highest, among those that the
//! filters keep. That is an exact draw from the filtered distribution, and needs no sort. The noise
//! depends only on the seed and the token, so checking a draft changes no text.

use std::borrow::Cow;

use anyhow::{Result, ensure};

/// Logits that are passed over together if none of them can win.
const RUN: usize = 128;

/// How to choose one token. Top-k, top-p and min-p each judge the whole tempered distribution, and
/// a token must pass all three.
#[derive(Clone, Copy, Debug)]
pub struct Pick<'a> {
    /// 0 takes the highest logit.
    pub temperature: f32,
    /// Keeps a token if fewer than this many are likelier; 0 keeps all.
    pub top_k: u32,
    /// Keeps a token if the likelier ones hold less than this much of the probability.
    pub top_p: f32,
    /// Keeps a token if it is at least this share as likely as the likeliest.
    pub min_p: f32,
    /// Divides the positive logits of `penalised`, and multiplies the negative ones.
    pub penalty: f32,
    /// Distinct tokens.
    pub penalised: &'a [u32],
    /// Bit `t % 32` of word `t / 32` allows token `t`. Tokens past its end are not allowed.
    pub allowed: Option<&'a [u32]>,
    /// Must differ from one position to the next.
    pub seed: u64,
}

/// What either back end says when no token can be chosen.
pub(super) const NO_CHOICE: &str = "the model's output is not a number; its weights may be damaged";

impl Pick<'_> {
    pub const GREEDY: Self = Self {
        temperature: 0.0,
        top_k: 0,
        top_p: 1.0,
        min_p: 0.0,
        penalty: 1.0,
        penalised: &[],
        allowed: None,
        seed: 0,
    };

    pub fn choose(&self, logits: &[f32]) -> Result<u32> {
        let scores = self.scores(logits);
        let peaks: Vec<f32> = scores.chunks(RUN).map(highest).collect();
        let best = highest(&peaks);
        let any_nan = logits.iter().fold(false, |any, logit| any | logit.is_nan());
        ensure!(best.is_finite() && !any_nan, NO_CHOICE);

        // Tokens this far behind cannot win, whatever their noise, and carry no weight in f32.
        let reach = if self.temperature > 0.0 { 24.0 * self.temperature } else { 0.0 };
        let runs = (0..).step_by(RUN).zip(scores.chunks(RUN)).zip(peaks);
        let near = runs
            .filter(|&(_, peak)| peak >= best - reach)
            .flat_map(|((first, run), _)| (first..).zip(run.iter().copied()))
            .filter(|&(_, score)| score >= best - reach);
        let temperature = self.temperature.max(f32::MIN_POSITIVE);
        let mut field: Vec<(u32, f32)> =
            near.map(|(token, score)| (token, (score - best) / temperature)).collect();
        if self.temperature == 0.0 {
            return Ok(field[0].0);
        }

        let total: f32 = field.iter().map(|(_, score)| score.exp()).sum();
        let least = self.min_p.min(1.0).ln();
        field.retain(|&(_, score)| score >= least);
        loop {
            let noisy =
                |&(token, score): &(u32, f32)| (score + gumbel(self.seed, token), token, score);
            let winner = field.iter().map(noisy).reduce(|a, b| if b.0 > a.0 { b } else { a });
            let (_, token, score) = winner.expect("the best token is never dropped");
            // If the filters reject the winner they reject all below it too.
            field.retain(|&(_, other)| other > score);
            let ahead: f32 = field.iter().map(|(_, score)| score.exp()).sum();
            let within_k = self.top_k == 0 || field.len() < self.top_k as usize;
            if field.is_empty() || within_k && (self.top_p >= 1.0 || ahead < self.top_p * total) {
                return Ok(token);
            }
        }
    }

    /// The logits after the penalty and the mask.
    fn scores<'a>(&self, logits: &'a [f32]) -> Cow<'a, [f32]> {
        let mut scores = Cow::from(logits);
        for &token in self.penalised {
            let score = &mut scores.to_mut()[token as usize];
            *score = if *score > 0.0 { *score / self.penalty } else { *score * self.penalty };
        }
        if let Some(allowed) = self.allowed {
            for (token, score) in scores.to_mut().iter_mut().enumerate() {
                if allowed.get(token / 32).is_none_or(|word| word >> (token % 32) & 1 == 0) {
                    *score = f32::NEG_INFINITY;
                }
            }
        }
        scores
    }
}

/// Ignores NaN, in a form that the compiler vectorises.
fn highest(values: &[f32]) -> f32 {
    let higher = |best: f32, &value: &f32| if value > best { value } else { best };
    let (whole, rest) = values.as_chunks::<16>();
    let lanes = whole.iter().fold([f32::NEG_INFINITY; 16], |best, values| {
        std::array::from_fn(|lane| higher(best[lane], &values[lane]))
    });
    lanes.iter().chain(rest).fold(f32::NEG_INFINITY, higher)
}

/// Standard Gumbel noise, between -2.9 and 16.7.
fn gumbel(seed: u64, token: u32) -> f32 {
    let mix = |mut x: u32| {
        x = (x ^ x >> 16).wrapping_mul(0x7feb_352d);
        x = (x ^ x >> 15).wrapping_mul(0x846c_a68b);
        x ^ x >> 16
    };
    let bits = mix(mix(token ^ mix(seed as u32)) ^ (seed >> 32) as u32);
    let uniform = ((bits >> 9) as f32 + 0.5) / (1 << 23) as f32;
    -(-uniform.ln()).ln()
}
