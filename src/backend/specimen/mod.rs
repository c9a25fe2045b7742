//! Random plans, in any format and with any feature, on which back ends check each other.

mod noise;

use half::f16;

use crate::model::plan::*;
use crate::quant::{BLOCK_COLUMNS, Coding, Encoding, Format, Matrix, Row, Scales, TILE_ROWS, pack};
pub use noise::Noise;

#[derive(Clone, Copy, Debug, Default)]
pub struct Features {
    pub experts: bool,
    pub biases: bool,
    pub sinks: bool,
    /// Of 9 positions, in even layers.
    pub window: bool,
    pub head_norms: bool,
    /// Values come from a step of their own, in Q8_0.
    pub split_qkv: bool,
    pub clamped: bool,
}

impl Features {
    pub const ALL: Self = Self {
        experts: true,
        biases: true,
        sinks: true,
        window: true,
        head_norms: true,
        split_qkv: true,
        clamped: true,
    };
}

/// A plan with sizes as awkward as the encoding allows.
pub fn random_plan(encoding: &Encoding, features: Features) -> Plan {
    let [width, heads, head_dim, hidden] =
        if encoding.format.strip_blocks() > 1 { [256, 8, 32, 768] } else { [96, 6, 48, 160] };
    let [experts, active_experts] = if features.experts { [5, 3] } else { [1, 1] };
    let (layers, kv_heads, vocabulary, context) = (2, 2, 301, 4096);
    let shape = Shape {
        layers,
        width,
        heads,
        kv_heads,
        head_dim,
        hidden,
        experts,
        active_experts,
        vocabulary,
        context,
    };
    random_plan_of(shape, encoding, features)
}

/// It has experts if `shape` has. Its logits have a spread of about 1.
pub fn random_plan_of(shape: Shape, encoding: &Encoding, features: Features) -> Plan {
    let Shape { width, hidden, experts, head_dim, vocabulary, .. } = shape;
    let vector = |name: &str, layer: usize, count, centre| {
        Noise::named(&format!("{name} {layer}")).values(count, centre, 0.5)
    };
    let normed = |name, layer| Input::Normed(vector(name, layer, width, 1.0));
    let mut seed = 0;
    let mut project = |input, encoding: &Encoding, size: [usize; 3], ending| {
        seed += 1;
        let biased = features.biases && !matches!(ending, Ending::Logits { .. });
        let bias = biased.then(|| vector("bias", seed, size[0] * size[1], 0.0));
        let matrix = random_matrix(encoding, size, seed as u64);
        Step::Project(Project { input, matrix, bias, ending })
    };
    let [f32s, q8_0] = ["F32", "Q8_0"].map(|name| Encoding::named(name).expect("a listed format"));
    let residual = Ending::Residual { scale: 0.7 };
    let activation = match features.clamped {
        true => Activation::ClampedSwiglu { alpha: 1.702, limit: 1.25 },
        false => Activation::Swiglu,
    };

    let table = random_matrix(encoding, [1, vocabulary, width], 0);
    let mut steps = vec![Step::Embed { table, scale: (width as f32).sqrt() }];
    for layer in 0..shape.layers {
        let (values_at, values) = (shape.query_width() + shape.kv_width(), shape.kv_width());
        let parts = match features.split_qkv {
            true => vec![(encoding, 0, values_at), (q8_0, values_at, values)],
            false => vec![(encoding, 0, values_at + values)],
        };
        for (encoding, first, rows) in parts {
            let ending = match features.head_norms {
                true => Ending::Heads { first },
                false => Ending::Rotate { layer, first },
            };
            steps.push(project(normed("attention", layer), encoding, [1, rows, width], ending));
        }
        if features.head_norms {
            let [queries, keys] = ["q", "k"].map(|name| vector(name, layer, head_dim, 1.0));
            steps.push(Step::NormHeads { layer, queries, keys });
        }
        steps.push(Step::Attend(Attend {
            layer,
            scale: 1.2 / (head_dim as f32).sqrt(),
            window: (features.window && layer % 2 == 0).then_some(9),
            sinks: features.sinks.then(|| vector("sinks", layer, shape.heads, 1.5)),
        }));
        steps.push(project(Input::Attention, encoding, [1, width, shape.query_width()], residual));
        let input = normed("hidden", layer);
        if experts > 1 {
            steps.push(project(input.clone(), f32s, [1, experts, width], Ending::Route));
        }
        steps.push(project(
            input,
            encoding,
            [experts, 2 * hidden, width],
            Ending::Gate(activation),
        ));
        steps.push(project(Input::Hidden, encoding, [experts, width, hidden], residual));
    }
    let logits = Ending::Logits { scale: 0.8 };
    steps.push(project(normed("logits", 0), encoding, [1, vocabulary, width], logits));

    let frequencies = (0..head_dim / 2).map(|i| 1e3_f32.powf(-2.0 * i as f32 / head_dim as f32));
    let rope = Rope { frequencies: frequencies.collect(), magnitude: 1.1 };
    Plan { shape, rope, norm_epsilon: 1e-5, steps }
}

/// Weights of about `1 / sqrt(columns)`, which use every code, and scales of either sign.
pub fn random_matrix(encoding: &Encoding, size: [usize; 3], seed: u64) -> Matrix {
    let [experts, rows, columns] = size;
    let (format, mut noise) = (encoding.format, Noise(seed));
    let spread = (3.0 / columns as f32).sqrt();
    let mut bytes = Vec::new();
    for _ in 0..experts {
        if let Format::Coded(coding) = format {
            for top in (0..rows).step_by(TILE_ROWS) {
                for _ in 0..columns / format.strip_columns() {
                    random_strip(coding, rows - top, spread, &mut noise, &mut bytes);
                }
            }
        } else {
            let weights = noise.values(rows * columns, 0.0, spread);
            bytes.extend(pack(format, [rows, columns], |row| {
                Row::floats(&weights[row * columns..][..columns])
            }));
        }
    }
    Matrix::new(format, size, bytes.into()).expect("whole strips were written")
}

/// Appends a strip whose lanes from `rows` on are padding.
fn random_strip(coding: Coding, rows: usize, spread: f32, noise: &mut Noise, out: &mut Vec<u8>) {
    let format = Format::Coded(coding);
    let codes = 0..=u8::MAX >> (8 - coding.bits);
    let (lowest, highest) = codes
        .map(|code| coding.levels.of(code))
        .fold((0, 0), |range, level| (level.min(range.0), level.max(range.1)));
    let step = 2.0 * spread / (highest - lowest) as f32;
    // The size of a scale, and of the offset that centres its weights on zero.
    let sizes = &[step, -spread][..1 + usize::from(coding.offsets)];
    let half = |value: f32| f16::from_f32(value).to_le_bytes();
    let mut lanes = |size: usize, bytes: Vec<u8>| {
        let lanes = bytes.into_iter().enumerate();
        out.extend(lanes.map(|(i, byte)| if i / size % TILE_ROWS < rows { byte } else { 0 }));
    };

    if coding.scales == Scales::TwoLevel {
        for size in sizes {
            let outer = noise.values(TILE_ROWS, size / 48.0, size / 200.0);
            lanes(2, outer.into_iter().flat_map(half).collect());
        }
    }
    for _ in 0..format.strip_blocks() {
        lanes(4, noise.bytes(coding.scales_at()));
        let factors = noise.values(BLOCK_COLUMNS / coding.group * TILE_ROWS, 0.0, 0.3);
        for size in sizes {
            let stored = factors.iter().flat_map(|factor| {
                let signed = factor.signum() * (0.85 + factor.abs() + 0.1 * noise.value());
                match coding.scales {
                    Scales::Half => half(size * signed).to_vec(),
                    Scales::Exponent => vec![(129.0 + size.log2() + factor * 3.0) as u8],
                    Scales::TwoLevel => vec![((48.0 * signed) as i8).cast_unsigned()],
                }
            });
            lanes(coding.scale_bytes(), stored.collect());
        }
    }
}
