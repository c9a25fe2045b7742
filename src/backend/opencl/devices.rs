//! Finding OpenCL devices, ranking them, and naming the fix when a GPU has no driver.

use std::path::Path;
use std::sync::OnceLock;

use anyhow::{Result, anyhow, ensure};
use opencl3::context::Context;
use opencl3::device::{self as cl, CL_DEVICE_TYPE_ALL, CL_DEVICE_TYPE_GPU};
use opencl3::platform::get_platforms;
use serde::Serialize;

/// Worst first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Class {
    /// OpenCL on the processor, as PoCL gives. mica's own CPU back end is far faster.
    Software,
    Integrated,
    Discrete,
}

#[derive(Debug, Serialize)]
pub struct Device {
    pub name: String,
    pub platform: String,
    pub driver: String,
    #[serde(flatten)]
    pub limits: Limits,
    #[serde(skip)]
    id: cl::Device,
    #[serde(skip)]
    context: OnceLock<Result<Context, String>>,
}

/// What a program must be fitted to.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Limits {
    pub class: Class,
    pub memory: u64,
    pub largest_buffer: u64,
    pub local_memory: usize,
    pub compute_units: usize,
    pub largest_group: usize,
    /// NVIDIA's compute capability times ten, where its own driver runs the device.
    pub capability: Option<u32>,
}

/// Every device of every installed driver; none if there is no OpenCL library.
pub fn devices() -> &'static [Device] {
    static DEVICES: OnceLock<Vec<Device>> = OnceLock::new();
    DEVICES.get_or_init(|| {
        let platforms = get_platforms().unwrap_or_default();
        let devices = platforms.iter().flat_map(|platform| {
            let ids = platform.get_devices(CL_DEVICE_TYPE_ALL).unwrap_or_default();
            ids.into_iter()
                .filter_map(|id| Device::query(cl::Device::new(id), platform.name().ok()?).ok())
        });
        devices.collect()
    })
}

/// The class counts before the memory, since an integrated GPU reports the system's as its own.
pub fn best(devices: &[Device]) -> Option<&Device> {
    devices.iter().rev().max_by_key(|device| (device.limits.class, device.limits.memory))
}

/// How to get OpenCL for a GPU that the system has, as a clause to append; empty if it has none.
pub fn advice() -> &'static str {
    let exists = |path: &str| Path::new(path).exists();
    let render_node =
        std::fs::OpenOptions::new().read(true).write(true).open("/dev/dri/renderD128");
    if exists("/dev/nvidiactl") {
        "; NVIDIA's driver is there, so install the OpenCL loader (ocl-icd) and, in a container, \
         write `libnvidia-opencl.so.1` to /etc/OpenCL/vendors/nvidia.icd"
    } else if render_node
        .as_ref()
        .is_err_and(|error| error.kind() == std::io::ErrorKind::PermissionDenied)
    {
        "; to open /dev/dri, join the `render` group and log in again"
    } else if render_node.is_err() {
        ""
    } else if exists("/etc/OpenCL/vendors/rusticl.icd")
        && std::env::var_os("RUSTICL_ENABLE").is_none()
    {
        "; Mesa lists no device until RUSTICL_ENABLE names its driver (radeonsi for AMD, iris for Intel)"
    } else {
        "; if this machine has one, install its OpenCL driver (ROCm, intel-opencl-icd or Mesa's Rusticl)"
    }
}

impl Limits {
    /// Typical limits for a compiler target: `sm_86`, `gfx1100`, `intel` or `portable`.
    pub fn of_target(target: &str) -> Result<Self> {
        let target = target.to_ascii_lowercase();
        let capability =
            target.strip_prefix("sm_").and_then(|digits| digits.trim_end_matches('a').parse().ok());
        let is_known = capability.is_some()
            || target.starts_with("gfx")
            || ["intel", "portable"].contains(&&*target);
        ensure!(is_known, "{target:?} is not a target; try sm_90, gfx1100, intel or portable");
        Ok(Self {
            class: Class::Discrete,
            memory: u64::MAX,
            largest_buffer: 4 << 30,
            local_memory: if capability.is_some() { 48 << 10 } else { 32 << 10 },
            compute_units: if capability == Some(90) { 132 } else { 48 },
            largest_group: if capability.is_some() { 1024 } else { 256 },
            capability,
        })
    }
}

impl Device {
    fn query(id: cl::Device, platform: String) -> opencl3::Result<Self> {
        let class = if id.dev_type()? & CL_DEVICE_TYPE_GPU == 0 {
            Class::Software
        } else if id.host_unified_memory().unwrap_or(false) {
            Class::Integrated
        } else {
            Class::Discrete
        };
        let capability =
            id.compute_capability_major_nv().ok().zip(id.compute_capability_minor_nv().ok());
        // AMD's own name for a device is its architecture, such as gfx1100.
        let board = id.board_name_amd().ok().filter(|name| !name.is_empty());
        Ok(Self {
            name: board.map_or_else(|| id.name(), Ok)?,
            platform,
            driver: id.driver_version()?,
            limits: Limits {
                class,
                memory: id.global_mem_size()?,
                largest_buffer: id.max_mem_alloc_size()?,
                local_memory: id.local_mem_size()? as usize,
                compute_units: id.max_compute_units()? as usize,
                largest_group: id.max_work_group_size()?,
                capability: capability.map(|(major, minor)| 10 * major + minor),
            },
            id,
            context: OnceLock::new(),
        })
    }

    pub fn is_gpu(&self) -> bool {
        self.limits.class != Class::Software
    }

    /// Made once, since it can take a third of a second.
    pub fn context(&self) -> Result<&Context> {
        let made =
            self.context.get_or_init(|| Context::from_device(&self.id).map_err(String::from));
        made.as_ref().map_err(|error| anyhow!("its driver does not start ({error})"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn device(class: Class, mebibytes: u64) -> Device {
        let limits = Limits {
            class,
            memory: mebibytes << 20,
            largest_buffer: 0,
            local_memory: 0,
            compute_units: 1,
            largest_group: 256,
            capability: None,
        };
        let [name, platform, driver] = Default::default();
        let id = cl::Device::new(std::ptr::null_mut());
        Device { name, platform, driver, limits, id, context: OnceLock::new() }
    }

    #[test]
    fn a_discrete_gpu_beats_larger_integrated_and_software_devices() {
        let all = [
            device(Class::Software, 128_000),
            device(Class::Integrated, 16_180),
            device(Class::Discrete, 8_000),
            device(Class::Discrete, 15_995),
        ];
        assert_eq!(best(&all).unwrap().limits.memory, 15_995 << 20);
        assert!(!best(&all[..1]).unwrap().is_gpu());
    }
}
