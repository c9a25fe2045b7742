//! Noticing, from other threads, that a script should stop.

use std::time::Duration;
use std::{io, thread};

use super::Ending;
use crate::exit;

/// How long a script has to wind up after a signal. It may be stuck writing to a full pipe.
const GRACE: Duration = Duration::from_secs(2);

/// Calls `stop` on Ctrl-C or SIGTERM, and ends the process if that does not.
pub fn signals(stop: impl FnOnce() + Send + 'static) -> io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let signalled = runtime.block_on(async { interruption() })?;
    thread::spawn(move || {
        runtime.block_on(signalled);
        thread::spawn(stop);
        thread::sleep(GRACE);
        exit::now(Ending::Interrupted as u8)
    });
    Ok(())
}

/// Starts to listen for the signals that ask a program to end, and gives the wait for one.
#[cfg(unix)]
pub fn interruption() -> io::Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

#[cfg(not(unix))]
pub fn interruption() -> io::Result<impl Future<Output = ()>> {
    let mut interrupt = tokio::signal::windows::ctrl_c()?;
    Ok(async move {
        interrupt.recv().await;
    })
}

/// Calls `stop` when stdout's reader leaves. The next write would tell too, but hidden reasoning
/// can put that minutes away.
#[cfg(unix)]
pub fn reader(stop: impl FnOnce() + Send + 'static) {
    use rustix::event::{PollFd, PollFlags, poll};
    thread::spawn(move || {
        let stdout = io::stdout();
        let mut watched = [PollFd::new(&stdout, PollFlags::empty())];
        if rustix::io::retry_on_intr(|| poll(&mut watched, None)).is_ok()
            && watched[0].revents().intersects(PollFlags::ERR | PollFlags::HUP)
        {
            stop();
        }
    });
}

#[cfg(not(unix))]
pub fn reader(_: impl FnOnce() + Send + 'static) {}
