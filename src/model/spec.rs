//! A model's sizes and constants, from config.json or from GGUF's metadata.

use anyhow::{Context, Result, ensure};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::family::{Family, Windows};
use super::files::{Container, Keys, Names, unsupported};
use super::plan::{Rope, Shape};
use super::rope;
use crate::limits::{MODEL_PARTS, MODEL_WIDTH};

pub struct Spec {
    pub family: &'static Family,
    pub container: Container,
    /// All but the vocabulary, which the embedding's rows give.
    pub shape: Shape,
    pub rope: Rope,
    pub norm_epsilon: f32,
    pub embedding_scale: f32,
    pub attention_scale: f32,
    pub residual_scale: f32,
    pub logit_scale: f32,
    /// For each layer.
    pub windows: Vec<Option<usize>>,
    /// Whether the logits come from the embedding, if the settings say.
    pub tied: Option<bool>,
}

/// A model's settings, looked up by their name in either container. An empty name is never found.
pub struct Config {
    keys: Keys,
    container: Container,
    /// What GGUF puts before each name.
    prefix: String,
}

impl Config {
    fn key(&self, names: Names) -> String {
        format!("{}{}", self.prefix, names[self.container as usize])
    }

    pub fn get<T: DeserializeOwned>(&self, names: Names) -> Result<Option<T>> {
        match names[self.container as usize] {
            "" => Ok(None),
            _ => self.keys.get(&self.key(names)),
        }
    }

    /// A number above zero.
    pub fn positive(&self, names: Names) -> Result<Option<f64>> {
        let value: Option<f64> = self.get(names)?;
        ensure!(value.is_none_or(|value| value > 0.0), "its {} is not above 0", self.key(names));
        Ok(value)
    }

    /// A whole number from 1 to `most`. GGUF writes 0 for some that are absent.
    fn count(&self, names: Names, most: usize) -> Result<Option<usize>> {
        let count = self.get::<usize>(names)?.filter(|&count| count > 0);
        ensure!(count <= Some(most), "its {} is over the limit of {most}", self.key(names));
        Ok(count)
    }

    /// What `read` finds, which must be there.
    pub fn require<T>(
        &self,
        names: Names,
        read: impl Fn(&Self, Names) -> Result<Option<T>>,
    ) -> Result<T> {
        read(self, names)?.with_context(|| format!("it has no {}", self.key(names)))
    }

    fn require_count(&self, names: Names, most: usize) -> Result<usize> {
        self.require(names, |config, names| config.count(names, most))
    }
}

impl Spec {
    pub fn read(keys: &Keys, container: Container) -> Result<Self> {
        let name: String =
            keys.require(["model_type", "general.architecture"][container as usize])?;
        let family = Family::named(&name, container)?;
        let prefix = if container == Container::Gguf { format!("{name}.") } else { String::new() };
        let mut keys = keys.clone();
        // Older and newer transformers keep RoPE's settings in different tables.
        for table in ["rope_scaling", "rope_parameters"] {
            let Keys(table) = keys.get(table)?.unwrap_or_default();
            keys.0.extend(table);
        }
        let config = Config { keys, container, prefix };
        let shape = shape(&config)?;
        refuse_variants(&config, family)?;

        let scale = |names, default| anyhow::Ok(config.positive(names)?.unwrap_or(default) as f32);
        let epsilon = ["rms_norm_eps", "attention.layer_norm_rms_epsilon"];
        let attention_scale = (shape.head_dim as f64).sqrt().recip();
        Ok(Self {
            family,
            container,
            shape,
            rope: rope::read(&config, family, shape.head_dim)?,
            norm_epsilon: config.require(epsilon, Config::positive)? as f32,
            embedding_scale: scale(["embedding_multiplier", "embedding_scale"], 1.0)?,
            attention_scale: scale(["attention_multiplier", "attention.scale"], attention_scale)?,
            residual_scale: scale(["residual_multiplier", "residual_scale"], 1.0)?,
            logit_scale: scale(["logits_scaling", "logit_scale"], 1.0)?.recip(),
            windows: windows(&config, family, shape.layers)?,
            tied: config.get(["tie_word_embeddings", ""])?,
        })
    }
}

fn shape(config: &Config) -> Result<Shape> {
    let width = config.require_count(["hidden_size", "embedding_length"], MODEL_WIDTH)?;
    let heads =
        config.require_count(["num_attention_heads", "attention.head_count"], MODEL_PARTS)?;
    let kv_heads = config.count(["num_key_value_heads", "attention.head_count_kv"], heads)?;
    let head_dim = config.count(["head_dim", "attention.key_length"], MODEL_PARTS)?;
    let (kv_heads, head_dim) = (kv_heads.unwrap_or(heads), head_dim.unwrap_or(width / heads));
    ensure!(heads.is_multiple_of(kv_heads), "its {heads} heads cannot share {kv_heads} KV heads");
    ensure!(
        (16..=MODEL_PARTS).contains(&head_dim) && head_dim.is_multiple_of(16),
        "its heads have {head_dim} values; mica needs a multiple of 16, up to {MODEL_PARTS}"
    );

    let experts = config.count(["num_local_experts", "expert_count"], MODEL_PARTS)?;
    let experts = experts.or(config.count(["num_experts", ""], MODEL_PARTS)?).unwrap_or(1);
    let active_experts = match experts {
        1 => 1,
        _ => config.require_count(["num_experts_per_tok", "expert_used_count"], experts)?,
    };
    let hidden = match config
        .count(["moe_intermediate_size", "expert_feed_forward_length"], MODEL_WIDTH)?
    {
        Some(hidden) => hidden,
        None => config.require_count(["intermediate_size", "feed_forward_length"], MODEL_WIDTH)?,
    };
    Ok(Shape {
        layers: config.require_count(["num_hidden_layers", "block_count"], MODEL_PARTS)?,
        context: config.require_count(["max_position_embeddings", "context_length"], 1 << 30)?,
        vocabulary: 0,
        width,
        heads,
        kv_heads,
        head_dim,
        hidden,
        experts,
        active_experts,
    })
}

/// Refuses settings that would change the forward pass in ways that a plan cannot say.
fn refuse_variants(config: &Config, family: &Family) -> Result<()> {
    if let Some(name) = config.get::<String>(["hidden_act", ""])?.filter(|name| name != "silu") {
        return Err(unsupported("activation", &name, ["silu"]));
    }
    let quantisation: Keys = config.get(["quantization_config", ""])?.unwrap_or_default();
    if let Some(name) = quantisation.get::<String>("quant_method")?.filter(|name| name != "mxfp4") {
        return Err(unsupported("quantisation", &name, ["mxfp4", "unquantised weights", "GGUF"]));
    }
    let limit: Option<Value> = config.get(["swiglu_limit", ""])?;
    ensure!(limit.is_none_or(|limit| limit == 7.0), "a swiglu_limit other than 7 is not supported");
    // Granite's GGUFs use this key to say that there is no RoPE.
    let turns = config.get(["", "rope.scaling.finetuned"])?;
    ensure!(
        turns != Some(false) || config.prefix != "granite.",
        "it has no RoPE, which mica needs"
    );
    ensure!(config.get(["", "attention.causal"])? != Some(false), "its attention is not causal");
    let skips_norm = family.may_skip_route_norm
        && config.container == Container::Safetensors
        && config.get(["norm_topk_prob", ""])? != Some(true);
    ensure!(!skips_norm, "experts without norm_topk_prob are not supported");
    Ok(())
}

fn windows(config: &Config, family: &Family, layers: usize) -> Result<Vec<Option<usize>>> {
    let size = config.count(["sliding_window", "attention.sliding_window"], usize::MAX)?;
    let listed: Vec<String> = config.get(["layer_types", ""])?.unwrap_or_default();
    let requested = config.get(["use_sliding_window", ""])? == Some(true);
    let first = config.get(["max_window_layers", ""])?.unwrap_or(0);
    let slides = |layer: usize| match (family.windows, listed.get(layer)) {
        (Windows::Never, _) => false,
        (Windows::Always, _) => true,
        (_, Some(kind)) => kind == "sliding_attention",
        (Windows::EvenLayers, None) => layer.is_multiple_of(2),
        (Windows::OnRequest, None) => requested && layer >= first,
    };
    Ok((0..layers).map(|layer| size.filter(|_| slides(layer))).collect())
}
