//! From a name or a path to a [`Plan`] and a tokenizer.
//!
//! [`locate`] finds or downloads a model's files. Their settings become a `Spec`, which with their
//! tensors gives a `Blueprint`: a plan whose matrices are still recipes. [`cache`] follows those
//! once, with `calibrate` to guide any rounding to 4 bits, and maps the result ever after.

mod blueprint;
pub mod cache;
mod calibrate;
mod disk;
mod family;
mod files;
pub mod hub;
mod name;
pub mod plan;
mod progress;
mod recipe;
mod role;
mod rope;
mod source;
mod spec;
mod stock;
mod tokenizer;

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Result, ensure};
use serde::Deserialize;

pub use calibrate::Probe;
pub use name::Name;
pub use plan::Plan;
pub use progress::{Cancelled, Progress, UNWATCHED, Watcher, stderr_bar};
pub use source::{Source, Weights, check_gguf, locate};
pub use tokenizer::{ChatDefaults, Sampling, Tokenizer};

use crate::quant::Quant;

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    pub name: String,
    pub quant: Quant,
    pub aliases: BTreeMap<String, String>,
}

pub struct Model {
    pub name: String,
    pub weights: Weights,
    pub tokenizer: Arc<Tokenizer>,
}

/// Downloads and converts the model if need be, and loads it.
///
/// It blocks, so it belongs on a plain thread, not on one of tokio's. The process may end meanwhile.
pub fn load(settings: &Settings, probe: Probe, watcher: Watcher) -> Result<Model> {
    let source = locate(settings, watcher)?;
    let (weights, tokenizer) = std::thread::scope(|scope| {
        let tokenizer = scope.spawn(|| source.tokenizer());
        let weights = source.weights(settings.quant, probe, watcher);
        (weights, tokenizer.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    });
    let (weights, tokenizer, name) = (weights?, Arc::new(tokenizer?), source.name().to_owned());
    let (tokens, rows) = (tokenizer.vocabulary(), weights.plan.shape.vocabulary);
    ensure!(tokens <= rows, "the tokenizer of {name} has {tokens} tokens, but its weights {rows}");
    Ok(Model { name, weights, tokenizer })
}
