//! The plan on the processor's own cores. `docs/cpu.md` explains the design.
//!
//! A row's logits depend on neither the rest of its batch nor the number of threads.

mod attend;
mod buffer;
mod cache;
mod ending;
mod input;
mod multiply;
mod order;
mod pairing;
mod peaks;
mod pool;
mod probe;
mod project;
mod quantised;
mod rotate;
mod routes;
mod simd;
mod softmax;
mod tile;
mod unpack;

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use self::buffer::{Divided, Rows};
use self::cache::{Cache, Slot};
use self::input::Inputs;
use self::pool::Pool;
pub use self::probe::probe;
use self::routes::Routes;
pub use self::simd::InstructionSet;
use self::simd::dispatch;
use super::{Backend, PAGE_POSITIONS, PageBytes, Peaks, Span};
use crate::model::plan::{Plan, Step};
use crate::quant::Matrix;

/// More than any machine has cores, so surely a slip.
const MAX_THREADS: usize = 1024;
/// Multiplications that a batch gives each lane of each thread: about a third of a second, which
/// is how long a cancelled prefill goes on.
const BATCH_WORK: f64 = 6e9;

pub struct Cpu {
    plan: Arc<Plan>,
    set: InstructionSet,
    pool: Pool,
    cache: Cache,
    rows: Vec<Row>,
    buffers: Buffers,
    inputs: Inputs,
    /// For matrices of one expert.
    direct: Routes,
    /// What the last router chose.
    routed: Routes,
}

/// One token of the batch.
struct Row {
    span: usize,
    position: usize,
    slot: Slot,
    needs_logits: bool,
}

/// The plan's buffers, and this back end's own.
#[derive(Default)]
struct Buffers {
    residual: Rows,
    heads: Rows,
    attention: Rows,
    /// A row for each route.
    hidden: Rows,
    logits: Rows,
    /// The router's outputs.
    scores: Rows,
    /// RoPE at each row's position.
    turns: Rows,
    /// Attention over parts of the context.
    partials: Rows,
}

/// What [`Backend::device`] would say with this many threads.
pub fn describe(threads: usize) -> Result<String> {
    Ok(description(InstructionSet::chosen()?, thread_count(threads)?))
}

fn description(set: InstructionSet, threads: usize) -> String {
    format!("CPU ({set}, {threads} thread{})", if threads == 1 { "" } else { "s" })
}

fn thread_count(threads: usize) -> Result<usize> {
    ensure!(threads <= MAX_THREADS, "{threads} threads are too many; the limit is {MAX_THREADS}");
    let cores = || std::thread::available_parallelism().map_or(1, usize::from);
    Ok(if threads == 0 { cores() } else { threads })
}

impl Cpu {
    /// With 0 `threads`, there is one for each core.
    pub fn new(plan: Arc<Plan>, threads: usize) -> Result<Self> {
        Self::with_instructions(plan, threads, InstructionSet::chosen()?)
    }

    pub fn with_instructions(plan: Arc<Plan>, threads: usize, set: InstructionSet) -> Result<Self> {
        for Matrix { format, .. } in plan.steps.iter().filter_map(Step::matrix) {
            let known = dispatch!(set, |simd| tile::routine(simd, *format).is_some());
            ensure!(known, "the CPU back end has no routine for {format:?}");
        }
        Ok(Self {
            set,
            pool: Pool::new(thread_count(threads)?)?,
            cache: Cache::new(plan.shape),
            rows: Vec::new(),
            buffers: Buffers::default(),
            inputs: Inputs::default(),
            direct: Routes::default(),
            routed: Routes::default(),
            plan,
        })
    }

    /// Runs the plan, and calls `stepped` after each step.
    fn run(&mut self, spans: &[Span], stepped: &mut dyn FnMut(&Self)) -> Result<()> {
        self.begin(spans)?;
        let plan = Arc::clone(&self.plan);
        // Once the last layer's keys and values are cached, only logits are left to work for.
        let last_attention = plan.steps.iter().rposition(|step| matches!(step, Step::Attend(_)));
        for index in 0..plan.steps.len() {
            if index == last_attention.unwrap_or(plan.steps.len() - 1) {
                self.keep_rows_that_need_logits();
            }
            self.step(&plan.steps[index..], spans);
            stepped(self);
        }
        Ok(())
    }

    /// Runs some whole blocks of the plan on a `residual` that another back end lends, row after row.
    pub(super) fn run_blocks(
        &mut self,
        spans: &[Span],
        steps: Range<usize>,
        residual: &mut [f32],
        stepped: &mut dyn FnMut(),
    ) -> Result<()> {
        self.begin(spans)?;
        let plan = Arc::clone(&self.plan);
        for (row, values) in residual.chunks(plan.shape.width).enumerate() {
            self.buffers.residual.row_mut(row).copy_from_slice(values);
        }
        for index in steps.clone() {
            self.step(&plan.steps[index..steps.end], spans);
            stepped();
        }
        for (row, values) in residual.chunks_mut(plan.shape.width).enumerate() {
            values.copy_from_slice(self.buffers.residual.row(row));
        }
        Ok(())
    }

    /// Runs the first of `steps`.
    fn step(&mut self, steps: &[Step], spans: &[Span]) {
        let next = steps[1..].iter().find_map(|step| match step {
            Step::Project(project) => Some(project),
            _ => None,
        });
        match &steps[0] {
            _ if self.rows.is_empty() => {}
            Step::Embed { table, scale } => self.embed(table, *scale, spans),
            Step::Project(project) => self.project(project, next),
            Step::NormHeads { layer, queries, keys } => self.norm_heads(*layer, queries, keys),
            Step::Attend(attend) => self.attend(attend, spans),
        }
    }

    /// Checks the spans, and lays out their rows.
    fn begin(&mut self, spans: &[Span]) -> Result<()> {
        let shape = self.plan.shape;
        self.rows.clear();
        for (index, span) in spans.iter().enumerate() {
            let end = span.start + span.tokens.len();
            span.check(shape.vocabulary)?;
            let reserved = |&page: &u32| (page as usize) < self.cache.pages();
            ensure!(span.pages.iter().all(reserved), "a span has a page that is not reserved");
            self.rows.extend((span.start..end).map(|position| Row {
                span: index,
                position,
                slot: Slot {
                    page: span.pages[position / PAGE_POSITIONS],
                    offset: position % PAGE_POSITIONS,
                },
                needs_logits: position >= end - span.outputs,
            }));
        }

        let (buffers, rows) = (&mut self.buffers, self.rows.len());
        buffers.residual.spaced(rows, shape.width);
        buffers.heads.spaced(rows, shape.query_width() + 2 * shape.kv_width());
        buffers.logits.packed(0, shape.vocabulary);
        buffers.turns.spaced(rows, 2 * shape.head_dim);
        for (index, row) in self.rows.iter().enumerate() {
            rotate::write_turns(&self.plan.rope, row.position, buffers.turns.row_mut(index));
        }
        self.direct.direct(rows);
        Ok(())
    }

    fn embed(&mut self, table: &Matrix, scale: f32, spans: &[Span]) {
        let tokens: Vec<_> = spans.iter().flat_map(|span| span.tokens).collect();
        let stride = self.buffers.residual.stride();
        let residuals = Divided::new(self.buffers.residual.values_mut());
        self.pool.run(tokens.len(), &|rows| {
            for row in rows {
                // SAFETY: a row is one unit.
                let residual =
                    unsafe { residuals.part(row * stride..row * stride + table.columns) };
                table.decode_row(0, *tokens[row] as usize, residual);
                residual.iter_mut().for_each(|value| *value *= scale);
            }
        });
    }

    fn keep_rows_that_need_logits(&mut self) {
        let kept: Vec<_> =
            (0..self.rows.len()).filter(|&row| self.rows[row].needs_logits).collect();
        self.buffers.residual.keep(&kept);
        self.buffers.heads.keep(&kept);
        self.rows.retain(|row| row.needs_logits);
        self.direct.direct(kept.len());
    }
}

impl Backend for Cpu {
    fn device(&self) -> String {
        description(self.set, self.pool.threads())
    }

    fn batch_rows(&self) -> usize {
        let shape = &self.plan.shape;
        let attention = 2 * (shape.query_width() + shape.kv_width());
        let weights =
            shape.layers * shape.width * (attention + 3 * shape.active_experts * shape.hidden);
        let rows = BATCH_WORK * (self.set.lanes() * self.pool.threads()) as f64 / weights as f64;
        (rows.clamp(32.0, 512.0) as usize).next_power_of_two()
    }

    fn reserve_pages(&mut self, count: usize) -> Result<()> {
        self.cache.reserve(count)
    }

    fn copy_page(&mut self, from: u32, to: u32) -> Result<()> {
        self.cache.copy_page(from, to)
    }

    fn page_bytes(&mut self) -> Option<&mut dyn PageBytes> {
        Some(&mut self.cache)
    }

    fn forward(&mut self, spans: &[Span]) -> Result<()> {
        self.run(spans, &mut |_| ())
    }

    fn logits(&mut self) -> Result<&[f32]> {
        Ok(self.buffers.logits.values())
    }

    fn time_steps(&mut self, spans: &[Span]) -> Result<Vec<Duration>> {
        let (mut times, mut last) = (Vec::new(), Instant::now());
        self.run(spans, &mut |_| {
            let now = Instant::now();
            times.push(now - std::mem::replace(&mut last, now));
        })?;
        Ok(times)
    }

    fn measure_peaks(&mut self) -> Result<Option<Peaks>> {
        peaks::measure(&mut self.pool, self.set).map(Some)
    }
}
