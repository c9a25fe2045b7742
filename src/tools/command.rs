//! The tools that run a program: the shell, and the user's own commands.

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::action::Action;
use super::approval::Approval;
use super::process::{self, Program};
use super::sandbox;
use super::settings::CommandTool;
use super::workspace::Workspace;
use crate::chat::ToolSpec;

pub(super) fn shell(workspace: &Workspace, line: &str) -> Action {
    let confined = sandbox::is_enforced();
    let summary = match confined {
        true => "Run a command that can write only in the working and temporary directories",
        false => "Run a command with NO sandbox: it can change any of your files",
    };
    let shell = if cfg!(windows) { ["cmd", "/C"] } else { ["sh", "-c"] };
    let program = Program {
        argv: [shell[0], shell[1], line].map(String::from).into(),
        input: String::new(),
        directory: workspace.root.clone(),
        confined,
        sees_secrets: false,
    };
    let approval = Approval { summary: summary.into(), detail: line.into(), ..Approval::default() };
    Action::changing(approval, move |limits| process::run(&program, limits))
}

impl CommandTool {
    pub(super) fn spec(&self, name: &str) -> ToolSpec {
        let none = || json!({"type": "object", "properties": {}});
        let parameters = self.parameters.clone().unwrap_or_else(none);
        ToolSpec { name: name.into(), description: self.description.clone(), parameters }
    }

    pub(super) fn prepare(&self, workspace: &Workspace, arguments: &Value) -> Result<Action> {
        let schema = self.parameters.as_ref().unwrap_or(&Value::Null);
        for name in schema["required"].as_array().into_iter().flatten().flat_map(Value::as_str) {
            arguments.get(name).with_context(|| format!("\"{name}\" must be given"))?;
        }
        let (name, words) = self.command.split_first().context("its command is empty")?;
        let mut argv = vec![name.clone()];
        for word in words {
            let key = word.strip_prefix('{').and_then(|word| word.strip_suffix('}'));
            match key.filter(|key| schema["properties"].get(key).is_some()) {
                Some(key) => argv.extend(as_words(&arguments[key])),
                None => argv.push(word.clone()),
            }
        }
        let approval = Approval {
            summary: format!("Run {name}"),
            detail: format!("{}\nstdin: {arguments}", json!(argv)),
            ..Approval::default()
        };
        let directory = workspace.root.clone();
        let program = Program {
            argv,
            input: format!("{arguments}\n"),
            directory,
            confined: false,
            sees_secrets: true,
        };
        Ok(Action::changing(approval, move |limits| process::run(&program, limits)))
    }
}

fn as_words(argument: &Value) -> Vec<String> {
    match argument {
        Value::Null => Vec::new(),
        Value::String(text) => vec![text.clone()],
        Value::Array(items) => items.iter().flat_map(as_words).collect(),
        other => vec![other.to_string()],
    }
}
