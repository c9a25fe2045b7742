//! Converted weights on disk.

use std::fs;
use std::ops::ControlFlow;
use std::path::PathBuf;
use std::sync::Mutex;

use mica::backend::cpu::probe;
use mica::model::{Cancelled, Progress, Source, Weights};
use mica::quant::Quant;
use serde_json::json;

use super::faults::tiny_with;
use super::{Scratch, files_under, matrix_bytes};
use crate::support::Noise;

const TILES: &str = "q4.v2.tiles";

/// The weights, and the progress that was reported on the way.
fn load(scratch: &Scratch) -> (Weights, Vec<Progress>) {
    let reports = Mutex::new(Vec::new());
    let watcher = |progress| {
        reports.lock().unwrap().push(progress);
        ControlFlow::Continue(())
    };
    let source = Source::open(scratch.path()).unwrap();
    let weights = source.weights_in(&scratch.path().join("converted"), Quant::Q4, probe, &watcher);
    (weights.unwrap(), reports.into_inner().unwrap())
}

fn folder(scratch: &Scratch) -> PathBuf {
    fs::read_dir(scratch.path().join("converted")).unwrap().next().unwrap().unwrap().path()
}

fn files(scratch: &Scratch) -> Vec<String> {
    let entries = fs::read_dir(folder(scratch)).unwrap();
    let mut names: Vec<_> =
        entries.map(|file| file.unwrap().file_name().display().to_string()).collect();
    names.sort();
    names
}

#[test]
fn weights_are_converted_once_with_progress() {
    let scratch = Scratch::granite();
    let (first, reports) = load(&scratch);
    assert!(reports.len() > 2 && reports.is_sorted_by_key(|report| report.done));
    assert_eq!(
        reports.iter().position(|report| report.done == report.total),
        Some(reports.len() - 1)
    );
    let (second, reports) = load(&scratch);
    assert_eq!((reports, &second.identity), (vec![], &first.identity));
    assert_ne!(scratch.load(scratch.path(), Quant::Q8).unwrap().identity, first.identity);
    assert_eq!(load(&scratch).1, []);
}

#[test]
fn a_changed_source_is_converted_again_in_the_same_place() {
    let scratch = Scratch::granite();
    let (before, _) = load(&scratch);
    let shard = "model-00002-of-00002.safetensors";
    let mut bytes = fs::read(scratch.path().join(shard)).unwrap();
    *bytes.last_mut().unwrap() ^= 2;
    let file = fs::File::open(scratch.write(shard, bytes)).unwrap();
    // The clock may not have moved since the copy was made.
    file.set_modified(std::time::UNIX_EPOCH).unwrap();
    let (after, _) = load(&scratch);
    assert!(matrix_bytes(&after.plan) != matrix_bytes(&before.plan));
    scratch.edit("config.json", json!({"rope_theta": 9.0}));
    assert_ne!(load(&scratch).0.identity, after.identity);
    assert_eq!(files(&scratch), ["lock", TILES, "source"]);
}

#[test]
fn damaged_weights_are_made_again() {
    let scratch = Scratch::granite();
    let right = matrix_bytes(&load(&scratch).0.plan);
    let path = folder(&scratch).join(TILES);
    let whole = fs::read(&path).unwrap();
    let mut noise = Noise(4);
    let flipped = (0..20).map(|_| {
        let mut bytes = whole.clone();
        let at = usize::from_le_bytes(std::array::from_fn(|_| noise.byte())) % whole.len();
        bytes[at] ^= 1 << (noise.byte() % 8);
        bytes
    });
    let cut = [0, 9000, whole.len() - 1].map(|length| whole[..length].to_vec());
    for damaged in flipped.chain(cut) {
        fs::write(&path, damaged).unwrap();
        assert!(matrix_bytes(&load(&scratch).0.plan) == right);
        assert!(fs::read(&path).unwrap() == whole);
    }
}

#[test]
fn a_conversion_clears_away_what_nothing_will_load() {
    let scratch = Scratch::granite();
    let models =
        ["kept.gguf", "deleted.gguf"].map(|name| scratch.write(name, tiny_with(json!({}))));
    for model in &models {
        scratch.load(model, Quant::None).unwrap();
    }
    fs::remove_file(&models[1]).unwrap();
    for name in ["none.tiles", ".tmpKILLED"] {
        fs::write(folder(&scratch).join(name), "from an earlier version").unwrap();
    }
    load(&scratch);
    let left = files_under(&scratch.path().join("converted"));
    let left = left.iter().map(|file| file.file_name().unwrap().to_str().unwrap());
    let mut left: Vec<_> = left.filter(|name| !["lock", "source"].contains(name)).collect();
    left.sort();
    assert_eq!(left, ["none.v2.tiles", TILES]);
}

#[test]
fn several_first_runs_at_once_agree() {
    let scratch = Scratch::granite();
    let plans = std::thread::scope(|scope| {
        [(); 4].map(|()| scope.spawn(|| load(&scratch).0.plan)).map(|run| run.join().unwrap())
    });
    assert!(plans.iter().all(|plan| matrix_bytes(plan) == matrix_bytes(&plans[0])));
    assert_eq!(files(&scratch), ["lock", TILES, "source"]);
}

#[test]
fn a_cancelled_or_killed_conversion_leaves_nothing_behind() {
    let scratch = Scratch::granite();
    let stop = |progress: Progress| match progress.done {
        0 => ControlFlow::Continue(()),
        _ => ControlFlow::Break(()),
    };
    let source = Source::open(scratch.path()).unwrap();
    let cancelled = source.weights_in(&scratch.path().join("converted"), Quant::Q4, probe, &stop);
    assert!(cancelled.is_err_and(|error| error.is::<Cancelled>()));
    assert_eq!(files(&scratch), ["lock", "source"]);
    fs::write(folder(&scratch).join(".mica-draft-killed"), "half").unwrap();
    load(&scratch);
    assert_eq!(files(&scratch), ["lock", TILES, "source"]);
}
