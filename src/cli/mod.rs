//! The command line: one file for each subcommand.

mod ask;
mod bench;
mod chats;
mod config;
mod devices;
mod help;
mod inspect;
mod man;
mod models;
mod options;
mod serve;
mod slips;

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};

use anyhow::{Result, anyhow};
use clap::{ArgMatches, CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::exit::Status;
use crate::script::Usage;
use crate::{log, render};
use options::Options;

/// Local chat in the terminal, on its own OpenCL and SIMD inference engine.
#[derive(Parser)]
#[command(name = "mica", version, max_term_width = 100)]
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
    Completions {
        /// The shell that will load it
        shell: clap_complete::Shell,
    },
    /// Write the manual pages into a folder
    Man(man::Args),
}

pub fn main() -> Status {
    log::start();
    let matches = help::with_pages(Cli::command()).get_matches();
    run(&matches).unwrap_or_else(|error| {
        // The reader has all that it wants, as with `| head`.
        if error.downcast_ref().is_some_and(|e: &io::Error| e.kind() == io::ErrorKind::BrokenPipe) {
            return 0;
        }
        let (activity, status) = match &error {
            error if error.is::<Usage>() => ("reading the arguments", 2),
            error if error.is::<crate::config::Error>() => ("reading the settings", 2),
            _ => ("the command", 1),
        };
        log::failure(activity, &error);
        let command = matches.subcommand_name().unwrap_or("mica");
        log::line(format_args!("`{command}` ends with status {status}"));
        let _ = writeln!(io::stderr(), "mica: {}", render::safe(&format!("{error:#}")));
        status
    })
}

fn run(matches: &ArgMatches) -> Result<Status> {
    let Cli { command, ask, options } = Cli::from_arg_matches(matches)?;
    let Some(command) = command else {
        refuse_slips(matches)?;
        return ask::run(ask, &options);
    };
    let described = || help::without_hidden(Cli::command());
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
            clap_complete::generate(shell, &mut described(), "mica", &mut script);
            print(String::from_utf8(script)?.trim_end())
        }
        Command::Man(args) => man::run(args, described()),
    }?;
    Ok(0)
}

/// Only a person at a terminal is doubted: a script's words are always its question.
fn refuse_slips(matches: &ArgMatches) -> Result<()> {
    let is_typed = io::stdin().is_terminal() && io::stdout().is_terminal();
    if !is_typed || std::env::args_os().any(|word| word == "--") {
        return Ok(());
    }
    let words: Vec<_> =
        matches.get_many("question").into_iter().flatten().map(String::as_str).collect();
    let Some(meant) = slips::meant(&Cli::command(), &words) else { return Ok(()) };
    let words = words.join(" ");
    let advice = anyhow!("did you mean `{meant}`? To ask the model, write `mica -- {words}`");
    Err(Usage(advice).into())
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
