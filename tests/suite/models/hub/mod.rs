//! `mica models`, against a hub of the test's own.

#[cfg(target_os = "linux")]
mod disk;
#[cfg(unix)]
mod killing;
mod mock;

use std::fs;
use std::path::PathBuf;

use assert_cmd::Command;
use serde_json::{Value, json};

use super::assert_fails;
use crate::support::files::gguf;
use crate::support::{Home, tiny_gguf_contents, tiny_granite, tiny_granite_gguf};
use mock::{COMMIT, Hub, REPOSITORY};

const SHARD: &str = "model-00001-of-00002.safetensors";
const PULL: [&str; 3] = ["models", "pull", REPOSITORY];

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

    fn command(&self, arguments: &[&str]) -> std::process::Command {
        let mut command = self.home.command();
        command.env_remove("HF_HUB_OFFLINE").env("HF_ENDPOINT", &self.hub.url);
        command.env("NO_PROXY", "127.0.0.1").args(arguments);
        command
    }

    fn mica(&self, arguments: &[&str]) -> Command {
        self.command(arguments).into()
    }

    fn pull(&self) -> Command {
        self.mica(&PULL)
    }

    fn repository(&self) -> PathBuf {
        self.home.path().join("huggingface/hub/models--maker--tiny")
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

#[test]
fn pull_list_and_rm() {
    let user = User::new();
    user.pull().assert().success().stderr("");
    assert_eq!(user.requests("consolidated.safetensors"), [0; 0]);
    let repository = user.repository();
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
        let table = String::from_utf8(user.mica(&["models", "list"]).unwrap().stdout).unwrap();
        assert!(table.contains("(5.00 kB of an unfinished download)"), "{table}");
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
fn a_busy_hub_and_a_connection_that_often_breaks_are_borne() {
    let user = User::new();
    user.hub.state().busy_for = 1;
    user.hub.state().breaks_after = Some(9000);
    user.pull().assert().success();
    assert!(user.requests(SHARD).len() > 10);
}

#[test]
fn missing_private_and_gated_models_are_told_apart() {
    let user = User::new();
    assert_fails(&mut user.mica(&["models", "pull", "maker/other"]), "(Repository not found)");
    user.hub.state().token = Some("open-sesame");
    assert_fails(&mut user.pull(), "set HF_TOKEN if the model is private");
    user.hub.state().gated = true;
    user.hub.state().files.insert("t-Q8_0.gguf".into(), vec![0]);
    for name in [REPOSITORY, "maker/tiny:Q8_0"] {
        assert_fails(&mut user.mica(&["models", "pull", name]), "it is gated");
    }
    user.pull().env("HF_TOKEN", "open-sesame").assert().success();
    assert!(!user.hub.state().store_saw_token);
}

#[test]
fn variables_mean_what_they_do_to_hugging_faces_tools() {
    let user = User::new();
    user.hub.state().token = Some("open-sesame");
    fs::write(user.home.path().join("secret"), "open-sesame\r\n").unwrap();
    user.pull().env("HF_TOKEN_PATH", "~/secret").assert().success();
    user.pull().env("HUGGING_FACE_HUB_TOKEN", "open-sesame").assert().success();
    fs::rename(user.home.path().join("secret"), user.home.path().join("huggingface/token"))
        .unwrap();
    assert_fails(user.pull().env("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1"), "401");
    assert_fails(user.pull().env("HF_TOKEN", "expired"), "401");
    user.pull().env("HUGGINGFACE_HUB_CACHE", "~/older").assert().success();
    assert!(user.home.path().join("older/models--maker--tiny").is_dir());
    let mut elsewhere = user.pull();
    elsewhere.env("HF_HUB_CACHE", "~/empty").env("TRANSFORMERS_OFFLINE", "true");
    assert_fails(&mut elsewhere, "OFFLINE");
}

#[test]
fn a_newer_commit_brings_only_what_changed_and_another_branch_is_not_used() {
    const NEWER: &str = "aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa";
    let user = User::new();
    user.pull().assert().success();
    let outdated = user.repository().join("blobs").join(COMMIT).with_extension("incomplete");
    fs::write(&outdated, "half").unwrap();
    user.requests("");
    user.hub.state().commit = Some(NEWER);
    user.hub.state().files.get_mut("config.json").unwrap().push(b' ');
    user.pull().assert().success();
    assert_eq!(user.requests(".json"), [0]);
    let refs = user.repository().join("refs");
    assert!(fs::read_to_string(refs.join("main")).unwrap() == NEWER && !outdated.exists());

    fs::remove_dir_all(user.repository().join("snapshots").join(NEWER)).unwrap();
    user.pull().env("HF_HUB_OFFLINE", "1").assert().success();
    fs::write(refs.join("experiment"), COMMIT).unwrap();
    assert_fails(user.pull().env("HF_HUB_OFFLINE", "1"), "HF_HUB_OFFLINE");
}

/// Hugging Face's tools keep large files in one store for all repositories.
#[cfg(unix)]
#[test]
fn rm_frees_a_shared_blob_only_with_its_last_user() {
    let user = User::new();
    let cache = user.repository().with_file_name("");
    let shared = cache.join("blobs/ab/abcd");
    fs::create_dir_all(shared.parent().unwrap()).unwrap();
    fs::write(&shared, [0; 3000]).unwrap();
    for name in ["one", "two"] {
        let snapshot = cache.join(format!("models--maker--{name}/snapshots/{COMMIT}"));
        fs::create_dir_all(&snapshot).unwrap();
        std::os::unix::fs::symlink(&shared, snapshot.join("t-Q8_0.gguf")).unwrap();
    }
    user.mica(&["models", "rm", "maker/one"]).assert().stdout("Removed 0 B of maker/one\n");
    let said = "Removed 3.00 kB of maker/two:t-Q8_0.gguf\n";
    user.mica(&["models", "rm", "maker/two:Q8_0"]).assert().stdout(said);
    assert!(super::files_under(&cache).is_empty());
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
