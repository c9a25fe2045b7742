//! The formats that no file has, and that the back ends' tests of every encoding so leave out.

use std::sync::Arc;

use half::f16;
use mica::backend::{Device, Span};
use mica::model::plan::{Ending, Input, Plan, Project, Step};
use mica::quant::{Format, Matrix, Row, Scales, TILE_ROWS, pack};

use super::logits::{open, opencl};
use crate::support::{Features, Noise, encoding, random_plan, tokens};

fn converted(matrix: &Matrix, format: Format) -> Matrix {
    let tiles = pack(format, [matrix.rows, matrix.columns], |row| {
        let mut weights = vec![0.0; matrix.columns];
        matrix.decode_row(0, row, &mut weights);
        Row::copy_of(&weights)
    });
    Matrix::new(format, [1, matrix.rows, matrix.columns], tiles.into()).unwrap()
}

/// Random weights in the format of gates and ups whose types differ.
fn mixed(&Matrix { rows, columns, .. }: &Matrix) -> Matrix {
    let mut bytes = Noise(6).bytes(Format::ANY_K.matrix_bytes(rows, columns));
    let header = [1e-5, 3e-4].map(|outer| [f16::from_f32(outer); TILE_ROWS]);
    for strip in bytes.chunks_mut(Format::ANY_K.strip_bytes()) {
        strip[..size_of_val(&header)].copy_from_slice(bytemuck::cast_slice(&header));
    }
    Matrix::new(Format::ANY_K, [1, rows, columns], bytes.into()).unwrap()
}

fn with_matrices(plan: &Plan, change: impl Fn(&Step, &Matrix) -> Matrix) -> Arc<Plan> {
    let mut steps = plan.steps.clone();
    for (step, before) in steps.iter_mut().zip(&plan.steps) {
        if let Step::Embed { table: matrix, .. } | Step::Project(Project { matrix, .. }) = step {
            *matrix = change(before, matrix);
        }
    }
    Arc::new(plan.with_steps(steps))
}

#[test]
fn both_back_ends_read_them_as_the_scalar_decoder_does() {
    let plan = random_plan(encoding("Q4_K"), Features::default());
    let coded = with_matrices(&plan, |step, matrix| match step {
        Step::Project(Project { ending: Ending::Gate(_), .. }) => mixed(matrix),
        Step::Project(Project { input: Input::Hidden, .. }) => {
            converted(matrix, Format::centred(4, Scales::TwoLevel))
        }
        _ => converted(matrix, Format::centred(5, Scales::TwoLevel)),
    });
    let mut exact =
        open(&with_matrices(&coded, |_, matrix| converted(matrix, Format::F32)), Device::Cpu);
    for device in [Device::Cpu].into_iter().chain(opencl()) {
        let mut backend = open(&coded, device);
        for rows in [1, 30] {
            let [found, right] = [&mut backend, &mut exact].map(|backend| {
                let span = Span { tokens: &tokens(rows), start: 0, pages: &[0], outputs: 1 };
                backend.reserve_pages(1).and_then(|()| backend.forward(&[span])).unwrap();
                backend.logits().unwrap().to_vec()
            });
            let errors = found.iter().zip(right).map(|(found, right)| (found - right).abs());
            let error = errors.max_by(f32::total_cmp).unwrap();
            assert!(error < 0.15, "off by {error} on {device} with {rows} rows");
        }
    }
}
