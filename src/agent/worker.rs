//! The thread that loads a model and runs turns, and the handle that a front end holds.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, MutexGuard, mpsc};
use std::thread::{self, JoinHandle};

use anyhow::{Context, Result, anyhow};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::event::{Event, Finish, Outcome, Usage};
use super::fit;
use super::model::Model;
use super::settings::{Conversation, Options};
use super::source::Source;
use super::turn::Turn;
use crate::log;
use crate::tools::{Cancel, Decision, Toolbox};

type Job = Box<dyn FnOnce(&mut Worker) -> Result<()> + Send>;

/// Its methods return at once, and are carried out in order. One that fails emits [`Event::Error`].
pub struct Agent {
    jobs: Option<mpsc::Sender<Job>>,
    decisions: UnboundedSender<Decision>,
    cancels: Mutex<Cancels>,
    thread: Option<JoinHandle<()>>,
}

/// Each is shared by the jobs of its kind that were queued since it was last used.
#[derive(Default)]
struct Cancels {
    load: Cancel,
    warm: Cancel,
    turn: Cancel,
    /// What the last load was for.
    source: Option<Source>,
}

fn renew(cancel: &mut Cancel) {
    std::mem::take(cancel).cancel();
}

impl Agent {
    /// `emit` is called on the agent's thread. It must not block for ever once the agent is dropped.
    pub fn spawn(options: Options, emit: impl FnMut(Event) + Send + 'static) -> Self {
        let (jobs, queue) = mpsc::channel::<Job>();
        let (decisions, answers) = unbounded_channel();
        let thread = thread::spawn(move || {
            let emit = Box::new(emit);
            let mut worker = Worker {
                options,
                emit,
                answers,
                model: None,
                source: None,
                toolbox: None,
                dropped: 0,
            };
            for job in queue {
                // A front end waits for the end of each turn, so even a panic must be reported.
                let done = catch_unwind(AssertUnwindSafe(|| job(&mut worker)));
                if let Err(error) = done.unwrap_or_else(|_| Err(anyhow!("mica has hit a bug"))) {
                    log::failure("a job", &error);
                    (worker.emit)(error.into());
                }
            }
        });
        Self { jobs: Some(jobs), decisions, cancels: Mutex::default(), thread: Some(thread) }
    }

    /// Emits `Loading`, then `Ready`; or nothing, if this source is the one in use. It takes the
    /// place of any other load that is under way.
    pub fn load(&self, source: Source) {
        let cancel = {
            let mut cancels = self.cancels();
            if cancels.source.replace(source.clone()).as_ref() != Some(&source) {
                renew(&mut cancels.load);
            }
            cancels.load.clone()
        };
        self.queue(move |worker| worker.load(source, &cancel));
    }

    /// Emits `Ready`.
    pub fn use_model(&self, model: Arc<dyn Model>) {
        self.queue(|worker| {
            worker.adopt(model, None);
            Ok(())
        });
    }

    pub fn configure(&self, options: Options) {
        self.queue(|worker| {
            worker.options = options;
            Ok(())
        });
    }

    /// Reads the conversation into the cache, until the agent is asked for anything else.
    pub fn warm(&self, chat: Conversation) {
        renew(&mut self.cancels().warm);
        let cancel = self.cancels().warm.clone();
        self.send(move |worker| {
            // The next turn meets the same failure, and reports it.
            _ = worker.warm(chat, &cancel);
            Ok(())
        });
    }

    /// Answers the last message, or continues it if it is the assistant's. The last event is `Done`
    /// or `Error`.
    pub fn turn(&self, chat: Conversation) {
        let cancel = self.cancels().turn.clone();
        self.queue(move |worker| {
            let outcome = worker.turn(chat, &cancel)?;
            (worker.emit)(Event::Done(outcome));
            Ok(())
        });
    }

    /// Answers an [`Event::Approval`].
    pub fn answer(&self, decision: Decision) {
        self.decisions.send(decision).expect("the worker lives as long as the agent");
    }

    /// Starts every MCP server, and emits `Tools`.
    pub fn list_tools(&self) {
        let cancel = self.cancels().turn.clone();
        self.queue(move |worker| {
            let toolbox = open_toolbox(&mut worker.toolbox, &worker.options)?;
            toolbox
                .start_servers(true, &cancel)
                .into_iter()
                .map(Event::notice)
                .for_each(&mut worker.emit);
            (worker.emit)(Event::Tools { tools: toolbox.list() });
            Ok(())
        });
    }

    /// Forgets the approvals that were given for the last chat.
    pub fn new_chat(&self) {
        self.queue(|worker| {
            worker.toolbox.iter_mut().for_each(Toolbox::forget_grants);
            worker.dropped = 0;
            Ok(())
        });
    }

    /// Ends the running turn and those that wait. A load goes on.
    pub fn cancel(&self) {
        renew(&mut self.cancels().turn);
    }

    fn cancels(&self) -> MutexGuard<'_, Cancels> {
        self.cancels.lock().expect("no holder panics")
    }

    fn queue(&self, job: impl FnOnce(&mut Worker) -> Result<()> + Send + 'static) {
        renew(&mut self.cancels().warm);
        self.send(job);
    }

    fn send(&self, job: impl FnOnce(&mut Worker) -> Result<()> + Send + 'static) {
        let sent = self.jobs.as_ref().is_some_and(|jobs| jobs.send(Box::new(job)).is_ok());
        assert!(sent, "the worker lives as long as the agent");
    }
}

/// Waits for tools and MCP servers to be stopped.
impl Drop for Agent {
    fn drop(&mut self) {
        let Cancels { load, warm, turn, .. } = std::mem::take(&mut *self.cancels());
        [load, warm, turn].iter().for_each(Cancel::cancel);
        self.jobs = None;
        _ = self.thread.take().map(JoinHandle::join);
    }
}

struct Worker {
    options: Options,
    emit: Box<dyn FnMut(Event)>,
    answers: UnboundedReceiver<Decision>,
    model: Option<Arc<dyn Model>>,
    source: Option<Source>,
    toolbox: Option<Toolbox>,
    dropped: usize,
}

impl Worker {
    fn load(&mut self, source: Source, cancel: &Cancel) -> Result<()> {
        if self.source.as_ref() == Some(&source) {
            return Ok(());
        }
        // Two models may not fit in memory together.
        (self.model, self.source) = (None, None);
        match source.open(cancel, &mut self.emit) {
            Ok(model) => self.adopt(model, Some(source)),
            Err(_) if cancel.is_cancelled() => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }

    fn adopt(&mut self, model: Arc<dyn Model>, source: Option<Source>) {
        (self.emit)(Event::Ready(model.info()));
        (self.model, self.source) = (Some(model), source);
    }

    fn warm(&mut self, chat: Conversation, cancel: &Cancel) -> Result<()> {
        let Some(model) = self.model.as_ref().filter(|_| !cancel.is_cancelled()) else {
            return Ok(());
        };
        let toolbox = open_toolbox(&mut self.toolbox, &self.options)?;
        let request = self.options.request(chat, toolbox.offered());
        fit::fitting(&request, model.info().context, |fitted, _| model.warm(fitted, cancel))
    }

    fn turn(&mut self, chat: Conversation, cancel: &Cancel) -> Result<Outcome> {
        if cancel.is_cancelled() {
            return Ok(Outcome { finish: Finish::Cancelled, usage: Usage::default() });
        }
        // An answer that came too late for an earlier question must not approve another.
        while self.answers.try_recv().is_ok() {}
        let model = self.model.as_deref().context("no model is loaded")?;
        let before = model.info();
        let mut turn = Turn {
            model,
            options: &self.options,
            toolbox: open_toolbox(&mut self.toolbox, &self.options)?,
            cancel,
            emit: &mut self.emit,
            decide: &mut || cancel.block_on(self.answers.recv()).flatten().unwrap_or(Decision::No),
            dropped: &mut self.dropped,
        };
        let outcome = turn.run(chat);
        // The CPU takes over from a device that fails.
        if model.info() != before {
            (self.emit)(Event::Ready(model.info()));
        }
        outcome
    }
}

fn open_toolbox<'a>(
    toolbox: &'a mut Option<Toolbox>,
    options: &Options,
) -> Result<&'a mut Toolbox> {
    match toolbox {
        Some(toolbox) => {
            toolbox.configure(options.tools.clone(), &options.directory).map(|()| toolbox)
        }
        None => Ok(toolbox.insert(Toolbox::new(options.tools.clone(), &options.directory)?)),
    }
}
