//! The command line: one file for each subcommand.

mod ask;
mod bench;
mod chats;
mod config;
mod devices;
mod inspect;
mod models;
mod options;
mod serve;

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};

use crate::render;
use crate::script::Usage;
use options::Options;

const EXAMPLES: &str = "\
Examples:
  mica                                      Chat in the terminal
  mica \"Why is the sky blue?\"               Print one answer
  git diff | mica \"Write a commit message\"  Ask about piped text
  mica --tools \"What does src/main.rs do?\"  Let the model read files here
  mica --each-line \"In French:\" < words     Answer every line on its own
  mica serve                                Serve an OpenAI-compatible API

Exit status: 0 answered, 1 failed, 2 wrong usage or settings, 3 cut off by a limit, 130 interrupted.";

/// Local chat in the terminal, on its own OpenCL and SIMD inference engine.
#[derive(Parser)]
#[command(name = "mica", version, after_help = EXAMPLES, max_term_width = 100)]
#[command(args_override_self = true, disable_help_subcommand = true)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    ask: ask::Args,
    #[command(flatten)]
    options: Options,
}

#[derive(Subcommand)]
enum Command {
    /// List the devices that can run a model
    Devices(devices::Args),
    /// List, download and remove models
    Models(models::Args),
    /// Show, check and edit the settings
    Config(config::Args),
    /// List, search, export and remove saved chats
    Chats(chats::Args),
    /// Serve an OpenAI-compatible API, and print its URL
    Serve(serve::Args),
    /// Measure a model's speed
    Bench(bench::Args),
    /// Look at one stage between text and a reply
    Inspect(inspect::Args),
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
}

pub fn main() -> ExitCode {
    crate::log::start();
    run(Cli::parse()).unwrap_or_else(|error| {
        // The reader has all that it wants, as with `| head`.
        if error.downcast_ref().is_some_and(|e: &io::Error| e.kind() == io::ErrorKind::BrokenPipe) {
            return ExitCode::SUCCESS;
        }
        let _ = writeln!(io::stderr(), "mica: {}", render::safe(&format!("{error:#}")));
        ExitCode::from(if error.is::<Usage>() || error.is::<crate::config::Error>() {
            2
        } else {
            1
        })
    })
}

fn run(Cli { command, ask, options }: Cli) -> Result<ExitCode> {
    let Some(command) = command else { return ask::run(ask, &options) };
    match command {
        Command::Devices(args) => devices::run(args, &options),
        Command::Models(args) => models::run(args, &options),
        Command::Config(args) => config::run(args, &options),
        Command::Chats(args) => chats::run(args, &options),
        Command::Serve(args) => return serve::run(args, &options),
        Command::Bench(args) => bench::run(args, &options),
        Command::Inspect(args) => inspect::run(args, &options),
        Command::Completions { shell } => {
            // `generate` panics on a closed pipe, so it writes to memory.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "mica", &mut script);
            print(String::from_utf8(script)?.trim_end())
        }
    }?;
    Ok(ExitCode::SUCCESS)
}

/// Writes a line to stdout. Unlike `println!`, it does not panic when the pipe is closed.
fn print(line: impl Display) -> Result<()> {
    Ok(writeln!(io::stdout(), "{line}")?)
}

/// Writes text for a program to compare. Only a terminal gets it changed, to be safe.
fn print_exactly(text: &str) -> Result<()> {
    let mut stdout = io::stdout();
    let text = if stdout.is_terminal() { render::safe(text) } else { text.into() };
    stdout.write_all(text.as_bytes())?;
    Ok(stdout.flush()?)
}
