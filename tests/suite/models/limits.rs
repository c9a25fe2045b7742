//! Model files past a limit, given to the binary while its memory is capped.

use std::fs::File;
use std::path::Path;

use serde_json::json;

use super::faults::tiny_with;
use super::{Scratch, after_shell, assert_fails};
use crate::support::Home;

/// Far more than the cap, but it takes no disk.
const HUGE: u64 = 1 << 32;

#[track_caller]
fn assert_over(model: &Path, words: &str) {
    let home = Home::new();
    let mut command = home.command();
    command.args(["inspect", "tokens", "-m"]).arg(model);
    assert_fails(&mut after_shell(&["sh"], "ulimit -v 600000", &command).into(), words);
}

fn lengthen(path: &Path, bytes: u64) {
    File::options()
        .write(true)
        .create(true)
        .truncate(false)
        .open(path)
        .unwrap()
        .set_len(bytes)
        .unwrap();
}

#[test]
fn text_files() {
    let cases = [
        ("config.json", 8),
        ("model.safetensors.index.json", 8),
        ("tokenizer_config.json", 8),
        ("generation_config.json", 8),
        ("chat_template.jinja", 8),
        ("tokenizer.json", 64),
    ];
    for (file, most) in cases {
        let scratch = Scratch::granite();
        lengthen(&scratch.path().join(file), HUGE);
        assert_over(scratch.path(), &format!("{file}: it is larger than {most} MiB"));
    }
}

#[test]
fn what_is_in_them() {
    let scratch = Scratch::granite();
    let token = json!({"id": u32::MAX, "content": "x", "special": true});
    scratch.edit("tokenizer.json", json!({"added_tokens": [token]}));
    assert_over(scratch.path(), "over the limit");
    scratch.edit("model.safetensors.index.json", json!({"weight_map": {"x": "../other"}}));
    assert_over(scratch.path(), "outside the model's folder");
    scratch.write("config.json", format!("{{\"deep\": {}", "[".repeat(1 << 20)));
    assert_over(scratch.path(), "recursion limit");
}

#[test]
fn headers() {
    let scratch = Scratch::granite();
    let shard = scratch.write("model-00001-of-00002.safetensors", 90_000_000_u64.to_le_bytes());
    lengthen(&shard, 90_000_008);
    assert_over(scratch.path(), "its header: it is larger than 8 MiB");

    let half = "x".repeat(16 << 20);
    let deep = (0..9).fold(json!(0), |inner, _| json!([inner]));
    let long = json!({
        "tokenizer.ggml.model": "llama", "tokenizer.ggml.tokens": ["x".repeat(1 << 20)],
        "tokenizer.ggml.token_type": [1], "tokenizer.ggml.scores": [0.5],
    });
    let cases = [
        (json!({"other": [half, half]}), "its header: it is larger than 32 MiB"),
        (json!({"other": deep}), "the limit is 8 deep"),
        (long, "a token has 1048576 bytes"),
    ];
    for (changes, words) in cases {
        assert_over(&scratch.write("odd.gguf", tiny_with(changes)), words);
    }
}
