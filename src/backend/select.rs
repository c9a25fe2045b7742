//! Choosing a back end, and saying why when it is not the GPU.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use anyhow::{Context, Error, Result, anyhow, bail};
use regex::Regex;
use serde::{Deserialize, Serialize, Serializer};

use super::cpu::Cpu;
use super::hybrid::Hybrid;
use super::opencl::{self, OpenCl, Opening, Verdict};
use super::{Backend, placement};
use crate::model::Plan;

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    pub device: Device,
    /// For the CPU back end; 0 is one for each core.
    pub threads: usize,
    /// Megabytes that weights and cache may take on a GPU; 0 goes by what it has.
    pub gpu_memory: usize,
    /// A regular expression for the tensors that stay on the CPU; empty for none.
    pub cpu_tensors: String,
}

impl Settings {
    pub fn cpu_pattern(&self) -> Result<Option<Regex>> {
        let pattern = (!self.cpu_tensors.is_empty()).then(|| Regex::new(&self.cpu_tensors));
        pattern.transpose().context("compute.cpu_tensors must be a regular expression")
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub enum Device {
    /// The best GPU, else the CPU back end.
    Auto,
    Cpu,
    /// The OpenCL device with this number, or the best of any type.
    OpenCl(Option<usize>),
}

pub struct Opened {
    pub backend: Box<dyn Backend>,
    pub is_cpu: bool,
    pub notices: Vec<Notice>,
}

/// Why a GPU, or one of its fast paths, is not in use.
#[derive(Clone, Debug, PartialEq)]
pub enum Notice {
    /// The CPU runs the model, as the machine has no GPU.
    NoGpu(String),
    /// The CPU runs the model, as the GPU cannot.
    GpuFailed(String),
    /// The GPU is in use, below its best. This one holds a whole sentence.
    Slower(String),
}

/// Starts the GPU's driver in the background, so that it is ready when the model is.
pub fn warm_up(settings: &Settings) {
    let device = settings.device;
    if device != Device::Cpu {
        std::thread::spawn(move || device.find().map(|found| found.context().map(drop)));
    }
}

/// A device that was asked for by name is used or is an error; `auto` falls back to the CPU.
pub fn open(plan: &Arc<Plan>, settings: &Settings) -> Result<Opened> {
    if settings.device == Device::Cpu {
        return Ok(Opened {
            backend: open_cpu(plan, settings)?,
            is_cpu: true,
            notices: Vec::new(),
        });
    }
    let found = settings.device.find();
    let notice = if found.is_ok() { Notice::GpuFailed } else { Notice::NoGpu };
    let opened = found.and_then(|device| {
        open_gpu(plan, settings, device).with_context(|| format!("cannot use {}", device.name))
    });
    match opened {
        Err(error) if settings.device == Device::Auto => Ok(Opened {
            backend: open_cpu(plan, settings)?,
            is_cpu: true,
            notices: vec![notice(format!("{error:#}"))],
        }),
        opened => opened,
    }
}

fn open_gpu(
    plan: &Arc<Plan>,
    settings: &Settings,
    device: &'static opencl::Device,
) -> Result<Opened> {
    let mut room = opencl::room(plan, &device.limits)?;
    if settings.gpu_memory > 0 {
        room.memory = settings.gpu_memory.saturating_mul(1_000_000);
    }
    let mut notices = Vec::new();
    let mut backend: Box<dyn Backend> = match placement::split(
        plan,
        room,
        settings.cpu_pattern()?.as_ref(),
    )? {
        None => Box::new(open_whole(plan, settings, device)?),
        Some(split) => {
            if split.is_short_of_room {
                let (name, percent) = (&device.name, split.cpu_percent());
                notices.push(format!("{name} cannot hold the whole model and its cache, so {percent}% of the layers' weights stay on the CPU."));
            }
            Box::new(Hybrid::open(split, device, settings.threads)?)
        }
    };
    notices.extend(backend.take_notices());
    Ok(Opened {
        backend,
        is_cpu: false,
        notices: notices.into_iter().map(Notice::Slower).collect(),
    })
}

fn open_whole(plan: &Plan, settings: &Settings, device: &'static opencl::Device) -> Result<OpenCl> {
    Opening::new(plan, device)?.open_if(|verdict| match settings.device.cpu_lead(verdict) {
        Some(lead) => bail!("the CPU is {lead:.1} times as fast; --device opencl uses it anyway"),
        None => Ok(()),
    })
}

pub fn open_cpu(plan: &Arc<Plan>, settings: &Settings) -> Result<Box<dyn Backend>> {
    Ok(Box::new(Cpu::new(Arc::clone(plan), settings.threads)?))
}

impl Notice {
    /// For a reader who knows which device is in use.
    pub fn reason(&self) -> &str {
        let (Self::NoGpu(text) | Self::GpuFailed(text) | Self::Slower(text)) = self;
        text.trim_end_matches('.')
    }
}

impl fmt::Display for Notice {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::NoGpu(why) | Self::GpuFailed(why) => write!(f, "Running on the CPU: {why}."),
            Self::Slower(sentence) => f.write_str(sentence),
        }
    }
}

impl Serialize for Notice {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl Device {
    /// `auto` does not take a GPU that its first use finds slower than the CPU. If so, this is how
    /// many times as fast the CPU is.
    pub fn cpu_lead(self, verdict: &Verdict) -> Option<f64> {
        verdict.time_against_cpu.filter(|&ratio| self == Self::Auto && ratio > 1.0)
    }

    /// The OpenCL device that this choice stands for.
    pub fn find(self) -> Result<&'static opencl::Device> {
        let all = opencl::devices();
        let missing = |what| anyhow!("no {what} was found{}", opencl::advice());
        match self {
            Self::Cpu => Err(anyhow!("the CPU back end does not use OpenCL")),
            Self::Auto => {
                opencl::best(all).filter(|best| best.is_gpu()).ok_or_else(|| missing("GPU"))
            }
            Self::OpenCl(None) => opencl::best(all).ok_or_else(|| missing("OpenCL device")),
            Self::OpenCl(Some(number)) => all
                .get(number)
                .with_context(|| format!("there is no device {self}; `mica devices` lists them")),
        }
    }
}

impl FromStr for Device {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.to_ascii_lowercase().as_str() {
            "auto" => Some(Self::Auto),
            "cpu" => Some(Self::Cpu),
            "opencl" => Some(Self::OpenCl(None)),
            other => other
                .strip_prefix("opencl:")
                .and_then(|n| n.parse().ok())
                .map(Some)
                .map(Self::OpenCl),
        }
        .with_context(|| format!("{text:?} is not a device; use auto, cpu, opencl or opencl:N"))
    }
}

impl TryFrom<String> for Device {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Auto => f.write_str("auto"),
            Self::Cpu => f.write_str("cpu"),
            Self::OpenCl(None) => f.write_str("opencl"),
            Self::OpenCl(Some(number)) => write!(f, "opencl:{number}"),
        }
    }
}
