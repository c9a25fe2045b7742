//! `mica chats`: the saved chats.

use std::io::{IsTerminal, stdout};

use anyhow::Result;
use clap::Subcommand;

use super::{Options, print};
use crate::render::{self, Printer};
use crate::store::{Format, Store, Summary, Which};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// List the chats, the latest first
    List,
    /// List the chats that have all these words
    Search {
        #[arg(required = true)]
        words: Vec<String>,
        /// The most chats to list
        #[arg(long, default_value_t = 100)]
        limit: usize,
    },
    /// Print a chat, named by its id or title; the last one by default
    Show { chat: Option<String> },
    /// Print a chat as the source of a Markdown or JSON file
    Export {
        chat: Option<String>,
        #[arg(long, default_value = "markdown", ignore_case = true)]
        format: Format,
    },
    /// Give a chat another title
    Rename { chat: String, title: String },
    /// Delete chats
    Rm {
        #[arg(required = true)]
        chats: Vec<String>,
    },
}

pub fn run(args: Args, options: &Options) -> Result<()> {
    let store = Store::open_default()?;
    let find = |name: Option<String>| store.find(&name.map_or(Which::Last, Which::Named));
    let export = |name, format| {
        let text = find(name)?.export(if options.json() { Format::Json } else { format });
        print(if stdout().is_terminal() {
            render::safe(text.trim_end())
        } else {
            text.trim_end().into()
        })
    };
    match args.command.unwrap_or(Command::List) {
        Command::List => list(&store.list()?, options),
        Command::Search { words, limit } => list(&store.search(&words.join(" "), limit)?, options),
        Command::Show { chat } if stdout().is_terminal() && !options.json() => {
            let width = crossterm::terminal::size()?.0.into();
            let mut printer = Printer::new(stdout(), &options.config()?, width)?;
            printer.push(&find(chat)?.export(Format::Markdown))?;
            Ok(printer.finish()?)
        }
        Command::Show { chat } => export(chat, Format::Markdown),
        Command::Export { chat, format } => export(chat, format),
        Command::Rename { chat, title } => store.rename(&store.id_of(&Which::Named(chat))?, &title),
        Command::Rm { chats } => {
            // One wrong name deletes nothing.
            let ids = chats
                .into_iter()
                .map(|name| store.id_of(&Which::Named(name)))
                .collect::<Result<Vec<_>>>()?;
            ids.iter().try_for_each(|id| store.delete(id))?;
            crate::engine::forget_saved_prefixes()
        }
    }
}

fn list(chats: &[Summary], options: &Options) -> Result<()> {
    if options.json() {
        return print(serde_json::to_string(chats)?);
    }
    for chat in chats {
        print(format_args!("{}  {:11}  {}", chat.id, chat.when(), render::clip(&chat.title, 80)))?;
        if !chat.excerpt.is_empty() {
            print(format_args!("    {}", render::clip(&chat.excerpt, 100)))?;
        }
    }
    Ok(())
}
