//! Paths that fail, the tuner, and what is kept of a first use.

use std::fs;

use mica::backend::opencl::{Lanes, Limits, check_lanes};

use super::*;
use crate::support::Home;

fn narrow() -> Plan {
    random_plan_of(NARROW, encoding("Q8_0"), Features::default())
}

fn kept_files(folder: &TempDir, ending: &str) -> Vec<std::path::PathBuf> {
    let device = folder.path().read_dir().unwrap().next().unwrap().unwrap().path();
    let files = device.read_dir().unwrap().map(|entry| entry.unwrap().path());
    files.filter(|file| file.extension().unwrap() == ending).collect()
}

#[test]
fn a_fast_path_that_does_not_build_or_is_wrong_is_dropped_once() {
    let Some(device) = device() else { return };
    let sound = untuned(Path::Portable, NARROW.head_dim);
    let dot = |preamble: &str| Tuning { preamble: preamble.into(), ..dot_tuning(Dot::Sdot4) };
    let unbuildable = dot("#define __builtin_amdgcn_sdot4 no_such_builtin");
    // It takes the bytes as unsigned.
    let wrong = dot("#define __builtin_amdgcn_sdot4(a, b, sum, clamps) \
        sum + (int)dot(convert_float4(as_uchar4(a)), convert_float4(as_uchar4(b)))");
    let (plan, folder) = (narrow(), TempDir::new().unwrap());
    let opening = opening(&plan, vec![unbuildable, wrong, sound], &folder);
    let mut backend = opening.open().unwrap();

    assert!(backend.device().ends_with("portable path)"));
    let notices = backend.take_notices();
    assert_eq!(notices.len(), 2, "{notices:?}");
    assert!(
        notices[0].contains("dot path is off") && notices[0].contains("do not build"),
        "{notices:?}"
    );
    assert!(notices[1].contains("differ from the CPU's"), "{notices:?}");

    assert_eq!(Kept::within(folder.path(), device).latest_verdict().unwrap().dropped.len(), 2);
    assert_eq!(opening.open().unwrap().take_notices(), [""; 0]);
}

#[test]
fn damaged_kept_files_are_made_again() {
    if device().is_none() {
        return;
    }
    let (plan, folder) = (narrow(), TempDir::new().unwrap());
    let opening = opening(&plan, vec![untuned(Path::Portable, NARROW.head_dim)], &folder);
    let logits = || run(&mut opening.open().unwrap(), &tokens(2), &[2]);
    let built = logits();
    assert_eq!(logits(), built);

    for ending in ["bin", "json"] {
        let kept = &kept_files(&folder, ending)[0];
        let half = kept.metadata().unwrap().len() / 2;
        fs::File::options().write(true).open(kept).unwrap().set_len(half).unwrap();
        assert_eq!(logits(), built);
        assert!(kept.metadata().unwrap().len() > half);
    }
}

#[test]
fn the_tuner_leaves_a_program_that_is_right_and_a_verdict() {
    let Some(device) = device() else { return };
    let start = untuned(Path::Portable, NARROW.head_dim);
    let start = Tuning { tuner_seconds: 2.0, one_row_program: true, ..start };
    let (plan, folder) = (narrow(), TempDir::new().unwrap());
    let opening = opening(&plan, vec![start], &folder);
    assert_backend_matches_twin(&plan, &mut opening.open().unwrap(), &[40, 1, 2, 1]);

    let verdict = opening.kept.latest_verdict().unwrap();
    assert_eq!(verdict.one_row.as_ref().unwrap().few_rows, 1);
    assert!(verdict.pace.row_seconds > 0.0 && verdict.pace.key_seconds > 0.0);
    assert_eq!(verdict.time_against_cpu.is_some(), device.limits.class != Class::Discrete);
    let refused = opening.open_if(|seen| Err(anyhow::anyhow!("{seen:?}")));
    assert_eq!(refused.err().unwrap().to_string(), format!("{verdict:?}"));
    assert_eq!(kept_files(&folder, "bin").len(), 2);
}

#[test]
fn matrices_larger_than_a_buffer_are_cut() {
    let Some(device) = device() else { return };
    let shape = Shape { experts: 3, active_experts: 2, ..NARROW };
    let plan =
        random_plan_of(shape, encoding("Q8_0"), Features { biases: true, ..Features::default() });
    let folder = TempDir::new().unwrap();
    let mut opening = opening(&plan, vec![untuned(Path::Portable, shape.head_dim)], &folder);
    let with = |largest_buffer| -> &'static _ {
        Box::leak(Box::new(device.with_limits(Limits { largest_buffer, ..device.limits }).unwrap()))
    };
    // A tile takes 544 bytes: the embedding has 19, and the experts' matrices 12 and 6.
    opening.device = with(6 * 544 - 1);
    assert_backend_matches_twin(&plan, &mut opening.open().unwrap(), &[40, 1, 3]);
    opening.device = with(512);
    assert!(opening.open().is_err_and(|error| error.to_string().contains("buffers end at 512")));
}

#[test]
fn lanes_of_local_memory_are_right_at_every_width_and_wrong_ones_are_caught() {
    let Some(device) = device() else { return };
    let portable = untuned(Path::Portable, NARROW.head_dim);
    assert_eq!(portable.lanes, Lanes::Local);
    for subgroup_width in [8, 16, 32, 64] {
        let tuning = Tuning { subgroup_width, ..portable.clone() };
        assert_eq!(check_lanes(device, &tuning).unwrap(), subgroup_width);
    }
    let wrong = Tuning { preamble: "#undef fmax\n#define fmax fmin".into(), ..portable };
    assert!(check_lanes(device, &wrong).is_err_and(|it| it.to_string().contains("in place of")));
}

#[test]
fn the_self_test_reports_on_every_path() {
    let Some(device) = device() else { return };
    let home = Home::new();
    let mut check = home.mica();
    check.args(["devices", "--check", "--device", "opencl"]);
    let report = String::from_utf8(check.assert().success().get_output().stdout.clone()).unwrap();
    assert!(report.contains(&device.driver) && report.contains("ok     lanes from local memory"));
    for path in Path::all_for(&device.limits) {
        assert!(report.contains(&format!("ok     {path} path: within")), "{report}");
    }
}
