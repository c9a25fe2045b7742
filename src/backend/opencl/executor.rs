//! A built program with its weights, activations and cache on the device.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use opencl3::kernel::Kernel;
use opencl3::program::Program;

use super::LANES;
use super::batch::{Batch, Picks};
use super::devices::Device;
use super::launches::{Launch, Name};
use super::layout::{Layout, RESIDENT_ARENAS};
use super::queue::{Argument, Buffer, Launched, Queue};
use super::source::pick_warps;
use crate::backend::pick::NO_CHOICE;
use crate::backend::{Backend, Pick, Span};

/// `GAVE_UP` in `kernels/grid.cl`.
const GAVE_UP: u32 = 1 << 31;

pub struct OpenCl {
    device: &'static Device,
    layout: Layout,
    kernels: Kernels,
    queue: Queue,
    memory: Memory,
    /// How many steps run before the last: all the others, except in a trial.
    pub(super) leading_steps: usize,
    /// The last batch.
    batch: Batch,
    /// Whether the last batch ran as one launch, and has not yet been seen to finish whole.
    is_unchecked: bool,
    logits: Vec<f32>,
    pub(super) notices: Vec<String>,
}

struct Kernels {
    made: HashMap<Name, Kernel>,
    program: Program,
}

struct Memory {
    arenas: Vec<Buffer>,
    vectors: Buffer,
    scratch: Buffer,
    cache: Buffer,
    logits: Buffer,
    tables: Buffer,
    pick_lists: Buffer,
    tokens: Buffer,
}

impl Kernels {
    fn launch(
        &mut self,
        queue: &Queue,
        launch: &Launch,
        arguments: &[&dyn Argument],
    ) -> Result<Launched> {
        let kernel = match self.made.entry(launch.name) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                entry.insert(Kernel::create(&self.program, &launch.name.to_string())?)
            }
        };
        queue
            .launch(kernel, launch.groups, launch.warps * LANES, arguments)
            .with_context(|| format!("cannot launch {}", launch.name))
    }
}

impl Memory {
    fn upload(queue: &Queue, layout: &Layout) -> Result<Self> {
        let arenas = layout.arenas.iter().map(|arena| {
            let mut buffer = queue.buffer(arena.bytes)?;
            for (at, matrix) in &arena.matrices {
                queue.write(&mut buffer, *at, matrix.bytes())?;
            }
            Ok(buffer)
        });
        let mut vectors = queue.buffer(size_of_val(&*layout.vectors))?;
        queue.write(&mut vectors, 0, bytemuck::cast_slice(&layout.vectors))?;
        Ok(Self {
            arenas: arenas.collect::<Result<_>>()?,
            vectors,
            scratch: queue.buffer(layout.scratch_bytes())?,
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
    pub(super) fn new(device: &'static Device, layout: Layout, program: Program) -> Result<Self> {
        let queue = Queue::new(device.context()?, false)?;
        let mut this = Self {
            device,
            kernels: Kernels { made: HashMap::new(), program },
            memory: Memory::upload(&queue, &layout)?,
            queue,
            leading_steps: layout.steps.len() - 1,
            batch: Batch::default(),
            is_unchecked: false,
            layout,
            logits: Vec::new(),
            notices: Vec::new(),
        };
        if this.layout.tuning.resident {
            // With no rows the launch only has its groups meet, which shows that they run together.
            this.launch_resident()?;
            this.check_resident()?;
        }
        Ok(this)
    }

    pub(super) fn layout(&self) -> &Layout {
        &self.layout
    }

    pub(super) fn program(&self) -> &Program {
        &self.kernels.program
    }

    /// Makes `spans` the batch that launches work on.
    pub(crate) fn send(&mut self, spans: &[Span]) -> Result<()> {
        self.check_resident()?;
        spans.iter().try_for_each(|span| span.check(self.layout.shape.vocabulary))?;
        let (batch, tables) = Batch::encode(spans, &self.layout, self.leading_steps);
        ensure!(
            batch.rows as usize <= self.batch_rows(),
            "a batch of {} rows is too large",
            batch.rows
        );
        self.batch = batch;
        self.queue.grow(
            &mut self.memory.logits,
            batch.outputs as usize * self.layout.logits_stride() * 4,
        )?;
        self.queue.send(&mut self.memory.tables, tables)
    }

    fn runs_resident(&self) -> bool {
        self.layout.tuning.resident && self.layout.is_few(self.batch.rows as usize)
    }

    fn launch_resident(&mut self) -> Result<()> {
        let arenas = &self.memory.arenas;
        let arenas: [&dyn Argument; RESIDENT_ARENAS] =
            std::array::from_fn(|index| &arenas[index % arenas.len()] as _);
        let launch = Launch {
            name: Name::Resident,
            groups: self.layout.compute_units,
            warps: self.layout.tuning.resident_warps(),
        };
        self.kernels.launch(&self.queue, &launch, &self.memory.arguments(&self.batch, &arenas))?;
        self.is_unchecked = true;
        Ok(())
    }

    /// Launches every step on its own, and shows each launch to `launched` with its step's number.
    fn launch_separately(&mut self, mut launched: impl FnMut(usize, Launched)) -> Result<()> {
        let mut steps = (0..self.leading_steps).chain([self.layout.steps.len() - 1]);
        steps
            .try_for_each(|number| self.launch_step(number, &mut |launch| launched(number, launch)))
    }

    pub(crate) fn launch_step(
        &mut self,
        number: usize,
        launched: &mut dyn FnMut(Launched),
    ) -> Result<()> {
        let step = &self.layout.steps[number];
        let arguments =
            self.memory.arguments(&self.batch, &[step, &self.memory.arenas[step.arena as usize]]);
        for launch in self.layout.launches(step.kind as usize, &self.batch) {
            launched(self.kernels.launch(&self.queue, &launch, &arguments)?);
        }
        Ok(())
    }

    /// Brings the batch's residual into `values`, lets `change` work on it, and takes it back.
    pub(crate) fn lend_residual(
        &mut self,
        values: &mut Vec<f32>,
        change: &mut dyn FnMut(&mut [f32]) -> Result<()>,
    ) -> Result<()> {
        let at = self.layout.scratch_offset("RESIDUAL");
        values.resize(self.batch.rows as usize * self.layout.shape.width, 0.0);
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
            self.layout.tuning.resident = false;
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
        let mut times = vec![0u32; self.layout.steps.len() + 1];
        self.queue.read(&self.memory.scratch, self.layout.scratch_offset("TIMES"), &mut times)?;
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
        let mut times = vec![Duration::ZERO; self.layout.steps.len()];
        for (step, launched) in all {
            let [start, end] = launched.times()?;
            times[step] += end - start;
        }
        Ok(times)
    }
}

impl Backend for OpenCl {
    fn device(&self) -> String {
        format!("{} (OpenCL, {} path)", self.device.name, self.layout.tuning.path)
    }

    fn batch_rows(&self) -> usize {
        self.layout.tuning.batch_rows
    }

    fn reserve_pages(&mut self, count: usize) -> Result<()> {
        self.check_resident()?;
        self.queue.grow(&mut self.memory.cache, count * self.layout.page_bytes())
    }

    fn copy_page(&mut self, from: u32, to: u32) -> Result<()> {
        self.check_resident()?;
        let (cache, bytes) = (&self.memory.cache, self.layout.page_bytes());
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
            self.layout.logits_stride(),
            self.layout.shape.vocabulary,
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
        let (launches, lists) = Picks::encode(picks, &self.layout);
        if let Some(lists) = lists {
            self.queue.send(&mut self.memory.pick_lists, lists)?;
        }
        let warps = pick_warps(self.layout.tuning.path);
        let mut tokens = vec![0; picks.len() + 1];
        loop {
            let Memory { logits, pick_lists, tables, tokens: chosen, .. } = &self.memory;
            for some in &launches {
                let launch = Launch { name: Name::Pick, groups: some.count(), warps };
                self.kernels.launch(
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

    fn take_notices(&mut self) -> Vec<String> {
        std::mem::take(&mut self.notices)
    }
}
