//! A plan carried out one token and one number at a time, straight from its description.

use half::f16;
use mica::model::plan::*;
use mica::quant::{BLOCK_COLUMNS, Format, Levels};

/// The logits after each token.
pub fn logits(plan: &Plan, tokens: &[u32]) -> Vec<Vec<f32>> {
    let shape = plan.shape;
    let mut twin = Twin {
        plan,
        cache: vec![vec![]; shape.layers],
        residual: vec![0.0; shape.width],
        heads: vec![0.0; shape.query_width() + 2 * shape.kv_width()],
        attention: vec![],
        routes: vec![(0, 1.0)],
        hidden: vec![],
        logits: vec![],
    };
    let after = |&token: &u32| {
        plan.steps.iter().for_each(|step| twin.step(step, token));
        twin.logits.clone()
    };
    tokens.iter().map(after).collect()
}

struct Twin<'a> {
    plan: &'a Plan,
    /// The heads buffer of each position of each layer.
    cache: Vec<Vec<Vec<f32>>>,
    residual: Vec<f32>,
    heads: Vec<f32>,
    attention: Vec<f32>,
    routes: Vec<(usize, f32)>,
    hidden: Vec<Vec<f32>>,
    logits: Vec<f32>,
}

impl Twin<'_> {
    fn step(&mut self, step: &Step, token: u32) {
        let shape = self.plan.shape;
        match step {
            Step::Embed { table, scale } => {
                table.decode_row(0, token as usize, &mut self.residual);
                self.residual.iter_mut().for_each(|value| *value *= scale);
            }
            Step::Project(project) => self.project(project),
            Step::NormHeads { queries, keys, .. } => {
                let heads =
                    self.heads.chunks_mut(shape.head_dim).take(shape.heads + shape.kv_heads);
                for (index, head) in heads.enumerate() {
                    let weights = if index < shape.heads { queries } else { keys };
                    head.copy_from_slice(&normed(head, weights, self.plan.norm_epsilon));
                }
            }
            Step::Attend(attend) => self.attend(attend),
        }
    }

    fn project(&mut self, project: &Project) {
        let routes = if project.matrix.experts > 1 { self.routes.clone() } else { vec![(0, 1.0)] };
        if let Ending::Gate(_) = project.ending {
            self.hidden.clear();
        }
        for (route, (expert, weight)) in routes.into_iter().enumerate() {
            let input = match &project.input {
                Input::Normed(weights) => normed(&self.residual, weights, self.plan.norm_epsilon),
                Input::Attention => self.attention.clone(),
                Input::Hidden => self.hidden[route].clone(),
            };
            let outputs = multiply(project, expert, input);
            match project.ending {
                Ending::Rotate { first, .. } | Ending::Heads { first } => {
                    self.heads[first..][..outputs.len()].copy_from_slice(&outputs);
                }
                Ending::Route => {
                    let mut experts: Vec<_> = (0..outputs.len()).collect();
                    experts.sort_by(|&a, &b| outputs[b].total_cmp(&outputs[a]));
                    experts.truncate(self.plan.shape.active_experts);
                    let weights = softmax(experts.iter().map(|&expert| outputs[expert]).collect());
                    self.routes = experts.into_iter().zip(weights).collect();
                }
                Ending::Gate(activation) => {
                    let hidden =
                        outputs.chunks(2).map(|pair| activate(activation, pair[0], pair[1]));
                    self.hidden.push(hidden.collect());
                }
                Ending::Residual { scale } => {
                    for (residual, output) in self.residual.iter_mut().zip(outputs) {
                        *residual += scale * weight * output;
                    }
                }
                Ending::Logits { scale } => {
                    self.logits = outputs.iter().map(|x| scale * x).collect()
                }
            }
        }
    }

    /// Also does the turning and caching that the steps before it stand for.
    fn attend(&mut self, attend: &Attend) {
        let (shape, cache) = (self.plan.shape, &mut self.cache[attend.layer]);
        let (dim, mut heads) = (shape.head_dim, self.heads.clone());
        for head in heads.chunks_mut(dim).take(shape.heads + shape.kv_heads) {
            for (pair, [cos, sin]) in head.chunks_mut(2).zip(self.plan.rope.turns(cache.len())) {
                (pair[0], pair[1]) = (pair[0] * cos - pair[1] * sin, pair[0] * sin + pair[1] * cos);
            }
        }
        cache.push(heads.iter().map(|&value| f16::from_f32(value).to_f32()).collect());
        let seen = &cache[attend.window.map_or(0, |window| cache.len().saturating_sub(window))..];

        self.attention.clear();
        for (head, query) in heads.chunks(dim).take(shape.heads).enumerate() {
            let key = shape.query_width() + head / (shape.heads / shape.kv_heads) * dim;
            let scores = seen.iter().map(|row| attend.scale * dot(query, &row[key..]));
            let weights = softmax(scores.chain(attend.sinks.iter().map(|s| s[head])).collect());
            self.attention.extend((key + shape.kv_width()..).take(dim).map(|lane| {
                seen.iter().zip(&weights).map(|(row, weight)| weight * row[lane]).sum::<f32>()
            }));
        }
    }
}

fn multiply(project: &Project, expert: usize, mut input: Vec<f32>) -> Vec<f32> {
    let matrix = &project.matrix;
    if let Format::Coded(coding) = matrix.format {
        let largest = match (coding.levels, coding.group, coding.bits) {
            (Levels::Linear { .. }, 32, 4) => 120.0,
            (Levels::Linear { .. }, 32, 5) => 112.0,
            (Levels::Table(table), 32, _) if table.iter().all(|level| level.abs() < 16) => 112.0,
            _ => 127.0,
        };
        for block in input.chunks_mut(BLOCK_COLUMNS) {
            let step = block.iter().fold(f32::MIN_POSITIVE, |most, x| most.max(x.abs())) / largest;
            block.iter_mut().for_each(|x| *x = (*x * step.recip()).round_ties_even() * step);
        }
    }
    let mut weights = vec![0.0; matrix.columns];
    let output = |row| {
        matrix.decode_row(expert, row, &mut weights);
        let bias = project.bias.as_ref().map_or(0.0, |bias| bias[expert * matrix.rows + row]);
        dot(&weights, &input) + bias
    };
    (0..matrix.rows).map(output).collect()
}

fn activate(activation: Activation, gate: f32, up: f32) -> f32 {
    match activation {
        Activation::Swiglu => gate / (1.0 + (-gate).exp()) * up,
        Activation::ClampedSwiglu { alpha, limit } => {
            let gate = gate.min(limit);
            gate / (1.0 + (-alpha * gate).exp()) * (up.clamp(-limit, limit) + 1.0)
        }
    }
}

fn dot(a: &[f32], b: &[f32]) -> f32 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

fn normed(values: &[f32], weights: &[f32], epsilon: f32) -> Vec<f32> {
    let rms = (dot(values, values) / values.len() as f32 + epsilon).sqrt();
    values.iter().zip(weights).map(|(value, weight)| value / rms * weight).collect()
}

fn softmax(scores: Vec<f32>) -> Vec<f32> {
    let highest = scores.iter().copied().fold(f32::MIN, f32::max);
    let total: f32 = scores.iter().map(|score| (score - highest).exp()).sum();
    scores.iter().map(|score| (score - highest).exp() / total).collect()
}
