//! The self-test of `mica devices --check`: the lane layer, and a small random model on a path.

use anyhow::{Context, Result, ensure};
use bytemuck::{Pod, Zeroable};
use opencl3::kernel::Kernel;

use super::devices::Device;
use super::kept::Kept;
use super::opening::Opening;
use super::queue::Queue;
use super::source::Source;
use super::tuning::Tuning;
use super::{LANES, program, trust};
use crate::backend::specimen::{Features, random_plan};
use crate::quant::Encoding;

/// No width divides it, so the last subgroup is always short.
const ITEMS: usize = 157;

/// `Findings` in `kernels/lanes/check.cl`.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
struct Findings {
    width: u32,
    size: u32,
    subgroup: u32,
    lane: u32,
    count: u32,
    mirrored: u32,
    neighbours: u32,
    any: u32,
    all: u32,
    sum: f32,
    highest: f32,
    warp_sum: f32,
}

/// Tries every call of the lane layer as `tuning` has it, and gives the subgroups' width.
pub fn check_lanes(device: &'static Device, tuning: &Tuning) -> Result<usize> {
    let context = device.context()?;
    let source = Source::of_lanes(tuning, device.limits.hardware.opencl, ITEMS);
    let kernel = Kernel::create(&program::compile(context, &source)?, "check_lanes")?;
    let mut queue = Queue::new(context, false)?;
    // All different, with the 0 and the 1 that are voted on far apart.
    let values: Vec<u32> = (0..ITEMS).map(|item| (item * 89 % ITEMS) as u32).collect();
    let mut input = queue.buffer(0)?;
    queue.send(&mut input, values.clone())?;
    let mut findings = [Findings::zeroed(); ITEMS];
    let output = queue.buffer(size_of_val(&findings))?;
    queue.launch(&kernel, 1, ITEMS, &[&input, &output])?;
    queue.read(&output, 0, &mut findings)?;

    let width = match tuning.subgroup_width {
        0 => findings[0].width.max(1) as usize,
        required => required,
    };
    for (item, found) in findings.iter().enumerate() {
        let expected = expected(&values, width, item);
        ensure!(*found == expected, "work-item {item} got {found:?} in place of {expected:?}");
    }
    Ok(width)
}

fn expected(values: &[u32], width: usize, item: usize) -> Findings {
    let run = |span: usize| &values[item / span * span..values.len().min((item / span + 1) * span)];
    let (own, lane) = (run(width), item % width);
    Findings {
        width: width as u32,
        size: own.len() as u32,
        subgroup: (item / width) as u32,
        lane: lane as u32,
        count: values.len().div_ceil(width) as u32,
        mirrored: own[own.len() - 1 - lane],
        neighbours: own[(lane + 1) % own.len()],
        any: own.contains(&0).into(),
        all: (!own.contains(&1)).into(),
        sum: own.iter().sum::<u32>() as f32,
        highest: own.iter().copied().fold(0, u32::max) as f32,
        warp_sum: run(LANES).iter().sum::<u32>() as f32,
    }
}

/// Runs a model with every feature beside the CPU back end, and gives the worst relative error.
pub fn check_path(device: &'static Device, path: super::Path) -> Result<f32> {
    let plan = random_plan(Encoding::named("Q4_K").context("no such format")?, Features::ALL);
    let tuning = Tuning::new(path, &device.limits, plan.shape.head_dim);
    let tunings = vec![Tuning { tuner_seconds: 0.0, ..tuning }];
    let folder = tempfile::tempdir()?;
    let opening =
        Opening { plan: &plan, device, tunings, kept: Kept::within(folder.path(), device) };
    trust::check(&plan, &mut opening.open()?)
}
