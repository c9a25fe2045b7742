//! A call that is ready to run.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};

use super::approval::Approval;
use super::cancel::Cancel;

/// What bounds a running call.
#[derive(Clone, Copy)]
pub(super) struct Limits<'a> {
    pub time: Duration,
    pub bytes: usize,
    pub cancel: &'a Cancel,
}

impl Limits<'_> {
    /// Waits for `work`, and drops it when time is up or the user cancels.
    pub fn wait<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let timed = async { tokio::time::timeout(self.time, work).await };
        let finished = self.cancel.block_on(timed).context("stopped by the user")?;
        finished.map_err(|_| anyhow!("stopped by the time limit of {} s", self.time.as_secs()))?
    }
}

type Run = Box<dyn FnOnce(Limits) -> Result<String>>;

pub struct Action {
    pub approval: Option<Approval>,
    /// Whether running it may change what other calls return.
    pub has_effects: bool,
    pub(super) run: Run,
}

impl Action {
    pub(super) fn reading(
        approval: Option<Approval>,
        run: impl FnOnce(Limits) -> Result<String> + 'static,
    ) -> Self {
        Self { approval, has_effects: false, run: Box::new(run) }
    }

    pub(super) fn changing(
        approval: Approval,
        run: impl FnOnce(Limits) -> Result<String> + 'static,
    ) -> Self {
        Self { approval: Some(approval), has_effects: true, run: Box::new(run) }
    }
}
