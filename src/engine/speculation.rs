//! How much of the drafters' guesses to check in a step.
//!
//! A further row is nearly free while the weights' traffic bounds a step, and dear when it wakes
//! more experts or leaves a device's fastest path. So its price is measured, not assumed, and each
//! step takes the draft with the most expected tokens a second.

use std::time::Duration;

use super::draft::MOST_DRAFTED;
use super::sequence::Sequence;
use crate::model::plan::Shape;

/// Until measured, what one more row for each request adds to a step. It is low, so that it is tried.
const HOPED_ROW_COST: f32 = 0.05;
/// The same on a GPU for a mixture of experts, whose rows share few weights.
const EXPERT_ROW_COST: f32 = 0.2;
/// What any draft adds on a GPU, by leaving its program for one row.
const DRAFT_COST: f32 = 0.5;
/// A draft must promise this much, as the estimates are rough.
const LEAST_GAIN: f32 = 1.03;
/// How far a measurement moves an estimate, once there have been a few.
const LEARNING: f32 = 0.125;
/// How far each step moves estimates back towards hope, so that one bad spell is not final.
const FORGETTING: f32 = 0.0005;

pub struct Speculation {
    /// By the number of requests in the step.
    costs: Vec<Costs>,
    /// A GPU's rounding can depend on a step's rows, so a reply that must be repeatable cannot let
    /// the clock choose them. It goes by these.
    typical: Option<Costs>,
}

/// The shape of a step: `depth` drafted rows for each request, on average and rounded up.
#[derive(Clone, Copy)]
pub struct Trial {
    requests: usize,
    depth: usize,
}

#[derive(Clone)]
struct Costs {
    /// Seconds for a step with no draft.
    plain: Option<f32>,
    /// A step's time at each depth, over `plain`. As ratios they stay true while the context grows.
    relative: [f32; MOST_DRAFTED + 1],
    measurements: [f32; MOST_DRAFTED + 1],
}

impl Speculation {
    /// `on_gpu` is the model's shape, if a GPU runs it.
    pub fn new(on_gpu: Option<&Shape>) -> Self {
        let typical = on_gpu.map(|shape| {
            let row = if shape.experts > 1 { EXPERT_ROW_COST } else { HOPED_ROW_COST };
            let mut costs = Costs::assuming(row, Some(1.0));
            costs.relative[1..].iter_mut().for_each(|cost| *cost += DRAFT_COST);
            costs
        });
        Self { costs: Vec::new(), typical }
    }

    /// Adds drafts to the requests that have a row, and counts them in `rows`.
    pub fn draft(&mut self, running: &mut [Sequence], rows: &mut [usize], most: usize) -> Trial {
        let (mut offers, mut repeatable) = (Vec::new(), false);
        for (index, sequence) in running.iter_mut().enumerate().filter(|(i, _)| rows[*i] > 0) {
            repeatable |= sequence.is_repeatable();
            sequence.guess();
            offers.extend(sequence.guesses.iter().map(|guess| (guess.chance, index)));
        }
        let requests: usize = rows.iter().sum();
        // A request's own chances only fall, so the best offers are a prefix of each draft.
        offers.sort_by(|a, b| b.0.total_cmp(&a.0));
        offers.truncate(most.saturating_sub(requests));

        if self.costs.len() <= requests {
            self.costs.resize(requests + 1, Costs::assuming(HOPED_ROW_COST, None));
        }
        let typical = self.typical.as_ref().filter(|_| requests == 1 && repeatable);
        let depth = typical.unwrap_or(&self.costs[requests]).best_depth(requests, &offers);
        for &(_, index) in offers.iter().take(depth * requests) {
            running[index].draft_one();
            rows[index] += 1;
        }
        Trial { requests, depth }
    }

    pub fn observe(&mut self, trial: Trial, took: Duration) {
        self.costs[trial.requests].observe(trial.depth, took.as_secs_f32());
    }
}

impl Costs {
    fn assuming(row: f32, plain: Option<f32>) -> Self {
        let relative = std::array::from_fn(|depth| 1.0 + row * depth as f32);
        Self { plain, relative, measurements: Default::default() }
    }

    fn best_depth(&self, requests: usize, offers: &[(f32, usize)]) -> usize {
        if self.plain.is_none() {
            return 0;
        }
        let mut tokens = requests as f32;
        let mut best = (0, tokens * LEAST_GAIN);
        for (depth, offers) in (1..).zip(offers.chunks(requests)) {
            tokens += offers.iter().map(|(chance, _)| chance).sum::<f32>();
            if tokens / self.relative[depth] > best.1 {
                best = (depth, tokens / self.relative[depth]);
            }
        }
        best.0
    }

    fn observe(&mut self, depth: usize, seconds: f32) {
        let plain = self.plain.get_or_insert(seconds);
        if depth == 0 {
            // Noise only ever adds time, so a much quicker step is believed and a slower one is not.
            *plain += (seconds.min(*plain * 1.5) - *plain) * LEARNING;
            *plain = plain.min(seconds * 1.5);
        } else {
            self.measurements[depth] += 1.0;
            let weight = LEARNING.max(1.0 / (0.5 + self.measurements[depth]));
            let estimate = &mut self.relative[depth];
            *estimate += ((seconds / *plain).clamp(1.0, *estimate * 2.0) - *estimate) * weight;
        }
        let hoped = Self::assuming(HOPED_ROW_COST, None).relative;
        for (estimate, hoped) in self.relative.iter_mut().zip(hoped) {
            *estimate += (hoped - *estimate) * FORGETTING;
        }
    }
}
