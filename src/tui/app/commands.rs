//! The `/commands`.

use anyhow::{Context, Result, ensure};

use super::chats::CHATS;
use super::settings::{MODEL, PROFILE, THEME, TOOLS};
use super::{App, Effect, Layer};
use crate::config::{Action, nearest};

pub struct Command {
    pub name: &'static str,
    /// What may follow the name. In brackets, it can be left out.
    pub argument: &'static str,
    work: Work,
}

enum Work {
    /// The same as a key, for terminals that cannot send it.
    Key(Action),
    Own(&'static str, fn(&mut App, &str) -> Result<()>),
}

const fn key(name: &'static str, action: Action) -> Command {
    Command { name, argument: "", work: Work::Key(action) }
}

const fn own(
    name: &'static str,
    argument: &'static str,
    about: &'static str,
    run: fn(&mut App, &str) -> Result<()>,
) -> Command {
    Command { name, argument, work: Work::Own(about, run) }
}

pub static COMMANDS: [Command; 27] = [
    key("help", Action::Help),
    key("new", Action::New),
    own(CHATS, "[NAME]", "Open a saved chat", App::choose_chat),
    own(MODEL, "[NAME]", "Switch the model", |app, name| {
        app.choose(MODEL, "Model", "model.name", name)
    }),
    own(THEME, "[NAME]", "Change the colours", |app, name| {
        app.choose(THEME, "Theme", "ui.theme", name)
    }),
    own(TOOLS, "[NAME|on|off]", "Choose the model's tools", App::tools),
    own("think", "[on|off]", "Turn reasoning on or off", App::set_thinking),
    own("system", "[TEXT]", "Set or clear the system prompt", App::set_system),
    key("regenerate", Action::Regenerate),
    key("continue", Action::Continue),
    key("edit", Action::Edit),
    key("branch", Action::NextBranch),
    key("copy", Action::Copy),
    own("code", "[N]", "Copy a code block", App::copy_code),
    own("search", "[TEXT]", "Search this chat", App::open_search),
    key("raw", Action::Raw),
    key("fold", Action::Fold),
    key("editor", Action::Editor),
    own("rename", "TITLE", "Give this chat a title", App::rename),
    own("export", "[FILE]", "Write this chat as .md or .json", App::export),
    own("delete", "[yes]", "Delete this chat", App::delete_this),
    own("set", "KEY [VALUE]", "Show or change a setting", App::set),
    own("save", "[KEY VALUE]", "Keep the last changed setting", App::save_setting),
    own(PROFILE, "[NAME]", "Switch to a profile", |app, name| {
        app.choose(PROFILE, "Profile", "profile", name)
    }),
    own("config", "", "Edit the settings file", |app, _| {
        app.effects.push(Effect::EditSettings);
        Ok(())
    }),
    own("status", "", "Show the model, device and chat", |app, _| {
        app.layers.push(Layer::Facts { scroll: 0 });
        Ok(())
    }),
    key("quit", Action::Quit),
];

/// What other chat programs call some of them.
const ALIASES: [(&str, &str); 9] = [
    ("?", "help"),
    ("bye", "quit"),
    ("clear", "new"),
    ("exit", "quit"),
    ("load", MODEL),
    ("reset", "new"),
    ("resume", CHATS),
    ("retry", "regenerate"),
    ("show", "status"),
];

impl Command {
    pub fn named(name: &str) -> Option<&'static Self> {
        let alias = ALIASES.iter().find(|(alias, _)| alias.eq_ignore_ascii_case(name));
        let name = alias.map_or(name, |(_, name)| name);
        COMMANDS.iter().find(|command| command.name.eq_ignore_ascii_case(name))
    }

    pub fn about(&self) -> &'static str {
        match self.work {
            Work::Key(action) => action.about(),
            Work::Own(about, _) => about,
        }
    }

    pub fn needs_argument(&self) -> bool {
        self.argument.starts_with(char::is_alphabetic)
    }
}

/// The name and argument, if `text` is a command. A path such as `/etc/hosts` is not.
pub fn parse(text: &str) -> Option<(&str, &str)> {
    let rest = text.strip_prefix('/')?;
    let (name, argument) = rest.split_once(char::is_whitespace).unwrap_or((rest, ""));
    let is_name = name == "?" || !name.is_empty() && name.chars().all(|c| c.is_ascii_alphabetic());
    is_name.then_some((name, argument.trim()))
}

/// Completion and habit both put quotes round a name with spaces.
fn unquoted(argument: &str) -> &str {
    let inside = argument.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
    inside.filter(|inside| !inside.contains('"')).unwrap_or(argument)
}

/// The switch that `word` names, if it names one.
pub fn switch(word: &str) -> Option<bool> {
    ["off", "on"].iter().position(|name| name.eq_ignore_ascii_case(word)).map(|at| at == 1)
}

impl App {
    pub(super) fn command(&mut self, name: &str, argument: &str) -> Result<()> {
        let command = Command::named(name).with_context(|| {
            let hint = nearest(name, COMMANDS.iter().map(|command| command.name));
            let stop = if hint.is_empty() { "." } else { "" };
            format!("There is no command /{name}{hint}{stop} To send it, put a space first.")
        })?;
        ensure!(
            !command.argument.is_empty() || argument.is_empty(),
            "/{name} takes nothing after it."
        );
        ensure!(
            !command.needs_argument() || !argument.is_empty(),
            "Write /{name} {}",
            command.argument
        );
        match command.work {
            Work::Key(action) => self.act(action),
            Work::Own(_, run) => run(self, unquoted(argument)),
        }
    }
}
