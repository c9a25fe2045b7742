//! The thread that owns the database, so that a slow disk or another copy never delays a frame.

use std::collections::VecDeque;
use std::sync::mpsc;
use std::thread::{self, JoinHandle};

use anyhow::Result;

use crate::log;
use crate::store::Store;
use crate::tui::{Change, Input, Request};

const FOUND_CHATS: usize = 50;
const RECALLED_QUESTIONS: u32 = 200;

enum Job {
    Serve(Request),
    /// Answered once all before it is done.
    Report(mpsc::Sender<()>),
}

pub struct Recorder {
    jobs: mpsc::Sender<Job>,
    thread: JoinHandle<Result<bool, String>>,
}

impl Recorder {
    pub fn spawn(deliver: impl Fn(Input) + Send + 'static) -> Self {
        let (jobs, queue) = mpsc::channel();
        let thread = thread::spawn(move || {
            let unwritten = VecDeque::new();
            let mut clerk = Clerk { deliver, store: None, unwritten, saved: Ok(false) };
            for job in &queue {
                [job].into_iter().chain(queue.try_iter()).for_each(|job| clerk.take(job));
                clerk.write();
            }
            clerk.write();
            clerk.saved
        });
        Self { jobs, thread }
    }

    pub fn send(&self, request: Request) {
        // The thread ends only by a panic, which ends the program.
        _ = self.jobs.send(Job::Serve(request));
    }

    /// Waits for the writes so far.
    pub fn flush(&self) {
        let (done, wait) = mpsc::channel();
        _ = self.jobs.send(Job::Report(done));
        _ = wait.recv();
    }

    /// Waits for every write, and says whether there was any.
    pub fn finish(self) -> Result<bool, String> {
        drop(self.jobs);
        self.thread.join().unwrap_or(Ok(false))
    }
}

struct Clerk<D> {
    deliver: D,
    store: Option<Store>,
    /// A change that fails waits here with all those after it, since a full disk may get room.
    unwritten: VecDeque<Change>,
    /// Whether anything was written, or why the last try failed.
    saved: Result<bool, String>,
}

impl<D: Fn(Input)> Clerk<D> {
    fn take(&mut self, job: Job) {
        match job {
            Job::Report(done) => {
                self.write();
                _ = done.send(());
            }
            Job::Serve(Request::Change(change)) => {
                self.unwritten.pop_back_if(|earlier| change.replaces(earlier));
                self.unwritten.push_back(change);
            }
            Job::Serve(Request::Delete(chat)) => {
                self.unwritten.retain(|change| change.chat() != chat);
                self.answer(|store| {
                    store.delete(&chat)?;
                    crate::engine::forget_saved_prefixes().map(|()| Input::Deleted)
                });
            }
            Job::Serve(Request::List) => self.answer(|store| store.list().map(Input::Chats)),
            Job::Serve(Request::Search(query)) => self.answer(|store| {
                Ok(Input::Found { chats: store.search(&query, FOUND_CHATS)?, query })
            }),
            Job::Serve(Request::Open(which)) => {
                self.answer(|store| store.find(&which).map(Input::Opened))
            }
            Job::Serve(Request::History) => {
                self.answer(|store| store.recent_questions(RECALLED_QUESTIONS).map(Input::History))
            }
        }
    }

    fn answer(&mut self, work: impl FnOnce(&Store) -> Result<Input>) {
        self.write();
        let answer = opened(&mut self.store).and_then(work).unwrap_or_else(|error| {
            log::failure("a use of the saved chats", &error);
            Input::Problem(format!("{error:#}"))
        });
        (self.deliver)(answer);
    }

    /// A reply is saved many times, so only a change between success and failure is news.
    fn write(&mut self) {
        while let Some(change) = self.unwritten.front() {
            if let Err(error) = opened(&mut self.store).and_then(|store| apply(change, store)) {
                let message = format!("{error:#}");
                if std::mem::replace(&mut self.saved, Err(message.clone())).is_ok() {
                    log::failure("saving a chat", &error);
                    (self.deliver)(Input::Unsaved(Some(message)));
                }
                return;
            }
            self.unwritten.pop_front();
            if self.unwritten.is_empty() && std::mem::replace(&mut self.saved, Ok(true)).is_err() {
                (self.deliver)(Input::Unsaved(None));
            }
        }
    }
}

fn opened(store: &mut Option<Store>) -> Result<&Store> {
    Ok(match store {
        Some(store) => store,
        None => store.insert(Store::open_default()?),
    })
}

fn apply(change: &Change, store: &Store) -> Result<()> {
    match change {
        Change::Save(chat) => store.save(chat),
        Change::SetHead { chat, turn } => store.set_head(chat, *turn),
        Change::Rename { chat, title } => store.rename(chat, title),
    }
}
