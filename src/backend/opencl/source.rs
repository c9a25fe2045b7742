//! The text of the OpenCL program for one [`Layout`]: constants, the embedded kernels, and a
//! kernel for each kind of step.

use std::fmt::{self, Display, Formatter};

use super::batch::PICKS_AT_ONCE;
use super::kind::{Kind, Pipeline, Projection, Source, Weights};
use super::layout::{Layout, MOST_SPLITS, PlacedStep};
use super::tuning::Path;
use crate::backend::PAGE_POSITIONS;
use crate::model::plan::{Activation, Ending};
use crate::quant::{FP4_LEVELS, Format, Levels, Scales};

macro_rules! kernels {
    ($($name:literal),*) => {
        concat!($("\n// ---- ", $name, "\n", include_str!(concat!("../../../kernels/", $name))),*)
    };
}

/// Displays as the whole program.
pub struct ProgramText<'a>(pub &'a Layout);

/// Warps in a group of the `pick` kernel: its work-items are a power of four.
pub fn pick_warps(path: Path) -> usize {
    if path == Path::Portable { 8 } else { 32 }
}

impl Display for ProgramText<'_> {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let layout = self.0;
        let (primitives, attention) = match layout.tuning.path {
            Path::Portable => {
                (kernels!("vendor/portable.cl"), kernels!("vendor/portable_attend.cl"))
            }
            Path::Turing | Path::Ampere => {
                (kernels!("vendor/nvidia.cl"), kernels!("vendor/nvidia_attend.cl"))
            }
            Path::Hopper => (
                kernels!("vendor/nvidia.cl", "vendor/hopper.cl"),
                kernels!("vendor/nvidia_attend.cl"),
            ),
        };
        write_constants(f, layout)?;
        f.write_str(kernels!("prelude.cl", "memory.cl", "unpack.cl"))?;
        f.write_str(primitives)?;
        write_plan(f, layout)?;
        f.write_str(kernels!(
            "jobs.cl",
            "grid.cl",
            "steps/embed.cl",
            "steps/norm.cl",
            "steps/route.cl",
            "steps/ending.cl"
        ))?;
        f.write_str(kernels!("steps/project_few.cl", "steps/project_many.cl", "steps/attend.cl"))?;
        f.write_str(attention)?;
        f.write_str(kernels!("steps/pick.cl", "launches.cl"))?;
        write_kernels(f, layout)
    }
}

fn write_constants(f: &mut Formatter, layout: &Layout) -> fmt::Result {
    let Layout { shape, tuning, .. } = layout;
    let constants = [
        ("LAYERS", shape.layers),
        ("WIDTH", shape.width),
        ("QUERY_HEADS", shape.heads),
        ("KV_HEADS", shape.kv_heads),
        ("HEAD_DIM", shape.head_dim),
        ("HIDDEN_WIDTH", shape.hidden),
        ("EXPERTS", shape.experts),
        ("ACTIVE_EXPERTS", shape.active_experts),
        ("VOCABULARY", shape.vocabulary),
        ("LOGITS_STRIDE", layout.logits_stride()),
        ("PAGE_POSITIONS", PAGE_POSITIONS),
        ("STEP_COUNT", layout.steps.len()),
        ("ARENAS", layout.arenas.len()),
        ("CAPABILITY", tuning.path.capability() as usize),
        ("UNROLLS", tuning.unrolls.into()),
        ("FEW_LIMIT", tuning.few_limit),
        ("FEW_ROWS", tuning.few_rows),
        ("FEW_WARPS", tuning.few_warps),
        ("UNIT_BLOCKS", tuning.unit_blocks),
        ("RESIDENT", tuning.resident.into()),
        ("RESIDENT_WARPS", tuning.resident_warps()),
        ("SPIN_LIMIT", tuning.spin_limit),
        ("RING_SLOTS", tuning.ring_slots),
        ("SLOT_BYTES", layout.slot_bytes()),
        ("MOST_PANELS", layout.most_panels()),
        ("MOST_SPLITS", MOST_SPLITS),
        ("SPLIT_PAGES", tuning.split_pages),
        ("ATTEND_WARPS", tuning.attend_warps),
        ("ATTEND_OCTETS", tuning.attend_octets(shape.head_dim)),
        ("PICKS_AT_ONCE", PICKS_AT_ONCE),
        ("PICK_WARPS", pick_warps(tuning.path)),
    ];
    for (name, value) in constants {
        writeln!(f, "#define {name} {value}")?;
    }
    for (name, offset) in layout.scratch() {
        writeln!(f, "#define {name}_AT {offset}")?;
    }
    writeln!(f, "#define ROPE_MAGNITUDE {:e}f", layout.rope_magnitude)?;
    writeln!(f, "#define NORM_EPSILON {:e}f", layout.norm_epsilon)
}

/// Each kind as an initialiser, and for a resident launch, a table of the steps.
fn write_plan(f: &mut Formatter, layout: &Layout) -> fmt::Result {
    writeln!(f, "\n// ---- the plan")?;
    for (number, kind) in layout.kinds.iter().enumerate() {
        write!(f, "#define KIND_{number} {{")?;
        write_kind(f, kind)?;
        writeln!(f, "}}")?;
    }
    if !layout.tuning.resident {
        return Ok(());
    }
    write!(f, "#define EACH_KIND(X)")?;
    (0..layout.kinds.len()).try_for_each(|number| write!(f, " X({number})"))?;
    writeln!(f, "\nconstant Step STEPS[] = {{")?;
    for PlacedStep { weights, arena, kind, layer, norm, bias, has_sequel } in &layout.steps {
        writeln!(f, "    {{{weights}, {arena}, {kind}, {layer}, {norm}, {bias}, {has_sequel}}},")?;
    }
    writeln!(f, "}};")
}

fn write_kind(f: &mut Formatter, kind: &Kind) -> fmt::Result {
    match kind {
        Kind::Embed { table, scale } => {
            write_weights(f, table)?;
            write!(f, ".operation = EMBED, .scale = {scale:e}f")
        }
        Kind::Project(Projection {
            weights,
            source,
            ending,
            biased,
            job_tiles,
            unit_blocks,
            ..
        }) => {
            let input = match source {
                Source::Norm => "FROM_NORM",
                Source::Attention => "FROM_ATTENTION",
                Source::Hidden => "FROM_HIDDEN",
            };
            write_weights(f, weights)?;
            write!(f, ".operation = PROJECT, .input = {input}, .biased = {biased}, ")?;
            write!(f, ".job_tiles = {job_tiles}, .unit_blocks = {unit_blocks}, .ending = ")?;
            write_ending(f, *ending)
        }
        Kind::NormHeads => write!(f, ".operation = NORM_HEADS"),
        Kind::Attend { scale, window, sinks } => {
            let window = window.unwrap_or(0);
            write!(
                f,
                ".operation = ATTEND, .scale = {scale:e}f, .window = {window}, .biased = {sinks}"
            )
        }
    }
}

fn write_ending(f: &mut Formatter, ending: Ending) -> fmt::Result {
    match ending {
        Ending::Rotate { first, .. } => write!(f, "ROTATE, .first = {first}"),
        Ending::Heads { first } => write!(f, "HEADS, .first = {first}"),
        Ending::Route => write!(f, "ROUTE"),
        Ending::Gate(Activation::Swiglu) => write!(f, "SWIGLU"),
        Ending::Gate(Activation::ClampedSwiglu { alpha, limit }) => {
            write!(f, "CLAMPED_SWIGLU, .alpha = {alpha:e}f, .limit = {limit:e}f")
        }
        Ending::Residual { scale } => write!(f, "RESIDUAL, .scale = {scale:e}f"),
        Ending::Logits { scale } => write!(f, "LOGITS, .scale = {scale:e}f"),
    }
}

fn write_weights(f: &mut Formatter, weights: &Weights) -> fmt::Result {
    let Weights { format, tiles, columns, routed } = *weights;
    let (tile, block, header) =
        (format.tile_bytes(columns), format.block_bytes(), format.header_bytes());
    write!(
        f,
        ".tiles = {tiles}, .columns = {columns}, .tile_bytes = {tile}, .routed = {routed}, "
    )?;
    write!(f, ".format = {{.block_bytes = {block}, .header_bytes = {header}, .type = ")?;
    let coding = match format {
        Format::F32 => return write!(f, "F32}}, "),
        Format::F16 => return write!(f, "F16}}, "),
        Format::Bf16 => return write!(f, "BF16}}, "),
        Format::Coded(coding) => coding,
    };
    let scales = match coding.scales {
        Scales::Half => "HALF_SCALES",
        Scales::Exponent => "EXPONENT_SCALES",
        Scales::TwoLevel => "TWO_LEVEL_SCALES",
    };
    write!(f, "CODED, .bits = {}, .group = {}, .scales = {scales}, ", coding.bits, coding.group)?;
    write!(f, ".scales_at = {}, .offsets_at = {}, ", coding.scales_at(), coding.offsets_at())?;
    write!(f, ".offsets = {}, ", coding.offsets)?;
    match coding.levels {
        Levels::Linear { zero } => write!(f, ".zero = {zero}}}, "),
        Levels::Table(levels) => {
            let [a, b, c, d]: [u32; 4] =
                bytemuck::cast(levels.map(|level| level.cast_unsigned() ^ 128));
            write!(f, ".is_e2m1 = {}, ", coding.levels == FP4_LEVELS)?;
            write!(f, ".zero = 128, .tabled = true, .table = {{{a}u, {b}u, {c}u, {d}u}}}}, ")
        }
    }
}

fn write_kernels(f: &mut Formatter, layout: &Layout) -> fmt::Result {
    writeln!(f, "\n// ---- the plan's kernels")?;
    for (number, kind) in layout.kinds.iter().enumerate() {
        writeln!(f, "STEP_KERNEL({number})")?;
        match kind {
            Kind::Project(projection) => {
                if projection.source == Source::Norm {
                    writeln!(f, "NORM_KERNEL({number})")?;
                }
                for (variant, pipeline) in projection.pipelines.iter().enumerate() {
                    let Pipeline { tiling, stage_blocks, stages, stage_bytes } = pipeline;
                    write!(
                        f,
                        "PROJECT_MANY_KERNEL({number}, {variant}, {}, {}, ",
                        tiling.warps, tiling.panels
                    )?;
                    writeln!(f, "{stage_blocks}, {stages}, {stage_bytes})")?;
                }
            }
            Kind::Attend { .. } => writeln!(f, "ATTEND_KERNELS({number})")?,
            Kind::Embed { .. } | Kind::NormHeads => {}
        }
    }
    Ok(())
}
