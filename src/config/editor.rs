//! The user's text editor.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

/// Opens `path` in `$VISUAL` or `$EDITOR`, and waits until it is closed.
pub fn open_in_editor(path: &Path) -> Result<()> {
    let named = ["VISUAL", "EDITOR"]
        .iter()
        .find_map(|name| std::env::var(name).ok().filter(|editor| !editor.trim().is_empty()));
    let editor = named.unwrap_or_else(|| if cfg!(windows) { "notepad" } else { "vi" }.to_owned());
    // As with git, the variable is a shell command. The path never becomes part of it.
    let mut command = Command::new(if cfg!(windows) { "cmd" } else { "sh" });
    if cfg!(windows) {
        command.arg("/c").args(editor.split_whitespace());
    } else {
        command.args(["-c", &format!("{editor} \"$1\""), "sh"]);
    }
    let status = command.arg(path).status().with_context(|| format!("cannot run `{editor}`"))?;
    ensure!(status.success(), "the editor `{editor}` failed ({status}); $EDITOR chooses another");
    Ok(())
}

/// Opens the settings file. A new one starts as the default file with its values commented out,
/// so that it shows every setting and pins none.
pub fn edit_settings(path: &Path) -> Result<()> {
    if !path.exists() {
        let is_value = |line: &str| line.starts_with(char::is_alphabetic);
        let lines = super::DEFAULTS
            .lines()
            .map(|line| format!("{}{line}\n", if is_value(line) { "# " } else { "" }));
        let text: String = lines.collect();
        crate::paths::write_atomically(path, |file| {
            Ok(std::io::Write::write_all(file, text.as_bytes())?)
        })?;
    }
    open_in_editor(path)
}
