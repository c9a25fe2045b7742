//! Rounding to 4 bits with a view of what each matrix will be given.
//!
//! A short text goes through the model one layer at a time, at 8 bits. What each matrix gets as input
//! decides a factor for each of its columns, and then guides its rounding (see [`Moments`]).

mod text;

use std::sync::Arc;

use anyhow::Result;
use rayon::prelude::*;

use super::Tokenizer;
use super::blueprint::{Blueprint, Draft};
use super::cache::Writer;
use super::plan::{Activation, Ending, Input, Plan, Shape, Step};
use super::recipe::{Made, Recipe, Scaling};
use crate::quant::{Format, Matrix, Moments, Row, pack};

/// Runs a plan, which need not end in logits, on each sequence of tokens. For each step it gives the
/// rows that the next step reads, before any norm, and for the last step the residual. It gives
/// nothing where the next step is no projection, or has a row for each route.
pub type Probe = fn(Arc<Plan>, &[&[u32]]) -> Result<Vec<Vec<f32>>>;

const SEQUENCE_TOKENS: usize = 512;
/// Rows of a matrix that are read to learn the size of its columns.
const SAMPLED_ROWS: usize = 256;

/// Writes every recipe's section.
pub(super) fn write(
    blueprint: &Blueprint,
    tokenizer: Option<&Tokenizer>,
    probe: Probe,
    writer: &mut Writer,
) -> Result<()> {
    let (shape, recipes) = (blueprint.shape, &blueprint.recipes);
    let [Draft::Embed { recipe: table, scale }, layers @ .., logits] = &blueprint.steps[..] else {
        unreachable!("a plan runs from an embedding to logits")
    };
    let tokens = text::tokens(tokenizer, &shape)?;
    let embedded = tokens.iter().flat_map(|&token| recipes[*table].weights(0, token as usize));
    let mut residual: Vec<f32> = embedded.map(|value| value * scale).collect();

    let ends_layer = |draft: &Draft| matches!(draft, Draft::Project { input: Input::Hidden, .. });
    for layer in layers.split_inclusive(ends_layer) {
        let mut seen = run(blueprint, layer, &residual, probe)?;
        residual = seen.pop().expect("one for each step");
        let mut jobs = Vec::new();
        for (draft, samples) in layer.iter().zip(seen) {
            writer.report()?;
            jobs.extend(Job::new(blueprint, draft, samples));
        }
        balance(&mut jobs, &shape);
        jobs.iter().try_for_each(|job| job.write(writer))?;
    }

    let mut logits = [Job::new(blueprint, logits, residual).expect("it is a projection")];
    // Nothing could undo the factors of an embedding's columns.
    if std::ptr::eq(logits[0].recipe, &recipes[*table]) {
        return logits[0].write(writer);
    }
    balance(&mut logits, &shape);
    logits[0].write(writer)?;
    writer.write(&recipes[*table], None, None)
}

/// Probes one layer, as a plan whose tokens are the rows of `residual`.
fn run(
    blueprint: &Blueprint,
    layer: &[Draft],
    residual: &[f32],
    probe: Probe,
) -> Result<Vec<Vec<f32>>> {
    let rows: Vec<_> = residual.chunks_exact(blueprint.shape.width).collect();
    let size = [rows.len(), blueprint.shape.width];
    let table = pack(Format::F32, size, |row| Row::floats(rows[row]));
    let table = Matrix::new(Format::F32, [1, size[0], size[1]], table.into())?;
    let mut steps = vec![Step::Embed { table, scale: 1.0 }];
    let fine = |recipe: usize| {
        Ok(Made { matrix: blueprint.recipes[recipe].fine_matrix()?, scaling: None })
    };
    for draft in layer {
        steps.push(blueprint.step(draft, fine)?);
    }
    let mut plan = blueprint.plan(steps);
    plan.shape.vocabulary = rows.len();
    let tokens: Vec<u32> = (0..).take(rows.len()).collect();
    probe(Arc::new(plan), &tokens.chunks(SEQUENCE_TOKENS).collect::<Vec<_>>())
}

/// One of a layer's matrices, on its way to being rounded.
struct Job<'a> {
    recipe: &'a Recipe,
    input: &'a Input,
    ending: Ending,
    moments: Option<Moments>,
    scaling: Scaling,
}

impl<'a> Job<'a> {
    /// For a step that is a projection, given `samples` of its input before any norm.
    fn new(blueprint: &'a Blueprint, draft: &'a Draft, mut samples: Vec<f32>) -> Option<Self> {
        let Draft::Project { ref input, recipe, ending } = *draft else { return None };
        let (recipe, epsilon) = (&blueprint.recipes[recipe], blueprint.norm_epsilon);
        let [_, rows, columns] = recipe.size;
        if let Input::Normed(weights) = input {
            samples.par_chunks_exact_mut(columns).for_each(|sample| {
                let square = sample.iter().map(|value| value * value).sum::<f32>() / columns as f32;
                let factor = (square + epsilon).sqrt().recip();
                sample
                    .iter_mut()
                    .zip(weights)
                    .for_each(|(value, weight)| *value *= factor * weight);
            });
        }
        let moments =
            (recipe.calibrated && !samples.is_empty()).then(|| Moments::new(&samples, columns));
        let scaling = Scaling { rows: vec![1.0; rows], columns: vec![1.0; columns] };
        Some(Self { recipe, input, ending, moments, scaling })
    }

    fn write(&self, writer: &mut Writer) -> Result<()> {
        let feedback = self.moments.as_ref().map(|moments| moments.feedback(&self.scaling.columns));
        writer.write(
            self.recipe,
            self.recipe.calibrated.then_some(&self.scaling),
            feedback.as_ref(),
        )
    }

    /// Sets the columns' factors, and gives each group's. Columns in one `group` share a factor.
    fn widen_columns(&mut self, groups: usize, group: impl Fn(usize) -> usize) -> Option<Vec<f32>> {
        let [experts, rows, _] = self.recipe.size;
        // An odd stride meets gate rows and up rows alike.
        let sampled = (0..experts * rows).step_by((experts * rows / SAMPLED_ROWS) | 1);
        let sampled = sampled.map(|row| self.recipe.weights(row / rows, row % rows));
        let factors = self.moments.as_ref()?.factors(sampled, groups, &group);
        for (column, factor) in self.scaling.columns.iter_mut().enumerate() {
            *factor = factors[group(column)];
        }
        Some(factors)
    }
}

/// Chooses the columns' factors of a layer's matrices, and undoes them in the rows that feed them.
fn balance(jobs: &mut [Job], shape: &Shape) {
    for index in 0..jobs.len() {
        let (earlier, [job, ..]) = jobs.split_at_mut(index) else { unreachable!("it is in range") };
        let columns = job.recipe.size[2];
        match job.input {
            Input::Normed(_) => drop(job.widen_columns(columns, |column| column)),
            // Attention is linear in the values, of which several query heads read each.
            Input::Attention if earlier.iter().all(|job| job.recipe.calibrated) => {
                let (lanes, sharers) = (shape.head_dim, shape.heads / shape.kv_heads);
                let value = |column| column / lanes / sharers * lanes + column % lanes;
                let factors = job.widen_columns(shape.kv_width(), value).unwrap_or_default();
                let heads = earlier.iter_mut().flat_map(|job| &mut job.scaling.rows);
                let values = heads.skip(shape.query_width() + shape.kv_width());
                values.zip(factors).for_each(|(row, factor)| *row = factor.recip());
            }
            // Plain SwiGLU is linear in the up rows.
            Input::Hidden => {
                let linear = Ending::Gate(Activation::Swiglu);
                if let Some(gate) =
                    earlier.last_mut().filter(|job| job.recipe.calibrated && job.ending == linear)
                {
                    let factors = job.widen_columns(columns, |column| column).unwrap_or_default();
                    let ups = gate.scaling.rows.iter_mut().skip(1).step_by(2);
                    ups.zip(factors).for_each(|(row, factor)| *row = factor.recip());
                }
            }
            Input::Attention => {}
        }
    }
}
