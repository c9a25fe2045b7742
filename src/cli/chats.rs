//! `mica chats`: the saved chats.

use std::io::{IsTerminal, stdout};

use anyhow::Result;
use clap::Subcommand;

use super::{Options, print, print_exactly};
use crate::render::{self, Printer};
use crate::script::status;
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
        /// Whole words, or their starts
        #[arg(required = true)]
        words: Vec<String>,
        /// The most chats to list
        #[arg(long, value_name = "N", default_value_t = 100)]
        limit: usize,
    },
    /// Print a chat
    Show {
        /// Its title, its id, or the start of its id [default: the last chat]
        chat: Option<String>,
    },
    /// Print a chat as the source of a Markdown or JSON file
    Export {
        /// Its title, its id, or the start of its id [default: the last chat]
        chat: Option<String>,
        /// The kind of file
        #[arg(long, default_value = "markdown", ignore_case = true)]
        format: Format,
    },
    /// Give a chat another title
    Rename {
        /// Its title, its id, or the start of its id
        chat: String,
        /// The new title
        #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
        title: String,
    },
    /// Delete chats, and overwrite their text in the file
    Rm {
        /// The title of each, its id, or the start of its id
        #[arg(required = true)]
        chats: Vec<String>,
    },
}

pub fn run(args: Args, options: &Options) -> Result<()> {
    let store = Store::open_default()?;
    let find = |name: Option<String>| store.find(&name.map_or(Which::Last, Which::Named));
    let export = |name, format| {
        let text = find(name)?.export(if options.json() { Format::Json } else { format });
        print_exactly(&text)
    };
    match args.command.unwrap_or(Command::List) {
        Command::List => list(&store.list()?, options),
        Command::Search { words, limit } => list(&store.search(&words.join(" "), limit)?, options),
        Command::Show { chat } if stdout().is_terminal() && !options.json() => {
            let mut printer = Printer::stdout(&options.config()?)?;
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
        return print_exactly(&(serde_json::to_string(chats)? + "\n"));
    }
    if chats.is_empty() && status::is_shown() {
        status::notice("no chat was found");
    }
    for chat in chats {
        print(format_args!("{}  {:11}  {}", chat.id, chat.when(), render::clip(&chat.title, 80)))?;
        if !chat.excerpt.is_empty() {
            print(format_args!("    {}", render::clip(&chat.excerpt, 100)))?;
        }
    }
    Ok(())
}
