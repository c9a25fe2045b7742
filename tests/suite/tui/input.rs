//! Writing messages, commands, and changing settings from the TUI.

use std::fs;

use mica::agent::Event;
use mica::tools::Listing;
use mica::tui::{Effect, Input, Request};
use ratatui::style::Color;

use super::driver::Driver;

#[test]
fn the_cursor_counts_cells_and_backspace_takes_whole_characters() {
    let mut tui = Driver::new(80, 24);
    assert_eq!(tui.write("a水👩‍🚀e\u{301}").cursor.unwrap().x, 4 + 6);
    assert_eq!(tui.press("backspace backspace").cursor.unwrap().x, 4 + 3);
    assert_eq!(tui.press("ctrl-j").enter("b").asked(), [["a水\nb"]]);
}

#[test]
fn up_moves_by_rows_and_then_through_the_history() {
    let mut tui = Driver::new(27, 24);
    tui.input(Input::History(vec!["long ago".into()]))
        .turn("/etc/hosts is?", "a")
        .write("one two three four five six");
    tui.press("up")
        .write("_")
        .shows("one two _three")
        .press("up")
        .shows("│ ❯ /etc/hosts")
        .press("up")
        .shows("│ ❯ long ago");
    tui.press("down down").shows("one two _three");
}

#[test]
fn commands_and_files_complete() {
    let mut tui = Driver::new(80, 24);
    tui.write("/the")
        .shows("Change the colours")
        .press("tab")
        .shows("❯ /theme")
        .shows("high-contrast")
        .enter("emb");
    assert_eq!(tui.app.config().ui.theme, "ember");
    tui.enter("/thme dark")
        .shows("There is no command /thme; did you mean `theme`?")
        .press("ctrl-c")
        .hides("There is no");

    fs::write(tui.folder.path().join("my notes.txt"), "buy milk").unwrap();
    assert!(tui.write("Read @").effects().contains(&Effect::ListFiles));
    tui.input(Input::Files(vec!["config.toml".into(), "my notes.txt".into()]))
        .enter("nts")
        .press("enter")
        .shows("+ my notes.txt (1 line)");
    assert_eq!(tui.app.chat().turn(0).question().documents[0].text, "buy milk");
}

#[test]
fn set_changes_a_value_and_save_keeps_it_with_the_comments() {
    let mut tui = Driver::new(80, 24);
    assert_eq!(tui.enter("/set temperature 0.25").effects(), [Effect::Configure]);
    tui.enter("/set top_p 9")
        .shows("top_p")
        .press("ctrl-c")
        .enter("/set temprature 1")
        .shows("did you mean `sampling.temperature`?");
    tui.press("ctrl-c").enter("/save");
    let text = fs::read_to_string(tui.folder.path().join("config.toml")).unwrap();
    assert_eq!(text, "# Mine.\nui.colors = 'true'\n\n[sampling]\ntemperature = 0.25\n");

    fs::write(tui.folder.path().join("config.toml"), "sampling.temperature = 0.5").unwrap();
    assert_eq!(tui.input(Input::SettingsChanged).app.config().sampling.temperature, 0.5);
}

#[test]
fn a_theme_is_previewed_until_its_picker_closes() {
    let mut tui = Driver::new(80, 24);
    assert_eq!(tui.enter("/theme").press("down down").buffer[(0, 5)].bg, Color::Rgb(255, 255, 255));
    assert_eq!(tui.press("esc").buffer[(0, 5)].bg, Color::Reset);
}

#[test]
fn switching_the_model_keeps_the_chat() {
    let mut tui = Driver::new(80, 24);
    assert!(tui.turn("one", "A").enter("/model smollm").effects().contains(&Effect::Load));
    assert_eq!(tui.app.config().model.name, "HuggingFaceTB/SmolLM2-135M-Instruct");
    assert_eq!(tui.enter("two").ready().asked(), [["one", "A", "two"]]);
}

#[test]
fn enter_alone_never_moves_to_another_model() {
    let mut tui = Driver::new(80, 24);
    tui.enter("/model ./my.gguf").ready().effects();
    assert!(tui.enter("/model ").shows("● ./my.gguf").press("enter").effects().is_empty());
    assert_eq!(tui.app.config().model.name, "./my.gguf");
}

#[test]
fn the_tools_list_turns_one_on_and_leaves_the_rest() {
    let mut tui = Driver::new(80, 24);
    assert_eq!(tui.enter("/tools").effects(), [Effect::ListTools]);
    let tool =
        |name: &str, enabled| Listing { name: name.into(), description: "Does it".into(), enabled };
    tui.agent(Event::Tools { tools: vec![tool("read_file", true), tool("shell", false)] })
        .press("down enter")
        .shows("● shell");
    assert!(
        ["read_file", "shell"].iter().all(|name| tui
            .app
            .config()
            .tools
            .offer
            .contains(&name.to_string()))
    );
}

#[test]
fn a_chat_is_exported_but_never_over_a_file_and_deleted_only_when_confirmed() {
    let mut tui = Driver::new(80, 24);
    tui.turn("one", "A")
        .enter("/rename Sums")
        .enter("/export a.md")
        .enter("/export config.toml")
        .shows("Cannot export");
    let exported = fs::read_to_string(tui.folder.path().join("a.md")).unwrap();
    assert_eq!(exported, "# Sums\n\n## You\n\none\n\n## Reply\n\n> About one.\n\nA\n");

    let deletion = Effect::Store(Request::Delete(tui.app.chat().id.clone()));
    assert!(!tui.press("ctrl-c").enter("/delete").press("enter").effects().contains(&deletion));
    assert!(tui.enter("/delete").press("down enter").hides("❯ one").effects().contains(&deletion));
}

#[test]
fn commands_take_what_people_type_and_refuse_what_they_would_ignore() {
    let mut tui = Driver::new(80, 24);
    assert!(!tui.enter("/think off").enter("/think OFF").app.config().chat.think);
    assert!(!tui.enter("/tools Off").app.config().tools.enabled);
    assert_eq!(tui.enter("/set parameter temperature 0.5").app.config().sampling.temperature, 0.5);
    tui.enter("/set temprature").shows("did you mean `sampling.temperature`?").press("ctrl-c");
    tui.turn("one", "A").enter("/export \"a b.md\"");
    assert!(tui.folder.path().join("a b.md").exists());
    tui.enter("/new topic").shows("/new takes nothing").shows("❯ one").press("ctrl-c");
    tui.enter("/?").shows("Help").press("esc").enter("/clear").hides("❯ one").effects();
    assert_eq!(tui.enter(" /etc is?").asked(), [[" /etc is?"]]);
    assert!(tui.enter("/bye").effects().contains(&Effect::Quit));
}

#[test]
fn a_paste_past_the_limit_is_refused_and_the_draft_stays() {
    let paste = crossterm::event::Event::Paste("x".repeat(mica::limits::TEXT_BYTES + 1));
    Driver::new(80, 24)
        .write("kept")
        .input(Input::Terminal(paste))
        .shows("16 MiB")
        .shows("❯ kept ");
}
