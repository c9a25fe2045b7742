//! Running a program within limits, and leaving nothing of it behind.

use std::path::PathBuf;
use std::process::Stdio;
use std::sync::Mutex;

use anyhow::{Context, Result, bail};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, Command};

use super::action::Limits;
use super::cancel::RUNTIME;
use super::sandbox;
use super::secrets::is_secret_variable;
use crate::limits;

pub(super) struct Program {
    pub argv: Vec<String>,
    pub input: String,
    pub directory: PathBuf,
    /// Whether it may write only in `directory` and the temporary directory.
    pub confined: bool,
    /// Whether it inherits the variables that look like keys.
    pub sees_secrets: bool,
}

/// Kills a child's whole process group when dropped.
pub(super) struct Group(#[cfg_attr(not(unix), expect(dead_code))] Option<u32>);

impl Group {
    /// Asks them all to end.
    pub fn terminate(&self) {
        #[cfg(unix)]
        self.signal(rustix::process::Signal::TERM);
    }

    #[cfg(unix)]
    fn signal(&self, signal: rustix::process::Signal) {
        if let Some(leader) = self.0.and_then(|id| rustix::process::Pid::from_raw(id as i32)) {
            // This fails only when they have all ended already.
            _ = rustix::process::kill_process_group(leader, signal);
        }
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        #[cfg(unix)]
        self.signal(rustix::process::Signal::KILL);
    }
}

/// Starts `command` with pipes, in a session of its own, where it cannot reach the terminal.
pub(super) fn spawn(command: &mut Command) -> Result<(Child, Group)> {
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    #[cfg(unix)]
    // SAFETY: the closure makes one system call, which takes no lock and allocates nothing.
    unsafe {
        command.pre_exec(|| Ok(rustix::process::setsid().map(drop)?));
    }
    let _runtime = RUNTIME.enter();
    let child = command.spawn();
    let child = child
        .with_context(|| format!("cannot run {}", command.as_std().get_program().display()))?;
    let group = Group(child.id());
    Ok((child, group))
}

/// What the program wrote to stdout and stderr. It is an error, with that text, if it failed.
pub(super) fn run(program: &Program, limits: Limits) -> Result<String> {
    let mut command = Command::new(&program.argv[0]);
    command.args(&program.argv[1..]).current_dir(&program.directory);
    for (name, _) in std::env::vars_os() {
        if !program.sees_secrets && is_secret_variable(&name) {
            command.env_remove(name);
        }
    }
    let (mut child, group) = match program.confined {
        true => sandbox::confine(&program.directory, || spawn(&mut command))?,
        false => spawn(&mut command)?,
    };
    let (stdin, stdout, stderr) = (child.stdin.take(), child.stdout.take(), child.stderr.take());
    let output = Mutex::default();
    let status = limits.wait(async {
        let feed = async {
            // A program is free not to read its input.
            _ = stdin.expect("it is piped").write_all(program.input.as_bytes()).await;
            Ok(())
        };
        let wait = async {
            // What it left running in the background would hold the pipes open.
            let _group = group;
            Ok(child.wait().await?)
        };
        let most = limits.bytes + 1;
        let (stdout, stderr) = (gather(stdout, &output, most), gather(stderr, &output, most));
        Ok(tokio::try_join!(wait, feed, stdout, stderr)?.0)
    });
    let output = output.into_inner()?;
    let text = String::from_utf8_lossy(&output);
    match status {
        Ok(status) if status.success() => Ok(text.into_owned()),
        Ok(status) => bail!("{status}\n{text}"),
        Err(error) => bail!("{error:#}\n{text}"),
    }
}

/// Reads a pipe to its end, so that the writer never blocks, and keeps the first `most` bytes.
async fn gather(
    pipe: Option<impl AsyncRead + Unpin>,
    kept: &Mutex<Vec<u8>>,
    most: usize,
) -> Result<()> {
    let (mut pipe, mut buffer, mut total) = (pipe.expect("it is piped"), vec![0; 1 << 16], 0);
    while let Ok(count @ 1..) = pipe.read(&mut buffer).await {
        let mut kept = kept.lock().expect("no holder panics");
        let room = most.saturating_sub(kept.len());
        kept.extend_from_slice(&buffer[..count.min(room)]);
        total += count;
        limits::check_size(total, limits::PROGRAM_OUTPUT_BYTES)
            .context("stopped for its output")?;
    }
    Ok(())
}
