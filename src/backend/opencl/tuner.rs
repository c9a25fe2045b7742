//! Trying other shapes than a path starts from. Decode and prefill are tuned apart, each on small
//! programs that hold only the kernels it launches.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use rayon::iter::{ParallelBridge, ParallelIterator};

use super::batch::Batch;
use super::executor::{OpenCl, Programs};
use super::opening::Opening;
use super::path::Path;
use super::program::Program;
use super::queue::Buffer;
use super::timing::Workload;
use super::tuning::{Tiling, Tuning};
use crate::log;

/// A shape must save this share of the time to count, so that noise does not choose.
const MARGIN: f64 = 0.02;

struct Entrant<'a> {
    /// 0 for the shapes that the path starts from.
    rank: usize,
    workload: &'a Workload,
    tuning: Tuning,
}

/// The best tunings found for the main program and for that of one row.
pub fn tune(
    opening: &Opening,
    start: &Tuning,
    weights: &Arc<[Buffer]>,
) -> Result<(Tuning, Option<Tuning>)> {
    let (prefill, decode) =
        (Workload::prefill(opening.plan, start.batch_rows), Workload::decode(opening.plan));
    let one_row = start.for_one_row();
    let mut entrants = entrants(&prefill, prefill_shapes(start));
    entrants.extend(self::entrants(&decode, one_row.iter().flat_map(decode_shapes).collect()));
    entrants.sort_by_key(|entrant| entrant.rank);

    // Half of the time is for building, which runs side by side; timing must not.
    let half = Duration::from_secs_f32(start.tuner_seconds / 2.0);
    let began = Instant::now();
    let in_time = entrants.iter().filter(|entrant| entrant.rank == 0 || began.elapsed() < half);
    let mut built: Vec<_> = in_time.par_bridge().map(|it| (it, it.build(opening))).collect();
    built.sort_by_key(|(entrant, _)| entrant.rank);

    let (began, mut results) = (Instant::now(), Vec::new());
    for (entrant, program) in built {
        if entrant.rank > 0 && began.elapsed() > half {
            break;
        }
        match program.and_then(|program| entrant.time(opening, program, weights)) {
            Ok(seconds) => results.push((entrant, seconds)),
            Err(error) if entrant.rank == 0 => return Err(error),
            // The device does not take this shape.
            Err(_) => {}
        }
    }
    let best = |workload| {
        let results =
            results.iter().filter(|(entrant, _)| std::ptr::eq(entrant.workload, workload));
        results.min_by(|a, b| a.1.total_cmp(&b.1)).map(|(entrant, _)| entrant.tuning.clone())
    };
    Ok((best(&prefill).unwrap_or_else(|| start.clone()), best(&decode)))
}

fn entrants(workload: &Workload, shapes: Vec<Tuning>) -> Vec<Entrant<'_>> {
    let distinct = shapes.iter().enumerate().filter(|&(rank, it)| !shapes[..rank].contains(it));
    distinct.map(|(rank, tuning)| Entrant { rank, workload, tuning: tuning.clone() }).collect()
}

impl Entrant<'_> {
    fn build(&self, opening: &Opening) -> Result<Program> {
        let layout = opening.layout(self.tuning.clone())?;
        let (batch, _) = Batch::encode(&[self.workload.span()], &layout, 0);
        let names = layout.kernels_for(&batch);
        Program::build(opening.device.context()?, layout, &names)
    }

    fn time(&self, opening: &Opening, main: Program, weights: &Arc<[Buffer]>) -> Result<f64> {
        let programs = Programs { main, one_row: None };
        let mut backend = OpenCl::new(opening.device, programs, Arc::clone(weights))?;
        let seconds = self.workload.time_device(&mut backend)?;
        let Tuning { few_warps, unit_blocks, tilings, .. } = &self.tuning;
        let rows = self.workload.span().tokens.len();
        log::line(format_args!(
            "{rows} rows took {:.0} µs with {few_warps} warps, {unit_blocks} blocks and {tilings:?}",
            1e6 * seconds
        ));
        Ok(if self.rank == 0 { seconds * (1.0 - MARGIN) } else { seconds })
    }
}

/// `start`, and then the others from the likeliest to win.
fn decode_shapes(start: &Tuning) -> Vec<Tuning> {
    let shapes: &[_] = match start.path.is_nvidia() {
        true => &[(8, 4), (16, 4), (16, 8)],
        false => &[(8, 8), (16, 8), (8, 4), (16, 4), (8, 2), (16, 2)],
    };
    let others = shapes.iter().map(|&(few_warps, unit_blocks)| Tuning {
        few_warps,
        unit_blocks,
        ..start.clone()
    });
    [start.clone()].into_iter().chain(others).collect()
}

/// `start`, and then the others from the likeliest to win.
fn prefill_shapes(start: &Tuning) -> Vec<Tuning> {
    let shapes: &[_] = match start.path {
        Path::Hopper => &[(8, 2, 4), (8, 4, 2), (12, 2, 2)],
        _ => &[(8, 1, 2), (8, 2, 1), (4, 2, 1), (4, 1, 2), (8, 1, 4), (4, 1, 1)],
    };
    let others = shapes.iter().map(|&(warps, panels, blocks)| {
        // One of several panels needs another for when there are too few rows.
        let last = start.tilings.last().filter(|_| panels > 1).copied();
        let tilings = [Tiling::new(warps, panels, blocks)].into_iter().chain(last).collect();
        Tuning { tilings, ..start.clone() }
    });
    [start.clone()].into_iter().chain(others).collect()
}
