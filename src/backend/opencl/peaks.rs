//! Measuring what a device can do at most, with `kernels/peaks.cl`.

use std::time::Duration;

use anyhow::Result;

use super::devices::Device;
use super::launches::{Launch, Name};
use super::layout::Layout;
use super::program::Program;
use super::queue::{Argument, Queue};
use super::{LANES, PANEL_ROWS};
use crate::backend::Peaks;
use crate::quant::{BLOCK_COLUMNS, TILE_ROWS};

/// What one work-item reads in a round.
const ROUND_BYTES: usize = 8 * 16;
/// A multiplication is timed once it lasts this long.
const LONG_ENOUGH: Duration = Duration::from_millis(5);

pub fn measure(device: &'static Device, layout: Layout) -> Result<Peaks> {
    let (warps, panels) = (layout.tuning.few_warps, layout.most_panels());
    let groups = 8 * layout.groups_at_once;
    let (context, limits) = (device.context()?, &device.limits);
    let mut program = Program::build(context, layout, &[Name::ReadPeak, Name::MultiplyPeak])?;
    let mut queue = Queue::new(context, true)?;

    let round_bytes = groups * warps * LANES * ROUND_BYTES;
    let room = limits.largest_buffer.min(limits.memory / 16) as usize;
    let read_rounds = (room.min(2 << 30) / round_bytes).max(1);
    let buffer = queue.buffer(read_rounds * round_bytes)?;
    let mut quickest = |name, arguments: &[&dyn Argument]| -> Result<Duration> {
        let launch = Launch { name, groups, warps, piece: 0 };
        (0..3).try_fold(Duration::MAX, |best, _| {
            let launched = program.launch(&queue, &launch, arguments)?;
            queue.finish()?;
            Ok(best.min(launched.time()?))
        })
    };

    let reading = quickest(Name::ReadPeak, &[&buffer, &(read_rounds as u32)])?;
    let mut rounds = 1u32;
    let multiplying = loop {
        match quickest(Name::MultiplyPeak, &[&buffer, &rounds, &0u32])? {
            time if time >= LONG_ENOUGH || rounds >= 1 << 20 => break time,
            _ => rounds *= 4,
        }
    };
    let products =
        groups * warps * rounds as usize * panels * PANEL_ROWS * TILE_ROWS * BLOCK_COLUMNS;
    Ok(Peaks {
        bytes_per_s: (read_rounds * round_bytes) as f64 / reading.as_secs_f64(),
        operations_per_s: 2.0 * products as f64 / multiplying.as_secs_f64(),
    })
}
