//! From a spec and its tensors to a plan: the one place that knows the order of a forward pass.

use anyhow::{Result, ensure};

use super::family::Experts;
use super::files::{Container, Names, Tensor, Tensors};
use super::plan::{Attend, Ending, Input, Plan, Project, Rope, Shape, Step};
use super::recipe::{Linear, Made, Order, Recipe, Scaling};
use super::role::Role;
use super::spec::Spec;
use super::stock::Stock;
use crate::quant::{Format, Quant};

/// A plan whose matrices are still to be made.
pub struct Blueprint {
    pub recipes: Vec<Recipe>,
    pub shape: Shape,
    rope: Rope,
    pub norm_epsilon: f32,
    pub steps: Vec<Draft>,
}

/// A step that names its matrix by its place among the recipes.
pub enum Draft {
    Ready(Step),
    Embed { recipe: usize, scale: f32 },
    Project { input: Input, recipe: usize, ending: Ending },
}

impl Blueprint {
    pub fn new(spec: &Spec, tensors: &Tensors, quant: Quant) -> Result<Self> {
        let Spec { shape, norm_epsilon, .. } = *spec;
        let blueprint =
            Self { recipes: vec![], shape, rope: spec.rope.clone(), norm_epsilon, steps: vec![] };
        Builder { spec, quant, stock: Stock::new(tensors, spec.container), blueprint }.build()
    }

    /// A plan of these steps.
    pub fn plan(&self, steps: Vec<Step>) -> Plan {
        let Self { shape, norm_epsilon, .. } = *self;
        Plan { shape, rope: self.rope.clone(), norm_epsilon, steps }
    }

    /// Completes a step, given what its recipe makes.
    pub fn step(&self, draft: &Draft, made: impl FnOnce(usize) -> Result<Made>) -> Result<Step> {
        Ok(match *draft {
            Draft::Ready(ref step) => step.clone(),
            Draft::Embed { recipe, scale } => Step::Embed { table: made(recipe)?.matrix, scale },
            Draft::Project { ref input, recipe, ending } => {
                let Made { matrix, scaling } = made(recipe)?;
                let (mut input, mut bias) = (input.clone(), self.recipes[recipe].bias());
                if let Some(Scaling { rows, columns }) = scaling {
                    let biases = bias.iter_mut().flatten();
                    biases.zip(rows.iter().cycle()).for_each(|(bias, factor)| *bias *= factor);
                    if let Input::Normed(weights) = &mut input {
                        weights
                            .iter_mut()
                            .zip(columns)
                            .for_each(|(weight, factor)| *weight /= factor);
                    }
                }
                Step::Project(Project { input, matrix, bias, ending })
            }
        })
    }
}

struct Builder<'a> {
    spec: &'a Spec,
    quant: Quant,
    stock: Stock<'a>,
    blueprint: Blueprint,
}

impl Builder<'_> {
    fn build(mut self) -> Result<Blueprint> {
        let Spec { shape, embedding_scale, logit_scale, tied, .. } = *self.spec;
        let table = ["model.embed_tokens", "token_embd"];
        let vocabulary = self.stock.find(table).and_then(|table| table.shape.first().copied());
        let size = [vocabulary.unwrap_or(0).max(1), shape.width];
        self.blueprint.shape.vocabulary = size[0];
        let table = self.stock.linear(table, &size)?;

        for layer in 0..shape.layers {
            self.stock.enter(Some(layer));
            self.attention(layer)?;
            self.feed_forward()?;
        }
        self.stock.enter(None);

        let input = Input::Normed(self.stock.vector(["model.norm", "output_norm"], shape.width)?);
        let (head, ending) = (["lm_head", "output"], Ending::Logits { scale: logit_scale });
        // The embedding is made last, since rounding it for the logits needs every layer's output.
        let recipe = if tied.unwrap_or(self.stock.find(head).is_none()) {
            self.project(input, table, Role::Logits, ending)?
        } else {
            self.plain(input, head, Role::Logits, size, ending)?;
            self.add(Role::Embedding, [1, size[0], size[1]], vec![table], in_order(size[0]))?
        };
        self.blueprint.steps.insert(0, Draft::Embed { recipe, scale: embedding_scale });

        // GGUF keeps Llama 3's RoPE scaling as a divisor for each frequency.
        let divisors = ["", "rope_freqs"];
        if self.stock.find(divisors).is_some() {
            let divisors = self.stock.vector(divisors, shape.head_dim / 2)?;
            let frequencies = self.blueprint.rope.frequencies.iter_mut();
            frequencies.zip(divisors).for_each(|(frequency, divisor)| *frequency /= divisor);
        }
        self.stock.ensure_used()?;
        Ok(self.blueprint)
    }

    fn attention(&mut self, layer: usize) -> Result<()> {
        let Spec { family, shape, container, .. } = *self.spec;
        let Shape { width, head_dim, .. } = shape;
        let paired = container == Container::Gguf && family.paired_in_gguf;
        let stored_row = move |row: usize| match (paired, row % head_dim) {
            (true, _) => row,
            (false, lane) => row - lane + lane / 2 + lane % 2 * head_dim / 2,
        };

        let input = Input::Normed(self.stock.vector(["input_layernorm", "attn_norm"], width)?);
        let starts = [0, shape.query_width(), shape.query_width() + shape.kv_width()];
        let mut parts = vec![
            self.stock.linear(["self_attn.q_proj", "attn_q"], &[shape.query_width(), width])?,
            self.stock.linear(["self_attn.k_proj", "attn_k"], &[shape.kv_width(), width])?,
            self.stock.linear(["self_attn.v_proj", "attn_v"], &[shape.kv_width(), width])?,
        ];
        // One step takes as many of the three as are stored alike.
        while let Some(format) = parts.first().map(|part| part.weight.encoding.format) {
            let done = starts.len() - parts.len();
            let alike =
                parts.iter().take_while(|part| part.weight.encoding.format == format).count();
            let sources: Vec<_> = parts.drain(..alike).collect();
            let rows = sources.iter().map(|source| source.weight.shape[0]).sum();
            let first = starts[done];
            let order = Box::new(move |_, row| {
                let part = starts.partition_point(|&start| start <= first + row) - 1;
                let row = first + row - starts[part];
                (part - done, if part < 2 { stored_row(row) } else { row })
            });
            let ending = match family.head_norms {
                true => Ending::Heads { first },
                false => Ending::Rotate { layer, first },
            };
            let recipe = self.add(Role::Attention, [1, rows, width], sources, order)?;
            self.blueprint.steps.push(Draft::Project { input: input.clone(), recipe, ending });
        }

        if family.head_norms {
            let mut norm = |names| {
                let stored = self.stock.vector(names, head_dim)?;
                anyhow::Ok((0..head_dim).map(|lane| stored[stored_row(lane)]).collect())
            };
            let queries = norm(["self_attn.q_norm", "attn_q_norm"])?;
            let keys = norm(["self_attn.k_norm", "attn_k_norm"])?;
            self.blueprint.steps.push(Draft::Ready(Step::NormHeads { layer, queries, keys }));
        }
        let sinks =
            family.sinks.then(|| self.stock.vector(["self_attn.sinks", "attn_sinks"], shape.heads));
        self.blueprint.steps.push(Draft::Ready(Step::Attend(Attend {
            layer,
            scale: self.spec.attention_scale,
            window: self.spec.windows[layer],
            sinks: sinks.transpose()?,
        })));
        let (names, size) = (["self_attn.o_proj", "attn_output"], [width, shape.query_width()]);
        let ending = Ending::Residual { scale: self.spec.residual_scale };
        self.plain(Input::Attention, names, Role::Attention, size, ending)
    }

    fn feed_forward(&mut self) -> Result<()> {
        let Spec { family, shape, residual_scale, .. } = *self.spec;
        let Shape { width, hidden, experts, .. } = shape;
        let norm = self
            .stock
            .either(["post_attention_layernorm", "ffn_norm"], ["", "post_attention_norm"]);
        let input = Input::Normed(self.stock.vector(norm, width)?);
        if experts > 1 {
            let router = match family.experts {
                Experts::Apart => "mlp.gate",
                Experts::Halves => "block_sparse_moe.router.layer",
                Experts::Interleaved => "mlp.router",
            };
            let names = [router, "ffn_gate_inp"];
            self.plain(input.clone(), names, Role::Router, [experts, width], Ending::Route)?;
        }

        let [(sources, order), (down_sources, down_order)] = self.expert_sources()?;
        let recipe = self.add(Role::GateAndUp, [experts, 2 * hidden, width], sources, order)?;
        let ending = Ending::Gate(family.activation);
        self.blueprint.steps.push(Draft::Project { input, recipe, ending });
        let recipe = self.add(Role::Down, [experts, width, hidden], down_sources, down_order)?;
        let ending = Ending::Residual { scale: residual_scale };
        self.blueprint.steps.push(Draft::Project { input: Input::Hidden, recipe, ending });
        Ok(())
    }

    /// Where the rows of gate and up are, to be taken in turn, and where those of down are.
    fn expert_sources(&mut self) -> Result<[(Vec<Linear>, Order); 2]> {
        let Shape { width, hidden, experts, .. } = self.spec.shape;
        let (fused, down) = ([experts, 2 * hidden, width], [experts, width, hidden]);
        let stacked = |stack, rows| (vec![stack], in_order(rows));
        Ok(match (self.spec.container, self.spec.family.experts) {
            (Container::Gguf, _) if experts > 1 => {
                let mut stack = |name| self.stock.linear(["", name], &[experts, hidden, width]);
                let sources = vec![stack("ffn_gate_exps")?, stack("ffn_up_exps")?];
                let order = Box::new(move |expert, row| (row % 2, expert * hidden + row / 2));
                [(sources, order), stacked(self.stock.linear(["", "ffn_down_exps"], &down)?, width)]
            }
            (_, Experts::Halves) if experts > 1 => {
                let sources =
                    vec![self.stock.linear(["block_sparse_moe.input_linear", ""], &fused)?];
                let order = move |expert, row| (0, (2 * expert + row % 2) * hidden + row / 2);
                let down = self.stock.linear(["block_sparse_moe.output_linear", ""], &down)?;
                [(sources, Box::new(order)), stacked(down, width)]
            }
            (_, Experts::Interleaved) if experts > 1 => {
                let fused = self.stock.stored(
                    ["mlp.experts.gate_up_proj", ""],
                    &fused,
                    Tensor::transposed,
                )?;
                let down =
                    self.stock.stored(["mlp.experts.down_proj", ""], &down, Tensor::transposed)?;
                [stacked(fused, 2 * hidden), stacked(down, width)]
            }
            _ => {
                let (mut sources, mut downs) = (vec![], vec![]);
                for expert in 0..experts {
                    let owner = if experts > 1 { &format!("mlp.experts.{expert}") } else { "mlp" };
                    let mut part = |part, size: [usize; 2]| {
                        self.stock.linear(
                            [&format!("{owner}.{part}_proj"), &format!("ffn_{part}")],
                            &size,
                        )
                    };
                    sources.extend([part("gate", [hidden, width])?, part("up", [hidden, width])?]);
                    downs.push(part("down", [width, hidden])?);
                }
                let order = Box::new(|expert, row| (2 * expert + row % 2, row / 2));
                [(sources, order), (downs, Box::new(|expert, row| (expert, row)))]
            }
        })
    }

    /// Adds a step whose matrix is one tensor as it stands.
    fn plain(
        &mut self,
        input: Input,
        names: Names,
        role: Role,
        size: [usize; 2],
        ending: Ending,
    ) -> Result<()> {
        let source = self.stock.linear(names, &size)?;
        self.project(input, source, role, ending).map(drop)
    }

    /// Likewise for a tensor in hand, and gives its recipe's place.
    fn project(
        &mut self,
        input: Input,
        source: Linear,
        role: Role,
        ending: Ending,
    ) -> Result<usize> {
        let [rows, columns] = [0, 1].map(|side| source.weight.shape[side]);
        let recipe = self.add(role, [1, rows, columns], vec![source], in_order(rows))?;
        self.blueprint.steps.push(Draft::Project { input, recipe, ending });
        Ok(recipe)
    }

    /// Adds a recipe, and gives its place.
    fn add(
        &mut self,
        role: Role,
        size: [usize; 3],
        sources: Vec<Linear>,
        order: Order,
    ) -> Result<usize> {
        let stored = Format::holding(sources.iter().map(|source| source.weight.encoding.format));
        let rounded =
            role.rounded(self.quant, size[2]).filter(|_| !matches!(stored, Format::Coded(_)));
        let format = rounded.unwrap_or(stored);
        let (columns, strip) = (size[2], format.strip_columns());
        ensure!(columns.is_multiple_of(strip), "its width of {columns} is no multiple of {strip}");
        let calibrated = self.quant == Quant::Q4 && rounded.is_some() && role != Role::Embedding;
        self.blueprint.recipes.push(Recipe { format, calibrated, size, sources, order });
        Ok(self.blueprint.recipes.len() - 1)
    }
}

/// One source, which has so many rows for each expert.
fn in_order(rows: usize) -> Order {
    Box::new(move |expert, row| (0, expert * rows + row))
}
