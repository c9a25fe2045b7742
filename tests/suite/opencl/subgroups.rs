//! The paths of AMD's and Intel's GPUs, on any device that has subgroups.

use mica::backend::opencl::{Architecture, Dot, Lanes, check_lanes};

use super::*;

const WIDTHS: [usize; 4] = [8, 16, 32, 64];

/// The tuning of the subgroup path, at each width that the device can be told to use.
fn widths() -> Vec<Tuning> {
    let Some(device) = device() else { return Vec::new() };
    if device.limits.hardware.lanes == Lanes::Local {
        support::skip("it needs an OpenCL device with subgroups, such as PoCL 7");
        return Vec::new();
    }
    let own = untuned(Path::Subgroup, NARROW.head_dim);
    let is_any_width = device.limits.hardware.architecture == Architecture::Other
        && device.extensions.contains("cl_intel_required_subgroup_size");
    match is_any_width {
        true => WIDTHS.map(|subgroup_width| Tuning { subgroup_width, ..own.clone() }).into(),
        false => vec![own],
    }
}

#[test]
fn the_lane_layer_is_right_at_every_width() {
    for tuning in widths() {
        let device = device().unwrap();
        let has_both =
            tuning.lanes == Lanes::Intel && device.extensions.contains("_subgroup_shuffle ");
        for lanes in [tuning.lanes].into_iter().chain(has_both.then_some(Lanes::Khronos)) {
            let width = check_lanes(device, &Tuning { lanes, ..tuning.clone() }).unwrap();
            assert!(width == tuning.subgroup_width || tuning.subgroup_width == 0);
        }
    }
}

#[test]
fn the_dot_path_matches_at_every_width() {
    let plan =
        random_plan_of(Shape { hidden: 256, ..NARROW }, encoding("Q4_0"), Features::default());
    let dot = |tuning| Tuning { path: Path::Dot, dot: Dot::Plain, unit_blocks: 8, ..tuning };
    assert_tunings_match_twin(&plan, widths().into_iter().map(dot).collect(), &[40, 1, 3]);
}

#[test]
fn every_format_matches_in_integers() {
    let dot = widths().pop().map(|tuning| Tuning { path: Path::Dot, dot: Dot::Plain, ..tuning });
    assert_tunings_match_twin(&plan_of_every_format(), Vec::from_iter(dot), &[40, 2]);
}

#[test]
fn both_wmma_layouts_match_when_emulated() {
    let Some(start) = widths().into_iter().find(|tuning| tuning.subgroup_width == 32) else {
        return;
    };
    let features = Features { biases: true, ..Features::default() };
    let plan = random_plan_of(Shape { hidden: 64, ..NARROW }, encoding("Q5_1"), features);
    let preamble = include_str!("wmma.cl");
    let emulated = |path| Tuning { path, preamble: preamble.into(), ..start.clone() };
    assert_tunings_match_twin(&plan, [Path::Rdna3, Path::Rdna4].map(emulated).into(), &[70]);
}
