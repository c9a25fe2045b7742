//! The TUI's speed: `cargo bench --bench tui`. Name a model after `--` to also time keys while the
//! CPU back end generates.

#[cfg(unix)]
#[allow(dead_code)]
#[path = "../suite/support/pty.rs"]
mod pty;

use std::time::{Duration, Instant};

use anyhow::Result;
use crossterm::event::{Event as TerminalEvent, KeyCode};
use mica::agent::{Event, ModelInfo};
use mica::chat::Message;
use mica::config::Config;
use mica::store::{Chat, Ending, Store, Turn};
use mica::tui::{App, Input};
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;

const SCREEN: (u16, u16) = (160, 50);

fn main() -> Result<()> {
    // Real replies, with their lists, tables, formulas and code.
    let mut replies = Vec::new();
    for line in include_str!("../cases/granite-transcripts.jsonl").lines() {
        let case: serde_json::Value = serde_json::from_str(line)?;
        let response = case["output"].as_str().and_then(|output| output.split_once("<response>"));
        replies.extend(
            response
                .filter(|(_, text)| text.ends_with("</response>"))
                .map(|(_, text)| text.replace("</response>", "\n\n")),
        );
    }
    println!("{:44}{:>9}{:>9}{:>9}", "milliseconds", "median", "99%", "worst");
    for messages in [2, 2_000, 20_000] {
        frames(&replies, messages)?;
    }
    search(&replies)?;
    #[cfg(unix)]
    terminal(std::env::args().skip(1).find(|argument| !argument.starts_with('-')))?;
    Ok(())
}

fn report(name: &str, mut times: Vec<Duration>) {
    times.sort();
    let [median, high, worst] =
        [50, 99, 100].map(|percent| 1e3 * times[(times.len() - 1) * percent / 100].as_secs_f64());
    println!("{name:44}{median:9.2}{high:9.2}{worst:9.2}");
}

fn timed<T>(work: impl FnOnce() -> T) -> Duration {
    let start = Instant::now();
    std::hint::black_box(work());
    start.elapsed()
}

/// A frame takes in a thirtieth of a second of tokens, draws, and finds the cells that changed.
fn frames(replies: &[String], messages: usize) -> Result<()> {
    let mut chat = Chat::new("");
    for reply in replies.iter().cycle().take(messages / 2) {
        let mut turn = Turn::new(Message::user("A question?"));
        turn.messages.push(Message { reasoning: reply.clone(), ..Message::assistant(reply) });
        chat.add(chat.len(), Turn { ending: Ending::Complete, ..turn });
    }
    let mut app = App::new(Config::defaults(), chat, Vec::new(), ".".into(), Instant::now())?;
    let key = |code: KeyCode| Input::Terminal(TerminalEvent::Key(code.into()));
    for input in [
        Input::Agent(Event::Ready(ModelInfo::default())),
        key(KeyCode::Char('q')),
        key(KeyCode::Enter),
    ] {
        app.update(input, Instant::now());
    }
    let mut shown = Buffer::empty(Rect::new(0, 0, SCREEN.0, SCREEN.1));
    let mut next = shown.clone();
    let mut frame = |inputs: Vec<Input>| {
        // The pause lets code be coloured, as it would be between real frames.
        std::thread::sleep(Duration::from_millis(3));
        timed(|| {
            inputs.into_iter().for_each(|input| app.update(input, Instant::now()));
            app.draw(&mut next);
            std::mem::swap(&mut shown, &mut next);
            (next.diff(&shown).len(), app.take_effects())
        })
    };
    let text: Vec<char> = replies.concat().chars().cycle().take(80_000).collect();
    let token =
        |characters: &[char]| Input::Agent(Event::Text { text: characters.iter().collect() });
    let times = text.chunks(4 * 2_000 / 30).map(|part| frame(part.chunks(4).map(token).collect()));
    report(&format!("frame at 2,000 tokens/s, {messages} messages"), times.collect());
    report("  frame after Page Up", (0..100).map(|_| frame(vec![key(KeyCode::PageUp)])).collect());
    Ok(())
}

fn search(replies: &[String]) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let store = Store::open(&folder.path().join("chats.db"))?;
    for (number, reply) in replies.iter().cycle().take(10_000).enumerate() {
        let question = Message::user(format!("Question q{number}, about topic t{}", number % 100));
        store.append(
            &mut Chat::new(""),
            &[question, Message::assistant(reply)],
            Ending::Complete,
        )?;
    }
    let queries = [
        "t",
        "th",
        "the",
        "q1234",
        "planet diameters",
        "t7 rust",
        "缓存",
        "absent",
        "the function q9",
    ];
    let search = |query: &&str| timed(|| store.search(query, 100).expect("the file is sound"));
    report("search of 10,000 chats", queries.iter().cycle().take(90).map(search).collect());
    report(
        "list of 10,000 chats",
        (0..20).map(|_| timed(|| store.list().expect("the file is sound"))).collect(),
    );
    Ok(())
}

#[cfg(unix)]
fn terminal(model: Option<String>) -> Result<()> {
    let home = tempfile::tempdir()?;
    let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_mica"));
    command.envs(["XDG_CONFIG_HOME", "XDG_DATA_HOME"].map(|name| (name, home.path())));
    command.args([
        "--device",
        "cpu",
        "--no-tools",
        "--seed",
        "1",
        "-m",
        model.as_deref().unwrap_or("./none"),
    ]);
    let start = || {
        let mut pty = pty::Pty::start(&command);
        pty.shows("Ask anything");
        pty
    };
    let first_frame = |_| {
        let begun = Instant::now();
        let _pty = start();
        begun.elapsed()
    };
    report("first frame, from the start of the process", (0..20).map(first_frame).collect());

    if model.is_some() {
        let mut pty = start();
        pty.resize(SCREEN.0, SCREEN.1)
            .send("Write a long essay on the history of bridges.\r")
            .shows("tok/s");
        let key = |count: u16| {
            std::thread::sleep(Duration::from_millis(47));
            timed(|| pty.send("x").until(|screen| screen.cursor_position().1 == 4 + count))
        };
        report("key to screen, while the CPU generates", (1..=150).map(key).collect());
        pty.shows("Esc stops");
    }
    Ok(())
}
