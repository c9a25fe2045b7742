//! The CPU back end, through every instruction set that this processor has, against a scalar twin.

mod bench;
pub mod twin;

use std::sync::Arc;

use mica::backend::cpu::{Cpu, InstructionSet};
use mica::backend::{Backend, PAGE_POSITIONS, Pick, Span, relative_error};
use mica::model::plan::*;
use mica::quant::{Coding, ENCODINGS, Encoding, Format, Levels, Matrix, Scales};

use crate::support::{Features, NARROW, encoding, random_plan, random_plan_of, tokens};

fn open(plan: &Plan, threads: usize, set: InstructionSet) -> Cpu {
    let mut cpu = Cpu::with_instructions(Arc::new(plan.clone()), threads, set).unwrap();
    cpu.reserve_pages(40).unwrap();
    cpu
}

fn fastest(plan: &Plan, threads: usize) -> Cpu {
    open(plan, threads, InstructionSet::available()[0])
}

fn forward(cpu: &mut Cpu, spans: &[Span]) -> Vec<f32> {
    cpu.forward(spans).unwrap();
    cpu.logits().unwrap().to_vec()
}

/// The logits after every token, from batches of `rows`, with the pages in reverse order.
fn run(cpu: &mut Cpu, tokens: &[u32], rows: usize) -> Vec<f32> {
    let count = tokens.len().div_ceil(PAGE_POSITIONS);
    cpu.reserve_pages(count).unwrap();
    let pages: Vec<u32> = (0..count as u32).rev().collect();
    let batches = tokens.chunks(rows).enumerate().flat_map(|(index, tokens)| {
        forward(cpu, &[Span { tokens, start: index * rows, pages: &pages, outputs: tokens.len() }])
    });
    batches.collect()
}

/// Checks that `share` of the rows, on every instruction set, are within `tolerance` of the twin.
#[track_caller]
fn assert_matches_twin(plan: &Plan, tokens: &[u32], share: f32, tolerance: f32, label: &str) {
    let expected = twin::logits(plan, tokens);
    for set in InstructionSet::available() {
        let logits = run(&mut open(plan, 2, set), tokens, 150);
        // One row has a routine of its own.
        let alone = run(&mut open(plan, 2, set), &tokens[..1], 1);
        assert!(logits.starts_with(&alone), "{label} on {set}: a row alone differs");
        assert_eq!(logits.len(), tokens.len() * plan.shape.vocabulary);
        let error = |(row, expected): (&[f32], &Vec<f32>)| relative_error(row, expected);
        let errors: Vec<_> =
            logits.chunks(plan.shape.vocabulary).zip(&expected).map(error).collect();
        let close = errors.iter().filter(|&&error| error < tolerance).count();
        assert!(close as f32 >= share * errors.len() as f32, "{label} on {set}: {errors:?}");
    }
}

fn projects(plan: &mut Plan) -> impl Iterator<Item = &mut Project> {
    plan.steps.iter_mut().filter_map(|step| match step {
        Step::Project(project) => Some(project),
        _ => None,
    })
}

/// Makes a projection give these outputs, whatever its input.
fn fix_outputs(project: &mut Project, outputs: Vec<f32>) {
    let Matrix { rows, columns, .. } = project.matrix;
    let zeros = vec![0; Format::F32.matrix_bytes(rows, columns)];
    project.matrix = Matrix::new(Format::F32, [1, rows, columns], zeros.into()).unwrap();
    project.bias = Some(outputs);
}

/// A plan with no layers.
fn logits_alone(encoding: &Encoding) -> Plan {
    let shape = Shape { layers: 0, width: 512, vocabulary: 263, ..NARROW };
    let mut plan = random_plan_of(shape, encoding, Features::default());
    // Round norm weights would put many inputs exactly between two int8 levels.
    let uneven = (0..512).map(|column| 1.0 + (column as f32).sin() / 2.0);
    projects(&mut plan).next().unwrap().input = Input::Normed(uneven.collect());
    plan
}

#[test]
fn every_format_multiplies_as_its_decoder_reads_it() {
    for encoding in &ENCODINGS {
        // In the odd row, an input is still close enough to round the other way.
        assert_matches_twin(&logits_alone(encoding), &tokens(7), 0.8, 1e-5, encoding.name);
    }
}

#[test]
fn byte_codes_with_offsets_multiply_as_their_decoder_reads_them() {
    let (levels, scales) = (Levels::Linear { zero: 128 }, Scales::TwoLevel);
    let format = Format::Coded(Coding { bits: 8, group: 16, levels, scales, offsets: true });
    let mut plan = logits_alone(encoding("Q4_K"));
    let matrix = &mut projects(&mut plan).next().unwrap().matrix;
    // The mask keeps the f16 scales in each strip's header small.
    let byte =
        |at: usize| (at * at / 7) as u8 & if at % format.strip_bytes() < 64 { 0x8f } else { 0xff };
    let bytes: Vec<u8> = (0..format.matrix_bytes(matrix.rows, matrix.columns)).map(byte).collect();
    *matrix = Matrix::new(format, [1, matrix.rows, matrix.columns], bytes.into()).unwrap();
    assert_matches_twin(&plan, &tokens(7), 0.8, 1e-5, "bytes with offsets");
}

#[test]
fn every_feature_matches_the_twin() {
    let unsplit = Features { split_qkv: false, ..Features::ALL };
    for (name, features) in [("F32", Features::default()), ("BF16", unsplit)] {
        assert_matches_twin(&random_plan(encoding(name), features), &tokens(37), 1.0, 1e-3, name);
    }
    let rotated = Features { head_norms: false, ..Features::ALL };
    for (name, features) in [("Q4_0", Features::ALL), ("MXFP4", rotated)] {
        assert_matches_twin(&random_plan(encoding(name), features), &tokens(13), 0.8, 2e-2, name);
    }
}

#[test]
fn experts_that_take_several_tiles_at_a_time_match_the_twin() {
    let shape =
        Shape { layers: 1, width: 576, head_dim: 128, experts: 3, active_experts: 2, ..NARROW };
    let plan =
        random_plan_of(shape, encoding("F32"), Features { biases: true, ..Features::default() });
    assert_matches_twin(&plan, &tokens(5), 1.0, 1e-3, "a wide model");
}

#[test]
fn attention_over_several_segments_matches_the_twin() {
    let features = Features { sinks: true, window: true, ..Features::default() };
    let plan = random_plan_of(NARROW, encoding("F16"), features);
    assert_matches_twin(&plan, &tokens(530), 1.0, 1e-3, "a long context");
}

#[test]
fn a_row_does_not_depend_on_its_batch_or_the_threads() {
    let shape = Shape { experts: 3, active_experts: 2, ..NARROW };
    for (name, count) in [("Q4_0", 530), ("Q5_1", 40), ("F16", 40)] {
        let (plan, tokens) = (random_plan_of(shape, encoding(name), Features::ALL), tokens(count));
        for set in InstructionSet::available() {
            let whole = run(&mut open(&plan, 1, set), &tokens, count);
            for (threads, rows) in [(1, 1), (3, 7)] {
                let pieces = run(&mut open(&plan, threads, set), &tokens, rows);
                assert!(pieces == whole, "{name} on {set}, {rows} rows at a time");
            }
        }
    }
}

#[test]
fn spans_share_pages_and_give_only_the_outputs_asked_for() {
    let plan = random_plan_of(NARROW, encoding("Q8_0"), Features::default());
    let (first, other) = (tokens(50), tokens(5));
    let fork = [&first[..40], &other].concat();
    let last = |tokens: &[u32], rows: usize| {
        run(&mut fastest(&plan, 1), tokens, 64).split_off((tokens.len() - rows) * NARROW.vocabulary)
    };

    let mut cpu = fastest(&plan, 2);
    let prefix = Span { tokens: &first[..40], start: 0, pages: &[3, 39], outputs: 0 };
    assert_eq!(forward(&mut cpu, &[prefix]), [0.0; 0]);
    cpu.reserve_pages(100).unwrap();
    cpu.copy_page(39, 99).unwrap();
    let spans = [
        Span { tokens: &first[40..], start: 40, pages: &[3, 39], outputs: 2 },
        Span { tokens: &other, start: 0, pages: &[7], outputs: 0 },
        Span { tokens: &other, start: 40, pages: &[3, 99], outputs: 1 },
    ];
    assert!(forward(&mut cpu, &spans) == [last(&first, 2), last(&fork, 1)].concat());
    assert_eq!(cpu.time_steps(&spans).unwrap().len(), plan.steps.len());
}

#[test]
fn an_exported_page_holds_its_first_positions_and_nothing_else() {
    let plan = random_plan(encoding("Q4_0"), Features::default());
    let exported = |tokens: &[u32]| {
        let mut cpu = fastest(&plan, 1);
        let logits = run(&mut cpu, tokens, 64);
        (cpu.page_bytes().unwrap().export(0, 3), logits)
    };
    let (page, logits) = exported(&[1, 2, 3, 4]);
    assert!(page == exported(&[1, 2, 3, 9, 9]).0);

    let mut cpu = fastest(&plan, 1);
    assert!(cpu.page_bytes().unwrap().import(35, &page[1..]).is_err());
    cpu.page_bytes().unwrap().import(35, &page).unwrap();
    let resumed = forward(&mut cpu, &[Span { tokens: &[4], start: 3, pages: &[35], outputs: 1 }]);
    assert!(resumed == logits[3 * plan.shape.vocabulary..]);
}

#[test]
fn large_queries_keys_and_values_stay_finite() {
    let mut plan = random_plan_of(NARROW, encoding("F32"), Features::default());
    for project in projects(&mut plan).filter(|p| matches!(p.ending, Ending::Rotate { .. })) {
        fix_outputs(project, [[300.0; 16], [300.0; 16], [300.0; 16], [1000.0; 16]].concat());
    }
    assert_matches_twin(&plan, &tokens(40), 1.0, 1e-4, "large scores");

    // Equal scores weigh all 4,096 values alike, so their sum is far beyond f16.
    plan.rope.frequencies.fill(0.0);
    let (mut cpu, pages): (_, Vec<u32>) = (fastest(&plan, 2), (0..128).collect());
    cpu.reserve_pages(128).unwrap();
    let mut last =
        |tokens| forward(&mut cpu, &[Span { tokens, start: 0, pages: &pages, outputs: 1 }]);
    let (long, short) = (last(&[5; 4096]), last(&[5]));
    assert!(long.iter().zip(short).all(|(long, short)| (long - short).abs() < 1e-3));
}

#[test]
fn tied_routes_go_to_the_lowest_experts_and_nan_is_reported() {
    let shape = Shape { experts: 5, active_experts: 2, ..NARROW };
    let routed = |name, scores: [f32; 5]| {
        let mut plan = random_plan_of(shape, encoding(name), Features::default());
        for project in projects(&mut plan).filter(|project| project.ending == Ending::Route) {
            fix_outputs(project, scores.to_vec());
        }
        plan
    };
    let logits = |scores| run(&mut fastest(&routed("F32", scores), 2), &tokens(3), 3);
    assert!(logits([1.0; 5]) == logits([1.0, 1.0, 0.0, 0.0, 0.0]));
    assert!(logits([1.0; 5]) != logits([0.0, 0.0, 0.0, 1.0, 1.0]));

    for scores in [[f32::NAN; 5], [3.0, 2.0, 1.0, 0.0, f32::NAN]] {
        for name in ["F32", "Q4_0", "Q4_1"] {
            for set in InstructionSet::available() {
                let mut cpu = open(&routed(name, scores), 2, set);
                assert!(run(&mut cpu, &[1], 1).iter().all(|logit| logit.is_nan()), "{name}, {set}");
                assert!(cpu.pick(&[Pick::GREEDY]).is_err());
            }
        }
    }
}

#[test]
fn bad_spans_are_refused_by_cause() {
    let mut cpu = fastest(&random_plan_of(NARROW, encoding("Q4_0"), Features::default()), 1);
    let good = Span { tokens: &[1, 2], start: 0, pages: &[0], outputs: 1 };
    for (span, cause) in [
        (Span { tokens: &[256], ..good }, "token 256"),
        (Span { outputs: 3, ..good }, "more outputs"),
        (Span { start: 31, ..good }, "too few pages"),
        (Span { pages: &[40], ..good }, "not reserved"),
    ] {
        assert!(cpu.forward(&[span]).unwrap_err().to_string().contains(cause));
    }
    assert!(cpu.copy_page(0, 40).is_err());
    assert_eq!(forward(&mut cpu, &[good]).len(), NARROW.vocabulary);
}
