//! The loop that feeds the app and carries out its effects. It sleeps unless something happens.

mod files;
mod recorder;
mod terminal;

use std::io::{self, IsTerminal, Write};
use std::ops::ControlFlow;
use std::panic::{self, AssertUnwindSafe};
use std::path::PathBuf;
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use crossterm::event::Event;
#[cfg(unix)]
use rustix::process::Signal;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::{App, Effect, Input};
use crate::agent::{self, Agent};
use crate::config::{self, Config};
use crate::exit::Status;
use crate::store::{Chat, Store, Which};
use crate::{log, tools};
use recorder::Recorder;
use terminal::Screen;

/// The least time between frames: short after a key, and longer for streamed text, which would
/// otherwise take a core from the model.
const KEY_FRAME: Duration = Duration::from_millis(2);
const STREAM_FRAME: Duration = Duration::from_millis(33);

/// How long tools and MCP servers get to stop.
const PARTING: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct Start {
    pub resume: Option<Which>,
    /// Attached to the first message.
    pub files: Vec<PathBuf>,
}

enum Message {
    Input(Input),
    Terminal(io::Result<Event>),
    /// A signal that ends the program, by its number.
    Signal(u8),
    /// The program was stopped from outside, and now runs again.
    #[cfg_attr(not(unix), expect(dead_code))]
    Continued,
    Panic(String),
}

/// Runs the TUI until the user leaves. However it ends, the terminal is restored and the chat saved.
pub fn run(config: Config, start: Start) -> Result<Status> {
    ensure!(
        io::stdout().is_terminal(),
        "the chat needs a terminal; for one answer, give the question as an argument"
    );
    let chat = start
        .resume
        .map_or_else(|| Ok(Chat::new("")), |which| Store::open_default()?.find(&which))?;
    let attachments = start.files.iter().map(|path| tools::attach(path)).collect::<Result<_>>()?;
    let options = config.agent_options().context("cannot find the working directory")?;
    let app =
        App::new(config.clone(), chat, attachments, options.directory.clone(), Instant::now())?;

    // Unbounded, so that a slow terminal never holds up the model.
    let (sender, mut messages) = unbounded_channel();
    let tokio = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let _context = tokio.enter();
    forward_signals(&sender)?;
    let report = sender.clone();
    let usual_hook = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        log::panic(panic);
        _ = report.send(Message::Panic(panic.to_string()));
    }));

    let deliver = |sender: &UnboundedSender<Message>| {
        let sender = sender.clone();
        move |input| drop(sender.send(Message::Input(input)))
    };
    let (to_app, on_change) = (deliver(&sender), deliver(&sender));
    let mut runtime = Runtime {
        agent: Agent::spawn(options, move |event| to_app(Input::Agent(event))),
        recorder: Recorder::spawn(deliver(&sender)),
        screen: Screen::default(),
        app,
        sender,
    };
    files::watch_settings(config, move || on_change(Input::SettingsChanged));

    let outcome =
        panic::catch_unwind(AssertUnwindSafe(|| tokio.block_on(runtime.serve(&mut messages))));
    let outcome = outcome.unwrap_or_else(|_| {
        let text = |message| if let Message::Panic(text) = message { Some(text) } else { None };
        let mut left = std::iter::from_fn(|| messages.try_recv().ok());
        Err(bug(&left.find_map(text).unwrap_or_default()))
    });
    runtime.shut_down(|| panic::set_hook(usual_hook));
    outcome
}

fn bug(panic: &str) -> anyhow::Error {
    anyhow!("this is a bug in mica: it {panic}")
}

fn forward_signals(sender: &UnboundedSender<Message>) -> io::Result<()> {
    #[cfg(unix)]
    for number in [Signal::HUP, Signal::INT, Signal::QUIT, Signal::TERM, Signal::CONT] {
        let mut stream = tokio::signal::unix::signal(number.as_raw().into())?;
        let sender = sender.clone();
        tokio::spawn(async move {
            while stream.recv().await.is_some() {
                _ = sender.send(if number == Signal::CONT {
                    Message::Continued
                } else {
                    Message::Signal(number.as_raw() as u8)
                });
            }
        });
    }
    #[cfg(windows)]
    {
        let (mut closed, sender) = (tokio::signal::windows::ctrl_close()?, sender.clone());
        tokio::spawn(async move {
            closed.recv().await.map(|()| sender.send(Message::Signal(1)).is_ok())
        });
    }
    Ok(())
}

struct Runtime {
    app: App,
    screen: Screen,
    agent: Agent,
    recorder: Recorder,
    sender: UnboundedSender<Message>,
}

impl Runtime {
    async fn serve(&mut self, messages: &mut UnboundedReceiver<Message>) -> Result<Status> {
        self.screen.enter().context("cannot set up the terminal")?;
        let sender = self.sender.clone();
        let read_on =
            terminal::read_events(move |event| drop(sender.send(Message::Terminal(event))));
        let mut drawn_at = Instant::now();
        // When the screen must next be drawn, if it is out of date.
        let mut due = Some(drawn_at);
        let mut reader_waits = false;
        loop {
            if due.take_if(|due| *due <= Instant::now()).is_some() {
                self.screen.frame(self.app.config().ui.mouse, |buffer| self.app.draw(buffer))?;
                drawn_at = Instant::now();
            }
            for effect in self.app.take_effects() {
                if effect == Effect::Quit {
                    return Ok(0);
                }
                self.carry_out(effect)?;
            }
            if reader_waits {
                read_on.send(())?;
            }

            let message = match due.or(self.app.wake_at()) {
                Some(deadline) => {
                    tokio::time::timeout_at(deadline.into(), messages.recv()).await.ok().flatten()
                }
                None => messages.recv().await,
            };
            reader_waits = matches!(message, Some(Message::Terminal(_)));
            let (input, pace) = match self.interpret(message)? {
                ControlFlow::Continue(next) => next,
                ControlFlow::Break(status) => return Ok(status),
            };
            self.app.update(input, Instant::now());
            due = due.into_iter().chain([drawn_at + pace]).min();
        }
    }

    /// What the app is told of `message`, and how soon after the last frame the next is due.
    fn interpret(
        &mut self,
        message: Option<Message>,
    ) -> Result<ControlFlow<Status, (Input, Duration)>> {
        Ok(ControlFlow::Continue(match message {
            None => (Input::Tick, Duration::ZERO),
            Some(Message::Input(Input::Agent(event))) => {
                // A GPU driver may have printed over the screen as it started.
                if let agent::Event::Ready(_) = event {
                    self.screen.forget();
                }
                (Input::Agent(event), STREAM_FRAME)
            }
            Some(Message::Input(input)) => (input, KEY_FRAME),
            Some(Message::Terminal(event)) => {
                let event = event.context("cannot read from the terminal")?;
                // Even at its old size, a terminal that was resized may have lost text.
                if let Event::Resize(..) = event {
                    self.screen.forget();
                }
                (Input::Terminal(event), KEY_FRAME)
            }
            Some(Message::Continued) => {
                self.screen.enter()?;
                (Input::Tick, Duration::ZERO)
            }
            Some(Message::Signal(number)) => return Ok(ControlFlow::Break(128 + number)),
            Some(Message::Panic(text)) => bail!(bug(&text)),
        }))
    }

    fn carry_out(&mut self, effect: Effect) -> io::Result<()> {
        match effect {
            Effect::Load => self.agent.load(self.app.config().source()),
            Effect::Configure => self.agent.configure(self.app.config().agent_options()?),
            Effect::Warm(chat) => self.agent.warm(chat),
            Effect::Ask(chat) => self.agent.turn(chat),
            Effect::Answer(decision) => self.agent.answer(decision),
            Effect::Cancel => self.agent.cancel(),
            Effect::ListTools => self.agent.list_tools(),
            Effect::ForgetApprovals => self.agent.new_chat(),
            Effect::Store(request) => self.recorder.send(request),
            Effect::ListFiles => {
                let (directory, sender) = (self.app.directory.clone(), self.sender.clone());
                thread::spawn(move || {
                    drop(sender.send(Message::Input(Input::Files(files::list(&directory)))))
                });
            }
            Effect::Copy(text) => terminal::copy(&text)?,
            Effect::EditDraft(draft) => {
                self.step_aside(|| files::edit_draft(&draft).map(Input::Edited))?
            }
            Effect::EditSettings => {
                let path = self.app.config().path();
                self.step_aside(|| config::edit_settings(&path?).map(|()| Input::SettingsChanged))?;
            }
            Effect::Suspend => self.step_aside(|| {
                #[cfg(unix)]
                rustix::process::kill_current_process_group(Signal::TSTP)?;
                Ok(Input::Tick)
            })?,
            Effect::Redraw => {
                self.screen.forget();
                _ = self.sender.send(Message::Input(Input::Tick));
            }
            Effect::Quit => {}
        }
        Ok(())
    }

    /// Leaves the terminal to another program while `work` runs.
    fn step_aside(&mut self, work: impl FnOnce() -> Result<Input>) -> io::Result<()> {
        self.recorder.flush();
        terminal::restore();
        let input = work().unwrap_or_else(|error| Input::Problem(format!("{error:#}")));
        self.app.update(input, Instant::now());
        _ = self.sender.send(Message::Input(Input::Tick));
        self.screen.enter()
    }

    /// `on_restored` runs as soon as the terminal is the shell's again.
    fn shut_down(self, on_restored: impl FnOnce()) {
        let Self { mut app, screen, agent, recorder, .. } = self;
        drop(screen);
        on_restored();
        app.close();
        for effect in app.take_effects() {
            if let Effect::Store(request) = effect {
                recorder.send(request);
            }
        }
        _ = match recorder.finish() {
            Ok(true) if !app.chat().is_empty() => {
                writeln!(io::stderr(), "To come back to this chat: mica --resume {}", app.chat().id)
            }
            Ok(_) => Ok(()),
            Err(error) => writeln!(
                io::stderr(),
                "mica: the chat was not saved: {}",
                crate::render::safe(&error)
            ),
        };
        // A load that is stuck in a driver or on the network must not keep the user waiting.
        let (done, wait) = mpsc::channel::<()>();
        thread::spawn(move || drop((agent, done)));
        _ = wait.recv_timeout(PARTING);
    }
}
