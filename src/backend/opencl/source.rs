//! The text of the OpenCL program for one [`Layout`]: constants, the embedded kernels, and a
//! kernel for each kind of step.

use std::fmt::{self, Formatter};

use super::LANES;
use super::batch::PICKS_AT_ONCE;
use super::hardware::{Dot, Lanes};
use super::kind::{InputKind, Kind, Pipeline, Projection, Weights};
use super::launches::Name;
use super::layout::{Layout, MOST_SPLITS, PlacedStep, staged_bytes};
use super::path::Path;
use super::tuning::Tuning;
use crate::backend::PAGE_POSITIONS;
use crate::model::plan::{Activation, Ending};
use crate::quant::{FP4_LEVELS, Format, Levels, Scales};

macro_rules! kernels {
    ($($name:literal),*) => {
        concat!($("\n// ---- ", $name, ".cl\n", include_str!(concat!("../../../kernels/", $name, ".cl"))),*)
    };
}

pub struct Source {
    /// Its first line gives the options.
    pub text: String,
    pub options: String,
    pub names: Vec<Name>,
}

impl Source {
    /// With the kernels in `names`.
    pub fn of(layout: &Layout, names: &[Name]) -> Self {
        let tuning = &layout.tuning;
        Self::new(tuning, layout.opencl, names, |f| {
            write_constants(f, layout, names)?;
            write_lanes(f, tuning, tuning.few_warps * LANES, LANES)?;
            f.write_str(kernels!("memory", "unpack"))?;
            write_primitives(f, tuning.path)?;
            write_plan(f, layout)?;
            f.write_str(kernels!("relay", "jobs", "grid"))?;
            f.write_str(kernels!("steps/embed", "steps/norm", "steps/route"))?;
            f.write_str(kernels!("steps/ending", "steps/project_few", "steps/project_many"))?;
            f.write_str(kernels!("steps/attend"))?;
            f.write_str(match tuning.path.is_nvidia() {
                true => kernels!("vendor/nvidia_softmax", "vendor/nvidia_attend"),
                false => kernels!("vendor/portable_attend"),
            })?;
            f.write_str(kernels!("steps/pick", "launches", "peaks"))?;
            write_kernels(f, layout, names)
        })
    }

    /// The lane layer alone, with the kernel that checks it in one group of `items`.
    pub fn of_lanes(tuning: &Tuning, opencl: u32, items: usize) -> Self {
        Self::new(tuning, opencl, &[], |f| {
            write_lanes(f, tuning, items, 1)?;
            f.write_str(kernels!("lanes/check"))
        })
    }

    fn new(
        tuning: &Tuning,
        opencl: u32,
        names: &[Name],
        body: impl Fn(&mut Formatter) -> fmt::Result,
    ) -> Self {
        // Khronos's extensions are declared only in later versions of the language.
        let language = match tuning.lanes == Lanes::Khronos || tuning.dot == Dot::Khronos {
            true => format!("{opencl}.0"),
            false => "1.2".into(),
        };
        let options = format!("-cl-std=CL{language} -cl-mad-enable -w");
        let text = format!("// {options}\n{}\n{}", tuning.preamble, fmt::from_fn(body));
        Self { text, options, names: names.to_vec() }
    }
}

/// The prelude and the lane layer, for groups of at most `most_items`, in steps of `multiple`.
fn write_lanes(
    f: &mut Formatter,
    tuning: &Tuning,
    most_items: usize,
    multiple: usize,
) -> fmt::Result {
    let (shuffle, definitions) = match tuning.lanes {
        Lanes::Local => ("", kernels!("lanes/local")),
        Lanes::Khronos => ("sub_group_shuffle", kernels!("lanes/extension")),
        Lanes::Intel => ("intel_sub_group_shuffle", kernels!("lanes/extension")),
        Lanes::Amd => ("", kernels!("lanes/amd")),
        Lanes::Ptx => ("", kernels!("lanes/ptx")),
    };
    writeln!(f, "#define SHUFFLE {shuffle}")?;
    write_numbers(
        f,
        [
            ("UNROLLS", tuning.unrolls.into()),
            ("HAS_SHUFFLES", (tuning.lanes != Lanes::Local).into()),
            ("SUBGROUP_WIDTH", tuning.subgroup_width),
            ("LANE_SLOTS", most_items),
            ("GROUP_MULTIPLE", multiple),
        ],
    )?;
    f.write_str(kernels!("prelude", "lanes/lanes"))?;
    f.write_str(definitions)
}

fn write_primitives(f: &mut Formatter, path: Path) -> fmt::Result {
    f.write_str(match path.is_nvidia() {
        true => kernels!("vendor/nvidia", "vendor/nvidia_unpack", "vendor/nvidia_few"),
        false => kernels!("vendor/portable", "vendor/integers", "vendor/portable_few"),
    })?;
    if path.rdna() == 0 {
        f.write_str(kernels!("vendor/octets"))?;
    }
    if path != Path::Hopper {
        f.write_str(kernels!("vendor/copies"))?;
    }
    f.write_str(match path {
        Path::Hopper => kernels!("vendor/hopper"),
        Path::Ampere | Path::Turing => kernels!("vendor/nvidia_panels"),
        Path::Rdna4 | Path::Rdna3 => kernels!("vendor/rdna"),
        Path::Dot | Path::Subgroup | Path::Portable => kernels!("vendor/portable_panels"),
    })
}

fn write_numbers<'a>(
    f: &mut Formatter,
    numbers: impl IntoIterator<Item = (&'a str, usize)>,
) -> fmt::Result {
    numbers.into_iter().try_for_each(|(name, value)| writeln!(f, "#define {name} {value}"))
}

fn write_constants(f: &mut Formatter, layout: &Layout, names: &[Name]) -> fmt::Result {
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
        ("ARENAS", layout.arenas.count()),
        ("CAPABILITY", tuning.path.capability() as usize),
        ("RDNA", tuning.path.rdna() as usize),
        ("DOT", tuning.dot as usize),
        ("FEW_LIMIT", tuning.few_limit),
        ("FEW_ROWS", tuning.few_rows),
        ("FEW_WARPS", tuning.few_warps),
        ("UNIT_BLOCKS", tuning.unit_blocks),
        ("RESIDENT", tuning.resident.into()),
        ("RESIDENT_GROUPS", layout.compute_units),
        ("RESIDENT_WARPS", tuning.resident_warps()),
        ("RELAYS", tuning.relays.into()),
        ("RELAY_BYTES", layout.relay_bytes),
        ("STAGED_BYTES", staged_bytes(shape, tuning)),
        ("SPIN_LIMIT", tuning.spin_limit),
        ("RING_SLOTS", tuning.ring_slots),
        ("SLOT_BYTES", layout.slot_bytes()),
        ("MOST_PANELS", layout.most_panels()),
        ("MOST_SPLITS", MOST_SPLITS),
        ("SPLIT_PAGES", tuning.split_pages),
        ("ATTEND_WARPS", tuning.warps_attending()),
        ("ATTEND_OCTETS", tuning.attend_octets(shape.head_dim)),
        ("PICKS_AT_ONCE", PICKS_AT_ONCE),
        ("PICK_WARPS", tuning.warps_picking()),
    ];
    write_numbers(f, constants)?;
    names.iter().try_for_each(|name| writeln!(f, "#define WANTS_{name}"))?;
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
    // The first projection follows the embedding.
    writeln!(f, "#define PEAK_KIND KIND({})", layout.steps[1][0].kind)?;
    if !layout.tuning.resident {
        return Ok(());
    }
    write!(f, "#define EACH_KIND(X)")?;
    (0..layout.kinds.len()).try_for_each(|number| write!(f, " X({number})"))?;
    writeln!(f, "\nconstant Step STEPS[] = {{")?;
    for step in layout.steps.iter().flatten() {
        let words: [u32; size_of::<PlacedStep>() / 4] = bytemuck::cast(*step);
        let others = words[2..].iter().map(u32::to_string).collect::<Vec<_>>().join(", ");
        writeln!(f, "    {{{}, {others}}},", step.weights)?;
    }
    writeln!(f, "}};")
}

fn write_kind(f: &mut Formatter, kind: &Kind) -> fmt::Result {
    match kind {
        Kind::Embed { table, scale } => {
            write_weights(f, table, 0)?;
            write!(f, ".operation = EMBED, .scale = {scale:e}f")
        }
        Kind::Project(Projection {
            weights,
            input,
            ending,
            biased,
            job_tiles,
            unit_blocks,
            ..
        }) => {
            let input = match input {
                InputKind::Norm => "FROM_NORM",
                InputKind::Attention => "FROM_ATTENTION",
                InputKind::Hidden => "FROM_HIDDEN",
            };
            let first = match *ending {
                Ending::Rotate { first, .. } | Ending::Heads { first } => first,
                _ => 0,
            };
            write_weights(f, weights, first)?;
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
        Ending::Rotate { .. } => write!(f, "ROTATE"),
        Ending::Heads { .. } => write!(f, "HEADS"),
        Ending::Route => write!(f, "ROUTE"),
        Ending::Gate(Activation::Swiglu) => write!(f, "SWIGLU"),
        Ending::Gate(Activation::ClampedSwiglu { alpha, limit }) => {
            write!(f, "CLAMPED_SWIGLU, .alpha = {alpha:e}f, .limit = {limit:e}f")
        }
        Ending::Residual { scale } => write!(f, "RESIDUAL, .scale = {scale:e}f"),
        Ending::Logits { scale } => write!(f, "LOGITS, .scale = {scale:e}f"),
    }
}

/// `first` is the place of the whole matrix's first output.
fn write_weights(f: &mut Formatter, weights: &Weights, first: usize) -> fmt::Result {
    let Weights { format, tiles, columns, routed, piece_from } = *weights;
    let first = first + piece_from.unwrap_or(0);
    write!(f, ".first = {first}, .is_piece = {}, ", piece_from.is_some())?;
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

fn write_kernels(f: &mut Formatter, layout: &Layout, names: &[Name]) -> fmt::Result {
    writeln!(f, "\n// ---- the plan's kernels")?;
    names.iter().try_for_each(|name| match *name {
        Name::Step(kind) => writeln!(f, "STEP_KERNEL({kind})"),
        Name::Norm(kind) => writeln!(f, "NORM_KERNEL({kind})"),
        Name::Recode(kind) => writeln!(f, "RECODE_KERNEL({kind})"),
        Name::AttendMany(kind) => writeln!(f, "ATTEND_MANY_KERNEL({kind})"),
        Name::MergeFew(kind) => writeln!(f, "MERGE_KERNEL({kind}, few, false)"),
        Name::MergeMany(kind) => writeln!(f, "MERGE_KERNEL({kind}, many, true)"),
        Name::ProjectMany(kind, variant) => {
            let Kind::Project(projection) = &layout.kinds[kind] else { return Err(fmt::Error) };
            let Pipeline { tiling, stage_blocks, stages, stage_bytes } =
                projection.pipelines[variant];
            write!(
                f,
                "PROJECT_MANY_KERNEL({kind}, {variant}, {}, {}, ",
                tiling.warps, tiling.panels
            )?;
            writeln!(f, "{stage_blocks}, {stages}, {stage_bytes})")
        }
        // The others stand in their files.
        _ => Ok(()),
    })
}
