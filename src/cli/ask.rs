//! `mica` with no subcommand: the TUI, or answers on stdout.

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::Value;

use super::Options;
use crate::config::{Config, Override};
use crate::exit::Status;
use crate::script::{self, Format, Input, Job, Reasoning, SavedChat, Usage};
use crate::store::Which;
use crate::{tools, tui};

#[derive(clap::Args)]
pub struct Args {
    /// What to ask, or what to do with piped text. Without it, a terminal gets the TUI
    question: Vec<String>,
    /// Continue the last chat
    #[arg(short = 'c', long = "continue")]
    last: bool,
    /// Continue the chat with this id or title
    #[arg(long, value_name = "ID", conflicts_with = "last")]
    resume: Option<String>,
    /// Keep a script's turns in the chat with this title, starting it if need be
    #[arg(long, value_name = "TITLE", conflicts_with_all = ["last", "resume"])]
    chat: Option<String>,
    /// Attach a text file (repeatable)
    #[arg(short, long = "file", value_name = "FILE")]
    files: Vec<PathBuf>,

    /// What stdin holds
    #[arg(long, value_name = "FORM", default_value = "text", ignore_case = true)]
    #[arg(help_heading = "Scripts")]
    input: Input,
    /// Apply the question to each line of stdin, and print one line for each
    #[arg(long, conflicts_with_all = ["input", "last", "resume", "chat"], help_heading = "Scripts")]
    each_line: bool,
    /// Leave stdin unread
    #[arg(long, conflicts_with_all = ["input", "each_line"], help_heading = "Scripts")]
    no_stdin: bool,
    /// Answer with JSON that matches the JSON schema in this file
    #[arg(long, value_name = "FILE", help_heading = "Scripts")]
    schema: Option<PathBuf>,
    /// Where the model's reasoning goes
    #[arg(long, value_name = "PLACE", default_value = "hide", ignore_case = true)]
    #[arg(help_heading = "Scripts")]
    reasoning: Reasoning,
}

pub fn run(args: Args, options: &Options) -> Result<Status> {
    let instruction = args.question.join(" ");
    let must_exist = args.resume.is_some();
    let resume = args.resume.or(args.chat).map(Which::Named).or(args.last.then_some(Which::Last));
    let has_pipe = !args.no_stdin && !io::stdin().is_terminal();
    let input = match args.input {
        Input::Text if args.each_line => Input::Lines,
        Input::Text if args.no_stdin || !has_pipe && !instruction.is_empty() => Input::Argument,
        Input::Jsonl if !instruction.is_empty() => {
            let advice = "--input jsonl takes no question; use --system for a standing instruction";
            return Err(Usage(anyhow::Error::msg(advice)).into());
        }
        input => input,
    };

    let is_scripted = matches!(input, Input::Lines | Input::Jsonl)
        || options.output != Format::Text
        || args.schema.is_some();
    if args.question.is_empty() && !is_scripted && !has_pipe && io::stdout().is_terminal() {
        return tui::run(options.config()?, tui::Start { resume, files: args.files });
    }

    let documents = args.files.iter().map(|path| tools::attach(path));
    let job = Job {
        input,
        instruction,
        documents: documents.collect::<Result<_>>()?,
        schema: args.schema.as_deref().map(read_schema).transpose().map_err(Usage)?,
        chat: resume.map(|which| SavedChat { which, must_exist }),
        format: options.output,
        reasoning: args.reasoning,
    };
    Ok(script::run(script_config(options)?, job)? as u8)
}

/// Whatever the settings file says, a script has tools only when its command line asks for them.
pub fn script_config(options: &Options) -> Result<Config> {
    let mut sources = options.sources();
    sources.overrides.insert(0, Override::flag("a script's default", "tools.enabled", false));
    Ok(Config::load(sources)?)
}

fn read_schema(path: &Path) -> Result<Value> {
    let schema = || anyhow::Ok(serde_json::from_str(&tools::clean(&tools::read_text(path)?))?);
    schema().with_context(|| format!("cannot read the schema {}", path.display()))
}
