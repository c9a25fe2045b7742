//! RoPE's frequencies, with the scalings that stretch a model's context.

use std::f64::consts::TAU;

use anyhow::{Result, ensure};

use super::family::Family;
use super::files::unsupported;
use super::plan::Rope;
use super::spec::Config;

pub fn read(config: &Config, family: &Family, head_dim: usize) -> Result<Rope> {
    let turned = config.positive(["partial_rotary_factor", ""])?.map(|part| part * head_dim as f64);
    let turned = turned.or(config.positive(["", "rope.dimension_count"])?);
    ensure!(
        turned.is_none_or(|lanes| lanes == head_dim as f64),
        "RoPE on only part of a head is not supported"
    );
    let base = config.positive(["rope_theta", "rope.freq_base"])?.unwrap_or(1e4);
    let plain = |pair: usize| base.powf(-2.0 * pair as f64 / head_dim as f64);
    let required = |names| config.require(names, Config::positive);
    // GGUF has an older name for the factor, and writes 0 for none.
    let stretch =
        config.get(["", "rope.scaling.factor"])?.or(config.get(["", "rope.scale_linear"])?);
    let stretch = stretch.filter(|&factor: &f64| factor > 0.0);
    let factor = || stretch.map_or_else(|| required(["factor", "rope.scaling.factor"]), Ok);
    let gain = config.positive(["", "rope.scaling.attn_factor"])?.unwrap_or(1.0);
    let trained =
        || required(["original_max_position_embeddings", "rope.scaling.original_context_length"]);
    // Every scaling slows some share of each frequency by the factor.
    let scaled = |factor: f64, magnitude: f64, share: &dyn Fn(usize) -> f64| {
        let frequencies = (0..head_dim / 2).map(|pair| {
            let share = share(pair).clamp(0.0, 1.0);
            (plain(pair) * (1.0 - share + share / factor)) as f32
        });
        Ok(Rope { frequencies: frequencies.collect(), magnitude: (gain * magnitude) as f32 })
    };

    let kind = config.get::<String>(["rope_type", "rope.scaling.type"])?;
    match kind.or(config.get(["type", ""])?).as_deref().unwrap_or("unnamed") {
        "none" | "default" => scaled(1.0, 1.0, &|_| 0.0),
        "unnamed" => scaled(stretch.unwrap_or(1.0), 1.0, &|_| 1.0),
        "linear" => scaled(factor()?, 1.0, &|_| 1.0),
        "llama3" => {
            let (low, high) =
                (required(["low_freq_factor", ""])?, required(["high_freq_factor", ""])?);
            ensure!(low < high, "its low_freq_factor is not below its high_freq_factor");
            let trained = trained()?;
            scaled(factor()?, 1.0, &|pair| (high - trained * plain(pair) / TAU) / (high - low))
        }
        "yarn" => {
            let other = config.positive(["mscale_all_dim", "rope.scaling.yarn_log_multiplier"])?;
            ensure!(other.is_none(), "YaRN with mscale_all_dim is not supported");
            let (factor, trained) = (factor()?, trained()?);
            // The pair that makes so many turns over the trained context.
            let pair_with =
                |turns: f64| head_dim as f64 / 2.0 * (trained / (turns * TAU)).log(base);
            let fast = config.positive(["beta_fast", "rope.scaling.yarn_beta_fast"])?;
            let slow = config.positive(["beta_slow", "rope.scaling.yarn_beta_slow"])?;
            let (mut low, mut high) =
                (pair_with(fast.unwrap_or(32.0)), pair_with(slow.unwrap_or(1.0)));
            if config.get(["truncate", "rope.scaling.yarn_truncate"])?.unwrap_or(family.rounds_yarn)
            {
                (low, high) = (low.floor(), high.ceil());
            }
            let (low, high) = (low.max(0.0), high.min(head_dim as f64 - 1.0));
            let magnitude =
                config.positive(["attention_factor", "rope.scaling.yarn_attn_factor"])?;
            let magnitude = magnitude.unwrap_or(1.0 + 0.1 * factor.max(1.0).ln());
            scaled(factor, magnitude, &|pair| (pair as f64 - low) / (high - low).max(1e-3))
        }
        other => Err(unsupported("RoPE scaling", other, ["linear", "llama3", "yarn"])),
    }
}
