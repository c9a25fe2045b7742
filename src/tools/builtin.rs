//! The built-in tools, as the model is told of them.
//!
//! A small model chooses by these words, so `tests/bench/routing.py` should judge any change.

use anyhow::{Context, Result};
use serde_json::{Map, Value, json};

use super::action::Action;
use super::workspace::Workspace;
use super::{calculate, command, files};
use crate::chat::ToolSpec;

pub(super) struct Builtin {
    pub name: &'static str,
    description: &'static str,
    /// The name and description of each argument. All are required strings.
    parameters: &'static [(&'static str, &'static str)],
    /// Takes the arguments in the order of `parameters`.
    prepare: fn(&Workspace, &[&str]) -> Result<Action>,
}

const FILE: (&str, &str) = ("path", "Relative path of the file, as the user wrote it");

pub(super) static ALL: [Builtin; 7] = [
    Builtin {
        name: "read_file",
        description: "Read a file that the user names, for any question about that file.",
        parameters: &[FILE],
        prepare: |workspace, given| files::read(workspace, given[0]),
    },
    Builtin {
        name: "list_dir",
        description: "List the files in one of the user's folders.",
        parameters: &[("path", "Relative path of the folder, or . for the current one")],
        prepare: |workspace, given| files::list(workspace, given[0]),
    },
    Builtin {
        name: "search",
        description: "Grep all of the user's files for a word. Only when the user names no file.",
        parameters: &[("pattern", "A word or regular expression")],
        prepare: |workspace, given| files::search(workspace, given[0]),
    },
    Builtin {
        name: "calculate",
        description: "Evaluate an arithmetic expression.",
        parameters: &[("expression", "The expression")],
        prepare: |_, given| {
            let result = calculate::evaluate(given[0])?;
            Ok(Action::reading(None, |_| Ok(result)))
        },
    },
    Builtin {
        name: "write_file",
        description: "Save text to a file that the user has named.",
        parameters: &[FILE, ("content", "The whole text of the file")],
        prepare: |workspace, given| files::write(workspace, given[0], given[1]),
    },
    Builtin {
        name: "edit_file",
        description: "Change part of an existing file.",
        parameters: &[FILE, ("old", "The exact text to replace"), ("new", "Its replacement")],
        prepare: |workspace, given| files::edit(workspace, given[0], given[1], given[2]),
    },
    Builtin {
        name: "shell",
        description: "Run a shell command that the user has asked to run.",
        parameters: &[("command", "The command")],
        prepare: |workspace, given| Ok(command::shell(workspace, given[0])),
    },
];

/// Messages, each with the tools that it takes.
const EXAMPLES: [(&str, &str); 15] = [
    ("What version is set in app.cfg?", "read_file"),
    ("What's inside the photos folder?", "list_dir"),
    ("Which files call load_user?", "search"),
    ("Add 1284 and 977.", "calculate"),
    ("Find the file that defines Parser and show it to me.", "search, read_file"),
    ("Save a shopping list as shop.txt.", "write_file"),
    ("In app.cfg, set debug to false.", "read_file, edit_file"),
    ("Run the tests.", "shell"),
    ("Fix the bug in sum.py, then run it.", "read_file, edit_file, shell"),
    ("what does lib/parse.c do", "read_file"),
    ("Look for FIXME in my code.", "search"),
    ("Does report.txt say anything about costs?", "read_file"),
    ("Explain build.gradle to me.", "read_file"),
    ("Which user does the service in deploy.yaml run as?", "read_file"),
    ("Which database does the app in app.cfg use? Keep it short.", "read_file"),
];

/// The examples that take only tools on offer.
pub fn examples(offered: &[&ToolSpec]) -> Vec<(&'static str, &'static str)> {
    let has = |name| offered.iter().any(|tool| tool.name == name && is_built_in(tool));
    EXAMPLES.into_iter().filter(|(_, plan)| plan.split(", ").all(has)).collect()
}

/// The tool that must come before this one. An edit made blind guesses at the text to replace.
pub fn prerequisite(tool: &ToolSpec) -> Option<&'static str> {
    (tool.name == "edit_file" && is_built_in(tool)).then_some("read_file")
}

/// A client of the server may give its own tool the name of a built-in one.
pub fn is_built_in(tool: &ToolSpec) -> bool {
    named(&tool.name).is_some_and(|built_in| built_in.spec() == *tool)
}

pub(super) fn named(name: &str) -> Option<&'static Builtin> {
    ALL.iter().find(|tool| tool.name == name)
}

impl Builtin {
    pub fn spec(&self) -> ToolSpec {
        let property = |&(name, description): &(&str, &str)| {
            (name.to_owned(), json!({"type": "string", "description": description}))
        };
        let properties: Map<_, _> = self.parameters.iter().map(property).collect();
        let required: Vec<_> = properties.keys().collect();
        ToolSpec {
            name: self.name.into(),
            description: self.description.into(),
            parameters: json!({"type": "object", "properties": properties, "required": required}),
        }
    }

    pub fn prepare(&self, workspace: &Workspace, arguments: &Value) -> Result<Action> {
        let given = self.parameters.iter().map(|(name, _)| {
            arguments[name]
                .as_str()
                .with_context(|| format!("\"{name}\" must be given as a string"))
        });
        (self.prepare)(workspace, &given.collect::<Result<Vec<_>>>()?)
    }
}
