//! Scripts, the server and endpoints, through the binary. All traffic is on loopback.

mod command_line;
mod conversations;
mod endpoint;
mod limits;
pub mod mock;
#[cfg(unix)]
mod pipes;
#[cfg(unix)]
mod recipes;
mod serve;
#[cfg(unix)]
mod stuck_driver;
#[cfg(unix)]
mod terminal;

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Output, Stdio};

use serde_json::Value;

use crate::support::{Home, tiny_granite};

/// How a run of mica ended.
#[derive(Debug)]
struct Ran {
    status: i32,
    out: String,
    err: String,
}

impl From<Output> for Ran {
    fn from(output: Output) -> Self {
        let [out, err] =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Self { status: output.status.code().unwrap_or(-1), out, err }
    }
}

impl Ran {
    fn lines(&self) -> Vec<Value> {
        self.out.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    #[track_caller]
    fn assert_fails(&self, status: i32, cause: &str) {
        assert!(self.status == status && self.err.contains(cause), "wanted {cause:?}: {self:?}");
    }
}

fn run(command: Command, args: &[&str], stdin: impl AsRef<[u8]>) -> Ran {
    let mut command = assert_cmd::Command::from(command);
    command.args(args).write_stdin(stdin.as_ref()).output().unwrap().into()
}

/// mica on the tiny model, whose replies are noise, but the same noise every time.
fn tiny(home: &Home) -> Command {
    let mut command = home.command();
    command.arg("-m").arg(tiny_granite());
    command.args(["--device", "cpu", "--threads", "1", "--seed", "1"]);
    command
}

/// A process that does not outlive its test.
struct Running(Child);

impl Running {
    fn start(mut command: Command, args: &[&str]) -> Self {
        command.args(args).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        Self(command.spawn().unwrap())
    }

    /// Takes stdout, which closes when the lines are dropped.
    fn lines(&mut self) -> impl Iterator<Item = String> + use<> {
        BufReader::new(self.0.stdout.take().unwrap()).lines().map(Result::unwrap)
    }

    /// The exit status and stderr.
    fn wait(&mut self) -> (Option<i32>, String) {
        let err = std::io::read_to_string(self.0.stderr.take().unwrap()).unwrap();
        (self.0.wait().unwrap().code(), err)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
