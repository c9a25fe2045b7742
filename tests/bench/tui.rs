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
use mica::render::{Markdown, Theme};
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
    growth()
}

fn report(name: &str, mut times: Vec<Duration>) {
    times.sort();
    print_row(name, [50, 99, 100].map(|percent| times[(times.len() - 1) * percent / 100]));
}

fn print_row(name: &str, times: [Duration; 3]) {
    let [first, second, third] = times.map(|time| 1e3 * time.as_secs_f64());
    println!("{name:44}{first:9.2}{second:9.2}{third:9.2}");
}

fn timed<T>(work: impl FnOnce() -> T) -> Duration {
    let start = Instant::now();
    std::hint::black_box(work());
    start.elapsed()
}

fn turn(question: &str, reply: &str) -> Turn {
    let mut turn = Turn { ending: Ending::Complete, ..Turn::new(Message::user(question)) };
    turn.messages.push(Message { reasoning: reply.into(), ..Message::assistant(reply) });
    turn
}

/// Each kind of text that could be quadratic, at a usual size and at ten and a hundred times that.
fn growth() -> Result<()> {
    const SIZES: [usize; 3] = [10_000, 100_000, 1_000_000];
    println!("\n{:44}{:>9}{:>9}{:>9}", "milliseconds to lay out", "10 kB", "100 kB", "1 MB");
    let theme = Theme::load(&Config::defaults())?;
    for (name, start, unit) in [
        ("paragraphs", "", "Some *words* with \\(x^2\\) in them.\n\n"),
        ("one line", "", "word \\n $5 [a] \\(x\\) "),
        ("one code block", "```\n", "let x = f(1);\n"),
        ("one coloured code block", "```rust\n", "let x = f(1);\n"),
        ("one table", "|a|b|\n|-|-|\n", "| one | two |\n"),
        ("one list", "", "- an item\n"),
        ("nested lists and quotes", "", "> - "),
        ("nested emphasis and links", "", "*a [_b "),
        ("nested LaTeX", "\\[", "\\frac{\\hat{"),
        ("formulas that never close", "", "\\(a\n"),
    ] {
        let lay_out = |size: usize| {
            let text = start.to_owned() + &unit.repeat(size / unit.len());
            timed(|| Markdown::patient().update(&text, SCREEN.0.into(), &theme))
        };
        lay_out(100);
        print_row(name, SIZES.map(lay_out));
    }
    for (name, unit) in [("pasting lines", "some words\n"), ("pasting one line", "some words ")] {
        let paste = |size: usize| {
            let mut app = app(Chat::new("")).expect("the defaults work");
            let mut buffer = Buffer::empty(Rect::new(0, 0, SCREEN.0, SCREEN.1));
            let paste = TerminalEvent::Paste(unit.repeat(size / unit.len()));
            let events = [
                paste,
                TerminalEvent::Key(KeyCode::Char('x').into()),
                TerminalEvent::Key(KeyCode::Enter.into()),
            ];
            timed(|| {
                events.map(|event| {
                    app.update(Input::Terminal(event), Instant::now());
                    app.draw(&mut buffer)
                })
            })
        };
        print_row(&format!("{name}, a key and Enter"), SIZES.map(paste));
    }
    Ok(())
}

fn app(chat: Chat) -> Result<App> {
    App::new(Config::defaults(), chat, Vec::new(), ".".into(), Instant::now())
}

/// A frame takes in a thirtieth of a second of tokens, draws, and finds the cells that changed.
fn frames(replies: &[String], messages: usize) -> Result<()> {
    let mut chat = Chat::new("");
    for reply in replies.iter().cycle().take(messages / 2) {
        chat.add(chat.len(), turn("A question?", reply));
    }
    let mut app = app(chat)?;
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
        let mut chat = Chat::new("");
        chat.add(0, turn(&format!("Question q{number}, about topic t{}", number % 100), reply));
        store.save(&chat)?;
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
    command.envs(
        ["XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME"].map(|name| (name, home.path())),
    );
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
