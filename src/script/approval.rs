//! Asking on the terminal whether a tool may run. Stdin may be a pipe, so it is not used.

use std::fs::File;
use std::io::{BufRead, BufReader};

use super::status;
use crate::render::safe;
use crate::tools::{Approval, Decision};

const KEYBOARD: &str = if cfg!(windows) { "CONIN$" } else { "/dev/tty" };

pub fn can_ask() -> bool {
    status::is_shown() && File::open(KEYBOARD).is_ok()
}

/// Blocks until the user answers. Anything but a clear yes is a no.
pub fn ask(approval: &Approval) -> Decision {
    let Ok(keyboard) = File::open(KEYBOARD) else { return Decision::No };
    // What was typed before the question was seen must not answer it.
    #[cfg(unix)]
    let _ = rustix::termios::tcflush(&keyboard, rustix::termios::QueueSelector::IFlush);
    let (summary, detail) = (safe(&approval.summary), safe(approval.detail.trim_end()));
    status::write(&format!("{summary}\n{detail}\nAllow it? [y]es, [a]lways in this chat, [N]o: "));

    let answer = BufReader::new(keyboard).lines().next().and_then(Result::ok).unwrap_or_default();
    match answer.trim().to_lowercase().as_str() {
        "y" | "yes" => Decision::Once,
        "a" | "always" => Decision::Always,
        _ => Decision::No,
    }
}
