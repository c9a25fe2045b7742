//! `--input jsonl`, `--each-line` and `-c`.

use std::io::Write;
use std::sync::Barrier;

use serde_json::json;

use super::mock::Mock;
use super::{Running, run, tiny};
use crate::support::Home;

fn user(text: &str) -> String {
    format!("{}\n", json!({"role": "user", "content": text}))
}

#[test]
fn a_coprocess_gets_each_answer_before_it_asks_again() {
    let mock = Mock::echo();
    let mut mica = Running::start(mock.command(), &["--input", "jsonl"]);
    let (mut stdin, mut answers) = (mica.0.stdin.take().unwrap(), mica.lines());
    write!(stdin, "\u{feff}{}\r\n\r\n", json!({"role": "System", "content": "Be brief."})).unwrap();
    for question in ["one", "two"] {
        stdin.write_all(user(question).as_bytes()).unwrap();
        assert_eq!(answers.next().unwrap(), format!("[{question}]"));
    }
    drop(stdin);
    assert_eq!(mica.wait(), (Some(0), String::new()));
    assert_eq!(mock.last_contents(), ["Be brief.", "one", "[one]", "two"]);
}

#[test]
fn a_bad_line_is_named_and_earlier_answers_stay() {
    for bad in ["{oops", "[1]", r#"{"role":"wizard","content":"x"}"#, r#"{"role":"user"}"#] {
        let stdin = format!("{}\n{bad}\n{}", user("one"), user("two"));
        let ran = Mock::echo().run(&["--input", "jsonl"], stdin);
        ran.assert_fails(1, "line 3 of stdin");
        assert!(ran.out == "[one]\n" && !ran.err.contains("line 1"), "{ran:?}");
    }
}

#[test]
fn a_later_turn_reuses_the_cache() {
    let args = ["--input", "jsonl", "--output", "json", "--no-think", "--max-tokens", "3"];
    let turns = run(tiny(&Home::new()), &args, user("one") + &user("two")).lines();
    let count = |turn: usize, name| turns[turn]["usage"][name].as_u64().unwrap();
    assert!(count(1, "cached_tokens") >= count(0, "prompt_tokens"), "{turns:?}");
}

#[test]
fn lines_are_answered_together_and_written_in_order() {
    // No answer comes until all three questions are in, and the first is the last to end.
    let (all_asked, others_done) = (Barrier::new(3), Barrier::new(3));
    let mock = Mock::new(move |exchange| {
        let (answer, is_first) =
            (exchange.question().to_uppercase(), exchange.question().ends_with('a'));
        all_asked.wait();
        if is_first {
            others_done.wait();
        }
        exchange.say(&answer);
        if !is_first {
            others_done.wait();
        }
    });
    let ran = mock.run(&["--each-line", "up"], "a\r\n\r\nb\nc");
    assert_eq!((ran.status, &*ran.out), (0, "UP A\n\nUP B\nUP C\n"));
}

#[test]
fn a_line_that_fails_is_named_and_those_before_it_stay() {
    let mock = Mock::new(|exchange| match exchange.question() {
        "bad" => exchange.respond(500, "", json!({"error": {"message": "it broke"}})),
        _ => exchange.say("fine"),
    });
    for (stdin, cause) in [(&b"a\nb\nbad\nc\n"[..], "it broke"), (b"a\nb\n\xff\nc\n", "binary")] {
        let ran = mock.run(&["--each-line"], stdin);
        ran.assert_fails(1, "line 3 of stdin");
        ran.assert_fails(1, cause);
        assert_eq!(ran.out, "fine\nfine\n");
    }
}

#[test]
fn batched_lines_get_the_answers_of_separate_runs_and_share_their_prefix() {
    let home = Home::new();
    let args = ["--no-think", "--max-tokens", "6", "--output", "json", "Say:"];
    let lines = ["one", "two", "three", "four"];
    let batched =
        run(tiny(&home), &[&args[..], &["--each-line"]].concat(), lines.join("\n")).lines();
    for (line, turn) in lines.iter().zip(&batched) {
        assert_eq!(run(tiny(&home), &args, line).lines()[0]["response"], turn["response"]);
    }
    let shared = batched.iter().filter(|turn| turn["usage"]["cached_tokens"].as_u64() > Some(50));
    assert_eq!(shared.count(), 3);
}

#[test]
fn only_a_chat_that_is_named_or_continued_is_saved() {
    let mock = Mock::echo();
    mock.run(&["private"], "");
    assert!(!mock.home.path().join("data").exists());

    mock.run(&["-c", "first"], "");
    mock.run(&["--chat", "Notes", "other"], "");
    mock.run(&["private"], "");
    mock.run(&["-c", "more"], "");
    mock.run(&["--chat", "notes", "still more"], "");
    assert_eq!(mock.last_contents(), ["other", "[other]", "more", "[more]", "still more"]);
    mock.run(&["--resume", "first", "again"], "");
    assert_eq!(mock.last_contents(), ["first", "[first]", "again"]);
    mock.run(&["--resume", "nothing", "q"], "").assert_fails(1, "nothing");
}

#[test]
fn the_disk_keeps_the_instructions_and_of_chats_only_those_that_are_saved() {
    let home = Home::new();
    let question = "a long question ".repeat(20);
    let turn = |args: &[&str]| {
        let common = ["--max-tokens", "6", "--output", "json", &question];
        run(tiny(&home), &[args, &common].concat(), "").lines().remove(0)
    };
    let count = |turn: &serde_json::Value, name| turn["usage"][name].as_u64().unwrap();
    let (cold, warm) = (turn(&[]), turn(&[]));
    assert_eq!((&cold["reasoning"], &cold["response"]), (&warm["reasoning"], &warm["response"]));
    let (prompt, instructions) = (count(&cold, "prompt_tokens"), count(&warm, "cached_tokens"));
    assert!(count(&cold, "cached_tokens") == 0 && (500..prompt - 200).contains(&instructions));

    turn(&["--chat", "kept"]);
    assert!(count(&turn(&["-c"]), "cached_tokens") > prompt - 64);
    assert_eq!(run(home.command(), &["chats", "rm", "kept"], "").status, 0);
    assert_eq!(count(&turn(&[]), "cached_tokens"), 0);
}
