//! Deciding which parts of a plan stay on the CPU when a GPU cannot hold, or is not to hold, it all.
//!
//! The unit is a *block*: a layer's attention, or its feed-forward network. Only the residual
//! passes from one block to the next. The embedding and the logits always go to the GPU.

use std::ops::Range;

use anyhow::{Result, ensure};
use regex::Regex;

use crate::model::plan::{Ending, Plan, Project, Shape, Step};

/// The length of conversation whose cache must fit beside the weights.
pub const BUDGETED_POSITIONS: usize = 8192;

/// What a GPU has for weights and cache, in bytes.
#[derive(Clone, Copy, Debug)]
pub struct Room {
    pub memory: usize,
    pub largest_buffer: usize,
    pub most_active_experts: usize,
}

/// A plan as two. Each numbers its own layers from 0, and so caches only those.
pub struct Split {
    pub gpu: Plan,
    pub cpu: Plan,
    /// In order: after so many of the GPU's steps, these of the CPU's run.
    pub handovers: Vec<(usize, Range<usize>)>,
    /// Whether room, and not only the pattern, kept blocks off the GPU.
    pub is_short_of_room: bool,
}

struct Block<'a> {
    steps: &'a [Step],
    layer: usize,
    on_cpu: bool,
}

/// `None` if the GPU takes the whole plan. A block stays on the CPU if `pattern` matches the GGUF
/// name of any of its matrices.
pub fn split(plan: &Plan, room: Room, pattern: Option<&Regex>) -> Result<Option<Split>> {
    let [embed, middle @ .., logits] = &plan.steps[..] else { return Ok(None) };
    let blocks = middle.split_inclusive(Step::ends_block).enumerate();
    let mut blocks: Vec<_> =
        blocks.map(|(index, steps)| Block { steps, layer: index / 2, on_cpu: false }).collect();
    if let Some(pattern) = pattern {
        for block in &mut blocks {
            block.on_cpu = block.names().iter().any(|name| pattern.is_match(name));
        }
        ensure!(
            blocks.iter().any(|block| block.on_cpu),
            "no tensor's name matches {:?}; they are like blk.0.ffn_up.weight",
            pattern.as_str()
        );
    }
    let asked = blocks.iter().filter(|block| block.on_cpu).count();
    blocks.iter_mut().for_each(|block| block.on_cpu |= !block.can_run(&plan.shape, room));

    let is_tied = embed.matrix().zip(logits.matrix()).is_some_and(|(a, b)| a.is_same(b));
    let fixed = weight_bytes(embed) + if is_tied { 0 } else { weight_bytes(logits) };
    let layer_cache = plan.shape.context.min(BUDGETED_POSITIONS) * plan.shape.kv_width() * 4;
    loop {
        let on_gpu = || blocks.iter().filter(|block| !block.on_cpu);
        let cache = on_gpu().filter(|block| block.attends()).count() * layer_cache;
        let weights: usize = on_gpu().flat_map(|block| block.steps).map(weight_bytes).sum();
        let is_cache_too_large = cache > room.largest_buffer;
        if fixed + weights + cache <= room.memory && !is_cache_too_large {
            break;
        }
        // Experts go first, since a token reads few of them; then whole layers, from the last.
        let helpful = blocks
            .iter_mut()
            .filter(|block| !block.on_cpu && (block.attends() || !is_cache_too_large));
        let Some(block) = helpful.max_by_key(|block| block.has_experts()) else { break };
        block.on_cpu = true;
    }

    let moved = blocks.iter().filter(|block| block.on_cpu).count();
    ensure!(
        moved < blocks.len() || moved == asked,
        "it has no room for even one layer of this model"
    );
    Ok((moved > 0).then(|| Split::of(plan, &blocks, moved > asked)))
}

fn weight_bytes(step: &Step) -> usize {
    step.matrix().map_or(0, |matrix| matrix.bytes().len())
}

impl Block<'_> {
    fn attends(&self) -> bool {
        self.steps.iter().any(|step| matches!(step, Step::Attend(_)))
    }

    fn has_experts(&self) -> bool {
        self.steps.iter().filter_map(Step::matrix).any(|matrix| matrix.experts > 1)
    }

    fn can_run(&self, shape: &Shape, room: Room) -> bool {
        !self.has_experts() || shape.active_experts <= room.most_active_experts
    }

    fn names(&self) -> Vec<String> {
        let names: &[_] = match (self.attends(), self.has_experts()) {
            (true, _) => &["attn_q", "attn_k", "attn_v", "attn_output"],
            (false, true) => &["ffn_gate_inp", "ffn_gate_exps", "ffn_up_exps", "ffn_down_exps"],
            (false, false) => &["ffn_gate", "ffn_up", "ffn_down"],
        };
        names.iter().map(|name| format!("blk.{}.{name}.weight", self.layer)).collect()
    }

    /// Adds its steps to `plan`, with a layer of that plan's cache if it attends.
    fn append_to(&self, plan: &mut Plan) {
        for mut step in self.steps.iter().cloned() {
            match &mut step {
                Step::Project(Project { ending: Ending::Rotate { layer, .. }, .. })
                | Step::NormHeads { layer, .. } => *layer = plan.shape.layers,
                Step::Attend(attend) => attend.layer = plan.shape.layers,
                Step::Project(_) | Step::Embed { .. } => {}
            }
            plan.steps.push(step);
        }
        plan.shape.layers += usize::from(self.attends());
    }
}

impl Split {
    fn of(plan: &Plan, blocks: &[Block], is_short_of_room: bool) -> Self {
        let mut cpu = plan.with_steps(Vec::new());
        cpu.shape.layers = 0;
        let mut gpu = cpu.with_steps(plan.steps[..1].to_vec());
        let mut handovers = Vec::new();
        for run in blocks.chunk_by(|a, b| a.on_cpu == b.on_cpu) {
            let first = cpu.steps.len();
            run.iter()
                .for_each(|block| block.append_to(if block.on_cpu { &mut cpu } else { &mut gpu }));
            handovers.extend(run[0].on_cpu.then_some((gpu.steps.len(), first..cpu.steps.len())));
        }
        gpu.steps.extend(plan.steps.last().cloned());
        Self { gpu, cpu, handovers, is_short_of_room }
    }

    /// The CPU's share of the layers' weights, in percent.
    pub fn cpu_percent(&self) -> usize {
        let bytes = |steps: &[Step]| steps.iter().map(weight_bytes).sum::<usize>();
        let (cpu, gpu) =
            (bytes(&self.cpu.steps), bytes(&self.gpu.steps[1..self.gpu.steps.len() - 1]));
        (100 * cpu).div_ceil(cpu + gpu)
    }
}
