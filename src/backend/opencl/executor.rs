//! A built program with its weights, activations and cache on the device.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};

use super::batch::{Batch, Picks};
use super::devices::Device;
use super::launches::{Launch, Name};
use super::layout::{Layout, RESIDENT_ARENAS};
use super::pace::Pace;
use super::peaks;
use super::program::Program;
use super::queue::{Argument, Buffer, Launched, Queue};
use crate::backend::pick::NO_CHOICE;
use crate::backend::{Backend, PAGE_POSITIONS, Peaks, Pick, Span};

/// `GAVE_UP` in `kernels/relay.cl`.
const GAVE_UP: u32 = 1 << 31;

pub struct OpenCl {
    device: &'static Device,
    programs: Programs,
    queue: Queue,
    memory: Memory,
    /// How many steps run before the last: all the others, except in a trial.
    leading_steps: usize,
    pub(super) pace: Pace,
    reserved_pages: usize,
    /// The set of places that the last relaying launch cleared.
    clear_relay: u32,
    /// The last batch.
    batch: Batch,
    /// Whether the last batch ran as one launch, and has not yet been seen to finish whole.
    is_unchecked: bool,
    logits: Vec<f32>,
    pub(super) notices: Vec<String>,
}

/// They agree on where weights, vectors and the cache lie.
pub struct Programs {
    pub main: Program,
    pub one_row: Option<Program>,
}

struct Memory {
    arenas: Arc<[Buffer]>,
    vectors: Buffer,
    scratch: Buffer,
    cache: Buffer,
    logits: Buffer,
    tables: Buffer,
    pick_lists: Buffer,
    tokens: Buffer,
}

impl Programs {
    fn for_rows(&mut self, rows: usize) -> &mut Program {
        self.one_row.as_mut().filter(|_| rows == 1).unwrap_or(&mut self.main)
    }
}

impl Memory {
    fn new(queue: &Queue, programs: &Programs, arenas: Arc<[Buffer]>) -> Result<Self> {
        let layout = &programs.main.layout;
        let one_row = programs.one_row.as_ref().map_or(0, |program| program.layout.scratch_bytes());
        let mut vectors = queue.buffer(size_of_val(&*layout.vectors))?;
        queue.write(&mut vectors, 0, bytemuck::cast_slice(&layout.vectors))?;
        Ok(Self {
            arenas,
            vectors,
            scratch: queue.buffer(layout.scratch_bytes().max(one_row))?,
            cache: queue.buffer(0)?,
            logits: queue.buffer(0)?,
            tables: queue.buffer(0)?,
            pick_lists: queue.buffer(0)?,
            tokens: queue.buffer(4 * (layout.tuning.batch_rows + 1))?,
        })
    }

    /// `MEMORY_PARAMETERS` in `kernels/memory.cl`, then `more`.
    fn arguments<'a>(
        &'a self,
        batch: &'a Batch,
        more: &[&'a dyn Argument],
    ) -> Vec<&'a dyn Argument> {
        [
            &[
                batch as _,
                &self.tables as _,
                &self.vectors as _,
                &self.scratch as _,
                &self.cache as _,
                &self.logits as _,
            ],
            more,
        ]
        .concat()
    }
}

impl OpenCl {
    /// `arenas` hold the weights as the programs' layouts have them.
    pub(super) fn new(
        device: &'static Device,
        programs: Programs,
        arenas: Arc<[Buffer]>,
    ) -> Result<Self> {
        let queue = Queue::new(device.context()?, false)?;
        let mut this = Self {
            device,
            memory: Memory::new(&queue, &programs, arenas)?,
            queue,
            leading_steps: programs.main.layout.steps.len() - 1,
            programs,
            pace: Pace::default(),
            reserved_pages: 0,
            clear_relay: 0,
            batch: Batch::default(),
            is_unchecked: false,
            logits: Vec::new(),
            notices: Vec::new(),
        };
        if this.programs.main.has(Name::Resident) {
            // With no rows the launch only has its groups meet, which shows that they run together.
            this.launch_resident()?;
            this.check_resident()?;
        }
        Ok(this)
    }

    pub(super) fn layout(&self) -> &Layout {
        &self.programs.main.layout
    }

    pub(super) fn programs(&self) -> impl Iterator<Item = &Program> {
        [&self.programs.main].into_iter().chain(&self.programs.one_row)
    }

    /// The layout of the program that runs the last batch.
    fn running(&mut self) -> &Layout {
        &self.programs.for_rows(self.batch.rows as usize).layout
    }

    /// Has `work` see only the plan's first `count` steps and its last.
    pub(super) fn with_leading_steps<T>(
        &mut self,
        count: usize,
        work: impl FnOnce(&mut Self) -> T,
    ) -> T {
        let all = std::mem::replace(&mut self.leading_steps, count);
        let result = work(self);
        self.leading_steps = all;
        result
    }

    /// Makes `spans` the batch that launches work on.
    pub(crate) fn send(&mut self, spans: &[Span]) -> Result<()> {
        self.check_resident()?;
        let rows = spans.iter().map(|span| span.tokens.len()).sum();
        let layout = &self.programs.for_rows(rows).layout;
        spans.iter().try_for_each(|span| span.check(layout.shape.vocabulary))?;
        ensure!(rows <= layout.tuning.batch_rows, "a batch of {rows} rows is too large");
        let (batch, tables) = Batch::encode(spans, layout, self.leading_steps);
        self.batch = batch;
        let logits = batch.outputs as usize * layout.logits_stride() * 4;
        self.queue.grow(&mut self.memory.logits, logits)?;
        self.queue.send(&mut self.memory.tables, tables)
    }

    fn runs_resident(&mut self) -> bool {
        let rows = self.batch.rows as usize;
        self.running().runs_resident(rows)
    }

    fn launch_resident(&mut self) -> Result<()> {
        let arenas = &self.memory.arenas;
        let arenas: [&dyn Argument; RESIDENT_ARENAS] =
            std::array::from_fn(|index| &arenas[index % arenas.len()] as _);
        let program = self.programs.for_rows(self.batch.rows as usize);
        let (groups, warps) =
            (program.layout.compute_units, program.layout.tuning.resident_warps());
        self.batch.relay = self.clear_relay;
        self.clear_relay ^= u32::from(program.layout.tuning.relays && self.batch.rows > 0);
        let launch = Launch { name: Name::Resident, groups, warps, piece: 0 };
        program.launch(&self.queue, &launch, &self.memory.arguments(&self.batch, &arenas))?;
        self.is_unchecked = true;
        Ok(())
    }

    /// Launches every step on its own, and shows each launch to `launched` with its step's number.
    fn launch_separately(&mut self, mut launched: impl FnMut(usize, Launched)) -> Result<()> {
        let mut steps = (0..self.leading_steps).chain([self.layout().steps.len() - 1]);
        steps
            .try_for_each(|number| self.launch_step(number, &mut |launch| launched(number, launch)))
    }

    pub(crate) fn launch_step(
        &mut self,
        number: usize,
        launched: &mut dyn FnMut(Launched),
    ) -> Result<()> {
        let rows = self.batch.rows as usize;
        let program = self.programs.for_rows(rows);
        for launch in program.layout.launches(&program.layout.steps[number], &self.batch) {
            let step = program.layout.steps[number][launch.piece];
            let arena = &self.memory.arenas[step.arena as usize];
            let arguments = self.memory.arguments(&self.batch, &[&step, arena]);
            launched(program.launch(&self.queue, &launch, &arguments)?);
        }
        // Each step of a prompt is a submission of its own, as `pace.rs` explains.
        if program.layout.is_few(rows) { Ok(()) } else { self.queue.flush() }
    }

    /// Brings the batch's residual into `values`, lets `change` work on it, and takes it back.
    pub(crate) fn lend_residual(
        &mut self,
        values: &mut Vec<f32>,
        change: &mut dyn FnMut(&mut [f32]) -> Result<()>,
    ) -> Result<()> {
        let at = self.layout().scratch_offset("RESIDUAL");
        values.resize(self.batch.rows as usize * self.layout().shape.width, 0.0);
        self.queue.read(&self.memory.scratch, at, values)?;
        change(values)?;
        self.queue.write(&mut self.memory.scratch, at, bytemuck::cast_slice(values))
    }

    pub(crate) fn wait(&mut self) -> Result<()> {
        self.queue.finish()
    }

    fn check_resident(&mut self) -> Result<()> {
        if self.is_unchecked {
            let mut counter = [0];
            self.queue.read(&self.memory.tables, 0, &mut counter)?;
            self.recover(counter[0])?;
        }
        Ok(())
    }

    /// If the last launch's `counter` shows that it gave up, runs its batch again and says so.
    /// That is sound because a batch writes over the same places in the cache.
    fn recover(&mut self, counter: u32) -> Result<bool> {
        let gave_up = std::mem::take(&mut self.is_unchecked) && counter & GAVE_UP != 0;
        if gave_up {
            self.programs.one_row = None;
            self.programs.main.layout.tuning.resident = false;
            self.notices.push("The GPU did not run all of one launch together, so each step is now launched on its own, which is slower.".into());
            if self.batch.rows > 0 {
                self.launch_separately(|_, _| {})?;
            }
        }
        Ok(gave_up)
    }

    fn time_resident(&mut self) -> Result<Vec<Duration>> {
        self.batch.timed = 1;
        self.launch_resident()?;
        let mut times = vec![0u32; self.layout().steps.len() + 1];
        let at = self.running().scratch_offset("TIMES");
        self.queue.read(&self.memory.scratch, at, &mut times)?;
        Ok(times
            .array_windows()
            .map(|[start, end]| Duration::from_nanos(end.wrapping_sub(*start).into()))
            .collect())
    }

    fn time_separately(&mut self) -> Result<Vec<Duration>> {
        self.queue.finish()?;
        let plain = std::mem::replace(&mut self.queue, Queue::new(self.device.context()?, true)?);
        let mut all = Vec::new();
        let result = self
            .launch_separately(|step, launched| all.push((step, launched)))
            .and_then(|()| self.queue.finish());
        self.queue = plain;
        result?;
        let mut times = vec![Duration::ZERO; self.layout().steps.len()];
        for (step, launched) in all {
            times[step] += launched.time()?;
        }
        Ok(times)
    }
}

impl Backend for OpenCl {
    fn device(&self) -> String {
        format!("{} (OpenCL, {} path)", self.device.name, self.layout().tuning.path)
    }

    fn batch_rows(&self) -> usize {
        let tuning = &self.layout().tuning;
        let rows = self.pace.rows(self.reserved_pages * PAGE_POSITIONS);
        rows.max(tuning.few_limit).min(tuning.batch_rows)
    }

    fn reserve_pages(&mut self, count: usize) -> Result<()> {
        self.check_resident()?;
        self.reserved_pages = self.reserved_pages.max(count);
        let bytes = count * self.layout().page_bytes();
        self.queue.grow(&mut self.memory.cache, bytes)
    }

    fn copy_page(&mut self, from: u32, to: u32) -> Result<()> {
        self.check_resident()?;
        let (cache, bytes) = (&self.memory.cache, self.layout().page_bytes());
        self.queue.copy((cache, from as usize * bytes), (cache, to as usize * bytes), bytes)
    }

    fn forward(&mut self, spans: &[Span]) -> Result<()> {
        self.send(spans)?;
        if self.runs_resident() {
            self.launch_resident()
        } else {
            self.launch_separately(|_, _| {})
        }?;
        self.queue.flush()
    }

    fn logits(&mut self) -> Result<&[f32]> {
        self.check_resident()?;
        let (outputs, stride, vocabulary) = (
            self.batch.outputs as usize,
            self.layout().logits_stride(),
            self.layout().shape.vocabulary,
        );
        self.logits.resize(outputs * stride, 0.0);
        match outputs {
            0 => self.wait()?,
            _ => self.queue.read(&self.memory.logits, 0, &mut self.logits)?,
        }
        for output in 1..outputs {
            self.logits
                .copy_within(output * stride..output * stride + vocabulary, output * vocabulary);
        }
        Ok(&self.logits[..outputs * vocabulary])
    }

    fn pick(&mut self, picks: &[Pick]) -> Result<Vec<u32>> {
        let (launches, lists) = Picks::encode(picks, self.layout());
        if let Some(lists) = lists {
            self.queue.send(&mut self.memory.pick_lists, lists)?;
        }
        let warps = self.layout().tuning.warps_picking();
        let mut tokens = vec![0; picks.len() + 1];
        loop {
            let Memory { logits, pick_lists, tables, tokens: chosen, .. } = &self.memory;
            for some in &launches {
                let launch = Launch { name: Name::Pick, groups: some.count(), warps, piece: 0 };
                self.programs.main.launch(
                    &self.queue,
                    &launch,
                    &[logits, some, pick_lists, tables, chosen],
                )?;
            }
            self.queue.read(chosen, 0, &mut tokens)?;
            if !self.recover(tokens[picks.len()])? {
                break;
            }
        }
        tokens.pop();
        ensure!(!tokens.contains(&u32::MAX), NO_CHOICE);
        Ok(tokens)
    }

    fn time_steps(&mut self, spans: &[Span]) -> Result<Vec<Duration>> {
        self.send(spans)?;
        if self.runs_resident() { self.time_resident() } else { self.time_separately() }
    }

    fn measure_peaks(&mut self) -> Result<Option<Peaks>> {
        peaks::measure(self.device, self.layout().clone()).map(Some)
    }

    fn take_notices(&mut self) -> Vec<String> {
        std::mem::take(&mut self.notices)
    }
}
