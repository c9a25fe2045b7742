//! Weight formats, model files, tokenizers and downloads.

mod cache;
mod faults;
mod formats;
mod gguf;
mod hub;
#[cfg(target_os = "linux")]
mod limits;
mod logits;
mod own_formats;
mod tokenizers;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use mica::backend::cpu::probe;
use mica::model::{Plan, Source, UNWATCHED, Weights};
use mica::quant::Quant;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tempfile::TempDir;

use crate::support::tiny_granite;

/// The records in a file of `tests/reference/data`.
fn reference<T: DeserializeOwned>(name: &str) -> Vec<T> {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/reference/data").join(name);
    let text = fs::read_to_string(path).unwrap();
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// A folder for one test's model files and converted weights.
struct Scratch(TempDir);

impl Scratch {
    fn new() -> Self {
        // Not in the system's folder for such things, which may be too small for a real model.
        Self(TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap())
    }

    /// Starts as a copy of the tiny Granite's folder.
    fn granite() -> Self {
        let scratch = Self::new();
        for file in fs::read_dir(tiny_granite()).unwrap().map(Result::unwrap) {
            fs::copy(file.path(), scratch.path().join(file.file_name())).unwrap();
        }
        scratch
    }

    fn path(&self) -> &Path {
        self.0.path()
    }

    fn write(&self, name: &str, bytes: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path().join(name);
        fs::write(&path, bytes).unwrap();
        path
    }

    /// Sets these top-level keys of a JSON file.
    fn edit(&self, name: &str, changes: Value) {
        let json = serde_json::from_slice(&fs::read(self.path().join(name)).unwrap()).unwrap();
        self.write(name, merged(json, changes).to_string());
    }

    fn load(&self, model: &Path, quant: Quant) -> Result<Weights> {
        Source::open(model)?.weights_in(&self.path().join("converted"), quant, probe, UNWATCHED)
    }
}

/// A null in `changes` removes its key.
fn merged(mut object: Value, changes: Value) -> Value {
    let pairs = object.as_object_mut().unwrap();
    pairs.extend(changes.as_object().unwrap().clone());
    pairs.retain(|_, value| !value.is_null());
    object
}

/// Every file under `folder`, in order.
fn files_under(folder: &Path) -> Vec<PathBuf> {
    let walk = ignore::WalkBuilder::new(folder)
        .standard_filters(false)
        .sort_by_file_path(Ord::cmp)
        .build();
    walk.flatten().map(ignore::DirEntry::into_path).filter(|path| path.is_file()).collect()
}

/// `command`, run by a `shell` once it has run `setup`.
#[cfg(target_os = "linux")]
fn after_shell(
    shell: &[&str],
    setup: &str,
    command: &std::process::Command,
) -> std::process::Command {
    let mut wrapped = crate::support::program(shell[0], command);
    wrapped.args(&shell[1..]).args(["-c", &format!("{setup} && exec \"$@\""), "-"]);
    wrapped.arg(command.get_program()).args(command.get_args());
    wrapped
}

#[track_caller]
fn assert_fails(command: &mut assert_cmd::Command, words: &str) {
    let stderr = command.assert().code(1).get_output().stderr.clone();
    let stderr = String::from_utf8(stderr).unwrap();
    assert!(stderr.contains(words), "{stderr:?} lacks {words:?}");
}

/// Every byte of a plan's matrices.
fn matrix_bytes(plan: &Plan) -> Vec<u8> {
    plan.steps.iter().filter_map(|step| step.matrix()).flat_map(|m| m.bytes()).copied().collect()
}

#[track_caller]
fn assert_refused<T>(result: Result<T>, words: &[&str]) {
    let Err(error) = result else { panic!("accepted, but should have said {words:?}") };
    let error = format!("{error:#}");
    assert!(words.iter().all(|words| error.contains(words)), "{error:?} lacks some of {words:?}");
}
