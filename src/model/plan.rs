//! The forward pass as data: a flat list of fused steps that every back end carries out.
//!
//! Each row of a batch is one token, and has these buffers:
//!
//! | Buffer | Values | Written by |
//! |---|---|---|
//! | residual | `width` | [`Step::Embed`], [`Ending::Residual`] |
//! | heads | `(heads + 2 * kv_heads) * head_dim`: queries, keys, values | [`Ending::Rotate`], [`Ending::Heads`] |
//! | attention | `heads * head_dim` | [`Step::Attend`] |
//! | routes | `active_experts` of (expert, weight) | [`Ending::Route`] |
//! | hidden | `active_experts * hidden` | [`Ending::Gate`] |
//! | logits | `vocabulary` | [`Ending::Logits`] |
//!
//! Weights are reordered at load so that outputs which belong together are adjacent rows: the two
//! lanes that RoPE turns, and a gate with its input. An ending thus needs only the pair in hand.

use crate::quant::Matrix;

#[derive(Clone)]
pub struct Plan {
    pub shape: Shape,
    pub rope: Rope,
    /// Added to the mean square in every norm.
    pub norm_epsilon: f32,
    /// Begins with the one [`Step::Embed`] and ends with the one [`Ending::Logits`].
    pub steps: Vec<Step>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Shape {
    pub layers: usize,
    pub width: usize,
    pub heads: usize,
    pub kv_heads: usize,
    /// A multiple of 16.
    pub head_dim: usize,
    /// Width of one expert's hidden layer.
    pub hidden: usize,
    /// A dense layer is one expert, always active with weight 1.
    pub experts: usize,
    pub active_experts: usize,
    pub vocabulary: usize,
    /// The most positions that the model was trained for.
    pub context: usize,
}

/// Lanes `2i` and `2i + 1` of a head turn by `position * frequencies[i]`, and grow by `magnitude`.
#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Rope {
    pub frequencies: Vec<f32>,
    pub magnitude: f32,
}

#[derive(Clone)]
pub enum Step {
    /// The residual becomes `scale` times the token's row of `table`.
    Embed {
        table: Matrix,
        scale: f32,
    },
    Project(Project),
    /// Norms each query and key head with these `head_dim` weights, then does to the whole of the
    /// heads buffer what [`Ending::Rotate`] does.
    NormHeads {
        layer: usize,
        queries: Vec<f32>,
        keys: Vec<f32>,
    },
    Attend(Attend),
}

/// `ending(matrix * input + bias)`. A matrix of several experts is applied once for each route.
#[derive(Clone)]
pub struct Project {
    pub input: Input,
    pub matrix: Matrix,
    /// `experts * rows` values.
    pub bias: Option<Vec<f32>>,
    pub ending: Ending,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Input {
    /// The residual over its root mean square, times these `width` weights.
    Normed(Vec<f32>),
    Attention,
    Hidden,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ending {
    /// The outputs are the heads buffer from `first` on, in whole heads. Queries and keys are
    /// turned by RoPE; keys and values go to the layer's cache as f16. One step covers all three
    /// unless their formats differ.
    Rotate { layer: usize, first: usize },
    /// Stores the outputs in the heads buffer from `first` on, for [`Step::NormHeads`].
    Heads { first: usize },
    /// The routes become the `active_experts` highest outputs (ties go to the lowest index),
    /// weighted by a softmax over those chosen.
    Route,
    /// `hidden[i]` becomes `activation(output[2i], output[2i + 1])`.
    Gate(Activation),
    /// Adds `scale` times the outputs, summed over the routes by their weights, to the residual.
    Residual { scale: f32 },
    /// The logits become `scale` times the outputs. Runs only for rows whose output is wanted.
    Logits { scale: f32 },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Activation {
    /// `gate * sigmoid(gate) * up`.
    Swiglu,
    /// With `gate` at most `limit` and `up` within `±limit`: `gate * sigmoid(alpha * gate) * (up + 1)`.
    ClampedSwiglu { alpha: f32, limit: f32 },
}

/// Causal attention of each query head over its group's cached keys and values.
#[derive(Clone, Debug, PartialEq)]
pub struct Attend {
    pub layer: usize,
    /// Multiplies each score.
    pub scale: f32,
    /// How many positions a query sees, its own included.
    pub window: Option<usize>,
    /// For each head, the score of one more softmax column, which has no value.
    pub sinks: Option<Vec<f32>>,
}

impl Plan {
    /// The same model with other steps.
    pub fn with_steps(&self, steps: Vec<Step>) -> Self {
        Self { steps, rope: self.rope.clone(), ..*self }
    }
}

impl Shape {
    /// Values in all query heads of one row.
    pub const fn query_width(&self) -> usize {
        self.heads * self.head_dim
    }

    /// Values in all key heads of one row, and likewise in its value heads.
    pub const fn kv_width(&self) -> usize {
        self.kv_heads * self.head_dim
    }
}

impl Rope {
    /// `[cos, sin]` of each pair of lanes at `position`, times the magnitude.
    pub fn turns(&self, position: usize) -> impl Iterator<Item = [f32; 2]> {
        self.frequencies.iter().map(move |frequency| {
            let (sin, cos) = (position as f32 * frequency).sin_cos();
            [cos * self.magnitude, sin * self.magnitude]
        })
    }
}

impl Step {
    pub fn matrix(&self) -> Option<&Matrix> {
        match self {
            Self::Embed { table: matrix, .. } | Self::Project(Project { matrix, .. }) => {
                Some(matrix)
            }
            Self::NormHeads { .. } | Self::Attend(_) => None,
        }
    }

    /// Whether it ends a layer's attention or its feed-forward network, leaving only the residual.
    pub fn ends_block(&self) -> bool {
        matches!(self, Self::Project(Project { ending: Ending::Residual { .. }, .. }))
    }

    /// What the step does, in a word or two that is the same in every layer.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Embed { .. } => "embed",
            Self::NormHeads { .. } => "norm heads",
            Self::Attend(_) => "attend",
            Self::Project(project) => match (&project.input, project.ending) {
                (_, Ending::Rotate { .. } | Ending::Heads { .. }) => "qkv",
                (_, Ending::Route) => "route",
                (_, Ending::Gate(_)) => "gate and up",
                (Input::Attention, Ending::Residual { .. }) => "attention out",
                (_, Ending::Residual { .. }) => "down",
                (_, Ending::Logits { .. }) => "logits",
            },
        }
    }
}
