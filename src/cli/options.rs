//! The options that every subcommand takes. Nearly all of them stand for a setting.

use std::path::PathBuf;

use anyhow::Result;
use toml::Value;

use crate::config::{Config, Override, Sources};
use crate::script::Format;

#[derive(clap::Args)]
pub struct Options {
    /// A Hugging Face id, ID:QUANT for a GGUF repository, a folder, a .gguf file, or an alias
    #[arg(short, long, global = true, help_heading = "Model")]
    model: Option<String>,
    /// What safetensors weights are converted to: q4, q8 or none
    #[arg(long, global = true, help_heading = "Model")]
    quant: Option<String>,
    /// auto, cpu, opencl, or opencl:N with N from `mica devices`
    #[arg(long, global = true, help_heading = "Model")]
    device: Option<String>,
    /// Threads for the CPU back end
    #[arg(long, global = true, value_name = "N", help_heading = "Model")]
    threads: Option<u32>,
    /// Keep tensors whose names match on the CPU, as in "exps" for experts
    #[arg(long, global = true, value_name = "PATTERN", help_heading = "Model")]
    cpu_tensors: Option<String>,
    /// The most tokens in a conversation
    #[arg(long, global = true, value_name = "TOKENS", help_heading = "Model")]
    context: Option<u32>,
    /// Use this OpenAI-compatible server, and load no model here
    #[arg(long, global = true, value_name = "URL", help_heading = "Model")]
    endpoint: Option<String>,

    /// Your own system prompt
    #[arg(long, global = true, value_name = "TEXT", help_heading = "Reply")]
    system: Option<String>,
    /// Let the model reason first (the default)
    #[arg(long, global = true, overrides_with = "no_think", help_heading = "Reply")]
    think: bool,
    /// Answer without reasoning
    #[arg(long, global = true, help_heading = "Reply")]
    no_think: bool,
    /// 0 always takes the likeliest token; higher is more varied
    #[arg(long, global = true, value_name = "T", help_heading = "Reply")]
    temperature: Option<f64>,
    /// Makes the reply repeatable
    #[arg(long, global = true, value_name = "N", help_heading = "Reply")]
    seed: Option<i64>,
    /// The longest reply, reasoning included
    #[arg(long, global = true, value_name = "TOKENS", help_heading = "Reply")]
    max_tokens: Option<u32>,
    /// End the response just before this text (repeatable)
    #[arg(long, global = true, value_name = "TEXT", allow_hyphen_values = true)]
    #[arg(help_heading = "Reply")]
    stop: Vec<String>,

    /// Offer the model tools (the default in the TUI)
    #[arg(long, global = true, overrides_with = "no_tools", help_heading = "Tools")]
    tools: bool,
    /// Offer no tools (the default in scripts)
    #[arg(long, global = true, help_heading = "Tools")]
    no_tools: bool,
    /// Offer just this tool (repeatable)
    #[arg(long, global = true, value_name = "NAME", help_heading = "Tools")]
    tool: Vec<String>,
    /// Run this tool without asking (repeatable)
    #[arg(long, global = true, value_name = "NAME", help_heading = "Tools")]
    allow: Vec<String>,

    /// The form of what goes to stdout
    #[arg(long, global = true, value_name = "FORM", default_value = "text", ignore_case = true)]
    #[arg(help_heading = "Output")]
    pub output: Format,

    /// Read this file in place of your config.toml
    #[arg(long, global = true, value_name = "FILE", help_heading = "Settings")]
    config: Option<PathBuf>,
    /// Use a [profiles.NAME] section of the settings
    #[arg(long, global = true, value_name = "NAME", help_heading = "Settings")]
    profile: Option<String>,
    /// Change any setting, as in sampling.top_p=0.9 (repeatable)
    #[arg(long, global = true, value_name = "KEY=VALUE", help_heading = "Settings")]
    set: Vec<Override>,
}

impl Options {
    pub fn json(&self) -> bool {
        self.output != Format::Text
    }

    pub fn config(&self) -> Result<Config> {
        Ok(Config::load(self.sources())?)
    }

    pub fn sources(&self) -> Sources {
        fn given<T: Clone + Into<Value>>(value: &Option<T>) -> Option<Value> {
            value.clone().map(Into::into)
        }
        let list = |items: &Vec<String>| (!items.is_empty()).then(|| items.clone().into());
        let switch = |is_given: bool, on: bool| is_given.then_some(on.into());
        let flags = [
            ("--model", "model.name", given(&self.model)),
            ("--quant", "model.quant", given(&self.quant)),
            ("--device", "compute.device", given(&self.device)),
            ("--threads", "compute.threads", given(&self.threads)),
            ("--cpu-tensors", "compute.cpu_tensors", given(&self.cpu_tensors)),
            ("--context", "engine.context", given(&self.context)),
            ("--endpoint", "endpoint.url", given(&self.endpoint)),
            ("--system", "chat.system", given(&self.system)),
            ("--think", "chat.think", switch(self.think, true)),
            ("--no-think", "chat.think", switch(self.no_think, false)),
            ("--temperature", "sampling.temperature", given(&self.temperature)),
            ("--seed", "sampling.seed", given(&self.seed)),
            ("--max-tokens", "sampling.max_tokens", given(&self.max_tokens)),
            ("--stop", "sampling.stop", list(&self.stop)),
            ("--tool", "tools.offer", list(&self.tool)),
            ("--tools", "tools.enabled", switch(self.tools || !self.tool.is_empty(), true)),
            ("--no-tools", "tools.enabled", switch(self.no_tools, false)),
            ("--allow", "tools.allow", list(&self.allow)),
        ];
        let flags = flags
            .into_iter()
            .filter_map(|(flag, key, value)| Some(Override::flag(flag, key, value?)));
        Sources {
            file: self.config.clone(),
            profile: self.profile.clone(),
            overrides: self.set.iter().cloned().chain(flags).collect(),
        }
    }
}
