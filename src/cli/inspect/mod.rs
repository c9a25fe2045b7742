//! `mica inspect`: each stage between text and a reply, on its own.

mod logits;
mod quality;

use std::io;
use std::num::NonZeroUsize;

use anyhow::{Context, Result};

use super::{Options, print};
use crate::backend::{self, Backend, opencl};
use crate::config::Config;
use crate::model::{self, Source, Weights};
use crate::quant::Quant;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    stage: Stage,
}

#[derive(clap::Subcommand)]
enum Stage {
    /// Text on stdin to a JSON array of token ids, with no BOS and no template
    Tokens,
    /// A JSON array of ids on stdin to the eight highest logits at each position
    Logits {
        /// Tokens in each step; 1 takes the path of decoding [default: the device's most]
        #[arg(long, value_name = "N")]
        batch: Option<NonZeroUsize>,
    },
    /// How far the quantised weights stray from the unquantised ones on a text
    Quality(quality::Args),
    /// The whole OpenCL C program for a model
    Kernels {
        /// Build it for this device, such as gfx1100, and not for the one here
        #[arg(long, value_name = "DEVICE")]
        target: Option<String>,
    },
}

pub fn run(args: Args, options: &Options) -> Result<()> {
    let config = options.config()?;
    match args.stage {
        Stage::Tokens => {
            let text = io::read_to_string(io::stdin()).context("cannot read stdin as text")?;
            print(serde_json::to_string(&locate(&config)?.tokenizer()?.encode(&text)?)?)
        }
        Stage::Logits { batch } => logits::run(&config, batch),
        Stage::Quality(args) => quality::run(&args, &config),
        Stage::Kernels { target } => {
            let plan = locate(&config)?.weights(config.model.quant, &model::stderr_bar())?.plan;
            print(opencl::program_source(&plan, &config.compute, target.as_deref())?)
        }
    }
}

fn locate(config: &Config) -> Result<Source> {
    model::locate(&config.model, &model::stderr_bar())
}

fn open(source: &Source, quant: Quant, config: &Config) -> Result<(Weights, Box<dyn Backend>)> {
    let weights = source.weights(quant, &model::stderr_bar())?;
    let opened = backend::open(&weights.plan, &config.compute)?;
    opened.notices.iter().for_each(|notice| eprintln!("mica: {notice}"));
    Ok((weights, opened.backend))
}
