//! The state of the TUI.

mod actions;
mod chats;
mod commands;
mod completion;
mod keys;
mod mouse;
mod protocol;
mod reply;
mod search;
mod settings;
mod turns;

use std::collections::VecDeque;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Result;

pub(super) use chats::CHATS;
pub(super) use commands::COMMANDS;
pub(super) use completion::Completion;
pub(super) use mouse::Selection;
pub use protocol::{Change, Effect, Input, Request};
pub(super) use reply::{Phase, Run};
pub(super) use search::{Search, matches};
pub(super) use settings::{THEME, TOOLS};

use super::approval::Prompt;
use super::composer::Composer;
use super::pane::{Pane, Scroller};
use super::picker::Picker;
use super::transcript::{Side, Transcript};
use crate::agent::ModelInfo;
use crate::chat::{Document, Message};
use crate::config::{Config, Entry};
use crate::render::Theme;
use crate::store::Chat;

/// How long a remark stays in the status line.
const REMARK_TIME: Duration = Duration::from_secs(5);
/// How often the spinner and the clocks move.
pub(super) const BEAT: Duration = Duration::from_millis(100);

pub(super) enum Model {
    Loading { stage: String, done: u64, total: u64 },
    Ready(ModelInfo),
    Failed(String),
}

impl Model {
    pub fn info(&self) -> Option<&ModelInfo> {
        if let Self::Ready(info) = self { Some(info) } else { None }
    }
}

/// What is open over the chat. The last one takes the keys.
pub(super) enum Layer {
    Help { scroll: usize },
    Facts { scroll: usize },
    Picker(Picker),
    Approval(Prompt),
    Search(Search),
}

pub struct App {
    pub(super) config: Config,
    pub(super) directory: PathBuf,
    pub(super) started: Instant,
    pub(super) now: Instant,
    effects: Vec<Effect>,

    pub(super) model: Model,
    pub(super) chat: Chat,
    /// The turn that is being answered: always the chat's last.
    pub(super) run: Option<Run>,
    /// Messages sent while a reply was running.
    pub(super) queue: VecDeque<Message>,
    /// Files from the command line, for the first message.
    pub(super) attachments: Vec<Document>,
    /// Tokens a second, in the last reply.
    pub(super) speed: f64,

    pub(super) composer: Composer,
    /// The turn whose message is in the composer, and the draft that waits meanwhile.
    pub(super) editing: Option<(usize, String)>,
    pub(super) completion: Option<Completion>,
    /// The working directory's files, once `@` has asked for them.
    files: Option<Vec<String>>,

    pub(super) transcript: Transcript,
    pub(super) response: Pane,
    pub(super) reasoning: Pane,
    /// The turn that the Reasoning pane last showed.
    pub(super) reasoning_of: Option<i64>,
    focus: Side,
    /// A turn picked by a key or a click, until the next scroll.
    chosen: Option<usize>,
    pub(super) selection: Option<Selection>,
    pub(super) layers: Vec<Layer>,

    /// A passing word in the status line, and when it ends.
    pub(super) remark: Option<(String, Instant)>,
    /// An error above the input, until it is mended or dismissed.
    pub(super) problem: Option<String>,
    /// Why the chat is not being saved, until it is again.
    pub(super) unsaved: Option<String>,
    /// Why the last key or command did nothing, until the next key.
    pub(super) complaint: Option<String>,
    /// Until when another interrupt quits.
    quits_until: Instant,
    /// The setting that `/save` would write.
    last_change: Option<Entry>,
}

impl App {
    pub fn new(
        config: Config,
        chat: Chat,
        attachments: Vec<Document>,
        directory: PathBuf,
        now: Instant,
    ) -> Result<Self> {
        let mut app = Self {
            transcript: Transcript::new(Theme::load(&config)?),
            config,
            directory,
            started: now,
            now,
            effects: Vec::new(),
            model: Model::Failed(String::new()),
            chat,
            run: None,
            queue: VecDeque::new(),
            attachments,
            speed: 0.0,
            composer: Composer::default(),
            editing: None,
            completion: None,
            files: None,
            response: Pane::default(),
            reasoning: Pane::default(),
            reasoning_of: None,
            focus: Side::Response,
            chosen: None,
            selection: None,
            layers: Vec::new(),
            remark: None,
            problem: None,
            unsaved: None,
            complaint: None,
            quits_until: now,
            last_change: None,
        };
        app.load();
        if app.config.ui.save_chats {
            app.effects.push(Effect::Store(Request::History));
        }
        app.mark_abandoned();
        Ok(app)
    }

    pub fn update(&mut self, input: Input, now: Instant) {
        self.now = now;
        self.remark.take_if(|(_, end)| *end <= now);
        let describe = |outcome: Result<()>| outcome.err().map(|error| format!("{error:#}"));
        match input {
            Input::Tick => {}
            Input::Terminal(event) => {
                self.complaint = describe(self.on_terminal(event)).or(self.complaint.take())
            }
            Input::SettingsChanged => self.problem = describe(self.reload()),
            Input::Opened(chat) => self.complaint = describe(self.open(chat)),
            Input::Agent(event) => self.on_agent(event),
            Input::Edited(text) => self.composer.set(text.trim_end()),
            Input::Files(files) => {
                self.files = Some(files);
                self.complete();
            }
            Input::History(questions) => self.composer.add_history(questions),
            Input::Chats(chats) => self.show_chats(&chats),
            Input::Found { query, chats } => self.show_found(&query, &chats),
            Input::Deleted => self.say("Deleted the chat"),
            Input::Unsaved(cause) => self.show_unsaved(cause),
            Input::Problem(text) => self.problem = Some(text),
        }
        self.save_if_due();
    }

    pub fn take_effects(&mut self) -> Vec<Effect> {
        std::mem::take(&mut self.effects)
    }

    /// When the screen would next change by itself. `None` when idle.
    pub fn wake_at(&self) -> Option<Instant> {
        let is_busy = self.run.is_some() || matches!(self.model, Model::Loading { .. });
        let colours = self.transcript.pending.then(|| self.now + BEAT / 8);
        colours.or(is_busy.then(|| self.now + BEAT)).or(self.remark.as_ref().map(|(_, end)| *end))
    }

    pub fn config(&self) -> &Config {
        &self.config
    }

    pub fn chat(&self) -> &Chat {
        &self.chat
    }

    fn say(&mut self, text: impl Into<String>) {
        self.remark = Some((text.into(), self.now + REMARK_TIME));
    }

    /// The pane that keys scroll and search.
    pub(super) fn focused(&self) -> Side {
        if self.reasoning.area.is_empty() { Side::Response } else { self.focus }
    }

    pub(super) fn pane(&self, side: Side) -> &Pane {
        if side == Side::Response { &self.response } else { &self.reasoning }
    }

    pub(super) fn scroller(&mut self, side: Side) -> Scroller<'_> {
        let in_view = self.turn_in_view().map_or(0..0, |depth| depth..depth + 1);
        let (pane, turns) = match side {
            Side::Response => (&mut self.response, 0..self.chat.len()),
            Side::Reasoning => (&mut self.reasoning, in_view),
        };
        Scroller { pane, side, turns, chat: &self.chat, transcript: &mut self.transcript }
    }

    /// The turn whose reasoning is shown, and that copying and editing act on.
    pub(super) fn turn_in_view(&self) -> Option<usize> {
        let last = self.chat.len().checked_sub(1)?;
        let Pane { top, visible, .. } = &self.response;
        let scrolled_to = top.map(|top| match visible.get(visible.len() / 2) {
            Some(middle) if top.row > 0 => middle.depth,
            _ => top.depth,
        });
        Some(self.chosen.or(scrolled_to).map_or(last, |depth| depth.min(last)))
    }

    fn follow(&mut self) {
        (self.response.top, self.chosen, self.selection) = (None, None, None);
    }
}
