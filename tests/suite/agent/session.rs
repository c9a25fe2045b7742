//! An agent in a folder of its own, driven as a front end would drive it.

use std::fs;
use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use mica::agent::{Agent, Conversation, Event, Finish, Model, Options};
use mica::chat::{Message, Role};
use mica::config::Config;
use mica::tools::{Approval, Decision};
use tempfile::TempDir;

/// The defaults with `key=value` changes, as the TUI would have them.
pub fn options(changes: &[&str]) -> Options {
    let change = |config: Config, change: &&str| config.with(change.parse().unwrap()).unwrap();
    let config = changes.iter().fold(Config::defaults(), change);
    Options {
        chat: config.chat.clone(),
        tools: config.tools.clone(),
        sampling: config.sampling.clone(),
        schema: None,
        directory: ".".into(),
        can_ask: true,
        drop_old_turns: true,
    }
}

pub struct Session {
    /// Before `agent`, so that it is gone first and never holds the agent up.
    events: mpsc::Receiver<Event>,
    pub agent: Agent,
    pub chat: Conversation,
    /// Holds the working directory, and room for files outside it.
    folder: TempDir,
}

/// The events of one turn.
#[derive(Debug)]
pub struct Told(pub Vec<Event>);

impl Session {
    pub fn new(model: Arc<dyn Model>, options: Options) -> Self {
        let folder = TempDir::new().unwrap();
        let directory = folder.path().join("work");
        fs::create_dir(&directory).unwrap();
        let (sender, events) = mpsc::channel();
        let agent =
            Agent::spawn(Options { directory, ..options }, move |event| _ = sender.send(event));
        agent.use_model(model);
        Self { events, agent, chat: Conversation::new(Vec::new()), folder }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join("work").join(name)
    }

    pub fn write(&self, name: &str, content: &str) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    /// Refuses whatever needs approval.
    pub fn say(&mut self, text: &str) -> Told {
        self.say_and_answer(text, Decision::No)
    }

    pub fn say_and_answer(&mut self, text: &str, decision: Decision) -> Told {
        self.chat.messages.push(Message::user(text));
        self.run(|agent, event| {
            if matches!(event, Event::Approval(_)) {
                agent.answer(decision);
            }
        })
    }

    /// Runs a turn on the conversation as it stands.
    pub fn run(&mut self, mut react: impl FnMut(&Agent, &Event)) -> Told {
        self.agent.turn(self.chat.clone());
        self.chat.messages.pop_if(|last| last.role == Role::Assistant);
        let mut told = Vec::new();
        while !matches!(told.last(), Some(Event::Done(_) | Event::Error { .. })) {
            let event =
                self.events.recv_timeout(Duration::from_secs(300)).expect("the turn never ended");
            react(&self.agent, &event);
            if let Event::Message(message) = &event {
                self.chat.messages.push(message.clone());
            }
            told.push(event);
        }
        Told(told)
    }

    pub fn last(&self) -> &Message {
        self.chat.messages.last().unwrap()
    }
}

impl Told {
    fn all<'a, T>(&'a self, pick: impl Fn(&'a Event) -> Option<T>) -> Vec<T> {
        self.0.iter().filter_map(pick).collect()
    }

    pub fn results(&self) -> Vec<&str> {
        self.all(|event| {
            if let Event::ToolResult { content, .. } = event { Some(&content[..]) } else { None }
        })
    }

    pub fn approvals(&self) -> Vec<&Approval> {
        self.all(|event| if let Event::Approval(approval) = event { Some(approval) } else { None })
    }

    pub fn notices(&self) -> Vec<&str> {
        self.all(|event| if let Event::Notice { text } = event { Some(&text[..]) } else { None })
    }

    pub fn finish(&self) -> Finish {
        match self.0.last() {
            Some(Event::Done(outcome)) => outcome.finish,
            other => panic!("the turn ended with {other:?}"),
        }
    }

    pub fn error(&self) -> &str {
        match self.0.last() {
            Some(Event::Error { message }) => message,
            other => panic!("the turn ended with {other:?}"),
        }
    }
}
