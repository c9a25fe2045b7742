//! An MCP server that is a child process.

use std::time::Duration;

use anyhow::{Context, Result};
use tokio::io::AsyncReadExt;
use tokio::process::{Child, ChildStderr, ChildStdin, ChildStdout, Command};
use tokio::sync::watch;
use tokio::time::timeout;

use crate::tools::cancel::RUNTIME;
use crate::tools::process::{self, Group};
use crate::tools::settings::McpServer;
use crate::tools::workspace::Workspace;

/// How long a server has for each step of ending by itself.
pub(super) const GRACE: Duration = Duration::from_millis(500);
/// How much of the end of its stderr explains a server's failure.
const LAST_WORDS_BYTES: usize = 2000;
/// How long that may take to arrive on a busy machine. The wait ends when the server's stderr does.
const LAST_WORDS_WAIT: Duration = Duration::from_secs(2);

/// It is killed, with all that it started, when this is dropped.
pub(super) struct Process {
    child: Child,
    group: Group,
    stderr: watch::Receiver<Vec<u8>>,
}

impl Process {
    pub fn start(server: &McpServer, workspace: &Workspace) -> Result<Self> {
        let (program, arguments) = server.command.split_first().context("its command is empty")?;
        let mut command = Command::new(program);
        // Launchers such as npx and uvx take settings and code from the directory that they start
        // in, and a server starts unasked.
        command.current_dir(std::env::home_dir().context("cannot find a home directory")?);
        let root = workspace.root.to_string_lossy();
        command.args(arguments.iter().map(|word| word.replace("{directory}", &root)));
        let (mut child, group) = process::spawn(command.envs(&server.env))?;

        let (kept, stderr) = watch::channel(Vec::new());
        RUNTIME.spawn(keep_the_end(child.stderr.take().expect("it is piped"), kept));
        Ok(Self { child, group, stderr })
    }

    pub fn take_pipes(&mut self) -> (ChildStdout, ChildStdin) {
        self.child.stdout.take().zip(self.child.stdin.take()).expect("they are taken once")
    }

    /// The end of its stderr, on lines of its own, to follow the news that it has failed.
    pub fn last_words(&self) -> String {
        let mut stderr = self.stderr.clone();
        let closed = async { while stderr.changed().await.is_ok() {} };
        _ = RUNTIME.block_on(async { timeout(LAST_WORDS_WAIT, closed).await });
        format!("\n{}", String::from_utf8_lossy(&self.stderr.borrow()).trim()).trim_end().into()
    }

    /// The protocol's order, once its input is closed: a wait, SIGTERM, a wait, and SIGKILL.
    pub async fn stop(mut self) {
        if timeout(GRACE, self.child.wait()).await.is_err() {
            self.group.terminate();
            _ = timeout(GRACE, self.child.wait()).await;
        }
    }
}

async fn keep_the_end(mut pipe: ChildStderr, kept: watch::Sender<Vec<u8>>) {
    let mut buffer = vec![0; 1 << 14];
    while let Ok(count @ 1..) = pipe.read(&mut buffer).await {
        kept.send_modify(|kept| {
            kept.extend_from_slice(&buffer[..count]);
            kept.drain(..kept.len().saturating_sub(LAST_WORDS_BYTES));
        });
    }
}
