//! The thread that owns the database, so that a slow disk or another copy never delays a frame.

use std::sync::mpsc;
use std::thread::{self, JoinHandle};

use anyhow::Result;

use crate::store::Store;
use crate::tui::{Input, Request};

enum Job {
    Serve(Request),
    /// Answered once all before it is done.
    Report(mpsc::Sender<()>),
}

pub struct Recorder {
    jobs: mpsc::Sender<Job>,
    /// Ends with the outcome of the last save.
    thread: JoinHandle<Result<bool, String>>,
}

impl Recorder {
    pub fn spawn(deliver: impl Fn(Input) + Send + 'static) -> Self {
        let (jobs, queue) = mpsc::channel();
        let thread = thread::spawn(move || {
            let (mut store, mut saved) = (None, Ok(false));
            for job in queue {
                let request = match job {
                    Job::Serve(request) => request,
                    Job::Report(done) => {
                        _ = done.send(());
                        continue;
                    }
                };
                let is_save = matches!(request, Request::Save(_));
                let outcome = serve(&mut store, request).map_err(|error| format!("{error:#}"));
                // A reply is saved many times; one report of the same failure is enough.
                let is_repeat = is_save && outcome.as_ref().err() == saved.as_ref().err();
                if is_save {
                    saved = outcome.as_ref().map(|_| true).map_err(String::clone);
                }
                match outcome {
                    Ok(answer) => answer.into_iter().for_each(&deliver),
                    Err(error) if !is_repeat => deliver(Input::Problem(error)),
                    Err(_) => {}
                }
            }
            saved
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

    /// Waits for every write, and says whether a chat was saved.
    pub fn finish(self) -> Result<bool, String> {
        drop(self.jobs);
        self.thread.join().unwrap_or(Ok(false))
    }
}

fn serve(store: &mut Option<Store>, request: Request) -> Result<Option<Input>> {
    let store = match store {
        Some(store) => store,
        None => store.insert(Store::open_default()?),
    };
    let written = |()| None;
    match request {
        Request::Save(chat) => store.save(&chat).map(written),
        Request::SetHead { chat, turn } => store.set_head(&chat, turn).map(written),
        Request::Rename { chat, title } => store.rename(&chat, &title).map(written),
        Request::Delete(chat) => {
            store.delete(&chat).and_then(|()| crate::engine::forget_saved_prefixes()).map(written)
        }
        Request::List => Ok(Some(Input::Chats(store.list()?))),
        Request::Search(query) => {
            Ok(Some(Input::Found { chats: store.search(&query, 50)?, query }))
        }
        Request::Open(which) => Ok(Some(Input::Opened(store.find(&which)?))),
        Request::History => Ok(Some(Input::History(store.recent_questions(200)?))),
    }
}
