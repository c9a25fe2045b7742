//! Hands out a model's tensors by name, each once and only in the shape expected.

use std::collections::BTreeMap;
use std::convert::identity;

use anyhow::{Context, Result, bail, ensure};

use super::files::{Container, Names, Tensor, Tensors};
use super::recipe::Linear;

/// What follows a tensor's name: the usual ending, then one that gpt-oss uses for some.
const WEIGHT: [&str; 2] = [".weight", ""];
const BIAS: [&str; 2] = [".bias", "_bias"];

pub struct Stock<'a> {
    container: Container,
    unused: BTreeMap<&'a str, &'a Tensor>,
    /// What the names of the current layer's tensors start with.
    prefix: String,
}

impl<'a> Stock<'a> {
    pub fn new(tensors: &'a Tensors, container: Container) -> Self {
        let unused = tensors.by_name.iter().map(|(name, tensor)| (name.as_str(), tensor)).collect();
        Self { container, unused, prefix: String::new() }
    }

    /// Makes names refer to this layer's tensors, or to those outside the layers.
    pub fn enter(&mut self, layer: Option<usize>) {
        let layers = ["model.layers", "blk"][self.container as usize];
        self.prefix = layer.map(|layer| format!("{layers}.{layer}.")).unwrap_or_default();
    }

    /// Fails if a tensor is left, since it would stand for a term that the plan lacks.
    pub fn ensure_used(&self) -> Result<()> {
        // Some writers save a copy of a tied embedding, or RoPE's frequencies.
        let spare = |name: &str| name == "lm_head.weight" || name.ends_with("rotary_emb.inv_freq");
        match self.unused.keys().find(|name| !spare(name)) {
            Some(name) => bail!("tensor {name:?} has no place in this architecture"),
            None => Ok(()),
        }
    }

    fn name(&self, names: Names) -> String {
        format!("{}{}", self.prefix, names[self.container as usize])
    }

    fn full_name(&self, names: Names, endings: [&str; 2]) -> Option<String> {
        let candidates = endings.map(|ending| self.name(names) + ending);
        candidates.into_iter().find(|name| self.unused.contains_key(name.as_str()))
    }

    pub fn find(&self, names: Names) -> Option<&Tensor> {
        Some(self.unused[self.full_name(names, WEIGHT)?.as_str()])
    }

    /// `usual`, unless it is missing and `other` is there.
    pub fn either<'n>(&self, usual: Names<'n>, other: Names<'n>) -> Names<'n> {
        if self.find(usual).is_none() && self.find(other).is_some() { other } else { usual }
    }

    fn take(
        &mut self,
        names: Names,
        endings: [&str; 2],
        size: &[usize],
        view: fn(Tensor) -> Tensor,
    ) -> Result<Option<Tensor>> {
        let Some(name) = self.full_name(names, endings) else { return Ok(None) };
        let tensor = view(self.unused.remove(name.as_str()).expect("just found").clone());
        let found = &tensor.shape;
        ensure!(
            found == size,
            "tensor {name:?} has shape {found:?}, but its settings give {size:?}"
        );
        Ok(Some(tensor))
    }

    fn weight(
        &mut self,
        names: Names,
        size: &[usize],
        view: fn(Tensor) -> Tensor,
    ) -> Result<Tensor> {
        let tensor = self.take(names, WEIGHT, size, view)?;
        tensor.with_context(|| format!("tensor \"{}.weight\" is missing", self.name(names)))
    }

    pub fn vector(&mut self, names: Names, length: usize) -> Result<Vec<f32>> {
        Ok(self.weight(names, &[length], identity)?.values())
    }

    pub fn linear(&mut self, names: Names, size: &[usize]) -> Result<Linear> {
        self.stored(names, size, identity)
    }

    /// Like `linear`, for a weight that has this size once it is seen through `view`.
    pub fn stored(
        &mut self,
        names: Names,
        size: &[usize],
        view: fn(Tensor) -> Tensor,
    ) -> Result<Linear> {
        let weight = self.weight(names, size, view)?;
        let bias = self.take(names, BIAS, &size[..size.len() - 1], identity)?;
        Ok(Linear { weight, bias: bias.map(|bias| bias.values()) })
    }
}
