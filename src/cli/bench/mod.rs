//! `mica bench`: the speed of a back end on token ids, with no speculation and no cache hits.

mod check;
mod steps;

use std::num::NonZeroUsize;
use std::time::Instant;

use anyhow::{Result, anyhow, ensure};
use serde::Serialize;

use self::check::Agreement;
use self::steps::{Profile, StepCost};
use super::{Options, Usage, print};
use crate::backend::{self, Backend, PAGE_POSITIONS, Pick, Span};
use crate::model::{self, Plan};

#[derive(clap::Args)]
pub struct Args {
    /// Tokens in the prompt; 0 skips prefill
    #[arg(short, long, default_value_t = 512, value_name = "N")]
    prompt_tokens: u32,
    /// Decode steps; 0 skips decode
    #[arg(short = 'n', long, default_value_t = 128, value_name = "N")]
    decode_steps: u32,
    /// Tokens in the context before each measurement
    #[arg(long, default_value_t = 0, value_name = "N")]
    depth: u32,
    /// Tokens in each decode step, as when a draft is checked
    #[arg(long, default_value_t = 1, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    rows: u16,
    /// Measurements to take the median of
    #[arg(short, long, default_value = "3", value_name = "N")]
    repeats: NonZeroUsize,
    /// Also time each kind of step, against the device's measured peaks
    #[arg(long)]
    steps: bool,
    /// Also compare the logits with the CPU back end's
    #[arg(long)]
    check: bool,
}

#[derive(Default, Serialize)]
struct Report {
    device: String,
    prefill_tps: Option<f64>,
    decode_tps: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    peak_gb_per_s: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    peak_gop_per_s: Option<f64>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    prefill_steps: Vec<StepCost>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    decode_steps: Vec<StepCost>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    check: Vec<Agreement>,
}

pub fn run(args: Args, options: &Options) -> Result<()> {
    let config = options.config()?;
    backend::warm_up(&config.compute);
    let progress = model::stderr_bar();
    let source = model::locate(&config.model, &progress)?;
    let plan = source.weights(config.model.quant, crate::backend::cpu::probe, &progress)?.plan;

    let (positions, context) = (args.positions(), plan.shape.context);
    ensure!(
        positions <= context,
        Usage(anyhow!("this needs {positions} positions; the model has {context}"))
    );
    let mut opened = backend::open(&plan, &config.compute)?;
    opened.notices.iter().for_each(|notice| eprintln!("{notice}"));
    let mut bench = Bench::new(&mut *opened.backend, &plan, positions.max(check::POSITIONS))?;
    let (rows, most) = (usize::from(args.rows), bench.backend.batch_rows());
    ensure!(rows <= most, Usage(anyhow!("--rows is {rows}; this device takes at most {most}")));

    let mut report = Report { device: bench.backend.device(), ..Report::default() };
    if args.check {
        let mut cpu = backend::open_cpu(&plan, &config.compute)?;
        report.check =
            check::compare(&mut bench, &mut Bench::new(&mut *cpu, &plan, check::POSITIONS)?)?;
    }
    if args.depth > 0 {
        bench.prefill(0, args.depth as usize)?;
    }
    let peaks = if args.steps { bench.backend.measure_peaks()? } else { None };
    report.peak_gb_per_s = peaks.map(|peaks| 1e-9 * peaks.bytes_per_s);
    report.peak_gop_per_s = peaks.map(|peaks| 1e-9 * peaks.operations_per_s);
    if args.prompt_tokens > 0 {
        report.prefill_tps = Some(args.prefill_rate(&mut bench)?);
        if args.steps {
            report.prefill_steps = args.prefill_profile(&mut bench, &plan)?.costs(1, peaks);
        }
    }
    if args.decode_steps > 0 {
        report.decode_tps = Some(args.decode_rate(&mut bench)?);
        if args.steps {
            let profile = args.decode_profile(&mut bench, &plan)?;
            report.decode_steps = profile.costs(args.decode_steps as usize, peaks);
        }
    }
    if options.json() { print(serde_json::to_string(&report)?) } else { report.print() }
}

impl Args {
    /// The depth, the prompt's tokens, the decode steps, and the rows in each.
    fn sizes(&self) -> [usize; 4] {
        [self.depth, self.prompt_tokens, self.decode_steps, self.rows.into()].map(|n| n as usize)
    }

    fn positions(&self) -> usize {
        let [depth, prompt, steps, rows] = self.sizes();
        depth + prompt.max(steps * rows)
    }

    fn prefill_rate(&self, bench: &mut Bench) -> Result<f64> {
        let [depth, prompt, ..] = self.sizes();
        bench.prefill(depth, prompt.min(bench.backend.batch_rows()))?;
        median_rate(prompt, self.repeats, || bench.prefill(depth, prompt))
    }

    fn decode_rate(&self, bench: &mut Bench) -> Result<f64> {
        let [depth, _, steps, rows] = self.sizes();
        bench.decode(depth, steps.min(4), rows)?;
        median_rate(steps * rows, self.repeats, || bench.decode(depth, steps, rows))
    }

    fn prefill_profile<'a>(&self, bench: &mut Bench, plan: &'a Plan) -> Result<Profile<'a>> {
        let ([depth, prompt, ..], mut profile) = (self.sizes(), Profile::new(plan));
        bench.batches(depth, prompt, |backend, span| profile.add(backend, span))?;
        Ok(profile)
    }

    fn decode_profile<'a>(&self, bench: &mut Bench, plan: &'a Plan) -> Result<Profile<'a>> {
        let ([depth, _, steps, rows], mut profile) = (self.sizes(), Profile::new(plan));
        for start in (depth..).step_by(rows).take(steps) {
            let tokens = &bench.tokens[start..start + rows];
            profile.add(bench.backend, span(tokens, start, &bench.pages, rows))?;
        }
        Ok(profile)
    }
}

impl Report {
    fn print(&self) -> Result<()> {
        print(format_args!("device   {}", self.device))?;
        for (name, rate) in [("prefill", self.prefill_tps), ("decode", self.decode_tps)] {
            if let Some(rate) = rate {
                print(format_args!("{name:8} {rate:.1} tokens/s"))?;
            }
        }
        if let Some((read, multiplied)) = self.peak_gb_per_s.zip(self.peak_gop_per_s) {
            print(format_args!("peaks    {read:.1} GB/s, {multiplied:.0} Gop/s"))?;
        }
        steps::print_table("the prompt", &self.prefill_steps)?;
        steps::print_table("a decode step", &self.decode_steps)?;
        check::print_table(&self.check)
    }
}

/// Tokens a second.
fn median_rate(
    tokens: usize,
    repeats: NonZeroUsize,
    mut work: impl FnMut() -> Result<()>,
) -> Result<f64> {
    let mut times = Vec::new();
    for _ in 0..repeats.get() {
        let start = Instant::now();
        work()?;
        times.push(start.elapsed());
    }
    times.sort();
    let median = (times[(times.len() - 1) / 2] + times[times.len() / 2]) / 2;
    Ok(tokens as f64 / median.as_secs_f64())
}

/// One sequence on a back end.
struct Bench<'a> {
    backend: &'a mut dyn Backend,
    /// One for each position, scattered over the vocabulary.
    tokens: Vec<u32>,
    pages: Vec<u32>,
}

impl<'a> Bench<'a> {
    fn new(backend: &'a mut dyn Backend, plan: &Plan, positions: usize) -> Result<Self> {
        let pages = positions.div_ceil(PAGE_POSITIONS);
        backend.reserve_pages(pages)?;
        let token = |position: u32| {
            (position.wrapping_mul(0x9e37_79b9) >> 8) % plan.shape.vocabulary as u32
        };
        let tokens = (1..=positions as u32).map(token).collect();
        Ok(Self { backend, tokens, pages: (0..pages as u32).collect() })
    }

    /// Cuts a prompt into batches, of which the last has one output.
    fn batches(
        &mut self,
        start: usize,
        count: usize,
        mut take: impl FnMut(&mut dyn Backend, Span) -> Result<()>,
    ) -> Result<()> {
        let (end, rows) = (start + count, self.backend.batch_rows());
        for start in (start..end).step_by(rows) {
            let tokens = &self.tokens[start..end.min(start + rows)];
            take(self.backend, span(tokens, start, &self.pages, usize::from(start + rows >= end)))?;
        }
        Ok(())
    }

    fn prefill(&mut self, start: usize, count: usize) -> Result<()> {
        self.batches(start, count, |backend, span| backend.forward(&[span]))?;
        self.backend.pick(&[Pick::GREEDY]).map(drop)
    }

    /// Each step takes the tokens that the one before it picked.
    fn decode(&mut self, start: usize, steps: usize, rows: usize) -> Result<()> {
        let (mut tokens, picks) =
            (self.tokens[start..start + rows].to_vec(), vec![Pick::GREEDY; rows]);
        for start in (start..).step_by(rows).take(steps) {
            self.backend.forward(&[span(&tokens, start, &self.pages, rows)])?;
            tokens = self.backend.pick(&picks)?;
        }
        Ok(())
    }
}

fn span<'a>(tokens: &'a [u32], start: usize, pages: &'a [u32], outputs: usize) -> Span<'a> {
    let pages = &pages[..(start + tokens.len()).div_ceil(PAGE_POSITIONS)];
    Span { tokens, start, pages, outputs }
}
