//! What a script says on stderr. Progress is drawn only on a terminal.

use std::io::{self, IsTerminal, Write};
use std::sync::Mutex;
use std::time::Duration;

use crossterm::style::Stylize;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::agent::{Event, ModelInfo, Usage};
use crate::backend::Notice;
use crate::render::safe;

/// The progress line and its template. Like stderr, it is one for all threads.
static LINE: Mutex<Option<(ProgressBar, &str)>> = Mutex::new(None);

const SPINNER: &str = "{spinner} {wide_msg}";
const BYTES: &str = "{msg} {wide_bar} {decimal_bytes} of {decimal_total_bytes}, {eta} left";
const TOKENS: &str = "{msg} {wide_bar} {pos} of {len} tokens";

pub fn is_shown() -> bool {
    io::stderr().is_terminal()
}

fn draw(template: &'static str, message: &str, done: u64, total: u64) {
    if !is_shown() {
        return;
    }
    let mut line = LINE.lock().expect("no holder panics");
    line.take_if(|(bar, drawn)| *drawn != template || bar.message() != safe(message));
    let (bar, _) = line.get_or_insert_with(|| {
        let style = ProgressStyle::with_template(template).expect("a valid template");
        let bar = ProgressBar::new(total).with_style(style).with_position(done);
        let bar = bar.with_message(safe(message).into_owned());
        bar.reset_eta();
        bar.enable_steady_tick(Duration::from_millis(120));
        (bar.with_finish(ProgressFinish::AndClear), template)
    });
    bar.set_position(done);
}

/// Shows that work goes on, until something else is drawn or the line is cleared.
pub(super) fn busy(activity: &str, model: &ModelInfo) {
    draw(SPINNER, &format!("{activity} · {} · {}", model.name, model.device), 0, 0);
}

/// Draws the events that tell of loading or of a long prompt.
pub fn progress(event: &Event) {
    match *event {
        Event::Loading { ref stage, total: 0, .. } => draw(SPINNER, stage, 0, 0),
        Event::Loading { ref stage, done, total } => draw(BYTES, stage, done, total),
        Event::Prefill { done, total } => draw(TOKENS, "Reading", done as u64, total as u64),
        _ => {}
    }
}

pub fn clear() {
    if let Some((bar, _)) = LINE.lock().expect("no holder panics").take() {
        bar.finish_and_clear();
    }
}

/// Text that is not the answer, faint if colours are wanted.
pub(super) fn faint(text: &str) -> String {
    let plain = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
    if plain { safe(text).into_owned() } else { safe(text).dim().to_string() }
}

/// Writes text as it is. A failure is ignored, as there is nowhere left to report it.
pub(super) fn write(text: &str) {
    clear();
    let _ = io::stderr().write_all(text.as_bytes());
}

pub(super) fn aside(text: &str) {
    if is_shown() { write(&faint(text)) } else { write(text) }
}

pub fn notice(text: &str) {
    write(&format!("mica: {}\n", safe(text)));
}

/// Says why a faster device is not in use. A machine that simply has none would repeat that in
/// every pipe and log, so only a terminal is told.
pub fn device_notices(notices: &[Notice]) {
    let news = notices.iter().filter(|notice| is_shown() || !matches!(notice, Notice::NoGpu(_)));
    news.for_each(|news| notice(&news.to_string()));
}

/// Ends an answer on a terminal with where it ran, and how fast.
pub(super) fn footer(model: &ModelInfo, usage: &Usage) {
    if is_shown() {
        let (tokens, rate) = (usage.completion_tokens, usage.decode_tps());
        let ModelInfo { name, device, .. } = model;
        aside(&format!("{name} · {device} · {tokens} tokens at {rate:.0} a second\n"));
    }
}
