//! `mica devices --check`: the self-test, and its report.

use std::env::consts::{ARCH, OS};

use anyhow::{Result, ensure};
use serde::Serialize;
use serde_json::json;

use super::{facts, title};
use crate::backend::opencl::{self, Device, Kept, Lanes, Path, Tuning};
use crate::cli::{Options, print};
use crate::render::safe;

#[derive(Serialize)]
struct Outcome {
    name: String,
    passed: bool,
    detail: String,
}

pub fn run(device: &'static Device, options: &Options) -> Result<()> {
    let version = env!("CARGO_PKG_VERSION");
    let show = |text: &str| if options.json() { Ok(()) } else { print(safe(text)) };
    show(&format!("mica {version} on {OS} {ARCH}\n{}\n", describe(device)))?;

    // Each is shown as it ends, so that a driver which crashes leaves a report of where.
    let mut outcomes = Vec::new();
    let mut note = |name: String, result: Result<String>| {
        let passed = result.is_ok();
        let detail = result.unwrap_or_else(|error| format!("{error:#}"));
        show(&format!("{:6} {name}: {detail}", if passed { "ok" } else { "FAILED" }))?;
        outcomes.push(Outcome { name, passed, detail });
        anyhow::Ok(())
    };
    let has_subgroups = device.limits.hardware.lanes != Lanes::Local;
    for path in has_subgroups.then_some(Path::Subgroup).into_iter().chain([Path::Portable]) {
        let tuning = Tuning::new(path, &device.limits, 0);
        let width = opencl::check_lanes(device, &tuning);
        note(format!("lanes from {}", tuning.lanes), width.map(|it| format!("{it} wide")))?;
    }
    for path in Path::all_for(&device.limits) {
        let percent = opencl::check_path(device, path).map(|error| 100.0 * error);
        note(format!("{path} path"), percent.map(|it| format!("within {it:.1}% of the CPU")))?;
    }
    Kept::of(device)?.forget()?;

    if options.json() {
        print(
            json!({"mica": version, "os": OS, "arch": ARCH, "device": device, "checks": outcomes}),
        )?;
    }
    let failures = outcomes.iter().filter(|outcome| !outcome.passed).count();
    ensure!(failures == 0, "{failures} of {} checks failed", outcomes.len());
    Ok(())
}

fn describe(device: &Device) -> String {
    let limits = &device.limits;
    let (local, buffer) = (limits.local_memory >> 10, limits.largest_buffer >> 20);
    let extensions = Vec::from_iter(device.extensions.split_whitespace()).join(" ");
    format!(
        "{}\n{}\n{}; groups of {}, {local} KiB of local memory, buffers of {buffer} MiB\n{extensions}",
        title(device),
        facts(device),
        device.version,
        limits.largest_group,
    )
}
