//! Turns, branches, scrolling, searching and copying.

use crossterm::event::{MouseButton, MouseEventKind};
use mica::agent::{Event, Finish};
use mica::chat::Message;
use mica::tools::Decision;
use mica::tui::{Change, Effect, Request};

use super::driver::Driver;
use super::screens::approval;

fn numbered(prefix: &str, count: usize) -> String {
    (1..=count).map(|number| format!("{prefix}{number}.\n")).collect()
}

#[test]
fn messages_wait_for_the_model_and_for_each_other() {
    let mut tui = Driver::loading(80, 24);
    assert!(tui.enter("one").enter("two").shows("queued two").asked().is_empty());
    assert_eq!(tui.ready().asked(), [["one"]]);
    assert_eq!(tui.reply(Message::assistant("1")).asked(), [["one", "1", "two"]]);
}

#[test]
fn stopping_keeps_the_reply_and_hands_the_queue_back() {
    let mut tui = Driver::new(80, 24);
    tui.enter("one").stream(&Message::assistant("Half")).enter("two").effects();
    assert_eq!(tui.press("esc").effects(), [Effect::Cancel]);
    tui.agent(Event::Message(Message::assistant("Half")))
        .done(Finish::Cancelled)
        .shows("Stopped")
        .shows("│ ❯ two");
    assert_eq!(tui.press("ctrl-c alt-c").asked(), [["one", "Half"]]);
    tui.agent(Event::Text { text: "way".into() })
        .shows("Halfway")
        .agent(Event::Message(Message::assistant("Halfway")));
    assert_eq!(
        tui.done(Finish::Stop).hides("Stopped").enter("next").asked(),
        [["one", "Halfway", "next"]]
    );
}

#[test]
fn a_failed_load_is_shown_and_tried_again() {
    let mut tui = Driver::loading(80, 24);
    tui.enter("one")
        .agent(Event::Error { message: "no network".into() })
        .shows("✗ no network")
        .shows("not loaded")
        .effects();
    assert!(tui.enter("two").effects().contains(&Effect::Load));
    assert_eq!(tui.ready().asked(), [["two"]]);
}

#[test]
fn editing_and_regenerating_keep_the_old_branch() {
    let mut tui = Driver::new(80, 40);
    tui.turn("one", "A").turn("two", "B").turn("three", "C").effects();
    assert_eq!(
        tui.write("draft").press("alt-up alt-e").shows("Editing message 2").enter("!").asked(),
        [["one", "A", "two!"]]
    );
    tui.reply(Message::assistant("D")).shows("2 of 2").shows("❯ draft").hides("three");
    assert_eq!(tui.press("ctrl-r").asked(), [["one", "A", "two!"]]);
    tui.reply(Message::assistant("E"))
        .shows("3 of 3")
        .press("alt-n")
        .shows("1 of 3")
        .shows("❯ three");
    assert_eq!(tui.press("enter").asked(), [["one", "A", "two", "B", "three", "C", "draft"]]);
}

#[test]
fn an_edit_ends_when_its_turn_leaves_the_branch() {
    let mut tui = Driver::new(80, 40);
    tui.turn("one", "A")
        .turn("two", "B")
        .press("alt-e alt-up ctrl-r")
        .hides("Editing")
        .reply(Message::assistant("C"))
        .effects();
    assert_eq!(tui.enter("next").asked(), [["one", "C", "next"]]);
}

#[test]
fn scrolling_up_stops_following_and_the_reasoning_goes_along() {
    let mut tui = Driver::new(120, 20);
    tui.turn("cats", &numbered("cat", 30)).enter("dogs");
    tui.stream(&Message {
        reasoning: "About dogs.".into(),
        ..Message::assistant(numbered("dog", 5))
    })
    .shows("About dogs.");
    tui.press("pgup").shows("About cats.").shows("thought for 2.0 s").shows("cat20.");
    tui.agent(Event::Text { text: numbered("pup", 40) }).shows("cat20.").hides("pup");
    tui.resize(50, 24).shows("cat20.").press("ctrl-end").shows("pup40.").shows("About dogs.");
    tui.mouse(MouseEventKind::ScrollUp, 5, 12)
        .hides("pup40.")
        .press("pgdn")
        .agent(Event::Text { text: "end".into() })
        .shows("end");
}

#[test]
fn the_reasoning_folds_and_resizes_and_the_raw_text_is_a_key_away() {
    let mut tui = Driver::new(120, 20);
    let before = tui.turn("sums", r"**So** \(1 \times 2\)").shows("So 1 × 2").find("Reasoning").0;
    assert!(tui.press("alt-.").find("Reasoning").0 < before);
    tui.press("ctrl-t")
        .hides("About sums")
        .shows("Ctrl-T unfolds")
        .press("alt-r")
        .shows(r"**So** \(1 \times 2\)");
}

#[test]
fn search_goes_from_match_to_match_and_across_a_wrap() {
    let mut tui = Driver::new(30, 16);
    tui.turn("a", &format!("An early one of the **blue** whales.\n{}", numbered("x", 30)));
    tui.turn("b", &format!("Late Blue whales.\n{}", numbered("y", 30)));
    tui.press("ctrl-f")
        .write("blue wh")
        .shows("Late Blue")
        .press("enter")
        .shows("An early")
        .hides("Late Blue");
    let style = |tui: &Driver, text| tui.buffer[tui.find(text)].modifier;
    assert_ne!(style(&tui, "whales"), style(&tui, "ales"));
    tui.press("enter").shows("Late Blue").write("z").shows("no match");
}

#[test]
fn copying_gives_the_source_or_the_selected_text() {
    let mut tui = Driver::new(80, 30);
    let reply = "Try **this** now:\n\n```\nif a:\n\tb\n```\n\n```\nls\n```";
    tui.turn("q", reply).effects();
    assert_eq!(tui.press("ctrl-y").effects(), [Effect::Copy(reply.into())]);
    assert_eq!(tui.press("alt-y enter").effects(), [Effect::Copy("if a:\n\tb".into())]);
    assert_eq!(tui.enter("/code 2").effects(), [Effect::Copy("ls".into())]);

    let ((x, y), left) = (tui.find("this now"), MouseButton::Left);
    tui.mouse(MouseEventKind::Down(left), x + 7, y).mouse(MouseEventKind::Drag(left), x, y);
    assert_eq!(
        tui.mouse(MouseEventKind::Up(left), x, y).effects(),
        [Effect::Copy("this now".into())]
    );
}

#[test]
fn typing_never_answers_an_approval() {
    let mut tui = Driver::new(80, 24);
    tui.enter("go").write("ok").agent(approval()).effects();
    assert_eq!(tui.wait(1000).write("ay, ").wait(1000).write("and").press("enter").effects(), []);
    assert_eq!(
        tui.wait(2000).write("y").shows("❯ okay, and").effects(),
        [Effect::Answer(Decision::Once)]
    );
    assert_eq!(tui.press("ctrl-c").agent(approval()).write("a").effects(), []);
    assert_eq!(tui.wait(400).write("a").effects(), [Effect::Answer(Decision::Always)]);
    assert_eq!(tui.agent(approval()).press("esc").effects(), [Effect::Answer(Decision::No)]);
}

#[test]
fn streamed_text_is_saved_within_half_a_second_and_an_idle_app_sleeps() {
    let mut tui = Driver::new(80, 24);
    assert_eq!(tui.app.wake_at(), None);
    tui.enter("q").stream(&Message::assistant("so far")).effects();
    assert!(tui.app.wake_at().is_some());
    let [Effect::Store(Request::Change(Change::Save(chat)))] = &tui.wait(500).effects()[..] else {
        panic!("not saved")
    };
    assert_eq!(chat.last().unwrap().response(), "so far");
    assert_eq!(tui.done(Finish::Stop).app.wake_at(), None);

    tui.enter("/set save_chats false").effects();
    assert!(
        !tui.turn("secret", "a").effects().iter().any(|effect| matches!(effect, Effect::Store(_)))
    );
}
