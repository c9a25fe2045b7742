//! The OpenCL back end. A plan becomes a [`Layout`], the layout becomes the text of a program
//! specialised to it, and [`OpenCl`] runs that program's kernels. [`Opening`] leads from one to the
//! other.

mod arenas;
mod batch;
mod check;
mod devices;
mod executor;
mod hardware;
mod kept;
mod kind;
mod launches;
mod layout;
mod opening;
mod pace;
mod path;
mod peaks;
mod program;
mod queue;
mod source;
mod timing;
mod trust;
mod tuner;
mod tuning;

use anyhow::{Context, Result};

pub use check::{check_lanes, check_path};
pub use devices::{Class, Device, Limits, advice, best, devices};
pub use executor::OpenCl;
pub use hardware::{Architecture, Dot, Hardware, Lanes, Report};
pub use kept::{Kept, Verdict};
use layout::Layout;
pub use opening::Opening;
pub use pace::Pace;
pub use path::Path;
use source::Source;
pub use tuning::{Tiling, Tuning};

use super::Settings;
use super::placement::Room;
use crate::model::Plan;

/// Work-items in a warp, as `kernels/prelude.cl` has it.
const LANES: usize = 32;
/// Rows in a panel, as `kernels/memory.cl` has it.
const PANEL_ROWS: usize = 64;

fn first_tuning(plan: &Plan, limits: &Limits) -> Result<Tuning> {
    Ok(Tuning::candidates(limits, plan.shape.head_dim)?.swap_remove(0))
}

/// What a device has left for this plan's weights and cache. A tenth of its memory is left to the
/// driver and the display.
pub fn room(plan: &Plan, limits: &Limits) -> Result<Room> {
    let layout = Layout::new(&plan.with_steps(Vec::new()), limits, first_tuning(plan, limits)?)?;
    Ok(Room {
        memory: (limits.memory as usize / 10 * 9).saturating_sub(layout.scratch_bytes()),
        largest_buffer: limits.largest_buffer as usize,
        most_active_experts: layout.tuning.few_warps,
    })
}

/// The program for the device in `settings`, or for a named `target` that need not be present.
pub fn program_source(
    plan: &Plan,
    settings: &Settings,
    target: Option<&str>,
    one_row: bool,
) -> Result<String> {
    let limits = match target {
        Some(target) => Limits::of_target(target)?,
        None => settings.device.find().context("name a device with --target")?.limits,
    };
    let mut tuning = first_tuning(plan, &limits)?;
    if one_row {
        tuning = tuning.for_one_row().context("this device has no program for one row")?;
    }
    let layout = Layout::new(plan, &limits, tuning)?;
    Ok(Source::of(&layout, &layout.kernels()).text)
}
