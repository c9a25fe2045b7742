//! Token ids in, token ids out: one thread that owns a back end and serves every request on it.
//!
//! Each step of the thread batches what all the running requests need next (part of a prompt, the
//! last token, a draft to check) into one [`Backend::forward`].

mod cache;
mod disk;
mod draft;
mod generation;
pub mod grammar;
mod request;
mod sampling;
mod scheduler;
mod sequence;
mod speculation;
mod text;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, mpsc};
use std::thread::{self, JoinHandle};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use crate::backend::{self, Backend};
use crate::model::plan::{Plan, Shape};

pub use cache::common_length;
pub use disk::{Disk, forget_saved_prefixes};
pub use generation::Generation;
pub use request::{Constraint, Finish, Output, Request, Stats, TooLong};
pub use sampling::{Sampling, log_sum_exp};
pub use text::TextStream;

use scheduler::{Command, Scheduler};
use sequence::Sequence;

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    /// The most tokens in one prompt and its reply, if the model allows as many.
    pub context: usize,
    pub speculate: bool,
    /// How many requests run at once. The rest wait in the order they came.
    pub parallel: usize,
    /// Megabytes for a [`Disk`].
    pub disk_cache: u32,
}

impl Settings {
    pub fn check(&self) -> Result<()> {
        ensure!(self.context >= 2, "context must be at least 2");
        ensure!(self.parallel >= 1, "parallel must be at least 1");
        Ok(())
    }
}

/// Opens the back end that takes over if the first one fails.
pub type Fallback = Box<dyn FnOnce() -> Result<Box<dyn Backend>> + Send>;

/// A handle to the engine's thread, which ends when the last handle and generation are gone.
#[derive(Clone)]
pub struct Engine(Arc<Handle>);

struct Handle {
    commands: mpsc::Sender<Command>,
    thread: Option<JoinHandle<()>>,
    device: Arc<Mutex<String>>,
    context: usize,
    vocabulary: usize,
    /// Whether the back end's pages are worth keeping on disk, and whether they are.
    wants_disk: bool,
    has_disk: AtomicBool,
}

impl Engine {
    /// Prepares the plan on the chosen device. The notices say why a faster one is not in use.
    pub fn open(
        plan: &Arc<Plan>,
        compute: &backend::Settings,
        settings: &Settings,
    ) -> Result<(Self, Vec<backend::Notice>)> {
        let opened = backend::open(plan, compute)?;
        let fallback = (!opened.is_cpu).then(|| {
            let (plan, compute) = (Arc::clone(plan), compute.clone());
            Box::new(move || backend::open_cpu(&plan, &compute)) as Fallback
        });
        Ok((Self::start(opened.backend, fallback, &plan.shape, settings)?, opened.notices))
    }

    pub fn start(
        mut backend: Box<dyn Backend>,
        fallback: Option<Fallback>,
        shape: &Shape,
        settings: &Settings,
    ) -> Result<Self> {
        settings.check()?;
        let context = settings.context.min(shape.context);
        let device = Arc::new(Mutex::new(backend.device()));
        let (wants_disk, has_disk) = (backend.page_bytes().is_some(), AtomicBool::new(false));
        let settings = Settings { context, ..*settings };
        let scheduler = Scheduler::new(backend, fallback, Arc::clone(&device), shape, settings);
        let (commands, inbox) = mpsc::channel();
        let thread = thread::Builder::new()
            .name("engine".into())
            .spawn(move || scheduler.run(&inbox))
            .context("cannot start the engine's thread")?;
        let (thread, vocabulary) = (Some(thread), shape.vocabulary);
        Ok(Self(Arc::new(Handle {
            commands,
            thread,
            device,
            context,
            vocabulary,
            wants_disk,
            has_disk,
        })))
    }

    /// From now on, what requests ask to [`keep`](Request::keep) outlasts this process, unless
    /// the device computes it quicker than it could be read.
    pub fn keep_on(&self, disk: Disk) {
        if self.0.wants_disk {
            self.0.has_disk.store(true, Ordering::Relaxed);
            self.0.send(Command::Keep(disk));
        }
    }

    pub fn has_disk(&self) -> bool {
        self.0.has_disk.load(Ordering::Relaxed)
    }

    /// The device in use now, as a status line shows it.
    pub fn device(&self) -> String {
        self.0.device.lock().expect("nothing panics while holding it").clone()
    }

    /// The most tokens in a prompt and its reply.
    pub fn context(&self) -> usize {
        self.0.context
    }

    /// Queues a request and returns at once. A prompt that leaves no room fails with [`TooLong`].
    pub fn submit(&self, request: Request) -> Result<Generation> {
        let Handle { context, vocabulary, .. } = *self.0;
        let prompt = request.prompt.len();
        ensure!(prompt > 0, "the prompt is empty");
        ensure!(prompt < context, TooLong { prompt, context });
        let highest = request.prompt.iter().chain(&request.watch).fold(0, |a, &b| a.max(b));
        ensure!(
            (highest as usize) < vocabulary,
            "token {highest} is outside the model's vocabulary of {vocabulary}"
        );
        request.sampling.check()?;

        let (outlet, generation) = generation::channel(self.clone(), prompt);
        self.0.send(Command::Run(Box::new(Sequence::new(request, context, outlet))));
        Ok(generation)
    }
}

impl Handle {
    fn send(&self, command: Command) {
        // Were the thread gone, a request would be dropped here, and so tell its caller.
        let _ = self.commands.send(command);
        self.thread().unpark();
    }

    fn thread(&self) -> &thread::Thread {
        self.thread.as_ref().expect("only `drop` takes it").thread()
    }
}

impl Drop for Handle {
    /// Waits for the thread: some GPU drivers crash if the process exits under a running call.
    fn drop(&mut self) {
        self.send(Command::Stop);
        let _ = self.thread.take().map(JoinHandle::join);
    }
}
