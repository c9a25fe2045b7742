//! A [`Split`] plan: the GPU leads, and hands the residual to the CPU for the blocks that stay there.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::cpu::Cpu;
use super::opencl::{self, OpenCl, Opening};
use super::placement::Split;
use super::{Backend, Pick, Span};

pub struct Hybrid {
    gpu: OpenCl,
    cpu: Cpu,
    gpu_steps: usize,
    handovers: Vec<(usize, Range<usize>)>,
    cpu_percent: usize,
    residual: Vec<f32>,
}

impl Hybrid {
    pub fn open(split: Split, device: &'static opencl::Device, threads: usize) -> Result<Self> {
        let (cpu_percent, gpu_steps) = (split.cpu_percent(), split.gpu.steps.len());
        let mut opening = Opening::new(&split.gpu, device)?;
        // A resident launch cannot stop half-way.
        opening.tunings.iter_mut().for_each(|tuning| tuning.resident = false);
        Ok(Self {
            gpu: opening.open()?,
            cpu: Cpu::new(Arc::new(split.cpu), threads)?,
            gpu_steps,
            handovers: split.handovers,
            cpu_percent,
            residual: Vec::new(),
        })
    }

    /// Given `times`, waits for each step in turn and adds its time.
    fn run(&mut self, spans: &[Span], mut times: Option<&mut Vec<Duration>>) -> Result<()> {
        let (is_timed, mut last) = (times.is_some(), Instant::now());
        let mut stepped = || {
            let began = std::mem::replace(&mut last, Instant::now());
            times.iter_mut().for_each(|times| times.push(last - began));
        };
        self.gpu.send(spans)?;
        let mut handovers = self.handovers.iter().peekable();
        for step in 0..self.gpu_steps {
            if let Some((_, steps)) = handovers.next_if(|(after, _)| *after == step) {
                let mut on_cpu = |residual: &mut [f32]| {
                    self.cpu.run_blocks(spans, steps.clone(), residual, &mut stepped)
                };
                self.gpu.lend_residual(&mut self.residual, &mut on_cpu)?;
            }
            self.gpu.launch_step(step, &mut drop)?;
            if is_timed {
                self.gpu.wait()?;
                stepped();
            }
        }
        Ok(())
    }
}

impl Backend for Hybrid {
    fn device(&self) -> String {
        format!("{}, {}% on the {}", self.gpu.device(), self.cpu_percent, self.cpu.device())
    }

    fn batch_rows(&self) -> usize {
        self.gpu.batch_rows().min(self.cpu.batch_rows())
    }

    fn reserve_pages(&mut self, count: usize) -> Result<()> {
        self.gpu.reserve_pages(count)?;
        self.cpu.reserve_pages(count)
    }

    fn copy_page(&mut self, from: u32, to: u32) -> Result<()> {
        self.gpu.copy_page(from, to)?;
        self.cpu.copy_page(from, to)
    }

    fn forward(&mut self, spans: &[Span]) -> Result<()> {
        self.run(spans, None)
    }

    fn logits(&mut self) -> Result<&[f32]> {
        self.gpu.logits()
    }

    fn pick(&mut self, picks: &[Pick]) -> Result<Vec<u32>> {
        self.gpu.pick(picks)
    }

    fn time_steps(&mut self, spans: &[Span]) -> Result<Vec<Duration>> {
        let mut times = Vec::new();
        self.run(spans, Some(&mut times))?;
        Ok(times)
    }

    fn take_notices(&mut self) -> Vec<String> {
        self.gpu.take_notices()
    }
}
