//! `mica inspect`: each stage between text and a reply, on its own.

mod logits;
mod quality;

use std::io::{self, Read};
use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::{Context, Result};

use super::{Options, print};
use crate::agent::{self, Conversation};
use crate::backend::{self, Backend, opencl};
use crate::chat::{Dialect, Message, Splitter};
use crate::config::Config;
use crate::engine::TextStream;
use crate::model::{self, Source, Weights};
use crate::quant::Quant;
use crate::script::{Report, status};
use crate::tools::{self, Toolbox};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    stage: Stage,
}

#[derive(clap::Subcommand)]
enum Stage {
    /// Text on stdin to a JSON array of token ids, with no BOS and no template
    Tokens,
    /// The exact text that the model would get
    Prompt {
        #[arg(required = true)]
        question: Vec<String>,
        /// Attach a text file (repeatable)
        #[arg(short, long = "file", value_name = "FILE")]
        files: Vec<PathBuf>,
    },
    /// A JSON array of ids on stdin to the eight highest logits at each position
    Logits {
        /// Tokens in each step; 1 takes the path of decoding [default: the device's most]
        #[arg(long, value_name = "N")]
        batch: Option<NonZeroUsize>,
    },
    /// Raw model output on stdin to the object of --output json; loads no model
    Reply {
        /// How the reply marks reasoning and calls
        #[arg(long, default_value = "granite", value_parser = Dialect::named)]
        dialect: &'static Dialect,
        /// Feed the splitter this many bytes at a time
        #[arg(long, value_name = "BYTES")]
        chunk: Option<NonZeroUsize>,
    },
    /// How far the quantised weights stray from the unquantised ones on a text
    Quality(quality::Args),
    /// The whole OpenCL C program for a model
    Kernels {
        /// Build it for this device, such as gfx1100, and not for the one here
        #[arg(long, value_name = "DEVICE")]
        target: Option<String>,
        /// The second program that a GPU has, for decoding one token
        #[arg(long)]
        one_row: bool,
    },
}

pub fn run(args: Args, options: &Options) -> Result<()> {
    let config = super::ask::script_config(options)?;
    match args.stage {
        Stage::Tokens => {
            let text = io::read_to_string(io::stdin()).context("cannot read stdin as text")?;
            print(serde_json::to_string(&locate(&config)?.tokenizer()?.encode(&text)?)?)
        }
        Stage::Prompt { question, files } => prompt(&config, question.join(" "), &files),
        Stage::Logits { batch } => logits::run(&config, batch),
        Stage::Reply { dialect, chunk } => reply(dialect, chunk),
        Stage::Quality(args) => quality::run(&args, &config),
        Stage::Kernels { target, one_row } => {
            let plan = locate(&config)?
                .weights(config.model.quant, crate::backend::cpu::probe, &model::stderr_bar())?
                .plan;
            print(opencl::program_source(&plan, &config.compute, target.as_deref(), one_row)?)
        }
    }
}

fn locate(config: &Config) -> Result<Source> {
    model::locate(&config.model, &model::stderr_bar())
}

fn open(source: &Source, quant: Quant, config: &Config) -> Result<(Weights, Box<dyn Backend>)> {
    let weights = source.weights(quant, crate::backend::cpu::probe, &model::stderr_bar())?;
    let opened = backend::open(&weights.plan, &config.compute)?;
    status::device_notices(&opened.notices);
    Ok((weights, opened.backend))
}

fn prompt(config: &Config, question: String, files: &[PathBuf]) -> Result<()> {
    let documents = files.iter().map(|path| tools::attach(path)).collect::<Result<_>>()?;
    let chat = Conversation::new(vec![Message { documents, ..Message::user(question) }]);
    let options = config.agent_options()?;
    let mut toolbox = Toolbox::new(options.tools.clone(), &options.directory)?;
    toolbox.start_servers(false, &Default::default()).iter().for_each(|text| status::notice(text));
    let text = agent::prompt_text(&config.source(), &options.request(chat, toolbox.offered()))?;
    super::print_exactly(&text)
}

fn reply(dialect: &'static Dialect, chunk: Option<NonZeroUsize>) -> Result<()> {
    let mut bytes = Vec::new();
    io::stdin().read_to_end(&mut bytes)?;
    let (mut text, mut splitter) = (TextStream::default(), Splitter::new(dialect));
    let mut pieces = Vec::new();
    for chunk in bytes.chunks(chunk.map_or(usize::MAX, NonZeroUsize::get)) {
        pieces.extend(splitter.push(&text.push(chunk)));
    }
    pieces.extend(splitter.push(&text.finish()));
    pieces.extend(splitter.finish());

    let mut report = Report::default();
    for piece in pieces {
        report.add(&piece.into());
    }
    super::print_exactly(&(serde_json::to_string(&report)? + "\n"))
}
