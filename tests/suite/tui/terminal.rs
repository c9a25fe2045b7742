//! The real binary on a pseudo-terminal.

use std::fs;
use std::process::Command;
use std::sync::{Mutex, mpsc};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;
use vt100::{Color, MouseProtocolMode, Screen};

use crate::scripts::mock::Mock;
use crate::support::pty::Pty;
use crate::support::{Home, program, tiny_granite};

pub fn start(command: &Command) -> Pty {
    let mut pty = Pty::start(command);
    pty.shows("sent to");
    pty
}

/// A server that says something and then nothing more.
fn stalling() -> Mock {
    Mock::new(|exchange| {
        exchange.text("The story so far.");
        exchange.hang();
    })
}

fn signal(pty: &Pty, signal: Signal) {
    kill_process(Pid::from_raw(pty.child.process_id().unwrap().cast_signed()).unwrap(), signal)
        .unwrap();
}

#[track_caller]
fn assert_restored(pty: &mut Pty) {
    let screen = pty.until(|screen| !screen.alternate_screen());
    assert!(
        !screen.hide_cursor()
            && !screen.bracketed_paste()
            && screen.mouse_protocol_mode() == MouseProtocolMode::None
    );
    let modes = format!("{:?}", pty.master.get_termios().unwrap().local_flags);
    assert!(modes.contains("ICANON") && modes.contains("ECHO |"), "{modes}");
}

pub fn saved(home: &Home) -> String {
    String::from_utf8(home.mica().args(["chats", "show"]).output().unwrap().stdout).unwrap()
}

#[test]
fn a_chat_fills_both_panes_and_comes_back_with_continue() {
    let mock = Mock::saying(
        "<think>Seventeen twenties.</think><response>It is \\(17 \\times 23\\).</response>",
    );
    let mut pty = start(&mock.command());
    pty.send("What is it?\r")
        .shows("Seventeen twenties.")
        .shows("It is 17 × 23.")
        .shows("Ask anything")
        .send("\x19")
        .shows("Copied");
    assert_eq!(pty.send("\x04").wait(), 0);
    assert!(pty.written().contains("\x1b]52;c;SXQgaXMgXCgxNyBcdGltZXMgMjNcKS4="));
    assert_restored(pty.shows("mica --resume"));

    start(mock.command().arg("-c"))
        .shows("Seventeen twenties.")
        .send("Again\r")
        .until(|screen| screen.contents().matches("17 × 23").count() == 2);
    assert_eq!(mock.last_contents(), ["What is it?", "It is \\(17 \\times 23\\).", "Again"]);
    start(&mock.command())
        .send("\x0f")
        .shows("What is it?")
        .send("again\r\r")
        .shows("Chats")
        .send("\x15")
        .shows("today")
        .send("\r")
        .shows("❯ Again");
}

#[test]
fn a_paste_is_not_sent_and_wide_characters_count_two_cells() {
    let mock = Mock::echo();
    let (mut pty, line) = (start(&mock.command()), "水".repeat(600));
    // 36 fit in a row, so the last row has 24.
    let is_after = |count: u16| move |screen: &Screen| screen.cursor_position().1 == 4 + 2 * count;
    pty.send(&format!("\x1b[200~{line}\r{line}\x1b[201~火山")).shows("火山").until(is_after(26));
    assert!(!pty.send("\x7f\x7f").until(is_after(24)).contents().contains('火'));
    assert!(mock.bodies().is_empty());
    pty.send("\r").shows("水]");
    assert_eq!(mock.last_contents(), [format!("{line}\n{line}")]);
}

#[test]
fn resizing_while_streaming_loses_and_repeats_nothing() {
    let (say, words) = mpsc::channel::<String>();
    let words = Mutex::new(words);
    let mock = Mock::new(move |exchange| {
        words.lock().unwrap().iter().for_each(|text| exchange.text(&text));
        exchange.finish("stop");
    });
    let mut pty = start(&mock.command());
    pty.send("count\r");
    let mut said = Vec::new();
    for (columns, rows) in [(40, 24), (120, 24), (10, 3), (120, 24), (40, 24)] {
        pty.resize(columns, rows);
        for _ in 0..20 {
            said.push(format!("w{}", said.len()));
            say.send(format!("{} ", said[said.len() - 1])).unwrap();
        }
        let words = |screen: &Screen| {
            screen
                .contents()
                .split_whitespace()
                .filter(|word| word.starts_with('w'))
                .map(str::to_owned)
                .collect::<Vec<_>>()
        };
        pty.until(|screen| {
            if rows > 3 {
                words(screen) == said
            } else {
                !words(screen).is_empty() && said.ends_with(&words(screen))
            }
        });
    }
    drop(say);
    assert_eq!(pty.shows("Ask anything").send("\x04").wait(), 0);
}

#[test]
fn the_terminal_never_acts_on_text_from_a_reply_a_tool_or_a_file_name() {
    const TEXT: &str = "\x1b[3J\x1b]0;owned\x07\u{202e}\u{9b}";
    const SHOWN: &str = "␛[3J␛]0;owned␇<U+202E><U+009B>";
    let mock = Mock::new(|exchange| match exchange.number {
        0 => exchange.call("list_dir", json!({"path": "."})),
        1 => exchange.call(
            "write_file",
            json!({"path": format!("new{TEXT}"), "content": format!("body{TEXT}")}),
        ),
        _ => exchange
            .say(&format!("<think>thought{TEXT}</think><response>said{TEXT} `{TEXT}`</response>")),
    });
    fs::write(mock.home.work().join(format!("file{TEXT}")), TEXT).unwrap();
    let mut pty = start(mock.command().args(["--tool", "list_dir", "--tool", "write_file"]));
    pty.resize(100, 50)
        .send("@")
        .shows(&format!("file{SHOWN}"))
        .send("\t\r")
        .shows(&format!("+body{SHOWN}"))
        .send("\x1b");
    pty.shows(&format!("thought{SHOWN}")).shows(&format!("said{SHOWN}")).shows("Ask anything");
    pty.send("\x1br").shows("raw").send("\x0f").shows("today").send("\x03\x04").wait();

    let mut written = pty.written();
    for args in [&["chats", "show"][..], &["chats", "list"], &["chats", "export"], &["question"]] {
        let mut pty = Pty::start(mock.command().args(args));
        assert_eq!(pty.wait(), 0);
        written += &pty.shows("owned").written();
    }
    assert!(
        ["\x1b[3J", "\x1b]0;", "\x07", "\u{202e}", "\u{9b}"]
            .iter()
            .all(|active| !written.contains(active))
    );
}

#[test]
fn calls_that_share_an_id_each_show_their_own_result() {
    let mock = Mock::new(|exchange| match exchange.number {
        0 => exchange.call("calculate", json!({"expression": "17*23"})),
        1 => exchange.call("calculate", json!({"expression": "19*29"})),
        _ => exchange.say("Both done."),
    });
    start(&mock.command()).send("go\r").shows("Both done.").shows("391").shows("551");
}

#[test]
fn a_signal_restores_the_terminal_and_saves_the_chat() {
    for (number, status) in [(Signal::TERM, 143), (Signal::HUP, 129), (Signal::INT, 130)] {
        let mock = stalling();
        let mut pty = start(&mock.command());
        signal(pty.send("Tell me\r").shows("so far."), number);
        assert_eq!(pty.wait(), status);
        assert_restored(&mut pty);
        assert!(saved(&mock.home).contains("The story so far."));
    }
}

/// The test runs a second copy of itself, which is the TUI with a thread that panics.
#[test]
fn a_panic_on_another_thread_restores_the_terminal_and_saves_the_chat() {
    if std::env::var_os("MICA_TEST_PANICS").is_some() {
        std::thread::spawn(|| {
            while !fs::exists("now").unwrap() {
                std::thread::sleep(Duration::from_millis(10));
            }
            panic!("the engine broke");
        });
        mica::log::start();
        let config = mica::config::Config::load(Default::default()).unwrap();
        println!("{}", mica::tui::run(config, Default::default()).unwrap_err());
        return;
    }
    let mock = stalling();
    let mut command = program(std::env::current_exe().unwrap(), &mock.command());
    command
        .args(["--nocapture", "a_panic_on_another_thread"])
        .envs([("MICA_TEST_PANICS", "1"), ("MICA_ENDPOINT_URL", &mock.url)]);
    let mut pty = start(&command);
    pty.send("Tell me\r").shows("so far.");
    fs::write(mock.home.work().join("now"), "").unwrap();
    assert_eq!(pty.wait(), 0);
    assert_restored(pty.shows("the engine broke"));
    assert!(saved(&mock.home).contains("The story so far."));
    #[cfg(target_os = "linux")]
    {
        let log = fs::read_to_string(mock.home.path().join("state/mica/mica.log")).unwrap();
        assert!(log.contains("the engine broke"), "{log}");
    }
}

#[test]
fn ctrl_z_gives_the_shell_its_terminal_and_fg_carries_on() {
    let mock = stalling();
    let mut shell = program("sh", &mock.command());
    shell.args([
        "-mc",
        "\"$0\" --endpoint \"$1\"; echo in the shell; read line; fg",
        env!("CARGO_BIN_EXE_mica"),
        &mock.url,
    ]);
    let mut pty = start(&shell);
    assert_restored(pty.send("Tell me\r").shows("so far.").send("\x1a").shows("in the shell"));
    assert!(saved(&mock.home).contains("The story so far."));
    pty.send("\n").shows("The story so far.").send("\x1b").shows("Stopped");
    assert_eq!(pty.send("\x04").wait(), 0);
}

#[test]
fn a_killed_program_has_already_saved_what_it_showed() {
    let mock = stalling();
    let mut pty = start(&mock.command());
    pty.send("Tell me\r").shows("so far.");
    assert!((0..600).any(|_| {
        std::thread::sleep(Duration::from_millis(100));
        saved(&mock.home).contains("so far.")
    }));
    signal(&pty, Signal::KILL);
    pty.wait();
    start(mock.command().arg("-c")).shows("The story so far.").shows("Stopped");
}

#[test]
fn no_key_is_held_back_after_a_resize_or_in_a_long_burst() {
    let mock = Mock::echo();
    let mut pty = start(&mock.command());
    for columns in 60..70 {
        pty.resize(columns, 24).send(&format!("k{columns} ")).shows(&format!("k{columns}"));
    }
    pty.send(&format!("{} end", "x".repeat(1500))).shows("end");
}

#[test]
fn the_last_tokens_of_a_burst_are_shown() {
    let mock = Mock::new(|exchange| {
        (0..3000).for_each(|number| {
            exchange.text(&format!("n{number}{}", if number % 50 == 0 { "\n\n" } else { " " }))
        });
        exchange.finish("stop");
    });
    start(&mock.command()).send("go\r").shows("n2999").shows("Ask anything");
}

#[test]
fn the_editor_gets_the_terminal_and_the_draft() {
    let mock = Mock::echo();
    let mut pty = start(mock.command().env("EDITOR", "echo editing; read more; echo \"$more\" >>"));
    assert_restored(pty.send("draft \x07").shows("editing"));
    pty.send("and more\n").shows("❯ draft and more").send("\r").shows("[draft and more]");
}

#[test]
fn saving_the_settings_applies_them_and_a_broken_file_keeps_the_last_good_ones() {
    let mock = Mock::echo();
    let file = mock.home.work().join("c.toml");
    fs::write(&file, "").unwrap();
    let mut pty = start(mock.command().args(["--config", "c.toml"]));
    let is_light = |screen: &Screen| screen.cell(5, 0).unwrap().bgcolor() == Color::Idx(231);
    fs::write(&file, "\u{feff}[ui]\r\ntheme = \"Light\"\r\n[chat]\r\nsystem = \"Be brief.\"\r\n")
        .unwrap();
    pty.until(is_light);
    fs::write(&file, "[ui]\nthem = \"dark\"").unwrap();
    pty.shows("c.toml:2").shows("`ui.theme`?").send("hi\r").shows("[hi]").until(is_light);
    assert_eq!(mock.last_contents(), ["Be brief.", "hi"]);
    fs::write(&file, "").unwrap();
    pty.until(|screen| !is_light(screen) && !screen.contents().contains("c.toml"));
}

#[test]
fn a_terminal_gets_no_colours_that_it_lacks() {
    let mock = Mock::saying("# Title");
    for (name, value, is_coloured) in [("NO_COLOR", "1", false), ("TERM", "linux", true)] {
        let mut pty = start(mock.command().args(["--set", "theme=dark"]).env(name, value));
        let written = pty.send("go\r").shows("Title").written();
        assert!(!written.contains("8;5;") && !written.contains("8;2;"));
        assert_eq!(written.contains(";34m"), is_coloured);
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_damaged_or_newer_database_is_named_and_untouched_and_the_chat_goes_on() {
    for (is_newer, cause) in [(false, "damaged"), (true, "newer")] {
        let mock = Mock::echo();
        let file = mock.home.path().join("data/mica/chats.db");
        mock.home.mica().arg("chats").assert().success();
        if is_newer {
            let db = rusqlite::Connection::open(&file).unwrap();
            db.pragma_update(None, "user_version", 99).unwrap();
        } else {
            fs::write(&file, "not a database".repeat(99)).unwrap();
        }
        let before = fs::read(&file).unwrap();
        let mut pty = start(&mock.command());
        pty.shows("cannot use the saved chats").shows(cause).send("hi\r").shows("[hi]");
        pty.shows("This chat is not saved").send("\x04").wait();
        pty.shows("the chat was not saved");
        assert!(fs::read(&file).unwrap() == before);
    }
}

#[test]
fn a_full_context_drops_the_oldest_turn_with_a_notice() {
    let home = Home::new();
    let mut command = home.command();
    command.arg("-m").arg(tiny_granite());
    command.args([
        "--device",
        "cpu",
        "--threads",
        "1",
        "--context",
        "1024",
        "--max-tokens",
        "8",
        "--no-think",
        "--no-tools",
    ]);
    let mut pty = Pty::start(&command);
    pty.resize(100, 50).shows("0/1k");
    for word in ["alpha ", "bravo "] {
        pty.send(&format!("\x1b[200~{}\x1b[201~\r", word.repeat(80)));
    }
    pty.shows("The context is full: the first turn, \"alpha");
}
