//! Rounding floats to codes.

use std::fmt;
use std::str::FromStr;

use anyhow::{Error, bail};
use half::f16;
use serde::{Deserialize, Serialize};

use super::feedback::Feedback;
use super::lanes::{LANES, Lanes, accumulate, vectorised};
use super::{BLOCK_COLUMNS, Coding, Format, SLICES, WORD_BYTES, slice_column};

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
const OVERSHOOTS: [f32; 13] =
    [0.0, -1.0, -0.75, -0.5, -0.3, -0.15, 0.15, 0.3, 0.5, 0.7, 0.9, 1.2, 1.5];
/// Adding this to a small number rounds it to a whole one, which then fills the lowest bits.
const NO_FRACTION: f32 = 1.5 * (1 << 23) as f32;

/// A block's columns, with a lane for each row.
type Block = [Lanes; BLOCK_COLUMNS];

/// Rounds 16 rows of `weights` to a tile of codes that are centred on zero, with f16 scales.
pub(super) fn tile(coding: &Coding, weights: &[f32], feedback: Option<&Feedback>, tile: &mut [u8]) {
    let (columns, zero) = (weights.len() / LANES, (1 << (coding.bits - 1)) as f32);
    // At 8 bits the search gains nothing that shows.
    let overshoots = &OVERSHOOTS[..if coding.bits < 8 { OVERSHOOTS.len() } else { 1 }];
    let mut drift = vec![Lanes::default(); feedback.map_or(0, |feedback| feedback.rank)];
    let (mut exact, mut errors, mut codes) = (Block::default(), Block::default(), Block::default());

    for (index, out) in tile.chunks_exact_mut(Format::Coded(*coding).block_bytes()).enumerate() {
        for (lane, row) in weights.chunks_exact(columns).enumerate() {
            for (lanes, &weight) in exact.iter_mut().zip(&row.as_chunks::<BLOCK_COLUMNS>().0[index])
            {
                lanes.0[lane] = weight;
            }
        }
        let (mut targets, feedback) = (exact, feedback.map(|feedback| &feedback.blocks[index]));
        if let Some(feedback) = feedback {
            accumulate(&mut targets, &feedback.gains, &drift);
        }
        vectorised(
            #[inline(always)]
            || {
                let importance = feedback.map_or(&[1.0; BLOCK_COLUMNS], |block| &block.importance);
                let halves =
                    best_scales(&targets, importance, zero, overshoots).0.map(f16::from_f32);
                let scale = Lanes(halves.map(f16::to_f32));
                let inverse =
                    Lanes::new(|lane| if scale[lane] == 0.0 { 0.0 } else { scale[lane].recip() });
                for (column, mut target) in targets.into_iter().enumerate() {
                    if let Some(feedback) = feedback {
                        for (&gain, error) in feedback.within[column].iter().zip(&errors[..column])
                        {
                            target.add_scaled(gain, error);
                        }
                    }
                    let level = levels(&target, &inverse, zero);
                    errors[column] =
                        Lanes::new(|lane| level[lane] * scale[lane] - exact[column][lane]);
                    codes[column] = Lanes::new(|lane| level[lane] + (zero + NO_FRACTION));
                }
                store(coding, &codes, halves, out);
            },
        );
        if let Some(feedback) = feedback {
            accumulate(&mut drift, &feedback.effects, &errors);
        }
    }
}

/// For each row, the scale of least weighted squared error among a few.
#[inline(always)]
fn best_scales(
    block: &Block,
    importance: &[f32; BLOCK_COLUMNS],
    zero: f32,
    overshoots: &[f32],
) -> Lanes {
    let (mut peak, mut best, mut best_gain) =
        (Lanes::default(), Lanes::default(), Lanes::default());
    for weights in block {
        peak = Lanes::new(|i| if weights[i].abs() > peak[i].abs() { weights[i] } else { peak[i] });
        // A row with a NaN keeps it as its scale, so that the fault shows.
        best.add_scaled(0.0, weights);
    }
    for overshoot in overshoots {
        let inverse = Lanes::new(|i| -(zero + overshoot) / peak[i]);
        let (mut cross, mut square) = (Lanes::default(), Lanes::default());
        for (weights, importance) in block.iter().zip(importance) {
            let level = levels(weights, &inverse, zero);
            cross = Lanes::new(|i| cross[i] + importance * level[i] * weights[i]);
            square = Lanes::new(|i| square[i] + importance * level[i] * level[i]);
        }
        // With the levels fixed, this scale is the best, and the error falls as the gain rises.
        let scale = Lanes::new(|i| cross[i] / square[i]);
        let gain = Lanes::new(|i| cross[i] * scale[i]);
        best = Lanes::new(|i| if gain[i] > best_gain[i] { scale[i] } else { best[i] });
        best_gain = Lanes::new(|i| if gain[i] > best_gain[i] { gain[i] } else { best_gain[i] });
    }
    best
}

/// The nearest whole numbers to `weights * inverse`, from `-zero` to `zero - 1`.
#[inline(always)]
fn levels(weights: &Lanes, inverse: &Lanes, zero: f32) -> Lanes {
    Lanes::new(|lane| {
        // These comparisons are one instruction each, unlike `clamp` and `round`.
        let value = weights[lane] * inverse[lane];
        let value = if value > -zero { value } else { -zero };
        (if value < zero - 1.0 { value } else { zero - 1.0 }) + NO_FRACTION - NO_FRACTION
    })
}

/// Writes a block, whose codes are the lowest bits of these floats.
#[inline(always)]
fn store(coding: &Coding, codes: &Block, scales: [f16; LANES], out: &mut [u8]) {
    let mut words = [[0_u32; LANES]; SLICES];
    for plane in coding.planes() {
        for (slice, byte) in (0..BLOCK_COLUMNS).map(|i| (i / 4, i % 4)) {
            let (word, shift) = plane.locate(slice);
            for (word, code) in words[word].iter_mut().zip(codes[slice_column(slice, byte)].0) {
                *word |=
                    (code.to_bits() >> plane.first & ((1 << plane.bits) - 1)) << (8 * byte + shift);
            }
        }
    }
    let (out_words, out_scales) = out.split_at_mut(coding.bits * WORD_BYTES);
    out_words.copy_from_slice(bytemuck::cast_slice(&words[..coding.bits]));
    out_scales.copy_from_slice(bytemuck::cast_slice(&scales));
}
