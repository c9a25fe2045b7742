//! The sets of primitives in `kernels/vendor`, and which of them a device can take.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::devices::{Class, Limits};
use super::hardware::{Architecture, Dot, Lanes};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Path {
    Hopper,
    Ampere,
    Turing,
    Rdna4,
    Rdna3,
    Dot,
    Subgroup,
    Portable,
}

impl Path {
    /// Fastest first.
    const ALL: [Self; 8] = [
        Self::Hopper,
        Self::Ampere,
        Self::Turing,
        Self::Rdna4,
        Self::Rdna3,
        Self::Dot,
        Self::Subgroup,
        Self::Portable,
    ];

    /// The paths that a device can take, fastest first.
    pub fn all_for(limits: &Limits) -> impl Iterator<Item = Self> + use<> {
        let Limits { hardware, class, .. } = *limits;
        Self::ALL.into_iter().filter(move |path| match (path, hardware.architecture) {
            (Self::Portable, _) => true,
            // A processor only imitates subgroups.
            _ if class == Class::Software => false,
            (Self::Subgroup, _) => hardware.lanes != Lanes::Local,
            (Self::Dot, _) => hardware.dot != Dot::None,
            (Self::Rdna3, architecture) => architecture == Architecture::Rdna(3),
            (Self::Rdna4, architecture) => architecture == Architecture::Rdna(4),
            // Hopper's extras are not kept by later generations.
            (Self::Hopper, architecture) => architecture == Architecture::Nvidia(90),
            (_, Architecture::Nvidia(capability)) => capability >= path.capability(),
            _ => false,
        })
    }

    /// The compute capability that its matrix instructions need, if they are NVIDIA's; else 0.
    pub fn capability(self) -> u32 {
        match self {
            Self::Hopper => 90,
            Self::Ampere => 80,
            Self::Turing => 75,
            _ => 0,
        }
    }

    pub fn is_nvidia(self) -> bool {
        self.capability() > 0
    }

    /// The generation of its matrix instructions, if they are AMD's; else 0.
    pub fn rdna(self) -> u32 {
        match self {
            Self::Rdna4 => 4,
            Self::Rdna3 => 3,
            _ => 0,
        }
    }

    /// What it has that the next path down has not.
    pub fn merit(self) -> &'static str {
        match self {
            Self::Hopper => "warpgroup matrix instructions, bulk copies and more local memory",
            Self::Ampere => "copies in the background",
            Self::Turing => "matrix instructions, and one launch for each token",
            Self::Rdna4 | Self::Rdna3 => "matrix instructions for prompts",
            Self::Dot => "8-bit dot products",
            Self::Subgroup => "sums across lanes without local memory",
            Self::Portable => "needs only OpenCL 1.2",
        }
    }
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(match self {
            Self::Hopper => "Hopper",
            Self::Ampere => "Ampere",
            Self::Turing => "Turing",
            Self::Rdna4 => "RDNA4",
            Self::Rdna3 => "RDNA3",
            Self::Dot => "dot",
            Self::Subgroup => "subgroup",
            Self::Portable => "portable",
        })
    }
}
