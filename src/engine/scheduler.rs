//! The engine's thread: which requests run, and what goes into each batch.

use std::collections::VecDeque;
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::Instant;

use anyhow::{Error, Result, anyhow};

use super::cache::{Cache, Prefix, common_length};
use super::disk::Disk;
use super::sequence::Sequence;
use super::speculation::Speculation;
use super::{Fallback, Output, Settings};
use crate::backend::{Backend, PAGE_POSITIONS, Pick};
use crate::model::plan::Shape;

/// The fewest pages worth asking a back end for.
const FIRST_PAGES: usize = 32;

/// A request waits a step for another to compute their common prefix, if that saves this many rows.
const WORTH_WAITING: usize = 8;

pub enum Command {
    Run(Box<Sequence>),
    Keep(Disk),
    Stop,
}

pub struct Scheduler {
    backend: Box<dyn Backend>,
    fallback: Option<Fallback>,
    device: Arc<Mutex<String>>,
    settings: Settings,
    cache: Cache,
    disk: Option<Disk>,
    /// How many pages the back end has.
    reserved: usize,
    /// Oldest first, as is `waiting`. Only these hold pages.
    running: Vec<Sequence>,
    waiting: VecDeque<Sequence>,
    speculation: Speculation,
}

impl Scheduler {
    pub fn new(
        backend: Box<dyn Backend>,
        fallback: Option<Fallback>,
        device: Arc<Mutex<String>>,
        shape: &Shape,
        settings: Settings,
    ) -> Self {
        // Two whole contexts, because a turn with tools uses two prompts.
        let cache = Cache::new(2 * settings.context.div_ceil(PAGE_POSITIONS) + 2);
        // Only a GPU has a fallback.
        let speculation = Speculation::new(fallback.is_some().then_some(shape));
        Self {
            backend,
            fallback,
            device,
            settings,
            cache,
            disk: None,
            reserved: 0,
            running: Vec::new(),
            waiting: VecDeque::new(),
            speculation,
        }
    }

    /// Serves requests until it is told to stop. After a panic, every request gets it as an error.
    pub fn run(mut self, inbox: &mpsc::Receiver<Command>) {
        let Err(panic) = panic::catch_unwind(AssertUnwindSafe(|| self.serve(inbox))) else {
            return;
        };
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no reason given");
        let later = inbox.iter().take_while(|command| !matches!(command, Command::Stop));
        let later = later.filter_map(|command| match command {
            Command::Run(sequence) => Some(*sequence),
            _ => None,
        });
        for mut sequence in self.running.drain(..).chain(self.waiting.drain(..)).chain(later) {
            sequence.fail(anyhow!("the engine crashed: {text}"));
        }
    }

    fn serve(&mut self, inbox: &mpsc::Receiver<Command>) {
        loop {
            for command in inbox.try_iter() {
                match command {
                    Command::Run(sequence) => self.waiting.push_back(*sequence),
                    Command::Keep(disk) => self.disk = Some(disk),
                    Command::Stop => return while self.save_some() {},
                }
            }
            match self.step() {
                Ok(true) => {}
                Ok(false) if self.save_some() => {}
                Ok(false) => thread::park(),
                Err(error) => self.recover(error),
            }
        }
    }

    fn save_some(&mut self) -> bool {
        let both = self.disk.as_mut().zip(self.backend.page_bytes());
        both.is_some_and(|(disk, bytes)| disk.save_some(bytes, &self.cache))
    }

    /// Runs one batch. False if nothing can be done until a caller acts.
    fn step(&mut self) -> Result<bool> {
        self.retire();
        self.admit()?;
        if self.running.iter().any(Sequence::is_over) {
            return Ok(true);
        }
        self.make_room()?;
        let mut rows = self.share_rows();
        if rows.iter().all(|&rows| rows == 0) {
            return Ok(false);
        }

        let decoding = self.running.iter().zip(&rows).all(|(sequence, &rows)| {
            rows == 0 || sequence.pending() == 1 && !sequence.is_watching()
        });
        let trial = (self.settings.speculate && decoding).then(|| {
            self.speculation.draft(&mut self.running, &mut rows, self.backend.batch_rows())
        });
        let began = Instant::now();
        let chosen = self.compute(&rows)?;
        if let Some(trial) = trial {
            self.speculation.observe(trial, began.elapsed());
        }

        self.backend.take_notices().iter().for_each(|notice| self.announce(notice));

        let mut chosen = chosen.as_slice();
        for (sequence, &rows) in self.running.iter_mut().zip(&rows).filter(|(_, rows)| **rows > 0) {
            let own = chosen.split_off(..sequence.outputs(rows)).expect("one for each output");
            let kept = sequence.absorb(rows, own);
            let start = sequence.computed;
            self.cache.record(&sequence.pages, start, &sequence.tokens()[start..start + kept]);
            sequence.computed += kept;
        }
        Ok(true)
    }

    fn retire(&mut self) {
        self.waiting.retain(|sequence| !sequence.is_over());
        for mut sequence in self.running.extract_if(.., |sequence| sequence.is_over()) {
            self.cache.release(sequence.suspend());
        }
    }

    /// Starts waiting requests, in order, while the batch and the cache have room.
    fn admit(&mut self) -> Result<()> {
        while let Some(next) = self.waiting.front() {
            let active = || self.running.iter().filter(|sequence| !sequence.is_paused());
            // A page to spare for each of the others keeps it from being suspended at once.
            let pages = next.reach().div_ceil(PAGE_POSITIONS) + self.running.len();
            if self.running.len() >= self.settings.parallel
                || active().map(Sequence::pending).sum::<usize>() >= self.backend.batch_rows()
                || pages > self.cache.room()
            {
                break;
            }
            let tokens = next.tokens();
            let prefix = self.cache.find(&tokens[..tokens.len() - 1]);
            let soon_cached = |other: &Sequence| common_length(other.tokens(), tokens);
            if active().any(|other| {
                other.pending() > 1 && soon_cached(other) >= prefix.length + WORTH_WAITING
            }) {
                break;
            }

            self.start_next(prefix)?;
        }
        Ok(())
    }

    /// Starts the first waiting request, on its cached prefix and on what the disk adds to that.
    fn start_next(&mut self, prefix: Prefix) -> Result<()> {
        let mut sequence = self.waiting.pop_front().expect("one is waiting");
        let (mut pages, copy) = self.cache.claim(prefix);
        self.cache.extend(&mut pages, sequence.reach());
        let copied = self
            .reserve()
            .and_then(|()| copy.map_or(Ok(()), |copy| self.backend.copy_page(copy.from, copy.to)));

        let mut cached = prefix.length;
        if copied.is_ok()
            && sequence.keep > cached
            && let Some((disk, bytes)) = self.disk.as_mut().zip(self.backend.page_bytes())
        {
            let tokens = sequence.tokens();
            cached = disk.restore(bytes, &tokens[..sequence.keep], &pages, cached);
            cached = cached.min(tokens.len() - 1);
            self.cache.record(&pages, prefix.length, &tokens[prefix.length..cached]);
        }
        sequence.start(pages, cached);
        self.running.push(sequence);
        copied
    }

    /// Gives each request the pages that its next step needs. When they run out, the youngest go
    /// back to wait, so the oldest always finishes.
    fn make_room(&mut self) -> Result<()> {
        let mut index = 0;
        while let Some(sequence) = self.running.get_mut(index) {
            let positions = sequence.reach();
            if self.cache.extend(&mut sequence.pages, positions) {
                index += 1;
            } else {
                self.suspend_youngest();
            }
        }
        self.reserve()
    }

    fn suspend_youngest(&mut self) {
        let mut sequence = self.running.pop().expect("one is running");
        self.cache.release(sequence.suspend());
        self.waiting.push_front(sequence);
    }

    fn reserve(&mut self) -> Result<()> {
        let needed = self.cache.extent();
        if needed > self.reserved {
            let pages = needed.max(self.reserved * 3 / 2).max(FIRST_PAGES).min(self.cache.limit());
            self.backend.reserve_pages(pages)?;
            self.reserved = pages;
        }
        Ok(())
    }

    /// How many rows of the batch each running request gets. Replies come before prompts.
    fn share_rows(&self) -> Vec<usize> {
        let mut rows = vec![0; self.running.len()];
        let mut left = self.backend.batch_rows();
        for replies in [true, false] {
            for (sequence, rows) in self.running.iter().zip(&mut rows) {
                if (sequence.pending() == 1) == replies && !sequence.is_paused() {
                    *rows = sequence.pending().min(left);
                    left -= *rows;
                }
            }
        }
        rows
    }

    /// Runs the batch, and chooses a token for each of its outputs.
    fn compute(&mut self, rows: &[usize]) -> Result<Vec<u32>> {
        let batch = self.running.iter().zip(rows).filter(|(_, rows)| **rows > 0);
        let spans: Vec<_> = batch.map(|(sequence, &rows)| sequence.span(rows)).collect();
        self.backend.forward(&spans)?;

        // A GPU is still at work, so the time that masks take is hidden.
        let mut picks: Vec<Pick> = Vec::new();
        let mut watchers = Vec::new();
        for (index, (sequence, &rows)) in self.running.iter_mut().zip(rows).enumerate() {
            if sequence.outputs(rows) > 0 {
                if sequence.is_watching() {
                    watchers.push((index, picks.len()));
                }
                sequence.add_picks(&mut picks);
            }
        }
        if picks.is_empty() {
            // Waiting keeps progress true, and leaves no queue of batches to outlast a cancel.
            return self.backend.logits().map(|_| Vec::new());
        } else if watchers.is_empty() {
            return self.backend.pick(&picks);
        }

        let logits = self.backend.logits()?;
        let logits: Vec<&[f32]> = logits.chunks_exact(logits.len() / picks.len()).collect();
        let chosen = picks.iter().zip(&logits).map(|(pick, logits)| pick.choose(logits));
        let chosen = chosen.collect::<Result<_>>()?;
        for (index, output) in watchers {
            self.running[index].report_odds(logits[output]);
        }
        Ok(chosen)
    }

    fn announce(&self, notice: &str) {
        self.running.iter().for_each(|sequence| sequence.send(Output::Notice(notice.into())));
    }

    /// After the back end fails, the running requests start over on the fallback, or else fail.
    fn recover(&mut self, error: Error) {
        let failed = self.backend.device();
        let reason = match self.fallback.take().map(|open| open()) {
            Some(Ok(backend)) => {
                let device = backend.device();
                let notice = format!("{failed} failed, so {device} takes over: {error:#}");
                *self.device.lock().expect("nothing panics while holding it") = device;
                self.backend = backend;
                self.speculation = Speculation::new(None);
                self.reserved = 0;
                self.announce(&notice);
                None
            }
            Some(Err(second)) => Some(format!("{error:#}; nor can the CPU take over: {second:#}")),
            None => Some(format!("{error:#}")),
        };
        if let Some(reason) = reason {
            self.running.iter_mut().for_each(|sequence| sequence.fail(anyhow!(reason.clone())));
        }
        while !self.running.is_empty() {
            self.suspend_youngest();
        }
        self.cache = Cache::new(self.cache.limit());
    }
}
