//! Words that were meant as a command. Taken as a question, they would start a large download.

use clap::Command;

/// What other programs' commands are called here.
const HABITS: [(&str, &str); 10] = [
    ("help", "mica --help"),
    ("version", "mica --version"),
    ("chat", "mica"),
    ("run", "mica -m MODEL"),
    ("list", "mica models list"),
    ("ls", "mica models list"),
    ("pull", "mica models pull MODEL"),
    ("rm", "mica models rm MODEL"),
    ("ps", "mica devices"),
    ("show", "mica config show"),
];

/// The command that the unquoted `words` most likely stand for. A longer run of them is a question.
pub fn meant(mica: &Command, words: &[&str]) -> Option<String> {
    let (first, rest) = words.split_first()?;
    let is_near = |command: &&Command| {
        let name = command.get_name();
        name.len() > 4 && strsim::damerau_levenshtein(first, name) <= 1
    };
    let near = mica.get_subcommands().find(is_near);
    let inner = near.zip(rest.first()).and_then(|(near, word)| near.find_subcommand(word));
    let habit = HABITS.iter().find(|(word, _)| word == first).filter(|_| rest.len() <= 1);
    match (near, habit) {
        (Some(near), _) if inner.is_some() => {
            Some(format!("mica {} {}", near.get_name(), rest.join(" ")))
        }
        (_, Some((_, command))) => Some(command.replace("MODEL", rest.first().unwrap_or(&"MODEL"))),
        (Some(near), _) if rest.is_empty() => Some(format!("mica {}", near.get_name())),
        _ => None,
    }
}
