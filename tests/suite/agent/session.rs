//! An agent in a folder of its own, driven as a front end would drive it.

use std::fs;
use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use mica::agent::{Agent, Conversation, Event, Finish, Model, Options};
use mica::chat::{Message, Role};
use mica::config::Config;
use mica::tools::{Approval, Decision};
use serde_json::Value;
use tempfile::TempDir;

use super::scripted::{Scripted, call, text};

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
        saved: false,
    }
}

/// A working directory, with room for files outside it.
pub struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        let folder = Self(TempDir::new().unwrap());
        fs::create_dir(folder.path("")).unwrap();
        folder
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join("work").join(name)
    }

    pub fn write(&self, name: &str, content: &str) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }
}

pub struct Session {
    events: mpsc::Receiver<Event>,
    pub agent: Agent,
    pub chat: Conversation,
    pub folder: Arc<Folder>,
}

/// The events of one turn.
#[derive(Debug)]
pub struct Told(pub Vec<Event>);

impl Session {
    pub fn new(model: Arc<dyn Model>, options: Options) -> Self {
        Self::within(Arc::new(Folder::new()), model, options)
    }

    fn within(folder: Arc<Folder>, model: Arc<dyn Model>, options: Options) -> Self {
        let (sender, events) = mpsc::channel();
        let options = Options { directory: folder.path(""), ..options };
        let agent = Agent::spawn(options, move |event| _ = sender.send(event));
        agent.use_model(model);
        Self { events, agent, chat: Conversation::new(Vec::new()), folder }
    }

    /// Refuses whatever needs approval.
    pub fn say(&mut self, text: &str) -> Told {
        self.say_and_answer(text, Decision::No)
    }

    pub fn say_and_answer(&mut self, text: &str, decision: Decision) -> Told {
        self.say_and(text, |agent| agent.answer(decision))
    }

    pub fn say_and(&mut self, text: &str, on_approval: impl Fn(&Agent)) -> Told {
        self.chat.messages.push(Message::user(text));
        self.run(on_approval)
    }

    /// Runs a turn on the conversation as it stands.
    pub fn run(&mut self, on_approval: impl Fn(&Agent)) -> Told {
        self.agent.turn(self.chat.clone());
        self.chat.messages.pop_if(|last| last.role == Role::Assistant);
        let mut told = Vec::new();
        while !matches!(told.last(), Some(Event::Done(_) | Event::Error { .. })) {
            let event =
                self.events.recv_timeout(Duration::from_secs(300)).expect("the turn never ended");
            match &event {
                Event::Approval(_) => on_approval(&self.agent),
                Event::Message(message) => self.chat.messages.push(message.clone()),
                _ => {}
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

/// Makes single calls in one folder, with every tool on offer.
pub struct Bench {
    pub folder: Arc<Folder>,
    options: Options,
}

impl Bench {
    pub fn new(changes: &[&str]) -> Self {
        let mut options = options(changes);
        options.tools.offer.extend(["write_file", "edit_file", "shell"].map(String::from));
        Self { folder: Arc::new(Folder::new()), options }
    }

    pub fn call_and(&self, tool: &str, arguments: Value, on_approval: impl Fn(&Agent)) -> Told {
        let model = Scripted::new([vec![call(tool, arguments)], vec![text("Done.")]]);
        Session::within(self.folder.clone(), model, self.options.clone()).say_and("Go", on_approval)
    }

    pub fn call(&self, tool: &str, arguments: Value, decision: Decision) -> Told {
        self.call_and(tool, arguments, |agent| agent.answer(decision))
    }

    /// The result of a call that must need no approval.
    pub fn unasked(&self, tool: &str, arguments: Value) -> String {
        self.call_and(tool, arguments, |_| panic!("it asked for approval")).results().concat()
    }
}

/// Waits for a process to be gone, or to be dead and not yet reaped.
#[cfg(unix)]
pub fn assert_ends(pid: &str) {
    for _ in 0..300 {
        let state =
            std::process::Command::new("ps").args(["-o", "stat=", "-p", pid.trim()]).output();
        if matches!(state.unwrap().stdout.trim_ascii().first(), None | Some(b'Z')) {
            return;
        }
        std::thread::sleep(Duration::from_millis(100));
    }
    panic!("process {pid} is still running");
}
