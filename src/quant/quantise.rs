//! Rounding floats to codes.

use std::fmt;
use std::str::FromStr;

use anyhow::{Error, bail};
use half::f16;
use serde::{Deserialize, Serialize};

use super::BLOCK_COLUMNS;
use super::strip::StripRow;

/// What a model's float weights are converted to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", rename_all = "lowercase")]
pub enum Quant {
    Q4,
    Q8,
    /// As stored.
    None,
}

impl fmt::Display for Quant {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(formatter)
    }
}

impl FromStr for Quant {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        Ok(match name.to_ascii_lowercase().as_str() {
            "q4" => Self::Q4,
            "q8" => Self::Q8,
            "none" => Self::None,
            _ => bail!("unknown quantisation {name:?}; use q4, q8 or none"),
        })
    }
}

impl TryFrom<String> for Quant {
    type Error = Error;

    fn try_from(name: String) -> Result<Self, Error> {
        name.parse()
    }
}

/// Where the weight of greatest size may fall, in steps past the lowest level. Clipping it a little
/// often buys the other 31 a finer step.
const OVERSHOOTS: [f32; 9] = [0.0, -1.0, -0.7, -0.45, -0.2, 0.2, 0.45, 0.7, 1.0];
/// Sums are kept in this many lanes, so that they compile to vector instructions.
const LANES: usize = 8;

/// Rounds one block to `bits`-bit codes centred on zero, with the scale of least squared error
/// among a few.
pub(super) fn block(bits: usize, weights: &[f32; BLOCK_COLUMNS], row: &mut StripRow) {
    let zero = (1 << (bits - 1)) as f32;
    let level = |weight: f32, inverse: f32| nearest((weight * inverse).clamp(-zero, zero - 1.0));
    let peak =
        weights.iter().fold(0.0, |peak: f32, &w| if w.abs() > peak.abs() { w } else { peak });

    // With the levels fixed, the best scale is `cross / square`, and leaves an error that falls as
    // `cross * scale` rises. At 8 bits the search gains nothing that shows.
    // A block with a NaN keeps it as its scale, so that the fault shows.
    let (mut best_scale, mut best_gain) = (0.0 * weights.iter().sum::<f32>(), 0.0);
    for overshoot in &OVERSHOOTS[..if bits < 8 { OVERSHOOTS.len() } else { 1 }] {
        let inverse = -(zero + overshoot) / peak;
        let (mut cross, mut square) = ([0.0; LANES], [0.0; LANES]);
        for weights in weights.as_chunks::<LANES>().0 {
            for lane in 0..LANES {
                let level = level(weights[lane], inverse);
                cross[lane] += level * weights[lane];
                square[lane] += level * level;
            }
        }
        let cross: f32 = cross.iter().sum();
        let scale = cross / square.iter().sum::<f32>();
        if cross * scale > best_gain {
            (best_scale, best_gain) = (scale, cross * scale);
        }
    }

    let scale = f16::from_f32(best_scale);
    let inverse = if scale == f16::ZERO { 0.0 } else { scale.to_f32().recip() };
    row.factors[0][0] = scale.to_bits();
    for (code, &weight) in row.codes.iter_mut().zip(weights) {
        *code = (level(weight, inverse) + zero) as u8;
    }
}

/// Rounds a small number to a whole one. Unlike `f32::round`, it vectorises on every x86-64.
fn nearest(value: f32) -> f32 {
    const NO_FRACTION: f32 = 1.5 * (1 << 23) as f32;
    value + NO_FRACTION - NO_FRACTION
}
