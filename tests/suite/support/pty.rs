//! A program on a pseudo-terminal, and the screen that its output makes.

use std::io::{Read, Write};
use std::process::Command;
use std::sync::{Arc, Condvar, Mutex};
use std::time::{Duration, Instant};

use portable_pty::{Child, CommandBuilder, MasterPty, PtySize, native_pty_system};
use vt100::{Parser, Screen};

/// Only a test that is about to fail waits this long.
const PATIENCE: Duration = Duration::from_secs(60);

struct Output {
    parser: Parser,
    bytes: Vec<u8>,
    has_ended: bool,
}

pub struct Pty {
    pub master: Box<dyn MasterPty + Send>,
    pub child: Box<dyn Child + Send + Sync>,
    keyboard: Box<dyn Write + Send>,
    output: Arc<(Mutex<Output>, Condvar)>,
}

fn size(cols: u16, rows: u16) -> PtySize {
    PtySize { rows, cols, ..PtySize::default() }
}

impl Pty {
    /// Starts `command` on a 256-colour terminal of 80 by 24, unless its variables say otherwise.
    pub fn start(command: &Command) -> Self {
        let mut builder = CommandBuilder::new(command.get_program());
        builder.args(command.get_args());
        builder.cwd(command.get_current_dir().unwrap_or(".".as_ref()));
        builder.env("TERM", "xterm-256color");
        ["NO_COLOR", "COLORTERM", "VISUAL"].iter().for_each(|name| builder.env_remove(name));
        for (name, value) in command.get_envs() {
            match value {
                Some(value) => builder.env(name, value),
                None => builder.env_remove(name),
            }
        }
        let pair = native_pty_system().openpty(size(80, 24)).unwrap();
        let child = pair.slave.spawn_command(builder).unwrap();

        let parser = Parser::new(24.try_into().unwrap(), 80.try_into().unwrap(), 0);
        let output = Arc::new((
            Mutex::new(Output { parser, bytes: Vec::new(), has_ended: false }),
            Condvar::new(),
        ));
        let (mut reader, shared) = (pair.master.try_clone_reader().unwrap(), Arc::clone(&output));
        std::thread::spawn(move || {
            let mut chunk = [0; 1 << 16];
            loop {
                let count = reader.read(&mut chunk).unwrap_or(0);
                let mut output = shared.0.lock().unwrap();
                output.parser.process(&chunk[..count]);
                output.bytes.extend(&chunk[..count]);
                output.has_ended = count == 0;
                shared.1.notify_all();
                if output.has_ended {
                    break;
                }
            }
        });
        Self { keyboard: pair.master.take_writer().unwrap(), master: pair.master, child, output }
    }

    pub fn send(&mut self, keys: &str) -> &mut Self {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
        self
    }

    pub fn resize(&mut self, columns: u16, rows: u16) -> &mut Self {
        self.output
            .0
            .lock()
            .unwrap()
            .parser
            .set_size(rows.try_into().unwrap(), columns.try_into().unwrap());
        self.master.resize(size(columns, rows)).unwrap();
        self
    }

    /// Waits for a whole frame that `is_wanted`, and gives it.
    #[track_caller]
    pub fn until(&mut self, is_wanted: impl Fn(&Screen) -> bool) -> Screen {
        let is_met = |output: &Output| {
            let last_mode = output.bytes.windows(8).rfind(|bytes| bytes.starts_with(b"\x1b[?2026"));
            last_mode != Some(b"\x1b[?2026h") && is_wanted(output.parser.screen())
        };
        let (output, changed) = &*self.output;
        let waiting = |output: &mut Output| !is_met(output) && !output.has_ended;
        let output =
            changed.wait_timeout_while(output.lock().unwrap(), PATIENCE, waiting).unwrap().0;
        let (is_met, screen) = (is_met(&output), output.parser.screen().clone());
        drop(output);
        assert!(is_met, "the screen never came; it shows:\n{}", screen.contents());
        screen
    }

    #[track_caller]
    pub fn shows(&mut self, text: &str) -> &mut Self {
        self.until(|screen| screen.contents().contains(text));
        self
    }

    /// All that the program has written.
    pub fn written(&self) -> String {
        String::from_utf8_lossy(&self.output.0.lock().unwrap().bytes).into_owned()
    }

    /// Waits for the program and its output to end, and gives its exit status.
    #[track_caller]
    pub fn wait(&mut self) -> u32 {
        let deadline = Instant::now() + PATIENCE;
        while !self.output.0.lock().unwrap().has_ended {
            assert!(Instant::now() < deadline, "the program did not end");
            std::thread::sleep(Duration::from_millis(10));
        }
        self.child.wait().unwrap().exit_code()
    }
}

impl Drop for Pty {
    fn drop(&mut self) {
        if let Ok(None) = self.child.try_wait() {
            _ = self.child.kill();
            _ = self.child.wait();
        }
    }
}
