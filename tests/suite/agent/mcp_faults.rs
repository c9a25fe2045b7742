//! MCP servers that hang, die or talk rubbish, and the protocol's duties towards them.

use std::fs;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::scripted::{Scripted, call, text};
use super::session::{Session, Told, assert_ends, options};

/// A chat in which each turn makes one call to `mcp_server.sh`.
struct Chat {
    session: Session,
    model: Arc<Scripted>,
    notes: TempDir,
}

impl Chat {
    /// `script` is what the server does at its start, for a call, and for a handshake.
    fn new(script: &[&str]) -> Self {
        let notes = TempDir::new().unwrap();
        let file = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/suite/agent/mcp_server.sh");
        let command = json!([&["sh", file, notes.path().to_str().unwrap()], script].concat());
        let server = format!("tools.mcp.odd={{command={command}}}");
        let options = options(&[&server, "tools.timeout=3", r#"tools.allow=["odd"]"#]);
        let turn = || [vec![call("odd__poke", json!({}))], vec![text("Done.")]];
        let model = Scripted::new([turn(), turn()].concat());
        Self { session: Session::new(model.clone(), options), model, notes }
    }

    /// Whatever the server does, the turn gets its answer.
    fn poke(&mut self) -> Told {
        let told = self.session.say("Go");
        assert_eq!(self.session.last().content, "Done.", "{told:?}");
        told
    }

    fn note(&self, name: &str) -> String {
        fs::read_to_string(self.notes.path().join(name)).unwrap()
    }

    fn heard(&self) -> Vec<Value> {
        self.note("heard").lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// Waits for the first such message, since a notification is sent from another thread.
    fn hears(&self, method: &str) -> Value {
        let found = (0..300).find_map(|attempt| {
            std::thread::sleep(Duration::from_millis(attempt.min(100)));
            self.heard().into_iter().find(|message| message["method"] == method)
        });
        found.unwrap_or_else(|| panic!("no {method} in {:?}", self.heard()))
    }

    /// No server outlives the chat. Gives how many were started.
    fn end(self) -> usize {
        let pids = self.note("pids");
        drop(self.session);
        pids.lines().inspect(|pid| assert_ends(pid)).count()
    }
}

#[test]
fn one_that_hangs_or_dies_at_its_start_is_explained_once() {
    for (fault, cause) in [("sleep 600", "time limit of 3 s"), ("exit 1", "did not start")] {
        let mut chat = Chat::new(&[&format!("seq 9999 >&2; echo no licence >&2; {fault}")]);
        let notice = chat.poke().notices().concat();
        assert!(notice.contains(cause) && notice.ends_with("9999\nno licence"), "{notice}");
        assert_eq!(chat.poke().notices(), [""; 0]);
        assert_eq!(chat.end(), 1);
    }
}

#[test]
fn a_call_that_hangs_is_cancelled_and_the_next_one_works() {
    let mut chat = Chat::new(&["", "[ -e once ] && say fine; touch once"]);
    assert_eq!(chat.poke().results(), ["Error: stopped by the time limit of 3 s"]);
    assert_eq!(chat.poke().results(), ["fine"]);
    let cancelled = chat.hears("notifications/cancelled");
    assert_eq!(cancelled["params"]["requestId"], chat.hears("tools/call")["id"]);
    assert_eq!(chat.end(), 1);
}

#[test]
fn one_that_dies_in_a_call_is_started_again_and_only_the_user_sees_its_log() {
    let mut chat = Chat::new(&["", "if mkdir once; then echo oops >&2; exit 1; fi; say fine"]);
    let (first, second) = (chat.poke(), chat.poke());
    assert_eq!(first.results(), ["Error: the MCP server stopped before it answered"]);
    assert_eq!(
        [first.notices(), second.notices()].concat(),
        ["The MCP server odd has stopped.\noops"]
    );
    assert_eq!(second.results(), ["fine"]);
    assert_eq!(chat.end(), 2);
}

/// The answer to its long ping fills the pipe, which keeps rmcp from closing for some seconds.
#[test]
fn one_that_has_hung_up_gets_no_more_calls_while_it_is_being_closed() {
    let ping = r#"send "\"method\":\"ping\",\"id\":\"$(head -c 999999 /dev/zero | tr '\0' a)\"""#;
    let on_call = format!("if mkdir once; then {ping}; exec sleep 600 >&-; fi; say fine");
    let mut chat = Chat::new(&["", &on_call]);
    assert_eq!(chat.poke().results(), ["Error: the MCP server stopped before it answered"]);
    assert_eq!(chat.poke().results(), ["fine"]);
    assert_eq!(chat.end(), 2);
}

#[test]
fn one_that_dies_between_calls_is_started_again() {
    let mut chat = Chat::new(&["", "say fine"]);
    chat.poke();
    let pid = chat.note("pids");
    std::process::Command::new("kill").arg(pid.trim()).status().unwrap();
    assert_ends(&pid);
    // The end of its output is noticed on another thread.
    std::thread::sleep(Duration::from_secs(1));
    let told = chat.poke();
    assert_eq!(
        (told.notices(), told.results()),
        (vec!["The MCP server odd has stopped."], vec!["fine"])
    );
    assert_eq!(chat.end(), 2);
}

#[test]
fn rubbish_is_skipped_and_an_answer_that_is_too_large_or_wrong_is_an_error() {
    let rubbish = r"echo Listening...; printf '\377\033[2J\n\n{\n'; head -c 99999 /dev/zero | tr '\0' '['; echo";
    let huge = r#"say "$(head -c 17000000 /dev/zero | tr '\0' a)""#;
    for (on_call, expected) in [
        (&*format!("{rubbish}; say fine"), "fine"),
        ("refuse 'no such thing'", "Error: no such thing"),
        (r#"answer '{"content":7}'"#, "Error: "),
        (huge, "16777216"),
        ("yes", "Error: stopped by the time limit"),
    ] {
        let mut chat = Chat::new(&[rubbish, on_call]);
        let result = chat.poke().results().concat();
        assert!(result.contains(expected), "{on_call}: {result}");
        chat.end();
    }
}

#[test]
fn the_handshake_names_mica_and_a_server_with_none_is_discovered() {
    let mut chat = Chat::new(&["", "say fine", "refuse 'no handshake'"]);
    let told = chat.poke();
    assert_eq!(told.results(), ["fine"], "{told:?}");
    let heard = chat.heard();
    assert_eq!(heard[0]["params"]["clientInfo"]["name"], "mica");
    assert_eq!(heard[0]["params"]["protocolVersion"], "2025-11-25");
    let call = &heard.last().unwrap()["params"];
    assert_eq!(call["_meta"]["io.modelcontextprotocol/protocolVersion"], "2026-07-28");
    assert_eq!(chat.end(), 2);
}

#[test]
fn one_without_tools_is_not_asked_for_them() {
    let mut chat = Chat::new(&[r#"offers='"capabilities":{}'"#]);
    assert!(chat.poke().notices().concat().contains("it has no tools"));
    assert!(!chat.note("heard").contains("tools/list"));
}

#[test]
fn tools_are_listed_again_when_they_change() {
    let change =
        r#"tool=prod; send '"method":"notifications/tools/list_changed"'; sleep 1; say ok"#;
    let mut chat = Chat::new(&["", change]);
    chat.poke();
    let last_tool = |at: usize| chat.model.requests()[at].tools.pop().unwrap().name;
    assert_eq!([0, 1].map(last_tool), ["odd__poke", "odd__prod"]);
}

#[test]
fn one_that_outlasts_its_input_is_asked_to_end_before_it_is_killed() {
    let on_call = "trap 'echo asked > term' TERM; say fine; while :; do sleep 1 & wait; done";
    let mut chat = Chat::new(&["", on_call]);
    chat.poke();
    let Chat { session, notes, .. } = chat;
    drop(session);
    assert_ends(&fs::read_to_string(notes.path().join("pids")).unwrap());
    assert!(notes.path().join("term").exists());
}
