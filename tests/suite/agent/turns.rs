//! The loop of replies and calls, over a scripted model.

use std::sync::{Arc, Mutex};

use anyhow::{Result, ensure};
use mica::agent::{
    Agent, Cancel, Event, Finish, Model, ModelInfo, Options, Outcome, Overflow, Request, Usage,
};
use mica::chat::{Message, Role, ToolChoice};
use mica::tools::Decision;
use serde_json::json;

use super::scripted::{Scripted, call, text};
use super::session::{Session, options};

const WRITES: &str = r#"tools.offer=["read_file", "write_file"]"#;

fn sum(expression: &str) -> mica::chat::Piece {
    call("calculate", json!({"expression": expression}))
}

fn write(path: &str) -> Vec<mica::chat::Piece> {
    vec![call("write_file", json!({"path": path, "content": "hi\n"}))]
}

#[test]
fn every_call_runs_and_failures_go_back_to_the_model() {
    let calls = vec![
        sum("1/0"),
        call("teleport", json!({})),
        call("read_file", json!({"path": 3})),
        sum("6*7"),
    ];
    let model = Scripted::new([calls, vec![text("42")]]);
    let mut session = Session::new(model.clone(), options(&[]));
    let told = session.say("go");

    let expected = [
        "Error: division by zero",
        "Error: there is no tool called teleport",
        "Error: \"path\" must be given as a string",
        "42",
    ];
    assert_eq!(told.results(), expected);
    assert_eq!(model.requests()[1].messages, session.chat.messages[..6]);
    assert_eq!(session.last(), &Message::assistant("42"));
}

#[test]
fn a_repeated_call_ends_the_loop_with_an_answer() {
    let model = Scripted::new([vec![sum("1+1")], vec![sum("1+1")], vec![text("2")]]);
    let mut session = Session::new(model.clone(), options(&[]));
    assert_eq!(session.say("go").results(), ["2", "The result is the same as before."]);
    assert_eq!(model.requests()[2].chat.tool_choice, ToolChoice::None);
    assert_eq!(session.last().content, "2");
}

#[test]
fn a_call_may_be_repeated_after_a_change() {
    let read = || vec![call("read_file", json!({"path": "a"}))];
    let model = Scripted::new([read(), write("a"), read(), vec![text("done")]]);
    let mut session = Session::new(model, options(&[WRITES]));
    session.folder.write("a", "old");
    assert_eq!(session.say_and_answer("go", Decision::Once).results(), ["old", "Saved a.", "hi\n"]);
}

#[test]
fn rounds_are_limited_and_a_forced_choice_holds_for_the_first() {
    let model = Scripted::new([vec![sum("1")], vec![sum("2")], vec![sum("3"), text("enough")]]);
    let mut session =
        Session::new(model.clone(), options(&["tools.max_rounds=2", "chat.tool_choice=required"]));
    assert_eq!(session.say("go").results(), ["1", "2"]);
    let choices: Vec<_> =
        model.requests().into_iter().map(|request| request.chat.tool_choice).collect();
    assert_eq!(choices, [ToolChoice::Required, ToolChoice::Auto, ToolChoice::None]);
}

#[test]
fn calls_in_a_reply_that_was_cut_off_do_not_run() {
    let told =
        Session::new(Scripted::ending(Finish::Length, [vec![sum("1")]]), options(&[])).say("go");
    assert_eq!((told.finish(), told.results().len()), (Finish::Length, 0));
}

#[test]
fn a_blank_reply_is_asked_for_again_and_then_an_error() {
    let mut session =
        Session::new(Scripted::new([vec![], vec![text("Lima")], vec![], vec![]]), options(&[]));
    session.say("go");
    assert_eq!(session.last().content, "Lima");
    assert_eq!(session.say("again").error(), "the model gave no answer");
}

#[test]
fn approval_lasts_once_or_for_the_chat_and_never_covers_another_place() {
    let turns = ["a", "b", "c", "d", "../outside", "e"].map(|path| [write(path), vec![text("ok")]]);
    let mut session = Session::new(Scripted::new(turns.concat()), options(&[WRITES]));
    let asked =
        |session: &mut Session, decision| session.say_and_answer("go", decision).approvals().len();

    assert_eq!(asked(&mut session, Decision::No), 1);
    assert_eq!(asked(&mut session, Decision::Once), 1);
    assert_eq!(asked(&mut session, Decision::Always), 1);
    assert_eq!(asked(&mut session, Decision::No), 0);
    assert_eq!(asked(&mut session, Decision::No), 1);
    session.agent.new_chat();
    assert_eq!(asked(&mut session, Decision::No), 1);
    let written =
        ["a", "b", "c", "d", "../outside", "e"].map(|name| session.folder.path(name).exists());
    assert_eq!(written, [false, true, true, true, false, false]);
}

#[test]
fn with_no_one_to_ask_a_tool_must_be_allowed() {
    for (allow, runs) in [("[]", false), (r#"["*"]"#, false), (r#"["write_file"]"#, true)] {
        let options =
            Options { can_ask: false, ..options(&[WRITES, &format!("tools.allow={allow}")]) };
        let mut session = Session::new(Scripted::new([write("a"), vec![text("ok")]]), options);
        let told = session.say("go");
        assert_eq!(session.folder.path("a").exists(), runs);
        assert_eq!(told.notices().concat().contains("--allow write_file"), !runs);
    }
}

#[test]
fn a_tool_that_is_not_on_offer_does_not_run_even_if_allowed() {
    let model = Scripted::new([write("a"), vec![text("ok")]]);
    let mut session = Session::new(model, options(&[r#"tools.allow=["write_file"]"#]));
    assert_eq!(session.say("go").results(), ["Error: there is no tool called write_file"]);
}

#[test]
fn cancelling_at_an_approval_leaves_every_call_answered() {
    let mut session =
        Session::new(Scripted::new([[write("a"), write("b")].concat()]), options(&[WRITES]));
    let told = session.say_and("go", Agent::cancel);
    assert_eq!((told.finish(), told.approvals().len()), (Finish::Cancelled, 1));
    let roles: Vec<_> = session.chat.messages.iter().map(|message| message.role).collect();
    assert_eq!(roles, [Role::User, Role::Assistant, Role::Tool, Role::Tool]);
    assert!(!session.folder.path("a").exists());
}

#[test]
fn a_continued_reply_takes_the_place_of_its_start() {
    let mut session = Session::new(Scripted::new([vec![text(" three")]]), options(&[]));
    session.chat.messages = vec![Message::user("count"), Message::assistant("one two")];
    session.run(|_| {});
    assert_eq!(session.chat.messages[1..], [Message::assistant("one two three")]);
}

/// Takes four bytes for a token, and notes the size of each prompt that it is tried with.
#[derive(Default)]
struct Narrow(Mutex<Vec<usize>>);

impl Model for Narrow {
    fn info(&self) -> ModelInfo {
        ModelInfo { context: 1000, ..ModelInfo::default() }
    }

    fn reply(&self, request: &Request, _: &Cancel, emit: &mut dyn FnMut(Event)) -> Result<Outcome> {
        let needed = request.messages.iter().map(|message| message.content.len() / 4).sum();
        self.0.lock().unwrap().push(needed);
        let overflow = Overflow { needed, context: 1000, ..Overflow::default() };
        ensure!(needed + request.reserve < 1000, overflow);
        emit(Event::Text { text: "ok".into() });
        Ok(Outcome { finish: Finish::Stop, usage: Usage::default() })
    }
}

#[test]
fn fitting_a_long_chat_reads_it_only_a_few_times_and_keeps_all_that_fits() {
    let model = Arc::new(Narrow::default());
    let mut session = Session::new(model.clone(), options(&[]));
    let turn = [Message::user("q".repeat(100)), Message::assistant("a".repeat(100))];
    session.chat.messages = turn.iter().cycle().take(4000).cloned().collect();
    session.say("Go");
    let tried = model.0.lock().unwrap();
    assert!(tried.iter().sum::<usize>() < 3 * tried[0], "{tried:?}");
    assert!((500..750).contains(tried.last().unwrap()), "{tried:?}");
}
