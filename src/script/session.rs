//! The loop that starts turns, and writes their events in the order of the questions.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender, SyncSender};
use std::{io, thread};

use anyhow::{Result, anyhow};

use super::history::History;
use super::input::{Item, Reader};
use super::output::Output;
use super::{Ending, Format, Input, Job, approval, status, watch};
use crate::agent::{Agent, Cancel, Conversation, Event, Finish, Model, Options, Outcome, Usage};
use crate::chat::{Message, Role};
use crate::config::Config;
use crate::tools::Decision;

/// With `--each-line`, how many answers for each agent may wait behind a slow one.
const LEAD: usize = 8;

enum Signal {
    Loaded(Result<Arc<dyn Model>>),
    Read(Result<Option<Item>>),
    /// From the agent with this number.
    Event(usize, Event),
    Decided(Decision),
    Stop(Ending),
}

/// A question whose answer is not yet all written.
struct Turn {
    line: Option<usize>,
    /// The agent at work on it.
    agent: Option<usize>,
    unwritten: Vec<Event>,
}

struct Session {
    /// First, so that it is dropped before the agents, which may be waiting to send.
    signals: Receiver<Signal>,
    sender: SyncSender<Signal>,
    job: Job,
    config: Config,
    options: Options,
    output: Output,
    /// Absent with `--each-line`, whose turns know nothing of each other.
    history: Option<History>,

    model: Option<Arc<dyn Model>>,
    agents: Vec<Agent>,
    /// Lets the reader take one more message.
    permit: Sender<()>,
    /// Read, or being read, and not yet started.
    reading: bool,
    next: Option<Item>,
    /// How the input ended. An error waits until the answers before it are written.
    input_end: Option<Result<()>>,
    turns: VecDeque<Turn>,

    ending: Ending,
    stopping: bool,
}

pub fn run(config: Config, job: Job) -> Result<Ending> {
    let mut session = Session::start(config, job)?;
    let ending = session.run();
    status::clear();
    ending
}

impl Session {
    fn start(config: Config, job: Job) -> Result<Self> {
        let (sender, signals) = mpsc::sync_channel(256);
        let stop = |ending| {
            let sender = sender.clone();
            move || drop(sender.send(Signal::Stop(ending)))
        };
        watch::signals(stop(Ending::Interrupted))?;
        watch::reader(stop(Ending::Answered));

        let is_chat = job.input != Input::Lines;
        let history = is_chat.then(|| History::open(job.chat.as_ref()));
        let history = history.transpose()?;

        let (source, loaded) = (config.source(), sender.clone());
        thread::spawn(move || {
            let model = source.open(&Cancel::default(), &mut |event| status::progress(&event));
            drop(loaded.send(Signal::Loaded(model)));
        });

        let (permit, permits) = mpsc::channel();
        let (mut reader, read) = (Reader::new(job.input, job.instruction.clone()), sender.clone());
        thread::spawn(move || {
            permits.iter().try_for_each(|()| read.send(Signal::Read(reader.read())).ok())
        });

        let options = Options {
            schema: job.schema.clone(),
            can_ask: is_chat && approval::can_ask(),
            drop_old_turns: false,
            saved: job.chat.is_some(),
            ..config.agent_options()?
        };
        Ok(Self {
            signals,
            sender,
            output: Output::new(&config, &job)?,
            job,
            config,
            options,
            history,
            model: None,
            agents: Vec::new(),
            permit,
            reading: false,
            next: None,
            input_end: None,
            turns: VecDeque::new(),
            ending: Ending::Answered,
            stopping: false,
        })
    }

    fn run(&mut self) -> Result<Ending> {
        let ending = self.answer_all();
        if let Err(error) = &ending {
            let event = Event::Error { message: format!("{error:#}") };
            // The error that is being reported matters more than one in reporting it.
            let _ = self.output.event(&event, &Default::default());
        }
        ending
    }

    fn answer_all(&mut self) -> Result<Ending> {
        loop {
            self.start_next();
            self.write_ready()?;
            if self.turns.is_empty() && self.stopping {
                return Ok(self.ending);
            } else if self.turns.is_empty()
                && let Some(end) = self.input_end.take()
            {
                return end.map(|()| self.ending);
            }
            self.ask_for_more();

            match self.signals.recv()? {
                Signal::Loaded(model) => self.adopt(model?)?,
                Signal::Read(Ok(Some(item))) => self.next = Some(item),
                Signal::Read(end) => self.input_end = Some(end.map(drop)),
                Signal::Event(agent, event) => self.take(agent, event),
                Signal::Decided(decision) => self.agents[0].answer(decision),
                Signal::Stop(ending) => self.stop(ending),
            }
        }
    }

    fn adopt(&mut self, model: Arc<dyn Model>) -> Result<()> {
        let info = model.info();
        self.options.sampling = self.config.with_model_defaults(&info.defaults).sampling.clone();
        self.model = Some(model);
        status::clear();
        if self.job.format != Format::Events {
            status::device_notices(&info.notices);
            return Ok(());
        }
        Ok(info
            .notices
            .iter()
            .try_for_each(|notice| self.output.event(&Event::notice(notice.to_string()), &info))?)
    }

    fn ask_for_more(&mut self) {
        let (most_agents, most_turns) = match self.history {
            Some(_) => (1, 1),
            None => (self.config.engine.parallel, LEAD * self.config.engine.parallel),
        };
        let busy = self.turns.iter().filter(|turn| turn.agent.is_some()).count();
        if !self.reading && busy < most_agents && self.turns.len() < most_turns {
            self.reading = self.permit.send(()).is_ok();
        }
    }

    fn start_next(&mut self) {
        let Some(model) = self.model.clone().filter(|_| !self.stopping) else { return };
        let Some(Item { mut message, line }) = self.next.take() else { return };
        self.reading = false;
        if message.role == Role::System {
            self.options.chat.system = message.content;
            return self.agents.iter().for_each(|agent| agent.configure(self.options.clone()));
        } else if message.content.is_empty() {
            let blank = Event::Done(Outcome { finish: Finish::Stop, usage: Usage::default() });
            return self.turns.push_back(Turn { line, agent: None, unwritten: vec![blank] });
        }

        let chat = match &mut self.history {
            Some(history) => {
                message.documents = std::mem::take(&mut self.job.documents);
                history.ask(message)
            }
            None => {
                let documents = self.job.documents.clone();
                Conversation::new(vec![Message { documents, ..message }])
            }
        };
        self.output.busy("Answering", &model.info());
        let agent = self.idle_agent(model);
        self.agents[agent].turn(chat);
        self.turns.push_back(Turn { line, agent: Some(agent), unwritten: Vec::new() });
    }

    fn idle_agent(&mut self, model: Arc<dyn Model>) -> usize {
        let is_idle = |agent: &usize| self.turns.iter().all(|turn| turn.agent != Some(*agent));
        (0..self.agents.len()).find(is_idle).unwrap_or_else(|| {
            let (number, sender) = (self.agents.len(), self.sender.clone());
            let emit = move |event| drop(sender.send(Signal::Event(number, event)));
            self.agents.push(Agent::spawn(self.options.clone(), emit));
            self.agents[number].use_model(model);
            number
        })
    }

    fn take(&mut self, agent: usize, event: Event) {
        if let Some(turn) = self.turns.iter_mut().find(|turn| turn.agent == Some(agent)) {
            turn.agent.take_if(|_| matches!(event, Event::Done(_) | Event::Error { .. }));
            turn.unwritten.push(event);
        }
    }

    /// Running turns are cancelled, not dropped, so that what they wrote is saved.
    fn stop(&mut self, ending: Ending) {
        if !std::mem::replace(&mut self.stopping, true) {
            self.ending = ending;
            self.agents.iter().for_each(Agent::cancel);
            self.turns.truncate(1);
        }
    }

    fn write_ready(&mut self) -> Result<()> {
        while let Some(turn) = self.turns.front_mut() {
            let (line, is_over) = (turn.line, turn.agent.is_none());
            for event in std::mem::take(&mut turn.unwritten) {
                self.write(event, line)?;
            }
            if !is_over {
                break;
            }
            self.turns.pop_front();
        }
        Ok(())
    }

    fn write(&mut self, event: Event, line: Option<usize>) -> Result<()> {
        let info = self.model.as_ref().expect("a turn has a model").info();
        let place = || line.map(|line| format!("line {line} of stdin: ")).unwrap_or_default();
        // Whoever hears that a turn has ended may kill mica at once, so it is saved first.
        let saved = self.history.as_mut().map_or(Ok(()), |history| history.record(&event));
        if let Event::Error { message } = event {
            return saved.and(Err(anyhow!("{}{message}", place())));
        }
        match self.output.event(&event, &info) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => self.stop(Ending::Answered),
            written => written?,
        }

        match event {
            Event::Approval(approval) => {
                let sender = self.sender.clone();
                thread::spawn(move || drop(sender.send(Signal::Decided(approval::ask(&approval)))));
            }
            Event::Done(Outcome { finish, usage }) if !self.stopping => {
                if self.history.is_some() {
                    status::footer(&info, &usage);
                }
                if finish == Finish::Length {
                    let cause = "--max-tokens or the end of the context";
                    status::notice(&format!("{}the answer was cut off by {cause}", place()));
                    self.ending = Ending::CutOff;
                }
            }
            _ => {}
        }
        saved
    }
}
