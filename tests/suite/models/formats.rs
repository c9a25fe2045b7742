//! Repacking and quantising.

use mica::quant::{ENCODINGS, Encoding, Format, Matrix, Row, pack};

use crate::support::{Noise, random_matrix};

const SIZE: [usize; 2] = [19, 512];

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
    for (format, zero, gain) in [(Format::Q4_0, 8.0, 0.96), (Format::Q8_0, 128.0, 1.01)] {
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
fn random_matrices_have_weights_of_a_useful_size() {
    for encoding in &ENCODINGS {
        let matrix = random_matrix(encoding, [1, SIZE[0], SIZE[1]], 7);
        let size = root_mean_square(weights(&matrix).into_iter()) * (SIZE[1] as f32).sqrt();
        assert!((0.7..1.5).contains(&size), "{encoding:?}: {size}");
    }
}
