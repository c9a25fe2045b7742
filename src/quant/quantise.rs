//! Rounding floats to codes.

use half::f16;

use super::feedback::{BlockFeedback, Feedback};
use super::lanes::{LANES, Lanes, accumulate, vectorised};
use super::{BLOCK_COLUMNS, Coding, Format, SLICES, Scales, slice_column};

/// Where the weight of greatest size may fall, in steps past the lowest level. Clipping it a little
/// often buys the other 31 a finer step.
const OVERSHOOTS: [f32; 13] =
    [0.0, -1.0, -0.75, -0.5, -0.3, -0.15, 0.15, 0.3, 0.5, 0.7, 0.9, 1.2, 1.5];
/// The inner scale that would put a strip's greatest weight on the lowest level. The rest of an i8
/// is for a coarser step, and for feedback that makes the weight greater.
const PEAK_INNER_SCALE: f32 = 118.0;
/// Adding this to a small number rounds it to a whole one, which then fills the lowest bits.
const NO_FRACTION: f32 = 1.5 * (1 << 23) as f32;

/// A block's columns, with a lane for each row.
type Block = [Lanes; BLOCK_COLUMNS];

/// Rounds 16 rows of `weights` to a tile of codes that are centred on zero.
pub(super) fn tile(coding: &Coding, weights: &[f32], feedback: Option<&Feedback>, tile: &mut [u8]) {
    let format = Format::Coded(*coding);
    let rounds = Format::centred(coding.bits, coding.scales) == format;
    assert!(rounds && coding.scales != Scales::Exponent, "cannot round to {coding:?}");
    let mut drift = vec![Lanes::default(); feedback.map_or(0, |feedback| feedback.rank)];
    let mut exact = vec![Block::default(); format.strip_blocks()];

    for (index, strip) in tile.chunks_exact_mut(format.strip_bytes()).enumerate() {
        let first = index * format.strip_blocks();
        for (lane, row) in weights.chunks_exact(weights.len() / LANES).enumerate() {
            let columns = exact.as_flattened_mut().iter_mut().zip(&row[first * BLOCK_COLUMNS..]);
            columns.for_each(|(lanes, &weight)| lanes.0[lane] = weight);
        }
        let (header, blocks) = strip.split_at_mut(format.header_bytes());
        let outer = (!header.is_empty()).then(|| outer_scales(coding, &exact, header));
        for (block, out) in blocks.chunks_exact_mut(format.block_bytes()).enumerate() {
            let feedback = feedback.map(|feedback| &feedback.blocks[first + block]);
            let mut targets = exact[block];
            if let Some(feedback) = feedback {
                accumulate(&mut targets, &feedback.gains, &drift);
            }
            let errors = vectorised(
                #[inline(always)]
                || round(coding, [&exact[block], &targets], outer.as_ref(), feedback, out),
            );
            if let Some(feedback) = feedback {
                accumulate(&mut drift, &feedback.effects, &errors);
            }
        }
    }
}

/// Writes the block nearest to `targets`, and gives its errors from the `exact` weights.
#[inline(always)]
fn round(
    coding: &Coding,
    [exact, targets]: [&Block; 2],
    outer: Option<&Lanes>,
    feedback: Option<&BlockFeedback>,
    out: &mut [u8],
) -> Block {
    // At 8 bits the search gains nothing that shows.
    let overshoots = &OVERSHOOTS[..if coding.bits < 8 { OVERSHOOTS.len() } else { 1 }];
    let importance = feedback.map_or(&[1.0; BLOCK_COLUMNS], |block| &block.importance);
    let (zero, (out_codes, out_scales)) = (zero(coding), out.split_at_mut(coding.scales_at()));
    let best = best_scales(targets, importance, zero, overshoots);
    let scale = match outer {
        Some(outer) => store_inner(&best, outer, out_scales),
        None => store_halves(&best, out_scales),
    };
    let inverse = Lanes::new(|lane| if scale[lane] == 0.0 { 0.0 } else { scale[lane].recip() });

    let (mut errors, mut codes) = (Block::default(), Block::default());
    for (column, mut target) in targets.iter().copied().enumerate() {
        if let Some(feedback) = feedback {
            for (&gain, error) in feedback.within[column].iter().zip(&errors[..column]) {
                target.add_scaled(gain, error);
            }
        }
        let level = levels(&target, &inverse, zero);
        errors[column] = Lanes::new(|lane| level[lane] * scale[lane] - exact[column][lane]);
        codes[column] = Lanes::new(|lane| level[lane] + (zero + NO_FRACTION));
    }
    store_codes(coding, &codes, out_codes);
    errors
}

/// The code that stands for zero.
#[inline(always)]
fn zero(coding: &Coding) -> f32 {
    -coding.levels.of(0) as f32
}

/// Each row's weight of greatest size, or a NaN if it has one, so that the fault shows.
#[inline(always)]
fn peaks(columns: &[Lanes]) -> Lanes {
    let (mut peak, mut fault) = (Lanes::default(), Lanes::default());
    for weights in columns {
        peak = Lanes::new(|i| if weights[i].abs() > peak[i].abs() { weights[i] } else { peak[i] });
        fault.add_scaled(0.0, weights);
    }
    Lanes::new(|i| peak[i] + fault[i])
}

/// Chooses and writes a strip's header.
fn outer_scales(coding: &Coding, strip: &[Block], header: &mut [u8]) -> Lanes {
    let peak = vectorised(
        #[inline(always)]
        || peaks(strip.as_flattened()),
    );
    // These are often subnormal f16s, which are so far apart that rounding must go up.
    let spacing = f16::MIN_POSITIVE_SUBNORMAL.to_f32();
    let outer = Lanes::new(|i| peak[i].abs() / (zero(coding) * PEAK_INNER_SCALE) + spacing / 2.0);
    store_halves(&outer, header)
}

/// For each row, the scale of least weighted squared error among a few.
#[inline(always)]
fn best_scales(
    block: &Block,
    importance: &[f32; BLOCK_COLUMNS],
    zero: f32,
    overshoots: &[f32],
) -> Lanes {
    let peak = peaks(block);
    let (mut best, mut best_gain) = (Lanes::new(|i| 0.0 * peak[i]), Lanes::default());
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

/// Writes scales as f16, and gives what they then are.
#[inline(always)]
fn store_halves(scales: &Lanes, out: &mut [u8]) -> Lanes {
    let halves = scales.0.map(f16::from_f32);
    out.copy_from_slice(bytemuck::cast_slice(&halves));
    Lanes(halves.map(f16::to_f32))
}

/// Writes scales as multiples of the `outer` ones, and gives what they then are.
#[inline(always)]
fn store_inner(scales: &Lanes, outer: &Lanes, out: &mut [u8]) -> Lanes {
    // A small multiple is far from the next, and a step too fine clips where one too coarse does not.
    let size = |i: usize| ((scales[i] / outer[i]).abs() + 0.75).copysign(scales[i]);
    let inner: [i8; LANES] = std::array::from_fn(|i| size(i) as i8);
    out.copy_from_slice(bytemuck::cast_slice(&inner));
    Lanes::new(|i| outer[i] * f32::from(inner[i]))
}

/// Writes a block's codes, which are the lowest bits of these floats.
#[inline(always)]
fn store_codes(coding: &Coding, codes: &Block, out: &mut [u8]) {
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
    out.copy_from_slice(bytemuck::cast_slice(&words[..coding.bits]));
}
