//! Telling the user about a long download or conversion, and letting them stop it.

use std::ops::ControlFlow;
use std::sync::Mutex;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// How far a job has come, in bytes. Its last report has `done == total`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Progress {
    pub label: String,
    pub done: u64,
    pub total: u64,
}

/// Hears of progress. If it breaks, the job fails with [`Cancelled`].
pub type Watcher<'a> = &'a (dyn Fn(Progress) -> ControlFlow<()> + Sync);

pub const UNWATCHED: Watcher<'static> = &|_| ControlFlow::Continue(());

#[derive(Debug, thiserror::Error)]
#[error("loading was cancelled")]
pub struct Cancelled;

/// One job's side of a [`Watcher`].
pub(super) struct Meter<'a> {
    watcher: Watcher<'a>,
    progress: Progress,
}

impl<'a> Meter<'a> {
    pub fn new(watcher: Watcher<'a>, label: String, total: u64) -> Self {
        Self { watcher, progress: Progress { label, done: 0, total } }
    }

    pub fn done(&self) -> u64 {
        self.progress.done
    }

    pub fn reach(&mut self, done: u64) -> Result<(), Cancelled> {
        self.progress.done = done;
        (self.watcher)(self.progress.clone()).continue_value().ok_or(Cancelled)
    }
}

/// A watcher that draws a bar on stderr, if that is a terminal, and clears it afterwards.
pub fn stderr_bar() -> impl Fn(Progress) -> ControlFlow<()> + Send + Sync {
    let shown = Mutex::new(None);
    move |Progress { label, done, total }| {
        let mut shown = shown.lock().unwrap();
        if done >= total {
            *shown = None;
        } else {
            let bar = shown.get_or_insert_with(|| {
                let template =
                    "{msg} {wide_bar} {decimal_bytes} of {decimal_total_bytes}, {eta} left";
                let style = ProgressStyle::with_template(template).expect("a valid template");
                let bar = ProgressBar::new(total).with_position(done);
                bar.reset_eta();
                bar.with_style(style).with_finish(ProgressFinish::AndClear)
            });
            bar.set_message(label);
            bar.set_position(done);
        }
        ControlFlow::Continue(())
    }
}
