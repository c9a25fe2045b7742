//! The log for bug reports. It never holds chat text, file contents, tool arguments or keys.
//!
//! The message of an error or a panic may quote any of those, so [`failure`] and [`panic`] keep
//! only what is fixed in the program: literal messages, error codes and places in the source.

use std::error::Error;
use std::fmt::Display;
use std::io::{self, Write};
use std::panic::{Location, PanicHookInfo};
use std::path::{Path, PathBuf};
use std::sync::{Once, OnceLock};
use std::{env, fs, process};

use crate::{limits, paths};

static FILE: OnceLock<PathBuf> = OnceLock::new();

/// Turns the log on for this process. Nothing is written until there is something to tell.
pub fn start() {
    let Ok(path) = paths::log_file() else { return };
    FILE.get_or_init(|| path);
    let print = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |info| {
        panic(info);
        print(info);
    }));
}

/// Logs `text` as it is. It must come from nothing that a user, a model or a tool has said.
pub fn line(text: impl Display) {
    static INTRODUCTION: Once = Once::new();
    let Some(path) = FILE.get() else { return };
    // A log that cannot be written must not stop the work, and has nowhere to say so.
    INTRODUCTION.call_once(|| {
        let (version, os, arch) = (env!("CARGO_PKG_VERSION"), env::consts::OS, env::consts::ARCH);
        _ = append(path, &format!("mica {version} on {os} {arch}"));
    });
    _ = append(path, &text.to_string());
}

/// Logs that `activity` failed, with the kind of each cause. Any error is safe to pass.
#[track_caller]
pub fn failure(activity: &'static str, error: &anyhow::Error) {
    let literal = error.downcast_ref::<&'static str>().map(ToString::to_string);
    let kinds: String = literal
        .into_iter()
        .chain(error.chain().filter_map(kind))
        .map(|k| format!(": {k}"))
        .collect();
    line(format_args!("{activity} failed at {}{kinds}", Location::caller()));
}

/// For a panic hook that takes the place of the one that [`start`] sets.
pub fn panic(info: &PanicHookInfo) {
    let place = info.location().map(ToString::to_string).unwrap_or_default();
    match info.payload().downcast_ref::<&'static str>() {
        Some(literal) => line(format_args!("panic at {place}: {literal}")),
        None => line(format_args!("panic at {place}")),
    }
}

fn kind(cause: &(dyn Error + 'static)) -> Option<String> {
    if let Some(error) = cause.downcast_ref::<io::Error>() {
        Some(format!("I/O {:?}", error.kind()))
    } else if let Some(error) = cause.downcast_ref::<rusqlite::ffi::Error>() {
        Some(format!("SQLite {:?} ({})", error.code, error.extended_code))
    } else if let Some(error) = cause.downcast_ref::<reqwest::Error>() {
        Some(error.status().map_or("HTTP".into(), |status| format!("HTTP {status}")))
    } else if let Some(error) = cause.downcast_ref::<serde_json::Error>() {
        Some(format!("JSON {:?}", error.classify()))
    } else {
        cause.downcast_ref::<minijinja::Error>().map(|e| format!("template {:?}", e.kind()))
    }
}

/// The file is opened for each line, since another mica may have set it aside meanwhile.
fn append(path: &Path, text: &str) -> io::Result<()> {
    if fs::metadata(path).is_ok_and(|file| file.len() >= limits::LOG_BYTES) {
        fs::rename(path, path.with_extension("old.log"))?;
    }
    let time = chrono::Utc::now().format("%FT%T%.3fZ");
    let text = &text[..text.floor_char_boundary(limits::LOG_LINE_BYTES)];
    let line = format!("{time} [{}] {}\n", process::id(), text.replace(char::is_control, " "));
    paths::open_privately(path, fs::File::options().append(true).create(true))?
        .write_all(line.as_bytes())
}
