//! A call that is ready to run, and what the user must agree to first.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use serde::Serialize;

use super::cancel::Cancel;

/// A question for the user. Its text comes from a model, so it must be made safe for display.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Approval {
    pub tool: String,
    /// What would happen, in one line.
    pub summary: String,
    /// The exact command, arguments or change.
    pub detail: String,
    /// Whether `detail` is a unified diff.
    pub diff: bool,
    /// What [`Decision::Always`] covers besides the tool: one path, when the path is the concern.
    #[serde(skip)]
    pub scope: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decision {
    Once,
    /// For the rest of this chat.
    Always,
    No,
}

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
        finished.map_err(|_| anyhow!("stopped after {} seconds", self.time.as_secs()))?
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
