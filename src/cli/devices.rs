//! `mica devices`: what mica can run on, and what it would choose.

use anyhow::Result;
use serde_json::{Value, json};

use super::{Options, print};
use crate::backend::opencl::{self, Class, Path};
use crate::backend::{Device, cpu};
use crate::render::safe;

#[derive(clap::Args)]
pub struct Args {}

pub fn run(_: Args, options: &Options) -> Result<()> {
    let settings = options.config()?.compute.clone();
    let chosen = match settings.device {
        Device::Cpu => None,
        Device::Auto => Some(settings.device.find()),
        Device::OpenCl(_) => Some(Ok(settings.device.find()?)),
    };
    let gpu = chosen.as_ref().and_then(|found| found.as_ref().ok());
    let reason = chosen.as_ref().and_then(|found| found.as_ref().err()).map(ToString::to_string);

    let processor = cpu::describe(settings.threads)?;
    let mut lines = vec![line(gpu.is_none(), Device::Cpu, &processor)];
    let mut objects =
        vec![json!({"id": "cpu", "chosen": gpu.is_none(), "name": processor, "reason": reason})];
    for (number, device) in opencl::devices().iter().enumerate() {
        let (id, is_chosen) =
            (Device::OpenCl(Some(number)), gpu.is_some_and(|gpu| std::ptr::eq(*gpu, device)));
        let paths: Vec<Path> = Path::all_for(&device.limits).collect();
        lines.push(line(is_chosen, id, &describe(device, paths[0])));
        let mut object = json!({"id": id.to_string(), "chosen": is_chosen, "paths": paths});
        if let (Value::Object(object), Value::Object(details)) = (&mut object, json!(device)) {
            object.extend(details);
        }
        objects.push(object);
    }
    lines.extend(reason.map(|reason| format!("\nmica runs on the CPU: {reason}.")));
    if options.json() { print(json!(objects)) } else { print(safe(&lines.join("\n"))) }
}

fn line(is_chosen: bool, id: Device, description: &str) -> String {
    format!("{} {:<9} {description}", if is_chosen { '*' } else { ' ' }, id.to_string())
}

fn describe(device: &opencl::Device, path: Path) -> String {
    let class = match device.limits.class {
        Class::Software => "no GPU, so used only when asked for",
        Class::Integrated => "integrated GPU",
        Class::Discrete => "discrete GPU",
    };
    let opencl::Device { name, platform, driver, limits, .. } = device;
    let (gigabytes, units) = (limits.memory as f64 / 1e9, limits.compute_units);
    format!(
        "{name} ({class})\n{:12}{platform} {driver}; {gigabytes:.1} GB, {units} compute units; {path} path",
        ""
    )
}
