//! One question, the forms of its answer, exit statuses, and `inspect`.

use serde_json::{Value, json};

use super::mock::Mock;
use super::{run, tiny};
use crate::support::Home;

fn thinker() -> Mock {
    Mock::new(|exchange| {
        exchange.delta(json!({"reasoning_content": "Hm."}));
        exchange.say("Yes.");
    })
}

#[test]
fn an_argument_and_a_pipe_make_one_message() {
    let mock = Mock::saying("ok");
    for (args, stdin, message) in [
        (&["why", "rain?"][..], "", "why rain?"),
        (&[], "piped\n", "piped"),
        (&["Sum up"], "\u{feff}one\r\ntwo\r\n", "one\ntwo\n\nSum up"),
        (&["In French:"], "cat\n", "In French:\n\ncat"),
        (&["--no-stdin", "alone"], "ignored", "alone"),
    ] {
        let ran = mock.run(args, stdin);
        assert_eq!((ran.status, &*ran.out, &*ran.err), (0, "ok\n", ""));
        assert_eq!(mock.last_contents(), [message]);
    }
}

#[test]
fn reasoning_goes_where_it_is_sent() {
    let mock = thinker();
    for (place, out, err) in [
        ("hide", "Yes.\n", ""),
        ("stderr", "Yes.\n", "Hm.\n"),
        ("inline", "<think>\nHm.\n</think>\n\nYes.\n", ""),
    ] {
        let ran = mock.run(&["--reasoning", place, "q"], "");
        assert_eq!((&*ran.out, &*ran.err), (out, err));
    }
}

#[test]
fn json_is_one_object_and_events_are_one_line_each() {
    let mock = thinker();
    let [turn] = &mock.run(&["--output", "json", "q"], "").lines()[..] else { panic!() };
    let fields = ["reasoning", "response", "tool_calls", "finish"].map(|name| turn[name].clone());
    assert_eq!(fields, [json!("Hm."), json!("Yes."), json!([]), json!("stop")]);
    assert_eq!(turn["usage"]["completion_tokens"], 3);

    let events = mock.run(&["--output", "events", "q"], "").lines();
    assert_eq!(events[0], json!({"type": "reasoning", "text": "Hm."}));
    assert_eq!(events[1], json!({"type": "text", "text": "Yes."}));
    assert_eq!(
        (events.len(), &events[2]["type"], &events[2]["finish"]),
        (3, &json!("done"), &json!("stop"))
    );
}

#[test]
fn tools_are_off_until_asked_for_and_refused_with_no_terminal() {
    let mock = Mock::new(|exchange| match exchange.question() {
        "write" => exchange.call("write_file", json!({"path": "new.txt", "content": "x"})),
        _ => exchange.say("done"),
    });
    mock.run(&["hello"], "");
    assert_eq!(mock.bodies()[0].get("tools"), None);

    let (written, args) = (mock.home.work().join("new.txt"), ["--tool", "write_file", "write"]);
    let refused = mock.run(&args, "");
    assert!(refused.err.contains("--allow write_file") && !written.exists(), "{refused:?}");

    let allowed =
        mock.run(&[&args[..], &["--allow", "write_file", "--output", "events"]].concat(), "");
    let kinds: Vec<Value> = allowed.lines().iter().map(|event| event["type"].clone()).collect();
    assert_eq!(kinds, ["tool_call", "tool_result", "text", "done"]);
    assert!(written.exists());
}

#[test]
#[cfg(unix)]
fn keys_in_the_environment_and_the_home_folder_stay_from_the_model() {
    let mock = Mock::new(|exchange| match exchange.question() {
        "env" => exchange.call("shell", json!({"command": "env"})),
        "read" => exchange.call("read_file", json!({"path": ".config/gh/hosts.yml"})),
        _ => exchange.say("done"),
    });
    let folder = mock.home.path().join(".config/gh");
    std::fs::create_dir_all(&folder).unwrap();
    std::fs::write(folder.join("hosts.yml"), "hidden").unwrap();
    let result = |directory: &std::path::Path, question| {
        let mut command = mock.command();
        command.current_dir(directory).env("KEYBOARD", "shown");
        command.envs(["MICA_ENDPOINT_KEY", "HF_TOKEN", "PGPASSWORD"].map(|name| (name, "hidden")));
        run(command, &["--tool", "shell", "--tool", "read_file", "--allow", "shell", question], "");
        mock.last_contents().pop().unwrap()
    };
    let variables = result(&folder, "env");
    assert!(variables.contains("KEYBOARD=shown") && !variables.contains("=hidden"));
    assert!(result(mock.home.path(), "read").contains("needs the user's approval"));
}

#[test]
fn a_reply_that_is_cut_off_stays_and_exits_3() {
    let ran =
        run(tiny(&Home::new()), &["--no-think", "--max-tokens", "9", "--output", "json", "q"], "");
    ran.assert_fails(3, "cut off");
    let turn = &ran.lines()[0];
    assert_eq!(
        (&turn["finish"], &turn["usage"]["completion_tokens"]),
        (&json!("length"), &json!(9))
    );
    assert!(turn["response"] != "" && turn["device"].as_str().unwrap().starts_with("CPU"));
}

#[test]
fn speculation_changes_no_reply_of_a_real_back_end() {
    let home = Home::new();
    let [plain, drafted] = ["speculate=false", "speculate=true"].map(|setting| {
        let args = ["--no-think", "--max-tokens", "80", "--temperature", "0.3", "--set", setting];
        run(tiny(&home), &args, "abc abc abc abc").out
    });
    assert!(!plain.is_empty());
    assert_eq!(plain, drafted);
}

#[test]
fn a_prompt_too_long_for_the_context_gives_both_counts() {
    let text = format!("The code is 7. {} What is the code?", "filler ".repeat(2000));
    let home = Home::new();
    let prompt = run(tiny(&home), &["inspect", "prompt", &text], "").out;
    let tokens =
        run(tiny(&home), &["inspect", "tokens"], prompt).lines()[0].as_array().unwrap().len();

    let ran = run(tiny(&home), &["--context", "512", "--output", "events"], text);
    ran.assert_fails(1, &format!("{tokens} tokens"));
    ran.assert_fails(1, "512");
    assert_eq!(ran.lines().pop().unwrap()["type"], "error");
}

#[test]
fn a_schema_holds_even_a_model_of_noise() {
    let home = Home::new();
    let schema = json!({"type": "object", "required": ["ok"], "additionalProperties": false,
        "properties": {"ok": {"type": "boolean"}}});
    std::fs::write(home.work().join("s.json"), format!("\u{feff}{schema:#}")).unwrap();
    let ran = run(tiny(&home), &["--no-think", "--schema", "s.json", "q"], "");
    assert!(ran.status == 0 && ran.lines()[0]["ok"].is_boolean(), "{ran:?}");
}

#[test]
fn mistakes_are_named_and_have_their_status() {
    let mock = Mock::saying("never");
    std::fs::write(mock.home.work().join("bad.json"), "{").unwrap();
    for (args, stdin, status, cause) in [
        (&[][..], &b" \n"[..], 2, "no question"),
        (&["--frobnicate"], b"", 2, "--frobnicate"),
        (&["--temperature=-1", "q"], b"", 2, "--temperature"),
        (&["--set", "sampling.top_q=1", "q"], b"", 2, "top_q"),
        (&["--endpoint", "localhost:80", "q"], b"", 2, "a URL such as"),
        (&["--input", "jsonl", "q"], b"", 2, "--system"),
        (&["--schema", "bad.json", "q"], b"", 2, "bad.json"),
        (&["-f", "missing.txt", "q"], b"", 1, "missing.txt"),
        (&["q"], b"\x89PNG\r\n", 1, "binary"),
        (&["q"], b"text\0more", 1, "binary"),
        (&["q"], &vec![b'a'; 17 << 20], 1, "16 MiB"),
    ] {
        let ran = mock.run(args, stdin);
        ran.assert_fails(status, cause);
        assert_eq!(ran.out, "");
    }
    assert!(mock.bodies().is_empty());
    run(mock.home.command(), &["-m", "./nowhere", "q"], "").assert_fails(1, "nowhere");
}

#[test]
fn help_version_and_completions_need_no_model() {
    let out = |args: &[&str]| run(Home::new().command(), args, "").out;
    assert!(out(&["--help"]).contains("Examples:"));
    assert_eq!(out(&["--version"]), format!("mica {}\n", env!("CARGO_PKG_VERSION")));
    assert!(out(&["completions", "bash"]).contains("--each-line"));
}

#[test]
fn inspect_reply_splits_alike_at_any_chunk_size() {
    let raw = r#"<think>水?</think><response>Yes 火</response><|tool_call|>[{"name":"f","arguments":{"a":1}}]"#;
    for chunk in ["1", "2", "1000"] {
        let turn =
            &run(Home::new().command(), &["inspect", "reply", "--chunk", chunk], raw).lines()[0];
        assert_eq!((&turn["reasoning"], &turn["response"]), (&json!("水?"), &json!("Yes 火")));
        assert_eq!(turn["tool_calls"], json!([{"name": "f", "arguments": {"a": 1}}]));
    }
}

#[test]
fn inspect_logits_gives_a_line_a_position_by_either_path() {
    let home = Home::new();
    let ids = json!((0..40).collect::<Vec<_>>()).to_string();
    let [decode, prefill] = ["1", "33"]
        .map(|batch| run(tiny(&home), &["inspect", "logits", "--batch", batch], &ids).lines());
    assert_eq!((decode.len(), decode[0]["top"].as_array().unwrap().len()), (40, 8));
    assert_eq!(decode, prefill);
    run(tiny(&home), &["inspect", "logits"], "[99999]").assert_fails(1, "99999");
}

#[test]
fn inspect_quality_finds_q8_closer_than_q4() {
    let home = Home::new();
    std::fs::write(home.work().join("text"), &include_str!("mock.rs")[..900]).unwrap();
    let quality = |quant| run(tiny(&home), &["inspect", "quality", "--quant", quant, "text"], "");
    let [q4, q8] = ["q4", "q8"].map(|quant| quality(quant).lines().remove(0));
    let number = |score: &Value, name| score[name].as_f64().unwrap();
    assert!(0.0 < number(&q8, "kl") && number(&q8, "kl") < number(&q4, "kl"), "{q8} {q4}");
    assert!(number(&q4, "bytes") < number(&q8, "bytes") && q4["tokens"] == 255);
    quality("none").assert_fails(1, "themselves");
}
