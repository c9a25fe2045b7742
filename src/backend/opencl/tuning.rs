//! Which primitives a device gets, and the shapes of its work-groups.

use std::fmt;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::devices::{Class, Limits};

/// Changes a path's tuning, as in `MICA_OPENCL="path='portable',batch_rows=128"`.
const OVERRIDES: &str = "MICA_OPENCL";

/// A set of primitives in `kernels/vendor`. Each runs on every device that runs a later one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Path {
    Portable,
    /// Matrix instructions.
    Turing,
    /// Wider ones, and copies that run in the background.
    Ampere,
    /// Warpgroup matrix instructions, bulk copies and more local memory.
    Hopper,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Tuning {
    pub path: Path,
    /// Local memory that one group may use, in bytes.
    pub local_memory: usize,
    /// Unrolling keeps arrays in a GPU's registers. On a processor it only slows the build.
    pub unrolls: bool,
    pub batch_rows: usize,
    /// The most rows that count as a few.
    pub few_limit: usize,
    /// The most rows in one multiplication of a few.
    pub few_rows: usize,
    pub few_warps: usize,
    /// The most blocks that a warp unpacks at once.
    pub unit_blocks: usize,
    /// Whether a few rows run as one launch.
    pub resident: bool,
    /// Polls after which a group of that launch stops waiting for the others.
    pub spin_limit: usize,
    /// The most stages of weights that a resident launch fetches ahead.
    pub ring_slots: usize,
    /// The fewest pages that are worth a split of the keys.
    pub split_pages: usize,
    /// With many rows. On the portable path it must equal `few_warps`.
    pub attend_warps: usize,
    /// How many of a head's values, over all its queries, a warp attends to with many rows.
    pub attend_values: usize,
    /// For many rows: the first that fills the device is used, else the last.
    pub tilings: Vec<Tiling>,
}

/// The share of a projection of many rows that one group takes.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Tiling {
    /// Each has a tile.
    pub warps: usize,
    pub panels: usize,
    /// The most blocks in a stage.
    pub blocks: usize,
    /// Groups that share a compute unit's local memory.
    pub together: usize,
}

impl Path {
    /// The paths that a device can take, fastest first.
    pub fn all_for(limits: &Limits) -> impl Iterator<Item = Self> + use<> {
        let best = match limits.capability {
            // Hopper's extras are not kept by later generations.
            Some(90) => Self::Hopper,
            Some(80..) => Self::Ampere,
            Some(75..) => Self::Turing,
            _ => Self::Portable,
        };
        [Self::Hopper, Self::Ampere, Self::Turing, Self::Portable]
            .into_iter()
            .filter(move |path| *path <= best)
    }

    /// The compute capability that the path's PTX needs.
    pub fn capability(self) -> u32 {
        match self {
            Self::Portable => 0,
            Self::Turing => 75,
            Self::Ampere => 80,
            Self::Hopper => 90,
        }
    }
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Portable => "portable",
            Self::Turing => "Turing",
            Self::Ampere => "Ampere",
            Self::Hopper => "Hopper",
        })
    }
}

impl Tuning {
    pub fn new(path: Path, limits: &Limits, head_dim: usize) -> Self {
        // Larger groups hide more of a GPU's waits for memory, and need more local memory.
        let is_roomy =
            limits.largest_group >= 512 && limits.local_memory >= 48 << 10 && head_dim <= 128;
        let warps = if is_roomy && limits.class != Class::Software { 16 } else { 8 };
        let portable = Self {
            path,
            local_memory: limits.local_memory.min(48 << 10),
            unrolls: limits.class != Class::Software,
            batch_rows: 256,
            few_limit: 16,
            few_rows: 4,
            few_warps: warps,
            unit_blocks: 4,
            resident: false,
            // About a tenth of a second.
            spin_limit: 1 << 18,
            ring_slots: 0,
            split_pages: 8,
            attend_warps: warps,
            attend_values: 0,
            tilings: vec![Tiling { warps: 4, panels: 1, blocks: 2, together: 1 }],
        };
        let nvidia = Self {
            batch_rows: 512,
            few_limit: 24,
            few_rows: 8,
            few_warps: 8,
            unit_blocks: 8,
            resident: true,
            split_pages: 16,
            attend_warps: 4,
            attend_values: 2048,
            tilings: vec![Tiling { warps: 8, panels: 1, blocks: 2, together: 1 }],
            ..portable.clone()
        };
        match path {
            Path::Portable => portable,
            Path::Turing | Path::Ampere => nvidia,
            Path::Hopper => Self {
                local_memory: 226 << 10,
                batch_rows: 2048,
                ring_slots: 8,
                tilings: vec![
                    Tiling { warps: 8, panels: 2, blocks: 2, together: 2 },
                    Tiling { warps: 8, panels: 1, blocks: 4, together: 1 },
                ],
                ..nvidia
            },
        }
    }

    /// The tunings to try in turn: one for each path, or the one that the environment asks for.
    pub fn candidates(limits: &Limits, head_dim: usize) -> Result<Vec<Self>> {
        let defaults =
            Path::all_for(limits).map(|path| Self::new(path, limits, head_dim)).collect();
        match std::env::var(OVERRIDES) {
            Ok(text) if !text.is_empty() => {
                Ok(vec![Self::overridden(defaults, &text).context(OVERRIDES)?])
            }
            _ => Ok(defaults),
        }
    }

    fn overridden(mut defaults: Vec<Self>, text: &str) -> Result<Self> {
        let changes: toml::Table = format!("{{{text}}}").parse::<toml::Value>()?.try_into()?;
        if let Some(path) = changes.get("path") {
            let path: Path = path.clone().try_into()?;
            defaults.retain(|tuning| tuning.path == path);
            ensure!(!defaults.is_empty(), "the device cannot take the {path} path");
        }
        let mut table = toml::Table::try_from(&defaults[0])?;
        table.extend(changes);
        Ok(table.try_into()?)
    }

    /// One more warp feeds the ring, if there is one.
    pub fn resident_warps(&self) -> usize {
        self.few_warps + usize::from(self.ring_slots > 0)
    }

    /// Queries in a tile of attention.
    pub fn tile_queries(&self, many: bool, head_dim: usize) -> usize {
        match self.path {
            Path::Portable => self.few_warps,
            _ if many => 8 * self.attend_warps * self.attend_octets(head_dim),
            _ => 8,
        }
    }

    pub fn attend_octets(&self, head_dim: usize) -> usize {
        (self.attend_values / (8 * head_dim)).clamp(1, 4)
    }
}
