//! Finding OpenCL devices, ranking them, and naming the fix when a GPU has no driver.

use std::path::Path;
use std::sync::OnceLock;

use anyhow::{Result, anyhow, bail};
use opencl3::context::Context;
use opencl3::device::{self as cl, CL_DEVICE_TYPE_ALL, CL_DEVICE_TYPE_GPU};
use opencl3::platform::get_platforms;
use serde::Serialize;

use super::hardware::{Hardware, Report};

/// `CL_DEVICE_SUB_GROUP_SIZES_INTEL`, which the binding lacks.
const SUBGROUP_WIDTHS: u32 = 0x4108;
/// `CL_DEVICE_FEATURE_FLAG_DP4A_INTEL`.
const DP4A: u64 = 1;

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
    pub version: String,
    pub extensions: String,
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
    #[serde(flatten)]
    pub hardware: Hardware,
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
        let name = &*target.to_ascii_lowercase();
        let capability =
            name.strip_prefix("sm_").and_then(|digits| digits.trim_end_matches('a').parse().ok());
        let plain = Report { name, capability, ..Report::default() };
        let (report, local_kibibytes, compute_units, largest_group) = match name {
            _ if capability.is_some() => (plain, 48, 132, 1024),
            _ if name.starts_with("gfx") => {
                (Report { extensions: "cl_amd_device_attribute_query", ..plain }, 64, 48, 256)
            }
            "intel" => {
                let (vendor, extensions, subgroup_widths) =
                    (0x8086, "cl_intel_subgroups", &[8][..]);
                (
                    Report { vendor, extensions, subgroup_widths, has_dp4a: true, ..plain },
                    64,
                    96,
                    256,
                )
            }
            "portable" => (plain, 32, 48, 256),
            _ => bail!("{target:?} is not a target; try sm_90, gfx1100, intel or portable"),
        };
        Ok(Self {
            class: Class::Discrete,
            memory: u64::MAX,
            largest_buffer: 4 << 30,
            local_memory: local_kibibytes << 10,
            compute_units,
            largest_group,
            hardware: Hardware::of(&report),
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
        let (name, version, extensions) = (id.name()?, id.version()?, id.extensions()?);
        let widths = id.get_data(SUBGROUP_WIDTHS).unwrap_or_default();
        let hardware = Hardware::of(&Report {
            platform: &platform,
            vendor: id.vendor_id()?,
            name: &name,
            version: &version,
            extensions: &extensions,
            capability: capability.map(|(major, minor)| 10 * major + minor),
            has_dp4a: id.device_feature_capabilities_intel().is_ok_and(|flags| flags & DP4A != 0),
            subgroup_widths: &bytemuck::pod_collect_to_vec(&widths),
        });
        Ok(Self {
            // AMD's own name for a device is its instruction set, such as gfx1100.
            name: id.board_name_amd().ok().filter(|board| !board.is_empty()).unwrap_or(name),
            platform,
            driver: id.driver_version()?,
            version,
            extensions,
            limits: Limits {
                class,
                memory: id.global_mem_size()?,
                largest_buffer: id.max_mem_alloc_size()?,
                local_memory: id.local_mem_size()? as usize,
                compute_units: id.max_compute_units()? as usize,
                largest_group: id.max_work_group_size()?,
                hardware,
            },
            id,
            context: OnceLock::new(),
        })
    }

    /// The same device, taken to have other limits.
    pub fn with_limits(&self, limits: Limits) -> opencl3::Result<Self> {
        Ok(Self { limits, ..Self::query(self.id, self.platform.clone())? })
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
        let portable = Limits::of_target("portable").unwrap();
        let limits = Limits { class, memory: mebibytes << 20, ..portable };
        let [name, platform, driver, version, extensions] = Default::default();
        let id = cl::Device::new(std::ptr::null_mut());
        Device { name, platform, driver, version, extensions, limits, id, context: OnceLock::new() }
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
