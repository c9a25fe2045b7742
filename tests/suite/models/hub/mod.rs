//! `mica models`, against a hub of the test's own.

mod mock;

use std::fs;

use assert_cmd::Command;
use serde_json::{Value, json};

use crate::support::files::gguf;
use crate::support::{Home, tiny_gguf_contents, tiny_granite, tiny_granite_gguf};
use mock::{COMMIT, Hub, REPOSITORY};

const SHARD: &str = "model-00001-of-00002.safetensors";

struct User {
    home: Home,
    hub: Hub,
}

impl User {
    /// The hub has the tiny Granite, and weights in a form that mica has no use for.
    fn new() -> Self {
        let files = fs::read_dir(tiny_granite()).unwrap().map(Result::unwrap);
        let files = files
            .map(|file| (file.file_name().into_string().unwrap(), fs::read(file.path()).unwrap()));
        let spare = ("consolidated.safetensors".into(), vec![1; 99]);
        Self { home: Home::new(), hub: Hub::new(files.chain([spare]).collect()) }
    }

    fn mica(&self, arguments: &[&str]) -> Command {
        let mut command = self.home.mica();
        command.env_remove("HF_HUB_OFFLINE").env("HF_ENDPOINT", &self.hub.url);
        command.env("NO_PROXY", "127.0.0.1").args(arguments);
        command
    }

    fn pull(&self) -> Command {
        self.mica(&["models", "pull", REPOSITORY])
    }

    /// The rows of the list that have something on disk.
    fn list(&self) -> Vec<Value> {
        let output = self.mica(&["models", "list", "--output", "json"]).unwrap();
        let rows: Vec<Value> = serde_json::from_slice(&output.stdout).unwrap();
        rows.into_iter()
            .filter(|row| row["downloaded_bytes"] != 0 || row["converted_bytes"] != 0)
            .collect()
    }

    /// Where each request for this file started, since the last call.
    fn requests(&self, file: &str) -> Vec<usize> {
        let requests = std::mem::take(&mut self.hub.state().requests);
        requests
            .into_iter()
            .filter(|(path, _)| path.ends_with(file))
            .map(|(_, from)| from)
            .collect()
    }
}

#[track_caller]
fn assert_fails(command: &mut Command, words: &str) {
    let stderr = command.assert().code(1).get_output().stderr.clone();
    let stderr = String::from_utf8(stderr).unwrap();
    assert!(stderr.contains(words), "{stderr:?} lacks {words:?}");
}

#[test]
fn pull_list_and_rm() {
    let user = User::new();
    user.pull().assert().success().stderr("");
    assert_eq!(user.requests("consolidated.safetensors"), [0; 0]);
    let repository = user.home.path().join("huggingface/hub/models--maker--tiny");
    assert_eq!(fs::read_to_string(repository.join("refs/main")).unwrap(), COMMIT);
    let shard = fs::read(repository.join("snapshots").join(COMMIT).join(SHARD)).unwrap();
    assert!(shard == user.hub.state().files[SHARD]);

    let size: usize = user.hub.state().files.values().map(Vec::len).sum();
    let [row] = &user.list()[..] else { panic!("one row") };
    assert_eq!((&row["name"], &row["downloaded_bytes"]), (&json!(REPOSITORY), &json!(size - 99)));
    assert_ne!(row["converted_bytes"], 0);
    user.pull().assert().success();
    assert_eq!(user.requests(SHARD), [0; 0]);

    user.mica(&["models", "rm", REPOSITORY]).assert().success();
    assert!(user.list().is_empty() && !repository.exists());
    assert_fails(&mut user.mica(&["models", "rm", REPOSITORY]), "nothing of maker/tiny");
}

#[test]
fn a_model_is_downloaded_at_first_use_and_then_needs_no_request() {
    let user = User::new();
    let bench = ["bench", "-m", REPOSITORY, "--device", "cpu", "-p", "2", "-n", "1"];
    user.mica(&bench).assert().success();
    assert_eq!(user.requests(SHARD), [0]);
    user.mica(&bench).assert().success();
    user.mica(&["models", "pull", "Maker/TINY"]).env("HF_HUB_OFFLINE", "1").assert().success();
    assert_fails(
        user.mica(&["models", "pull", "maker/other"]).env("HF_HUB_OFFLINE", "1"),
        "HF_HUB_OFFLINE",
    );
    assert_eq!(user.requests(""), [0; 0]);
}

#[test]
fn a_broken_download_continues_and_is_not_used_meanwhile() {
    for ignores_ranges in [false, true] {
        let user = User::new();
        user.hub.state().breaks_at = Some(5000);
        assert_fails(&mut user.pull(), "run again to continue");
        assert_eq!(user.requests(SHARD)[..2], [0, 5000]);
        assert!(user.list().is_empty());
        assert_fails(user.pull().env("HF_HUB_OFFLINE", "1"), "HF_HUB_OFFLINE");

        user.hub.state().breaks_at = None;
        user.hub.state().ignores_ranges = ignores_ranges;
        user.pull().assert().success();
        assert_eq!(user.requests(SHARD), [5000]);
    }
}

#[test]
fn a_file_with_the_wrong_hash_is_discarded() {
    for file in [SHARD, "tokenizer.json"] {
        let user = User::new();
        user.hub.state().corrupts = Some(file);
        assert_fails(&mut user.pull(), &format!("{file:?}: what arrived does not match its hash"));
        user.hub.state().corrupts = None;
        user.pull().assert().success();
        assert_eq!(user.requests(file), [0, 0]);
    }
}

#[test]
fn a_gated_model_needs_the_token() {
    let user = User::new();
    user.hub.state().token = Some("open-sesame");
    assert_fails(&mut user.pull(), "HF_TOKEN");
    user.pull().env("HF_TOKEN", "open-sesame").assert().success();
}

#[test]
fn what_cannot_work_is_refused_before_its_weights_are_fetched() {
    let user = User::new();
    #[cfg(unix)]
    {
        user.hub.state().claimed_size = Some(1 << 60);
        assert_fails(&mut user.pull(), "of disk in");
    }
    user.hub.state().files.insert("config.json".into(), br#"{"model_type": "mamba"}"#.into());
    assert_fails(&mut user.pull(), "\"mamba\" is not supported");
    user.hub.state().files.insert("../outside".into(), vec![0]);
    assert_fails(&mut user.pull(), "no path in a repository");
    assert_eq!(user.requests(".safetensors"), [0; 0]);
}

#[test]
fn a_gguf_is_chosen_by_its_type() {
    let (metadata, tensors) = tiny_gguf_contents();
    let files = [
        ("t-BF16.gguf", vec![1]),
        ("mmproj-F16.gguf", vec![2]),
        ("t-UD-Q4_K_M.gguf", vec![3]),
        ("t-Q4_K_M.gguf", gguf(&metadata, &tensors)),
        ("F16/t-F16-00001-of-00002.gguf", gguf(&metadata, &tensors[..5])),
        ("F16/t-F16-00002-of-00002.gguf", gguf(&json!({}), &tensors[5..])),
    ];
    let hub = Hub::new(files.map(|(name, bytes)| (name.into(), bytes)).into());
    let user = User { home: Home::new(), hub };
    let names = || -> Vec<Value> { user.list().iter().map(|row| row["name"].clone()).collect() };
    user.mica(&["models", "pull", "maker/tiny:f16"]).assert().success();
    user.pull().assert().success();
    assert_eq!(names(), ["maker/tiny:F16/t-F16-00001-of-00002.gguf", "maker/tiny:t-Q4_K_M.gguf"]);
    assert_fails(&mut user.mica(&["models", "pull", "maker/tiny:Q9"]), "t-BF16.gguf");
    user.mica(&["models", "rm", "maker/tiny:F16"]).assert().success();
    assert_eq!(names(), ["maker/tiny:t-Q4_K_M.gguf"]);
}

#[test]
fn rm_leaves_a_users_own_files() {
    let user = User::new();
    let own = user.home.work().join("own.gguf");
    fs::copy(tiny_granite_gguf(), &own).unwrap();
    user.mica(&["models", "pull", "own.gguf"]).assert().success();
    assert_eq!(user.list().len(), 1);
    user.mica(&["models", "rm", "./own.gguf"]).assert().success();
    assert!(user.list().is_empty() && own.exists());
    assert_fails(&mut user.mica(&["models", "pull", "dir/gone.gguf"]), "there is no model at");
    assert_fails(&mut user.mica(&["models", "pull", "granit"]), "an alias (");
    assert_eq!(user.requests(""), [0; 0]);
}
