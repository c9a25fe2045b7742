//! Repacking and quantising.

use std::collections::HashSet;

use mica::quant::{ENCODINGS, Encoding, Format, Matrix, Moments, Row, Scales, pack, pack_with};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::support::{Noise, random_matrix};

const Q4: Format = Format::centred(4, Scales::TwoLevel);
const Q4_0: Format = Format::centred(4, Scales::Half);
const SIZE: [usize; 2] = [19, 2048];

fn weights(matrix: &Matrix) -> Vec<f32> {
    let mut weights = vec![0.0; matrix.rows * matrix.columns];
    for (row, out) in weights.chunks_mut(matrix.columns).enumerate() {
        matrix.decode_row(0, row, out);
    }
    weights
}

/// The weights of `stored` rows once they are packed in `format`.
fn packed(encoding: &Encoding, stored: &[u8], format: Format) -> Vec<f32> {
    let rows: Vec<_> = stored.chunks(stored.len() / SIZE[0]).collect();
    let tiles = pack(format, SIZE, |row| Row { encoding, bytes: rows[row].into() });
    weights(&Matrix::new(format, [1, SIZE[0], SIZE[1]], tiles.into()).unwrap())
}

fn root_mean_square(values: impl ExactSizeIterator<Item = f32>) -> f32 {
    let count = values.len() as f32;
    (values.map(|value| value * value).sum::<f32>() / count).sqrt()
}

#[test]
fn quantising_beats_plain_rounding_and_keeps_zeros() {
    let mut noise = Noise(1);
    let bell = |_| (0..4).map(|_| noise.value()).sum::<f32>();
    let mut floats: Vec<f32> = (0..SIZE[0] * SIZE[1]).map(bell).collect();
    floats[..32].fill(0.0);
    for (format, zero, gain) in [(Q4, 8.0, 0.96), (Q4_0, 8.0, 0.96), (Format::Q8_0, 128.0, 1.01)] {
        let found = packed(Encoding::named("F32").unwrap(), bytemuck::cast_slice(&floats), format);
        assert_eq!(found[..32], [0.0; 32]);
        let plain = floats[32..].chunks(32).flat_map(|block| {
            let scale = block.iter().max_by(|a, b| a.abs().total_cmp(&b.abs())).unwrap() / -zero;
            block.iter().map(move |w| w - scale * (w / scale).round().min(zero - 1.0))
        });
        let plain = root_mean_square(plain.collect::<Vec<_>>().into_iter());
        let error = root_mean_square(floats.iter().zip(found).map(|(a, b)| a - b).skip(32));
        assert!(error < gain * plain, "{format:?}: {error} against {plain}");
    }
}

#[test]
fn feedback_moves_error_to_where_inputs_do_not_go() {
    const COLUMNS: usize = 256;
    let mut noise = Noise(2);
    let directions = noise.values(8 * COLUMNS, 0.0, 1.0);
    let mut inputs = noise.values(400 * COLUMNS, 0.0, 1.0);
    for input in inputs.chunks_mut(COLUMNS) {
        for direction in directions.chunks(COLUMNS) {
            let amount = noise.value();
            input.iter_mut().zip(direction).for_each(|(value, along)| *value += amount * along);
        }
    }
    let (samples, unseen) = inputs.split_at(300 * COLUMNS);
    let exact = noise.values(32 * COLUMNS, 0.0, 1.0);
    let error = |feedback| {
        let row = |row| Row::floats(&exact[row * COLUMNS..][..COLUMNS]);
        let tiles = pack_with(Q4, [32, COLUMNS], feedback, row);
        let found = weights(&Matrix::new(Q4, [1, 32, COLUMNS], tiles.into()).unwrap());
        let errors: Vec<_> = found.iter().zip(&exact).map(|(a, b)| a - b).collect();
        let output = |input: &[f32], row: &[f32]| input.iter().zip(row).map(|(a, b)| a * b).sum();
        let outputs = unseen
            .chunks(COLUMNS)
            .flat_map(|x| errors.chunks(COLUMNS).map(move |row| output(x, row)));
        root_mean_square(outputs.collect::<Vec<f32>>().into_iter())
    };
    let feedback = Moments::new(samples, COLUMNS).feedback(&[1.0; COLUMNS]);
    let (plain, guided) = (error(None), error(Some(&feedback)));
    assert!(guided < 0.75 * plain, "{guided} against {plain}");
}

#[test]
fn random_matrices_have_weights_of_a_useful_size() {
    for encoding in &ENCODINGS {
        let matrix = random_matrix(encoding, [1, SIZE[0], SIZE[1]], 7);
        let size = root_mean_square(weights(&matrix).into_iter()) * (SIZE[1] as f32).sqrt();
        assert!((0.7..1.5).contains(&size), "{encoding:?}: {size}");
    }
}

#[test]
fn every_gguf_type_decodes_exactly_as_in_the_gguf_package() {
    let records: Vec<Value> = super::reference("tensor_types.jsonl");
    assert_eq!(records.len(), ENCODINGS.len());
    for record in records {
        let encoding = Encoding::named(record["name"].as_str().unwrap()).unwrap();
        assert_eq!((&record["id"], &record["size"]), (&json!(encoding.gguf_id), &json!(SIZE)));
        let stored =
            Noise::named(encoding.name).bytes(SIZE[0] * encoding.row_bytes(SIZE[1]).unwrap());
        // Repacked as it is, and then widened, which goes through the other decoder.
        for format in [encoding.format, Format::F32] {
            let mut hash = Sha256::new();
            for weight in packed(encoding, &stored, format) {
                hash.update(if weight.is_nan() { f32::NAN } else { weight + 0.0 }.to_le_bytes());
            }
            let hex: String = hash.finalize().iter().map(|byte| format!("{byte:02x}")).collect();
            assert_eq!(hex, record["sha256"], "{encoding:?} as {format:?}");
        }
    }
}

#[test]
fn any_two_types_share_a_matrix_exactly() {
    let bits = |weights: Vec<f32>| {
        weights.into_iter().map(|x| if x.is_nan() { 1 } else { (x + 0.0).to_bits() })
    };
    let holding = |pair: [&Encoding; 2]| Format::holding(pair.into_iter().map(|one| one.format));
    for one in &ENCODINGS {
        let stored = Noise::named(one.name).bytes(SIZE[0] * one.row_bytes(SIZE[1]).unwrap());
        let right: Vec<_> = bits(packed(one, &stored, one.format)).collect();
        let formats: HashSet<_> = ENCODINGS.iter().map(|other| holding([one, other])).collect();
        for format in formats {
            assert!(bits(packed(one, &stored, format)).eq(right.clone()), "{one:?} as {format:?}");
        }
    }
    let named = |name| Encoding::named(name).unwrap();
    let cases = [
        (["Q4_K", "Q4_K"], named("Q4_K").format),
        (["Q4_K", "Q5_K"], named("Q5_K").format),
        (["Q6_K", "Q3_K"], named("Q6_K").format),
        (["Q4_0", "IQ4_NL"], Format::Q8_0),
        (["IQ4_XS", "Q4_K"], Format::ANY_K),
        (["Q6_K", "Q8_0"], Format::F32),
    ];
    for (pair, format) in cases {
        assert_eq!(holding(pair.map(named)), format, "{pair:?}");
    }
}

#[test]
fn a_weight_that_is_no_number_is_not_hidden_by_rounding() {
    let mut floats = vec![0.5; SIZE[0] * SIZE[1]];
    floats[3] = f32::NAN;
    for format in [Q4, Q4_0] {
        let found = packed(Encoding::named("F32").unwrap(), bytemuck::cast_slice(&floats), format);
        assert!(found[3].is_nan() && (found[256] - 0.5).abs() < 0.01);
    }
}

#[test]
fn small_blocks_beside_a_huge_one_and_tiny_strips_keep_their_weights() {
    for (huge, rest) in [(40.0, 1.0), (2e-4, 2e-4)] {
        let mut floats = Noise(3).values(SIZE[0] * SIZE[1], 0.0, rest);
        floats.iter_mut().step_by(256).for_each(|weight| *weight = huge);
        let found = packed(Encoding::named("F32").unwrap(), bytemuck::cast_slice(&floats), Q4);
        let errors =
            floats.chunks(256).zip(found.chunks(256)).flat_map(|(a, b)| a.iter().zip(b).skip(32));
        let error = root_mean_square(errors.map(|(a, b)| a - b).collect::<Vec<_>>().into_iter());
        assert!(error < 0.05 * rest, "{error} for weights of {rest}");
    }
}
