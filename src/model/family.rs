//! The model families, each as the little that its files do not say themselves.

use anyhow::Result;

use super::files::{Container, Names, unsupported};
use super::plan::Activation;

pub struct Family {
    /// `model_type` in config.json, and `general.architecture` in GGUF.
    names: Names<'static>,
    /// Whether its GGUFs have query and key rows in RoPE's pairs already. Otherwise, as in all
    /// safetensors, lane `i` of a head pairs with lane `i + head_dim / 2`.
    pub paired_in_gguf: bool,
    pub head_norms: bool,
    pub sinks: bool,
    pub activation: Activation,
    pub windows: Windows,
    /// Whether YaRN's ramp is rounded to whole lanes when the settings do not say.
    pub rounds_yarn: bool,
    /// Whether config.json can ask for routes whose weights do not sum to 1.
    pub may_skip_route_norm: bool,
    pub experts: Experts,
}

/// Which layers see only a sliding window, when the settings give its size but list no layers.
#[derive(Clone, Copy)]
pub enum Windows {
    Never,
    Always,
    EvenLayers,
    /// From `max_window_layers` on, if `use_sliding_window` is set.
    OnRequest,
}

/// How safetensors holds the experts. In GGUF, each of gate, up and down is always one stack.
#[derive(Clone, Copy)]
pub enum Experts {
    /// Three tensors for each expert.
    Apart,
    /// Two stacks; in the first, an expert's gate rows come before its up rows.
    Halves,
    /// Two stacks, with floats transposed; in the first, gate and up rows alternate.
    Interleaved,
}

const LLAMA: Family = Family {
    names: ["llama", "llama"],
    paired_in_gguf: true,
    head_norms: false,
    sinks: false,
    activation: Activation::Swiglu,
    windows: Windows::Never,
    rounds_yarn: true,
    may_skip_route_norm: false,
    experts: Experts::Apart,
};

const QWEN2: Family = Family {
    names: ["qwen2", "qwen2"],
    paired_in_gguf: false,
    windows: Windows::OnRequest,
    ..LLAMA
};

const QWEN3: Family = Family { names: ["qwen3", "qwen3"], head_norms: true, ..QWEN2 };

static FAMILIES: [Family; 8] = [
    // GGUF calls Mistral `llama`, so it is listed first to have its window found.
    Family { names: ["mistral", "llama"], windows: Windows::Always, ..LLAMA },
    LLAMA,
    Family { names: ["granite", "granite"], ..LLAMA },
    Family { names: ["granitemoe", "granitemoe"], experts: Experts::Halves, ..LLAMA },
    QWEN2,
    QWEN3,
    Family { names: ["qwen3_moe", "qwen3moe"], may_skip_route_norm: true, ..QWEN3 },
    Family {
        names: ["gpt_oss", "gpt-oss"],
        paired_in_gguf: false,
        sinks: true,
        activation: Activation::ClampedSwiglu { alpha: 1.702, limit: 7.0 },
        windows: Windows::EvenLayers,
        rounds_yarn: false,
        experts: Experts::Interleaved,
        ..LLAMA
    },
];

impl Family {
    pub fn named(name: &str, container: Container) -> Result<&'static Self> {
        let name_of = |family: &Self| family.names[container as usize];
        let family = FAMILIES.iter().find(|family| name_of(family) == name);
        family.ok_or_else(|| unsupported("architecture", name, FAMILIES.iter().map(name_of)))
    }
}
