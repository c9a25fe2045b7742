//! `mica devices`: what mica can run on, and what it would choose.

mod check;

use anyhow::Result;
use serde_json::{Value, json};

use super::{Options, print};
use crate::backend::opencl::{self, Class, Kept, Path, Verdict};
use crate::backend::{Device, cpu};
use crate::render::safe;

#[derive(clap::Args)]
pub struct Args {
    /// Test every path of the chosen GPU, print a report for a bug tracker, and tune afresh next time
    #[arg(long)]
    check: bool,
}

pub fn run(args: Args, options: &Options) -> Result<()> {
    let settings = options.config()?.compute.clone();
    if args.check {
        return check::run(settings.device.find()?, options);
    }
    let chosen = match settings.device {
        Device::Cpu => None,
        Device::Auto => Some(settings.device.find()),
        Device::OpenCl(_) => Some(Ok(settings.device.find()?)),
    };
    let mut gpu = chosen.as_ref().and_then(|found| found.as_ref().ok()).copied();
    let mut reason =
        chosen.as_ref().and_then(|found| found.as_ref().err()).map(ToString::to_string);
    if let Some(lead) = gpu.and_then(verdict).and_then(|it| settings.device.cpu_lead(&it)) {
        (gpu, reason) = (None, Some(format!("it is {lead:.1} times as fast as the GPU")));
    }

    let processor = cpu::describe(settings.threads)?;
    let mut lines = vec![heading(gpu.is_none(), Device::Cpu, &processor)];
    let mut objects =
        vec![json!({"id": "cpu", "chosen": gpu.is_none(), "name": processor, "reason": reason})];
    for (number, device) in opencl::devices().iter().enumerate() {
        let id = Device::OpenCl(Some(number));
        let is_chosen = gpu.is_some_and(|gpu| std::ptr::eq(gpu, device));
        let (paths, verdict) = (Vec::from_iter(Path::all_for(&device.limits)), verdict(device));
        lines.push(heading(is_chosen, id, &title(device)));
        let details = paths.iter().map(|&path| standing(path, paths[0], verdict.as_ref()));
        lines.extend([facts(device)].into_iter().chain(details).map(|it| format!("{:12}{it}", "")));

        let mut object =
            json!({"id": id.to_string(), "chosen": is_chosen, "paths": paths, "verdict": verdict});
        if let (Value::Object(object), Value::Object(details)) = (&mut object, json!(device)) {
            object.extend(details);
        }
        objects.push(object);
    }
    lines.extend(reason.map(|reason| format!("\nmica runs on the CPU: {reason}.")));
    if options.json() { print(json!(objects)) } else { print(safe(&lines.join("\n"))) }
}

fn verdict(device: &opencl::Device) -> Option<Verdict> {
    Kept::of(device).ok()?.latest_verdict()
}

fn heading(is_chosen: bool, id: Device, description: &str) -> String {
    format!("{} {:<9} {description}", if is_chosen { '*' } else { ' ' }, id.to_string())
}

fn title(device: &opencl::Device) -> String {
    let class = match device.limits.class {
        Class::Software => "no GPU, so used only when asked for",
        Class::Integrated => "integrated GPU",
        Class::Discrete => "discrete GPU",
    };
    format!("{} ({class})", device.name)
}

fn facts(device: &opencl::Device) -> String {
    let opencl::Device { platform, driver, limits, .. } = device;
    let (gigabytes, units) = (limits.memory as f64 / 1e9, limits.compute_units);
    let architecture = limits.hardware.architecture;
    format!("{platform} {driver}; {architecture}; {gigabytes:.1} GB, {units} compute units")
}

/// How a path fared when a model was last new to the device, and why.
fn standing(path: Path, first: Path, verdict: Option<&Verdict>) -> String {
    let failure = verdict.and_then(|it| it.dropped.iter().find(|(dropped, _)| *dropped == path));
    let (state, why) = match (verdict, failure) {
        (_, Some((_, why))) => ("dropped", why.as_str()),
        (Some(verdict), None) if verdict.tuning.path == path => ("in use", path.merit()),
        (None, None) if path == first => ("untried", path.merit()),
        _ => ("spare", path.merit()),
    };
    format!("{path:9} {state:8} {why}")
}
