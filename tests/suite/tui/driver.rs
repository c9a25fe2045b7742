//! The TUI's core with no terminal, agent or clock: keys and events in, screens and effects out.

use std::fs;
use std::time::{Duration, Instant};

use crossterm::event::{
    Event as TerminalEvent, KeyCode, KeyEvent, KeyModifiers, MouseEvent, MouseEventKind,
};
use mica::agent::{Event, Finish, ModelInfo, Outcome, Usage};
use mica::chat::Message;
use mica::config::{Config, Key, Sources};
use mica::store::Chat;
use mica::tui::{App, Effect, Input};
use ratatui::buffer::{Buffer, CellWidth};
use ratatui::layout::{Position, Rect};
use tempfile::TempDir;

pub struct Driver {
    pub app: App,
    /// The working directory, which also holds `config.toml`.
    pub folder: TempDir,
    pub buffer: Buffer,
    pub cursor: Option<Position>,
    now: Instant,
}

impl Driver {
    pub fn loading(width: u16, height: u16) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("config.toml");
        fs::write(&file, "# Mine.\nui.colors = 'true'\n").unwrap();
        let config = Config::load(Sources { file: Some(file), ..Sources::default() }).unwrap();
        let now = Instant::now();
        let app = App::new(config, Chat::new(""), Vec::new(), folder.path().into(), now).unwrap();
        let mut driver = Self { app, folder, buffer: Buffer::default(), cursor: None, now };
        driver.resize(width, height);
        driver
    }

    pub fn new(width: u16, height: u16) -> Self {
        let mut driver = Self::loading(width, height);
        driver.ready().effects();
        driver
    }

    pub fn ready(&mut self) -> &mut Self {
        let (name, device) =
            ("ibm-granite/granite-3.3-2b-instruct".into(), "CPU (AVX2, 8 threads)".into());
        self.agent(Event::Ready(ModelInfo {
            name,
            device,
            context: 4096,
            notices: vec![mica::backend::Notice::NoGpu("no GPU was found".into())],
            ..ModelInfo::default()
        }))
    }

    pub fn input(&mut self, input: Input) -> &mut Self {
        self.app.update(input, self.now);
        self.cursor = self.app.draw(&mut self.buffer);
        self
    }

    pub fn agent(&mut self, event: Event) -> &mut Self {
        self.input(Input::Agent(event))
    }

    pub fn wait(&mut self, milliseconds: u64) -> &mut Self {
        self.now += Duration::from_millis(milliseconds);
        self.input(Input::Tick)
    }

    pub fn resize(&mut self, width: u16, height: u16) -> &mut Self {
        self.buffer = Buffer::empty(Rect::new(0, 0, width, height));
        self.input(Input::Terminal(TerminalEvent::Resize(width, height)))
    }

    /// Keys as the settings file names them, with spaces between.
    pub fn press(&mut self, keys: &str) -> &mut Self {
        for name in keys.split(' ') {
            let Key { code, modifiers } = name.to_owned().try_into().unwrap();
            self.input(Input::Terminal(TerminalEvent::Key(KeyEvent::new(code, modifiers))));
        }
        self
    }

    pub fn write(&mut self, text: &str) -> &mut Self {
        for c in text.chars() {
            self.app.update(Input::Terminal(TerminalEvent::Key(KeyCode::Char(c).into())), self.now);
        }
        self.wait(0)
    }

    pub fn enter(&mut self, text: &str) -> &mut Self {
        self.write(text).press("enter")
    }

    pub fn mouse(&mut self, kind: MouseEventKind, column: u16, row: u16) -> &mut Self {
        self.input(Input::Terminal(TerminalEvent::Mouse(MouseEvent {
            kind,
            column,
            row,
            modifiers: KeyModifiers::NONE,
        })))
    }

    /// Streams `reply`, with two seconds for any reasoning.
    pub fn stream(&mut self, reply: &Message) -> &mut Self {
        if !reply.reasoning.is_empty() {
            self.agent(Event::Reasoning { text: reply.reasoning.clone() }).wait(2000);
        }
        self.agent(Event::Text { text: reply.content.clone() })
    }

    pub fn done(&mut self, finish: Finish) -> &mut Self {
        let usage = Usage {
            completion_tokens: 50,
            decode_seconds: 2.0,
            context_used: 1500,
            ..Usage::default()
        };
        self.agent(Event::Done(Outcome { finish, usage }))
    }

    pub fn reply(&mut self, reply: Message) -> &mut Self {
        self.stream(&reply).agent(Event::Message(reply)).done(Finish::Stop)
    }

    /// One whole turn, whose reasoning names its question.
    pub fn turn(&mut self, question: &str, answer: &str) -> &mut Self {
        self.enter(question).reply(Message {
            reasoning: format!("About {question}."),
            ..Message::assistant(answer)
        })
    }

    pub fn effects(&mut self) -> Vec<Effect> {
        self.app.take_effects()
    }

    /// The messages of each request since the effects were last taken.
    pub fn asked(&mut self) -> Vec<Vec<String>> {
        let contents = |effect| match effect {
            Effect::Ask(chat) => {
                Some(chat.messages.into_iter().map(|message| message.content).collect())
            }
            _ => None,
        };
        self.effects().into_iter().filter_map(contents).collect()
    }

    pub fn screen(&self) -> String {
        let row = |cells: &[ratatui::buffer::Cell]| {
            let (mut text, mut at) = (String::new(), 0);
            while let Some(cell) = cells.get(at) {
                text += cell.symbol();
                at += usize::from(cell.symbol().cell_width().max(1));
            }
            text.trim_end().to_owned()
        };
        self.buffer
            .content
            .chunks(self.buffer.area.width.into())
            .map(row)
            .collect::<Vec<_>>()
            .join("\n")
    }

    /// The cell where `text` starts, on a screen without wide characters.
    pub fn find(&self, text: &str) -> (u16, u16) {
        let column = |row: &str| Some(row[..row.find(text)?].chars().count() as u16);
        self.screen().lines().zip(0..).find_map(|(row, y)| Some((column(row)?, y))).unwrap()
    }

    #[track_caller]
    pub fn shows(&mut self, text: &str) -> &mut Self {
        assert!(self.screen().contains(text), "no {text:?} in\n{}", self.screen());
        self
    }

    #[track_caller]
    pub fn hides(&mut self, text: &str) -> &mut Self {
        assert!(!self.screen().contains(text), "{text:?} in\n{}", self.screen());
        self
    }
}
