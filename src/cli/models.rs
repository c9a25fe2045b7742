//! `mica models`: what is on disk, and adding to it or taking from it.

use anyhow::{Result, ensure};
use indicatif::DecimalBytes;
use serde::Serialize;

use super::{Options, print};
use crate::model::{self, Name, Settings, cache, hub};
use crate::render::safe;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the models on disk, with their sizes, and the aliases
    List,
    /// Download a model, or its newest version, and convert it
    Pull {
        /// A hub id, ID:QUANT or an alias [default: the configured model]
        name: Option<String>,
    },
    /// Delete a model's download and converted weights; for a path, only the converted weights
    Rm {
        /// A name from the list, a hub id, ID:QUANT or an alias
        name: String,
    },
}

#[derive(Default, Serialize)]
struct Row {
    name: String,
    aliases: Vec<String>,
    downloaded_bytes: u64,
    /// Of downloads that stopped half-way.
    unfinished_bytes: u64,
    converted_bytes: u64,
}

pub fn run(args: Args, options: &Options) -> Result<()> {
    let settings = options.config()?.model.clone();
    match args.action.unwrap_or(Action::List) {
        Action::List if options.json() => print(serde_json::to_string(&rows(&settings)?)?),
        Action::List => print_table(&rows(&settings)?),
        Action::Pull { name } => {
            pull(&Settings { name: name.unwrap_or(settings.name), ..settings })
        }
        Action::Rm { name } => remove(&name, &settings),
    }
}

fn rows(settings: &Settings) -> Result<Vec<Row>> {
    let mut rows = std::collections::BTreeMap::<String, Row>::new();
    for local in hub::list()? {
        rows.entry(local.name).or_default().downloaded_bytes = local.bytes;
    }
    for (repository, bytes) in hub::unfinished()? {
        rows.entry(repository).or_default().unfinished_bytes = bytes;
    }
    for converted in cache::list()? {
        rows.entry(converted.source).or_default().converted_bytes = converted.bytes;
    }
    for (alias, target) in &settings.aliases {
        let name = Name::parse(alias, &settings.aliases).and_then(|name| name.on_disk());
        rows.entry(name.unwrap_or(target.clone())).or_default().aliases.push(alias.clone());
    }
    Ok(rows.into_iter().map(|(name, row)| Row { name, ..row }).collect())
}

fn print_table(rows: &[Row]) -> Result<()> {
    let size = |bytes| if bytes == 0 { "-".into() } else { DecimalBytes(bytes).to_string() };
    let width = rows.iter().map(|row| row.name.chars().count()).max().unwrap_or(0);
    let line = |[name, downloaded, converted, aliases]: [&str; 4]| {
        print(safe(
            format!("{name:width$}  {downloaded:>10}  {converted:>10}  {aliases}").trim_end(),
        ))
    };
    line(["Model", "Downloaded", "Converted", "Alias"])?;
    rows.iter().try_for_each(|row| {
        let [downloaded, converted] = [row.downloaded_bytes, row.converted_bytes].map(size);
        let unfinished = Some(row.unfinished_bytes).filter(|&bytes| bytes > 0);
        let unfinished =
            unfinished.map(|bytes| format!("({} of an unfinished download)", size(bytes)));
        let notes: Vec<_> = row.aliases.iter().cloned().chain(unfinished).collect();
        line([&row.name, &downloaded, &converted, &notes.join(", ")])
    })
}

fn pull(settings: &Settings) -> Result<()> {
    let bar = model::stderr_bar();
    if let Name::Hub(id) = Name::parse(&settings.name, &settings.aliases)?
        && !hub::offline()
    {
        hub::pull(&id, &bar)?;
    }
    let source = model::locate(settings, &bar)?;
    let weights = source.weights(settings.quant, crate::backend::cpu::probe, &bar)?;
    let (name, size) = (safe(source.name()), DecimalBytes(weights.bytes));
    print(format!("{name} is ready: {size} in {}", weights.encoding))
}

fn remove(name: &str, settings: &Settings) -> Result<()> {
    let name = Name::parse(name, &settings.aliases)?;
    let (source, mut freed) = (name.on_disk()?, Vec::new());
    // A repository goes as a whole, with every GGUF in it.
    let repository = match &name {
        Name::Hub(id) if id.gguf.is_none() => Some(id.repository.as_str()),
        _ => None,
    };
    for converted in cache::list()? {
        let owner = converted.source.split(':').next();
        if converted.source == source || owner == repository {
            converted.remove()?;
            freed.push(converted.bytes);
        }
    }
    if let Name::Hub(id) = &name {
        freed.extend(hub::remove(id)?);
    }
    let source = repository.unwrap_or(&source);
    ensure!(
        !freed.is_empty(),
        "nothing of {source} is downloaded or converted; see `mica models list`"
    );
    print(format!("Removed {} of {}", DecimalBytes(freed.iter().sum()), safe(source)))
}
