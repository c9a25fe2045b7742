//! Trying other shapes than a path starts from, one change at a time, and keeping those that help.
//!
//! Building is what takes the time, and drivers build one program at a time. So decode and prefill
//! are tuned apart, each on a program of only a few kernels.

use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;

use super::batch::Batch;
use super::executor::{OpenCl, Programs};
use super::opening::Opening;
use super::path::Path;
use super::program::Program;
use super::queue::Buffer;
use super::timing::{Workload, quickest, through_block};
use super::tuning::{Tiling, Tuning};
use crate::backend::Backend;
use crate::log;

/// A change must save this share of the time, so that noise does not choose.
const MARGIN: f64 = 0.02;

type Change = fn(&mut Tuning);

/// Each list runs from the likeliest to help, since time may run out.
const DECODE: &[Change] = &[
    |it| it.few_warps = if it.few_warps == 8 { 16 } else { 8 },
    |it| it.unit_blocks = if it.unit_blocks == 8 { 4 } else { 8 },
    |it| it.items_at_once /= 2,
    |it| it.items_at_once *= 2,
    |it| it.unit_blocks = 2,
];
const PREFILL: &[Change] = &[
    |it| it.tilings[0].blocks *= 2,
    |it| it.tilings[0].warps = if it.tilings[0].warps == 8 { 4 } else { 8 },
    |it| it.tilings[0].blocks = 1,
    |it| it.tilings.insert(0, Tiling { panels: 2, ..it.tilings[0] }),
];
const HOPPER_PREFILL: &[Change] =
    &[|it| it.tilings[0] = Tiling::new(8, 2, 4), |it| it.tilings[0] = Tiling::new(8, 4, 2)];

/// Some steps of one batch.
struct Course<'a> {
    opening: &'a Opening<'a>,
    weights: &'a Arc<[Buffer]>,
    workload: Workload,
    steps: Range<usize>,
}

/// The best tunings found for the main program and for that of one row.
pub fn tune(
    opening: &Opening,
    start: &Tuning,
    weights: &Arc<[Buffer]>,
) -> Result<(Tuning, Option<Tuning>)> {
    let plan = opening.plan;
    let course = |first, workload: Workload| {
        let steps = first..workload.leading_steps;
        Course { opening, weights, workload, steps }
    };
    // A layer's feed-forward network is most of a prompt's work.
    let prefill = course(through_block(plan, 0), Workload::prefill(plan, start.batch_rows));
    let changes = if start.path == Path::Hopper { HOPPER_PREFILL } else { PREFILL };
    let main = prefill.climb(start.clone(), changes)?;
    let one_row = match start.for_one_row() {
        // One resident kernel takes as long to build as the tuner may take in all.
        Some(one_row) if !one_row.resident => {
            Some(course(1, Workload::decode(plan)).climb(one_row, DECODE)?)
        }
        other => other,
    };
    Ok((main, one_row))
}

impl Course<'_> {
    /// It may take half of the tuner's time.
    fn climb(&self, mut best: Tuning, changes: &[Change]) -> Result<Tuning> {
        // A model shared with the CPU may leave the device no layers.
        if self.steps.is_empty() {
            return Ok(best);
        }
        let began = Instant::now();
        let mut record = self.seconds(&best)?;
        for change in changes {
            if began.elapsed().as_secs_f32() > best.tuner_seconds / 2.0 {
                break;
            }
            let mut changed = best.clone();
            change(&mut changed);
            // An error means only that the device does not take this shape.
            if let Ok(seconds) = self.seconds(&changed)
                && seconds < record * (1.0 - MARGIN)
            {
                (best, record) = (changed, seconds);
            }
        }
        Ok(best)
    }

    fn seconds(&self, tuning: &Tuning) -> Result<f64> {
        let (device, span) = (self.opening.device, self.workload.span());
        let layout = self.opening.layout(tuning.clone())?;
        let names = layout.kernels_for(&Batch::encode(&[span], &layout, 0).0, self.steps.clone());
        let main = Program::build(device.context()?, layout, &names)?;
        let programs = Programs { main, one_row: None };
        let mut backend = OpenCl::new(device, programs, Arc::clone(self.weights))?;
        backend.reserve_pages(self.workload.page_count())?;
        let seconds = quickest(|| {
            backend.send(&[span])?;
            self.steps.clone().try_for_each(|step| backend.launch_step(step, &mut drop))?;
            backend.wait()
        })?;

        let Tuning { few_warps, unit_blocks, items_at_once, tilings, .. } = tuning;
        let (rows, micros) = (span.tokens.len(), 1e6 * seconds);
        log::line(format_args!(
            "{rows} rows in {micros:.0} µs: {few_warps} warps, {unit_blocks} blocks, {items_at_once} items, {tilings:?}"
        ));
        Ok(seconds)
    }
}
