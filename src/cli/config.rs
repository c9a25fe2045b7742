//! `mica config`: the settings, and where each came from.

use anyhow::Result;
use clap::Subcommand;
use serde_json::json;

use super::{Options, print};
use crate::config::{self, Config, Entry};
use crate::model::{Name, Source, hub};
use crate::render::{Theme, cells, safe};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Print where the settings file is, or would be
    Path,
    /// Print every setting in force, and where it came from
    Show,
    /// Check the settings file and the theme
    Check,
    /// Open the settings file in $EDITOR, and then check it
    Edit,
}

pub fn run(args: Args, options: &Options) -> Result<()> {
    let path = options.sources().path()?;
    let check = || {
        let config = options.config()?;
        config.check_sections()?;
        Theme::load(&config)?;
        let verdict =
            if path.exists() { "is fine" } else { "does not exist, so the defaults apply" };
        print(format_args!("{} {verdict}", path.display()))
    };
    match args.command.unwrap_or(Command::Show) {
        Command::Path => print(path.display()),
        Command::Show => show(&options.config()?, options.json()),
        Command::Check => check(),
        Command::Edit => config::edit_settings(&path).and_then(|()| check()),
    }
}

fn show(config: &Config, as_json: bool) -> Result<()> {
    // A model that is not here yet has no advice to give, and is not fetched for it.
    let advice = advice(config).ok().flatten().unwrap_or_default();
    let entries = config.with_model_defaults(&advice).entries();
    if as_json {
        let object = |entry: &Entry| json!({"key": entry.name(), "value": entry.value, "origin": entry.origin.to_string()});
        return print(serde_json::Value::from_iter(entries.iter().map(object)));
    }
    for entry in entries {
        let setting = format!("{} = {}", entry.name(), entry.value);
        let padding = 48usize.saturating_sub(cells(&setting));
        print(safe(&format!("{setting}{:padding$}  # {}", "", entry.origin)))?;
    }
    Ok(())
}

fn advice(config: &Config) -> Result<Option<serde_json::Value>> {
    let path = match Name::parse(&config.model.name, &config.model.aliases)? {
        _ if !config.endpoint.url.is_empty() => None,
        Name::Path(path) => Some(path),
        Name::Hub(id) => hub::find(&id)?.map(|local| local.path),
    };
    let Some(path) = path else { return Ok(None) };
    Ok(Some(serde_json::to_value(&Source::open(&path)?.tokenizer()?.defaults.sampling)?))
}
