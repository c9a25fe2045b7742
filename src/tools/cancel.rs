//! Stopping work from another thread.

use std::sync::LazyLock;

use tokio::runtime::{Builder, Runtime};
use tokio::sync::watch;

/// Drives the pipes, sockets and timers that blocking callers wait on.
pub(super) static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build();
    runtime.expect("the system can start a thread")
});

/// A flag that its clones share, and that stays set.
#[derive(Clone, Debug, Default)]
pub struct Cancel(watch::Sender<bool>);

impl Cancel {
    pub fn cancel(&self) {
        self.0.send_replace(true);
    }

    pub fn is_cancelled(&self) -> bool {
        *self.0.borrow()
    }

    /// Waits for `work`, or drops it and gives `None` once cancelled. Not for use in an async task.
    pub fn block_on<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let mut flag = self.0.subscribe();
        RUNTIME.block_on(async {
            tokio::select! {
                biased;
                _ = flag.wait_for(|&cancelled| cancelled) => None,
                result = work => Some(result),
            }
        })
    }
}
