//! What a device can do, judged from what its driver reports.

use std::fmt;

use serde::{Deserialize, Serialize};

const INTEL: u32 = 0x8086;

/// A driver's answers about one device.
#[derive(Clone, Copy, Debug, Default)]
pub struct Report<'a> {
    pub platform: &'a str,
    pub vendor: u32,
    pub name: &'a str,
    /// As in `OpenCL 3.0 NEO`.
    pub version: &'a str,
    pub extensions: &'a str,
    /// NVIDIA's compute capability times ten.
    pub capability: Option<u32>,
    /// Those that a kernel may require.
    pub subgroup_widths: &'a [usize],
    /// Whether Intel's driver says that the device has a dot product of bytes.
    pub has_dp4a: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Hardware {
    pub architecture: Architecture,
    pub lanes: Lanes,
    /// 0 if only the compiler knows.
    pub subgroup_width: usize,
    pub dot: Dot,
    /// The major version of OpenCL.
    pub opencl: u32,
}

/// A maker counts only where its own compiler builds the kernels.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Architecture {
    /// With its compute capability times ten.
    Nvidia(u32),
    Gcn,
    Cdna,
    /// With its generation.
    Rdna(u32),
    Intel,
    /// Mesa's driver, on any GPU.
    Rusticl,
    Other,
}

/// Where subgroups come from; `kernels/lanes` has each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Lanes {
    Local,
    Khronos,
    Intel,
    Amd,
    Ptx,
}

/// How four pairs of bytes are multiplied, in the order of `kernels/vendor/integers.cl`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Dot {
    /// They are not: weights become floats.
    None,
    /// By ordinary arithmetic, which Intel's compiler turns into its instruction. Older versions of
    /// it declare Khronos's function and then fail to link it.
    Plain,
    Dp4a,
    Sdot4,
    Sudot4,
    Khronos,
}

impl Report<'_> {
    fn has(&self, extension: &str) -> bool {
        self.extensions.split_whitespace().any(|other| other == extension)
    }

    fn opencl(&self) -> u32 {
        self.version.chars().find_map(|letter| letter.to_digit(10)).unwrap_or(1)
    }

    /// AMD's driver names a device by its instruction set, as in `gfx90a:xnack-`. The number is
    /// read as hexadecimal, which keeps its order.
    fn amd_instruction_set(&self) -> Option<u32> {
        let digits = self.name.strip_prefix("gfx")?.split(':').next()?;
        u32::from_str_radix(digits, 16).ok()
    }
}

impl Hardware {
    pub fn of(report: &Report) -> Self {
        let plain = Self {
            architecture: Architecture::Other,
            lanes: Lanes::Local,
            subgroup_width: 32,
            dot: Dot::None,
            opencl: report.opencl(),
        };
        if report.platform.eq_ignore_ascii_case("rusticl") {
            Self { architecture: Architecture::Rusticl, ..plain }
        } else if let Some(capability) = report.capability {
            let dot = if capability >= 61 { Dot::Dp4a } else { Dot::None };
            Self { architecture: Architecture::Nvidia(capability), lanes: Lanes::Ptx, dot, ..plain }
        } else if report.has("cl_amd_device_attribute_query") {
            // A driver that gives a code name instead is one for GCN.
            plain.amd(report.amd_instruction_set().unwrap_or(0))
        } else {
            plain.with_extensions(report)
        }
    }

    fn amd(self, instruction_set: u32) -> Self {
        let (architecture, dot) = match instruction_set {
            0x906 => (Architecture::Gcn, Dot::Sdot4),
            0x908 | 0x90a | 0x940..0x1000 => (Architecture::Cdna, Dot::Sdot4),
            ..0x1000 => (Architecture::Gcn, Dot::None),
            0x1011 | 0x1012 => (Architecture::Rdna(1), Dot::Sdot4),
            0x1000..0x1030 => (Architecture::Rdna(1), Dot::None),
            0x1030..0x1100 => (Architecture::Rdna(2), Dot::Sdot4),
            0x1100..0x1200 => (Architecture::Rdna(3), Dot::Sudot4),
            0x1200.. => (Architecture::Rdna(4), Dot::Sudot4),
        };
        let subgroup_width = if matches!(architecture, Architecture::Rdna(_)) { 32 } else { 64 };
        Self { architecture, lanes: Lanes::Amd, subgroup_width, dot, ..self }
    }

    fn with_extensions(self, report: &Report) -> Self {
        let architecture =
            if report.vendor == INTEL { Architecture::Intel } else { Architecture::Other };
        let has_khronos = report.has("cl_khr_subgroups") && report.has("cl_khr_subgroup_shuffle");
        let lanes = match (report.has("cl_intel_subgroups"), has_khronos && self.opencl >= 2) {
            (true, _) => Lanes::Intel,
            (false, true) => Lanes::Khronos,
            (false, false) => return Self { architecture, ..self },
        };
        // The narrowest leaves each lane the most registers.
        let widths = report.subgroup_widths.iter().copied().filter(|width| *width >= 8);
        let has_khronos_dot = report.has("cl_khr_integer_dot_product") && self.opencl >= 3;
        let dot = match architecture {
            Architecture::Intel if report.has_dp4a => Dot::Plain,
            Architecture::Other if has_khronos_dot => Dot::Khronos,
            _ => Dot::None,
        };
        Self { architecture, lanes, subgroup_width: widths.min().unwrap_or(0), dot, ..self }
    }
}

impl fmt::Display for Architecture {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Nvidia(number) => write!(f, "NVIDIA {}.{}", number / 10, number % 10),
            Self::Gcn => f.write_str("AMD GCN"),
            Self::Cdna => f.write_str("AMD CDNA"),
            Self::Rdna(generation) => write!(f, "AMD RDNA{generation}"),
            Self::Intel => f.write_str("Intel"),
            Self::Rusticl => f.write_str("Rusticl, which takes no maker's builtins"),
            Self::Other => f.write_str("standard OpenCL"),
        }
    }
}

impl fmt::Display for Lanes {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Local => "local memory",
            Self::Khronos => "cl_khr_subgroups",
            Self::Intel => "cl_intel_subgroups",
            Self::Amd => "AMD's builtins",
            Self::Ptx => "PTX",
        })
    }
}
