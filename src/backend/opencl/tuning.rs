//! Everything that may be chosen about a program, and where each kind of device starts.

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::LANES;
use super::devices::{Class, Limits};
use super::hardware::{Architecture, Dot, Lanes};
use super::path::Path;

/// Changes a path's tuning, as in `MICA_OPENCL="path='portable',batch_rows=128"`.
const OVERRIDES: &str = "MICA_OPENCL";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Tuning {
    pub path: Path,
    pub lanes: Lanes,
    /// 0 leaves it to the compiler.
    pub subgroup_width: usize,
    pub dot: Dot,
    /// OpenCL C to put before the program, such as a stand-in for a builtin.
    pub preamble: String,
    /// How long the tuner may go on trying other shapes; 0 takes these as they are.
    pub tuner_seconds: f32,
    /// Whether the device reads weights where they are mapped.
    pub shares_weights: bool,
    /// Local memory that one group may use, in bytes.
    pub local_memory: usize,
    /// Work-items of a few rows that the device runs together.
    pub items_at_once: usize,
    /// Unrolling keeps arrays in a GPU's registers. On a processor it only slows the build.
    pub unrolls: bool,
    pub batch_rows: usize,
    /// Whether a batch of one row has a program of its own.
    pub one_row_program: bool,
    /// The most rows that count as a few.
    pub few_limit: usize,
    /// The most rows in one multiplication of a few.
    pub few_rows: usize,
    pub few_warps: usize,
    /// The most blocks that a warp unpacks at once; at most 8.
    pub unit_blocks: usize,
    /// The most bytes in those blocks, unless a single one is more.
    pub unit_bytes: usize,
    /// Whether a few rows run as one launch.
    pub resident: bool,
    /// Whether such a launch of one row relays its outputs, with no barrier.
    pub relays: bool,
    /// Polls after which a group of that launch stops waiting for the others.
    pub spin_limit: usize,
    /// The most stages of weights that a resident launch fetches ahead.
    pub ring_slots: usize,
    /// The fewest pages that are worth a split of the keys.
    pub split_pages: usize,
    /// On NVIDIA's matrix instructions, the warps in a group that attends for many rows.
    pub attend_warps: usize,
    /// How many of a head's values, over all its queries, each of those warps attends to.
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

impl Tiling {
    /// For a group that may use all the local memory it is allowed.
    pub const fn new(warps: usize, panels: usize, blocks: usize) -> Self {
        Self { warps, panels, blocks, together: 1 }
    }
}

impl Tuning {
    pub fn new(path: Path, limits: &Limits, head_dim: usize) -> Self {
        let (portable, hardware) = (Self::portable(limits, head_dim), limits.hardware);
        let subgroup = Self {
            path,
            lanes: hardware.lanes,
            subgroup_width: hardware.subgroup_width,
            // AMD's and NVIDIA's integrated GPUs have memory set aside for them, and get a copy.
            shares_weights: limits.class != Class::Discrete
                && matches!(hardware.architecture, Architecture::Intel | Architecture::Other),
            ..portable.clone()
        };
        let dot = Self {
            dot: hardware.dot,
            unit_blocks: if hardware.subgroup_width >= 32 { 8 } else { 4 },
            ..subgroup.clone()
        };
        let nvidia = Self {
            batch_rows: 512,
            few_limit: 24,
            few_rows: 8,
            few_warps: 8,
            unit_blocks: 8,
            resident: true,
            relays: true,
            split_pages: 16,
            tilings: vec![Tiling::new(8, 1, 2)],
            ..subgroup.clone()
        };
        match path {
            Path::Portable => portable,
            Path::Subgroup => subgroup,
            Path::Dot => dot,
            // A second panel halves the unpacking, which costs as much as one panel's products.
            Path::Rdna3 | Path::Rdna4 => Self {
                batch_rows: 512,
                tilings: vec![Tiling::new(8, 2, 1), Tiling::new(4, 1, 2)],
                ..dot
            },
            Path::Turing | Path::Ampere => nvidia,
            Path::Hopper => Self {
                local_memory: 226 << 10,
                batch_rows: 2048,
                unit_bytes: 3400,
                ring_slots: 12,
                tilings: vec![Tiling { together: 2, ..Tiling::new(8, 2, 2) }, Tiling::new(8, 1, 4)],
                ..nvidia
            },
        }
    }

    fn portable(limits: &Limits, head_dim: usize) -> Self {
        let is_gpu = limits.class != Class::Software;
        // Larger groups hide more of a GPU's waits for memory, and need more local memory.
        let is_roomy =
            limits.largest_group >= 512 && limits.local_memory >= 48 << 10 && head_dim <= 128;
        // What a compute unit holds, and how many warps put a wavefront on each of its SIMDs.
        let (unit_items, tiling_warps) = match limits.hardware.architecture {
            Architecture::Gcn | Architecture::Cdna => (1024, 8),
            // Its compute unit is one vector engine, of about eight threads.
            Architecture::Intel => (8 * limits.hardware.subgroup_width.max(8), 8),
            _ => (1024, 4),
        };
        Self {
            path: Path::Portable,
            lanes: Lanes::Local,
            subgroup_width: LANES,
            dot: Dot::None,
            preamble: String::new(),
            tuner_seconds: if is_gpu { 5.0 } else { 0.0 },
            shares_weights: !is_gpu,
            local_memory: limits.local_memory.min(48 << 10),
            items_at_once: limits.compute_units * unit_items,
            unrolls: is_gpu,
            batch_rows: 256,
            one_row_program: is_gpu,
            few_limit: 16,
            few_rows: 4,
            few_warps: if is_roomy && is_gpu { 16 } else { 8 },
            unit_blocks: 4,
            unit_bytes: 2560,
            resident: false,
            relays: false,
            // About a tenth of a second.
            spin_limit: 1 << 18,
            ring_slots: 0,
            split_pages: 8,
            attend_warps: 4,
            attend_values: 2048,
            tilings: vec![Tiling::new(tiling_warps, 1, 2)],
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
        let untuned = Self { tuner_seconds: 0.0, ..defaults.swap_remove(0) };
        let mut table = toml::Table::try_from(untuned)?;
        table.extend(changes);
        Ok(table.try_into()?)
    }

    /// For the program that takes batches of one row, if there is one. With no other rows to make
    /// room for, it needs fewer registers and less local memory.
    pub fn for_one_row(&self) -> Option<Self> {
        // A split costs half as much when it is relayed.
        let split_pages = self.split_pages.div_ceil(1 + usize::from(self.relays));
        self.one_row_program.then(|| Self {
            few_limit: 1,
            few_rows: 1,
            split_pages,
            ..self.clone()
        })
    }

    /// One more warp feeds the ring, if there is one.
    pub fn resident_warps(&self) -> usize {
        self.few_warps + usize::from(self.ring_slots > 0)
    }

    /// Warps in a group that attends for many rows.
    pub fn warps_attending(&self) -> usize {
        if self.path.is_nvidia() { self.attend_warps } else { self.few_warps }
    }

    /// Warps in a group of the `pick` kernel: its work-items are a power of four.
    pub fn warps_picking(&self) -> usize {
        if self.path.is_nvidia() { 32 } else { 8 }
    }

    /// Queries in a tile of attention.
    pub fn tile_queries(&self, many: bool, head_dim: usize) -> usize {
        match (self.path.is_nvidia(), many) {
            (false, _) => self.few_warps,
            (true, true) => 8 * self.attend_warps * self.attend_octets(head_dim),
            (true, false) => 8,
        }
    }

    pub fn attend_octets(&self, head_dim: usize) -> usize {
        (self.attend_values / (8 * head_dim)).clamp(1, 4)
    }
}
