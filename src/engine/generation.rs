//! The stream from the engine to one caller.
//!
//! The engine never blocks on a caller: one that falls behind is left out of the batches until it
//! catches up, while the others go on.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};
use std::thread::Thread;
use std::time::Duration;

use anyhow::{Result, anyhow};

use super::{Engine, Output, Stats};

/// How many outputs may lie unread before the request is paused.
const BACKLOG: usize = 256;

/// An output, and the request's figures when it was made.
type Message = (Result<Output>, Stats);

struct Link {
    unread: AtomicUsize,
    cancelled: AtomicBool,
    engine: Thread,
}

/// The outputs of one request. Dropping it cancels the request, after the batch in hand.
pub struct Generation {
    receiver: mpsc::Receiver<Message>,
    link: Arc<Link>,
    stats: Stats,
    ended: bool,
    _keeps_running: Engine,
}

/// The engine's end of the stream.
pub(super) struct Outlet {
    sender: mpsc::Sender<Message>,
    link: Arc<Link>,
}

pub(super) fn channel(engine: Engine, prompt_tokens: usize) -> (Outlet, Generation) {
    let (sender, receiver) = mpsc::channel();
    let link = Arc::new(Link {
        unread: AtomicUsize::new(0),
        cancelled: AtomicBool::new(false),
        engine: engine.0.thread().clone(),
    });
    let stats = Stats { prompt_tokens, ..Stats::default() };
    let outlet = Outlet { sender, link: Arc::clone(&link) };
    (outlet, Generation { receiver, link, stats, ended: false, _keeps_running: engine })
}

impl Generation {
    /// The figures as of the last output read, for a caller that ends the reply itself.
    pub fn stats(&self) -> Stats {
        self.stats
    }

    /// As `next`, but also gives `None` if nothing comes in time.
    pub fn next_within(&mut self, patience: Duration) -> Option<Result<Output>> {
        if self.ended {
            return None;
        }
        let (output, stats) = self.receiver.recv_timeout(patience).ok()?;
        if self.link.unread.fetch_sub(1, Ordering::AcqRel) == BACKLOG {
            self.link.engine.unpark();
        }
        if output.is_ok() {
            self.stats = stats;
        }
        self.ended = matches!(output, Err(_) | Ok(Output::Done { .. }));
        Some(output)
    }
}

impl Iterator for Generation {
    type Item = Result<Output>;

    fn next(&mut self) -> Option<Result<Output>> {
        self.next_within(Duration::MAX)
    }
}

impl Drop for Generation {
    fn drop(&mut self) {
        self.link.cancelled.store(true, Ordering::Release);
        self.link.engine.unpark();
    }
}

impl Outlet {
    pub fn send(&self, output: Result<Output>, stats: Stats) {
        self.link.unread.fetch_add(1, Ordering::AcqRel);
        // This fails only once the generation is dropped, which has cancelled the request.
        let _ = self.sender.send((output, stats));
    }

    pub fn is_cancelled(&self) -> bool {
        self.link.cancelled.load(Ordering::Acquire)
    }

    pub fn is_full(&self) -> bool {
        self.link.unread.load(Ordering::Acquire) >= BACKLOG
    }
}

impl Drop for Outlet {
    /// No caller is left waiting. One that has had its last output never reads this.
    fn drop(&mut self) {
        self.send(Err(anyhow!("the engine stopped")), Stats::default());
    }
}
