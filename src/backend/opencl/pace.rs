//! Keeping each submission short. A GPU that drives a display is reset after about two seconds in
//! one, so every step of a prompt is submitted alone, with no more rows than it has time for.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::executor::OpenCl;
use super::timing::Workload;
use crate::backend::Backend;
use crate::model::plan::{Plan, Step};

const STEP_SECONDS: f64 = 0.25;
const MEASURED_ROWS: usize = 64;
const MEASURED_DEPTH: usize = 1024;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Pace {
    /// What a row costs in the slowest projection.
    pub row_seconds: f64,
    /// What a row costs in attention, for each position before it.
    pub key_seconds: f64,
}

impl Pace {
    pub(super) fn measure(plan: &Plan, device: &mut OpenCl) -> Result<Self> {
        let rows = MEASURED_ROWS.min(device.batch_rows());
        let workload = Workload::first_layer(plan, MEASURED_DEPTH, rows);
        device.reserve_pages(workload.page_count())?;
        let times = device.with_leading_steps(workload.leading_steps, |device| {
            device.time_steps(&[workload.span()])
        })?;
        let mut pace = Self::default();
        for (step, time) in plan.steps.iter().zip(times) {
            let row = time.as_secs_f64() / rows as f64;
            match step {
                Step::Attend(attend) => {
                    let keys = attend.window.unwrap_or(usize::MAX).min(MEASURED_DEPTH);
                    pace.key_seconds = pace.key_seconds.max(row / keys as f64);
                }
                _ => pace.row_seconds = pace.row_seconds.max(row),
            }
        }
        Ok(pace)
    }

    /// The most rows that any step has time for, after `depth` positions.
    pub fn rows(&self, depth: usize) -> usize {
        (STEP_SECONDS / self.row_seconds.max(self.key_seconds * depth as f64)) as usize
    }
}
