//! The OpenCL back end against the scalar twin, on every path that the best device can take.

mod hardware;
mod opening;
mod picking;
mod small;
mod splitting;
mod subgroups;
mod targets;

use std::sync::Arc;

use mica::backend::opencl::{self, Class, Dot, Kept, OpenCl, Opening, Path, Tuning};
use mica::backend::{Backend, PAGE_POSITIONS, Span, relative_error};
use mica::model::plan::*;
use mica::quant::{ENCODINGS, Format, Matrix, TILE_ROWS};
use tempfile::TempDir;

use crate::cpu::twin;
use crate::support::{
    self, Features, encoding, random_matrix, random_plan, random_plan_of, tokens,
};

/// Activations in f16 move logits by a tenth of this, and rounded to 8 bits by two thirds.
const TOLERANCE: f32 = 0.03;

/// With a vocabulary that fills no whole tile.
const NARROW: Shape = Shape { layers: 1, vocabulary: 301, ..support::NARROW };

fn matrices(plan: &mut Plan) -> impl Iterator<Item = &mut Matrix> {
    plan.steps.iter_mut().filter_map(|step| match step {
        Step::Project(project) => Some(&mut project.matrix),
        _ => None,
    })
}

/// The plan with f32 weights, for which the twin does not round its activations as the CPU does.
fn decoded(plan: &Plan) -> Plan {
    let mut plan = plan.clone();
    for matrix in matrices(&mut plan) {
        let Matrix { experts, rows, columns, .. } = *matrix;
        let mut floats = Vec::new();
        for tile in 0..experts * matrix.tiles() {
            let mut weights = vec![vec![0.0; columns]; TILE_ROWS];
            for (row, weights) in (tile % matrix.tiles() * TILE_ROWS..).zip(&mut weights) {
                matrix.decode_row(tile / matrix.tiles(), row, weights);
            }
            floats
                .extend((0..columns).flat_map(|column| weights.iter().map(move |row| row[column])));
        }
        let bytes = bytemuck::cast_slice(&floats).to_vec().into();
        *matrix = Matrix::new(Format::F32, [experts, rows, columns], bytes).unwrap();
    }
    plan
}

fn device() -> Option<&'static opencl::Device> {
    opencl::best(opencl::devices()).or_else(|| {
        support::skip("no OpenCL device");
        None
    })
}

fn untuned(path: Path, head_dim: usize) -> Tuning {
    Tuning { tuner_seconds: 0.0, ..Tuning::new(path, &device().unwrap().limits, head_dim) }
}

/// The dot path on any device. It takes the device's own subgroups where there are some, as every
/// real one does. PoCL 7 miscompiles its shuffles when they are made of barriers: they are right
/// with the optimiser off, with `POCL_WORK_GROUP_METHOD=cbs`, or with the read made `volatile`.
fn dot_tuning(dot: Dot) -> Tuning {
    Tuning { path: Path::Dot, dot, ..untuned(Path::Subgroup, NARROW.head_dim) }
}

/// One for each path, or the one in `MICA_OPENCL`; and another of separate launches if the best is
/// resident.
fn tunings(plan: &Plan) -> Vec<Tuning> {
    let all = |device: &opencl::Device| Tuning::candidates(&device.limits, plan.shape.head_dim);
    let mut tunings = device().map_or(Ok(Vec::new()), all).unwrap();
    tunings.iter_mut().for_each(|tuning| tuning.tuner_seconds = 0.0);
    let resident = tunings.first().filter(|tuning| tuning.resident).cloned();
    tunings.extend(resident.map(|tuning| Tuning { resident: false, ..tuning }));
    tunings
}

fn opening<'a>(plan: &'a Plan, tunings: Vec<Tuning>, folder: &TempDir) -> Opening<'a> {
    let device = device().unwrap();
    Opening { plan, device, tunings, kept: Kept::within(folder.path(), device) }
}

fn open(plan: &Plan, tuning: Tuning) -> OpenCl {
    let opened = opening(plan, vec![tuning.clone()], &TempDir::new().unwrap()).open();
    opened.unwrap_or_else(|error| panic!("{tuning:?}: {error:#}"))
}

fn backends(plan: &Plan) -> impl Iterator<Item = OpenCl> {
    tunings(plan).into_iter().map(|tuning| open(plan, tuning))
}

/// The logits after every token, from batches of these sizes, with the pages in reverse order.
fn run(backend: &mut dyn Backend, tokens: &[u32], batches: &[usize]) -> Vec<f32> {
    let count = tokens.len().div_ceil(PAGE_POSITIONS);
    backend.reserve_pages(count).unwrap();
    let pages: Vec<u32> = (0..count as u32).rev().collect();
    let (mut logits, mut start) = (Vec::new(), 0);
    for &rows in batches {
        backend
            .forward(&[Span {
                tokens: &tokens[start..start + rows],
                start,
                pages: &pages,
                outputs: rows,
            }])
            .unwrap();
        logits.extend(backend.logits().unwrap());
        start += rows;
    }
    assert_eq!(backend.take_notices(), [""; 0]);
    logits
}

fn assert_backend_matches_twin(plan: &Plan, backend: &mut OpenCl, batches: &[usize]) {
    let tokens = tokens(batches.iter().sum());
    let (logits, expected) =
        (run(backend, &tokens, batches), twin::logits(&decoded(plan), &tokens));
    let rows = logits.chunks(plan.shape.vocabulary).zip(&expected);
    let mut errors = rows.map(|(found, expected)| relative_error(found, expected));
    for &rows in batches {
        // A near tie between experts may go either way, in one row in a while.
        let spared = if plan.shape.experts > 1 { rows / 10 } else { 0 };
        let errors: Vec<_> = errors.by_ref().take(rows).collect();
        let close = errors.iter().filter(|&&error| error < TOLERANCE).count();
        assert!(close + spared >= rows, "{rows} rows on {}: {errors:?}", backend.device());
    }
}

fn assert_tunings_match_twin(plan: &Plan, tunings: Vec<Tuning>, batches: &[usize]) {
    for tuning in tunings {
        assert_backend_matches_twin(plan, &mut open(plan, tuning), batches);
    }
}

fn assert_matches_twin(plan: &Plan, batches: &[usize]) {
    assert_tunings_match_twin(plan, tunings(plan), batches);
}

#[test]
fn a_dense_model_matches_in_batches_of_every_size() {
    assert_matches_twin(
        &random_plan(encoding("Q4_0"), Features::default()),
        &[1, 1, 3, 8, 13, 150, 1, 30, 5],
    );
}

#[test]
fn experts_biases_sinks_windows_and_head_norms_match() {
    assert_matches_twin(
        &random_plan(encoding("MXFP4"), Features::ALL),
        &[1, 1, 3, 11, 150, 1, 30, 5],
    );
}

fn plan_of_every_format() -> Plan {
    let shape = Shape {
        layers: 4,
        width: 256,
        heads: 2,
        kv_heads: 2,
        head_dim: 128,
        hidden: 512,
        ..NARROW
    };
    let mut plan = random_plan_of(shape, encoding("Q6_K"), Features::default());
    let replaced = matrices(&mut plan).zip(&ENCODINGS).map(|(matrix, encoding)| {
        *matrix =
            random_matrix(encoding, [1, matrix.rows, matrix.columns], encoding.gguf_id.into());
    });
    assert_eq!(replaced.count(), ENCODINGS.len());
    plan
}

#[test]
fn every_format_matches() {
    assert_matches_twin(&plan_of_every_format(), &[1, 2, 40, 1]);
}

#[test]
fn a_long_context_matches_with_its_keys_split() {
    let plan = random_plan_of(NARROW, encoding("Q8_0"), Features::default());
    let mut tunings = tunings(&plan);
    // As on a large GPU, there are two splits at first and five later.
    tunings.iter_mut().for_each(|tuning| tuning.items_at_once = 1 << 16);
    assert_tunings_match_twin(&plan, tunings, &[256, 1, 1, 254, 256, 256, 1, 1, 30, 3, 1]);
}

#[test]
fn sequences_share_a_batch_and_a_copied_page() {
    let plan = random_plan_of(NARROW, encoding("Q8_0"), Features::default());
    let first = tokens(44);
    let second = [&first[..40], &tokens(3)].concat();
    let expected =
        [&first, &second].map(|tokens| twin::logits(&decoded(&plan), tokens).pop().unwrap());
    for mut backend in backends(&plan) {
        backend.reserve_pages(2).unwrap();
        backend
            .forward(&[Span { tokens: &first[..40], start: 0, pages: &[0, 1], outputs: 0 }])
            .unwrap();
        assert!(backend.logits().unwrap().is_empty());
        backend.reserve_pages(5).unwrap();
        backend.copy_page(1, 4).unwrap();
        let span = |tokens, pages| Span { tokens, start: 40, pages, outputs: 1 };
        backend.forward(&[span(&first[40..], &[0, 1]), span(&second[40..], &[0, 4])]).unwrap();
        let logits = backend.logits().unwrap();
        assert_eq!(logits.len(), 2 * NARROW.vocabulary);
        for (found, expected) in logits.chunks(NARROW.vocabulary).zip(&expected) {
            assert!(relative_error(found, expected) < TOLERANCE);
        }
    }
}
