//! A model shared between a device and the CPU.

use mica::backend::placement::{BUDGETED_POSITIONS, Room, split};
use mica::backend::{self, Device, Settings};

use super::*;

const AMPLE: Room = Room { memory: usize::MAX, largest_buffer: usize::MAX, most_active_experts: 8 };

fn weight_bytes(plan: &Plan) -> usize {
    plan.steps.iter().filter_map(Step::matrix).map(|matrix| matrix.bytes().len()).sum()
}

fn names(plan: &Plan) -> Vec<&str> {
    plan.steps.iter().map(Step::name).collect()
}

#[test]
fn weights_that_fit_only_without_their_cache_move_the_last_layer() {
    let plan = random_plan_of(Shape { layers: 3, ..NARROW }, encoding("Q8_0"), Features::default());
    let layer_cache = BUDGETED_POSITIONS * NARROW.kv_width() * 4;
    let with = |memory| split(&plan, Room { memory, ..AMPLE }, None);
    assert!(with(weight_bytes(&plan) + 3 * layer_cache).unwrap().is_none());

    let split = with(weight_bytes(&plan) + 2 * layer_cache).unwrap().unwrap();
    assert_eq!(names(&split.cpu), ["qkv", "attend", "attention out", "gate and up", "down"]);
    assert_eq!((split.gpu.shape.layers, split.cpu.shape.layers), (2, 1));
    assert!(split.is_short_of_room && split.handovers == [(11, 0..5)]);
    assert!(with(layer_cache).is_err_and(|error| error.to_string().contains("no room")));
}

#[test]
fn experts_leave_first_and_also_when_the_device_cannot_route_them() {
    let plan = random_plan(encoding("Q8_0"), Features { experts: true, ..Features::default() });
    let needed = weight_bytes(&plan) + 2 * plan.shape.context * plan.shape.kv_width() * 4;
    let experts = ["route", "gate and up", "down"];
    let cpu_of = |room| split(&plan, room, None).unwrap().unwrap().cpu;
    assert_eq!(names(&cpu_of(Room { memory: needed - 1, ..AMPLE })), experts);
    assert_eq!(names(&cpu_of(Room { most_active_experts: 2, ..AMPLE })), experts.repeat(2));
}

#[test]
fn a_pattern_that_matches_nothing_is_refused() {
    let plan = random_plan(encoding("Q8_0"), Features::default());
    let error = split(&plan, AMPLE, Some(&"exps".parse().unwrap())).err().unwrap();
    assert!(error.to_string().contains("no tensor's name matches \"exps\""), "{error}");
}

#[test]
fn a_split_model_gives_the_logits_of_a_whole_one() {
    if device().is_none() {
        return;
    }
    let plan = Arc::new(random_plan_of(
        Shape { layers: 3, ..NARROW },
        encoding("F16"),
        Features::default(),
    ));
    for pattern in [r"blk\.0\.attn|blk\.[12]\.ffn", "ffn"] {
        let cpu_tensors = pattern.into();
        let settings =
            Settings { device: Device::OpenCl(None), threads: 1, gpu_memory: 0, cpu_tensors };
        let mut backend = backend::open(&plan, &settings).unwrap().backend;
        assert!(backend.device().contains("% on the CPU"), "{}", backend.device());

        let tokens = tokens(44);
        let logits = run(&mut *backend, &tokens, &[40, 1, 3]);
        for (found, expected) in logits.chunks(NARROW.vocabulary).zip(twin::logits(&plan, &tokens))
        {
            assert!(relative_error(found, &expected) < TOLERANCE);
        }
        let times =
            backend.time_steps(&[Span { tokens: &tokens[..1], start: 0, pages: &[0], outputs: 1 }]);
        assert_eq!(times.unwrap().len(), plan.steps.len());
    }
}
