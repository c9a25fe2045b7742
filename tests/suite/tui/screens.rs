//! Whole screens, from key presses to snapshots.

use crossterm::event::{MouseButton, MouseEventKind};
use insta::assert_snapshot;
use mica::agent::{Event, ModelInfo};
use mica::chat::{Message, ToolCall};
use mica::store::Summary;
use mica::tools::Approval;
use mica::tui::Input;
use proptest::prelude::*;
use serde_json::json;

use super::driver::Driver;
use super::transcript;

pub fn approval() -> Event {
    let detail = "--- a.toml\n+++ a.toml\n@@ -1 +1 @@\n-port = 7421\n+port = 80\n".into();
    Event::Approval(Approval {
        tool: "edit_file".into(),
        summary: "Change a.toml".into(),
        detail,
        diff: true,
        ..Approval::default()
    })
}

#[test]
fn typing_while_the_model_downloads() {
    let mut tui = Driver::loading(80, 24);
    tui.agent(Event::Loading {
        stage: "Downloading granite".into(),
        done: 2 << 30,
        total: 5 << 30,
    })
    .write("Hello");
    assert_snapshot!(tui.screen().replace(env!("CARGO_PKG_VERSION"), "x.y.z"));
}

#[test]
fn stacked_while_streaming() {
    let mut tui = Driver::new(80, 24);
    tui.enter("What is 17 times 23?").stream(&transcript("think")).enter("And 18?");
    assert_snapshot!(tui.screen());
}

#[test]
fn side_by_side() {
    let mut tui = Driver::new(120, 32);
    tui.enter("Give me a table of planets.").reply(transcript("think-6"));
    assert_snapshot!(tui.screen());
}

#[test]
fn a_tool_call_then_an_approval() {
    let mut tui = Driver::new(80, 24);
    let read = ToolCall::new("read_file", json!({"path": "a.toml"}));
    let edit = ToolCall::new("edit_file", json!({"path": "a.toml", "old": "7421", "new": "80"}));
    tui.enter("Use port 80.").agent(Event::Message(Message {
        tool_calls: vec![read.clone(), edit],
        ..Message::assistant("")
    }));
    tui.agent(Event::Message(Message::tool(&read, "[server]\nport = 7421\na\nb\nc\n")))
        .agent(approval());
    assert_snapshot!(tui.screen());
}

#[test]
fn help_follows_the_key_map() {
    let mut tui = Driver::new(120, 36);
    tui.enter("/set keys.regenerate f5").wait(9000).press("f1");
    assert_snapshot!(tui.screen());
}

#[test]
fn the_chat_picker_lists_titles_and_then_matching_text() {
    let chat = |id: &str, title: &str, excerpt: &str| Summary {
        id: id.into(),
        title: title.into(),
        updated: 0,
        excerpt: excerpt.into(),
    };
    let mut tui = Driver::new(80, 24);
    tui.press("ctrl-o").input(Input::Chats(vec![
        chat("1", "Rust lifetimes", ""),
        chat("2", "Soup", ""),
        chat("3", "Old bikes", ""),
    ]));
    tui.write("rust").input(Input::Found {
        query: "rust".into(),
        chats: vec![chat("3", "Old bikes", "…remove rust with"), chat("1", "Rust lifetimes", "…")],
    });
    // The date depends on the time zone.
    assert_snapshot!(tui.screen().replace("1969-12-31", "1970-01-01"));
}

#[test]
fn the_status_line_always_shows_that_the_chat_leaves_the_machine() {
    let mut tui = Driver::loading(40, 12);
    tui.agent(Event::Ready(ModelInfo {
        name: "big".into(),
        remote: Some("gpu.example".into()),
        ..ModelInfo::default()
    }));
    tui.shows("↗ sent to gpu.example")
        .turn("q", "a")
        .press("ctrl-y")
        .shows("↗ sent to gpu.example");
}

proptest! {
    #![proptest_config(crate::support::seeded(48))]

    #[test]
    fn any_keys_at_any_size_leave_a_working_screen(steps in prop::collection::vec((0..64usize, 0..130u16, 0..40u16), 0..50)) {
        let keys = "enter esc tab up down pgup pgdn alt-up alt-down ctrl-home ctrl-end ctrl-f ctrl-t alt-. alt-r alt-e alt-n alt-c alt-y \
            ctrl-r ctrl-n ctrl-o ctrl-j ctrl-c f1 / @ t 水 backspace delete left y";
        let keys: Vec<_> = keys.split(' ').collect();
        let mut tui = Driver::new(80, 24);
        tui.turn("first", "- 水\n\n```\ncode\n```").turn("second", "| a |\n|---|\n| b |");
        for (step, x, y) in steps {
            match step.checked_sub(keys.len()) {
                None => tui.press(keys[step]),
                Some(0..6) => tui.resize(x % 14, y % 10),
                Some(6..9) => tui.resize(x, y),
                Some(9..12) => tui.mouse(MouseEventKind::Down(MouseButton::Left), x, y),
                Some(12..15) => tui.mouse(MouseEventKind::Drag(MouseButton::Left), x, y),
                Some(15..17) => tui.mouse(MouseEventKind::Up(MouseButton::Left), x, y),
                Some(17..19) => tui.mouse(MouseEventKind::ScrollUp, x, y),
                Some(19..21) => tui.agent(approval()),
                Some(21..24) => tui.enter(["/status", "/theme", "/tools"][usize::from(x % 3)]),
                Some(_) => tui.reply(Message::assistant("more")),
            };
        }
        tui.resize(80, 24).press(&["esc"; 50].join(" ")).shows("Response");
    }
}
