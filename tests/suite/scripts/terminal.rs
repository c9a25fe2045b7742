//! A script whose output is a terminal.

use serde_json::json;

use super::mock::Mock;
use crate::support::pty::Pty;

/// Clears the screen, sets the title, and reverses the text that follows.
const ACTIVE: &str = "\x1b[2J\x1b]0;title\x07\u{202e}";

/// Runs mica to its end, typing `answer` if it asks. Gives every byte, and the screen that they leave.
fn on_terminal(mock: &Mock, args: &[&str], answer: &str) -> (String, String) {
    let mut pty = Pty::start(mock.command().args(args));
    if !answer.is_empty() {
        pty.shows("[N]o:").send(answer);
    }
    let (status, screen) = (pty.wait(), pty.until(|_| true).contents());
    assert_eq!(status, 0, "{screen}");
    (pty.written(), screen)
}

fn is_harmless(bytes: &str) -> bool {
    !bytes.contains("\x1b[2J") && !bytes.contains("\x1b]0") && !bytes.contains('\u{202e}')
}

#[test]
fn the_answer_is_rendered_and_the_device_is_named() {
    let mock = Mock::new(|exchange| {
        exchange.delta(json!({"reasoning_content": "Hm."}));
        exchange.say("It is **wet**.");
    });
    let (_, screen) = on_terminal(&mock, &["rain?"], "");
    let [answer, footer] = screen.lines().collect::<Vec<_>>()[..] else { panic!("{screen}") };
    assert_eq!(answer, "It is wet.");
    assert!(footer.starts_with("mock · 127.0.0.1:"), "{footer}");
}

#[test]
fn the_terminal_never_acts_on_a_reply() {
    let mock = Mock::new(|exchange| {
        exchange.delta(json!({"reasoning_content": ACTIVE}));
        exchange.say(&format!("before {ACTIVE} after"));
    });
    for form in [
        ["--reasoning", "inline"],
        ["--reasoning", "stderr"],
        ["--output", "json"],
        ["--output", "events"],
    ] {
        let (bytes, screen) = on_terminal(&mock, &[form[0], form[1], "q"], "");
        assert!(is_harmless(&bytes) && screen.contains("after"), "{form:?}: {bytes:?}");
    }
}

#[test]
fn a_tool_runs_only_on_a_yes_and_its_question_is_harmless() {
    let mock = Mock::new(|exchange| match exchange.question() {
        "write" => exchange.call("write_file", json!({"path": "new.txt", "content": ACTIVE})),
        _ => exchange.say("done"),
    });
    for (answer, is_written) in [("\n", false), ("Y\n", true)] {
        let (bytes, screen) = on_terminal(&mock, &["--tool", "write_file", "write"], answer);
        assert!(is_harmless(&bytes) && screen.contains("Allow it?"), "{bytes:?}");
        assert_eq!(mock.home.work().join("new.txt").exists(), is_written);
    }
}
