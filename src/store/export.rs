//! A chat as a file that other programs can read.

use std::path::Path;

use serde_json::json;

use super::Chat;
use crate::chat::{Role, fenced};

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Format {
    /// The branch in view, to read
    #[value(alias = "md")]
    Markdown,
    /// The branch in view as `messages`, and every branch as `turns`
    Json,
}

impl Format {
    pub fn of(path: &Path) -> Self {
        if path.extension().is_some_and(|end| end.eq_ignore_ascii_case("json")) {
            Self::Json
        } else {
            Self::Markdown
        }
    }
}

impl Chat {
    pub fn export(&self, format: Format) -> String {
        match format {
            Format::Markdown => self.markdown(),
            Format::Json => {
                let Self { id, title, turns, .. } = self;
                let date = self.date.to_string();
                format!(
                    "{:#}\n",
                    json!({"id": id, "title": title, "date": date, "messages": self.messages(), "turns": turns})
                )
            }
        }
    }

    fn markdown(&self) -> String {
        let mut blocks = vec![format!("# {}", self.title)];
        for message in self.branch().flat_map(|turn| &turn.messages) {
            if message.role == Role::Tool {
                blocks.push(fenced(&message.content));
                continue;
            }
            if message.role == Role::User {
                blocks.extend(["## You".to_owned(), message.content.clone()]);
                blocks.extend(
                    message
                        .documents
                        .iter()
                        .map(|document| format!("Attached: `{}`", document.name)),
                );
                blocks.push("## Reply".to_owned());
                continue;
            }
            blocks.push(message.reasoning.lines().map(|line| format!("> {line}\n")).collect());
            blocks.push(message.content.clone());
            blocks.extend(
                message
                    .tool_calls
                    .iter()
                    .map(|call| fenced(&format!("{} {}", call.name, call.arguments))),
            );
        }
        let blocks = blocks.iter().map(|block| block.trim_end()).filter(|block| !block.is_empty());
        blocks.collect::<Vec<_>>().join("\n\n") + "\n"
    }
}
