//! The OpenCL back end. A plan becomes a [`Layout`], the layout becomes the text of one program
//! specialised to it, and [`OpenCl`] runs that program's kernels.

mod batch;
mod devices;
mod executor;
mod kind;
mod launches;
mod layout;
mod program;
mod queue;
mod source;
mod trust;
mod tuning;

use std::sync::Arc;

use anyhow::{Context, Result, bail};

pub use devices::{Class, Device, Limits, advice, best, devices};
pub use executor::OpenCl;
use layout::Layout;
use program::Kept;
use source::ProgramText;
pub use tuning::{Path, Tuning};

use super::Settings;
use super::placement::Room;
use crate::model::Plan;
use crate::paths;

/// Work-items in a warp, as `kernels/prelude.cl` has it.
const LANES: usize = 32;
/// Rows in a panel, as `kernels/memory.cl` has it.
const PANEL_ROWS: usize = 64;

impl OpenCl {
    /// Takes the device's fastest path that works, with a notice for each that does not.
    pub fn open(plan: &Arc<Plan>, device: &'static Device) -> Result<Self> {
        Self::open_with(
            plan,
            device,
            Tuning::candidates(&device.limits, plan.shape.head_dim)?,
            &kept_programs()?,
        )
    }

    /// Takes the first of `tunings` that works. A program that passes its trial is kept in `folder`.
    pub fn open_with(
        plan: &Arc<Plan>,
        device: &'static Device,
        tunings: Vec<Tuning>,
        folder: &std::path::Path,
    ) -> Result<Self> {
        let mut notices = Vec::new();
        let mut tunings = tunings.into_iter().peekable();
        while let Some(tuning) = tunings.next() {
            let path = tuning.path;
            match Self::open_path(plan, device, tuning, folder) {
                Ok(mut opened) => {
                    opened.notices.splice(..0, notices);
                    return Ok(opened);
                }
                Err(error) if tunings.peek().is_none() => return Err(error),
                Err(error) => {
                    notices.push(format!("The {path} path is off for {}: {error:#}.", device.name))
                }
            }
        }
        bail!("no path was given")
    }

    fn open_path(
        plan: &Arc<Plan>,
        device: &'static Device,
        tuning: Tuning,
        folder: &std::path::Path,
    ) -> Result<Self> {
        let layout = Layout::new(plan, &device.limits, tuning)?;
        let source = ProgramText(&layout).to_string();
        let (context, kept) = (device.context()?, Kept::new(folder, device, &source));
        if let Some(program) = kept.load(context) {
            return Self::new(device, layout, program);
        }
        let program = program::build(context, &source, layout.tuning.path)?;
        let mut opened = Self::new(device, layout, program)?;
        trust::check(plan, &mut opened)?;
        if let Err(error) = kept.store(opened.program()) {
            opened.notices.push(format!("The kernels will be built again next time: {error:#}."));
        }
        Ok(opened)
    }
}

/// The folder for built programs.
pub fn kept_programs() -> Result<std::path::PathBuf> {
    Ok(paths::cache_dir()?.join("kernels"))
}

/// What a device has left for this plan's weights and cache. A tenth of its memory is left to the
/// driver and the display.
pub fn room(plan: &Plan, limits: &Limits) -> Result<Room> {
    let tuning = Tuning::candidates(limits, plan.shape.head_dim)?.swap_remove(0);
    let most_active_experts = tuning.few_warps;
    let activations = Layout::new(&plan.with_steps(Vec::new()), limits, tuning)?.scratch_bytes();
    Ok(Room {
        memory: (limits.memory as usize / 10 * 9).saturating_sub(activations),
        largest_buffer: limits.largest_buffer as usize,
        most_active_experts,
    })
}

/// The program for the device in `settings`, or for a named `target` that need not be present.
pub fn program_source(plan: &Plan, settings: &Settings, target: Option<&str>) -> Result<String> {
    let limits = match target {
        Some(target) => Limits::of_target(target)?,
        None => settings.device.find().context("name a device with --target")?.limits,
    };
    let tuning = Tuning::candidates(&limits, plan.shape.head_dim)?.swap_remove(0);
    Ok(ProgramText(&Layout::new(plan, &limits, tuning)?).to_string())
}
