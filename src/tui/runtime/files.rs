//! The TUI's work with files: watching the settings, listing for `@`, and lending a draft out.

use std::fs;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;

use crate::config::{self, Config};
use crate::render::Theme;
use crate::{limits, tools};

/// Asking for a few files' times this often costs nothing to speak of, and unlike change
/// notifications it works through links, renames and network file systems.
const WATCH_EVERY: Duration = Duration::from_millis(500);

/// Calls `changed` whenever the settings file or a theme is saved, for the life of the program.
pub fn watch_settings(config: Config, changed: impl Fn() + Send + 'static) {
    let stamps = move || -> Vec<_> {
        let paths = config.path().into_iter().chain(Theme::files(&config));
        paths
            .map(|path| fs::metadata(path).ok().map(|file| (file.modified().ok(), file.len())))
            .collect()
    };
    let mut known = stamps();
    std::thread::spawn(move || {
        loop {
            std::thread::sleep(WATCH_EVERY);
            let now = stamps();
            if now != known {
                known = now;
                // An editor may be half-way through saving.
                std::thread::sleep(WATCH_EVERY / 10);
                changed();
            }
        }
    });
}

/// The files under `directory` that git would not ignore, the shallowest first.
pub fn list(directory: &Path) -> Vec<String> {
    let entries = ignore::Walk::new(directory).flatten().filter(|entry| entry.path().is_file());
    let relative = entries
        .filter_map(|entry| Some(entry.path().strip_prefix(directory).ok()?.to_str()?.to_owned()));
    let mut files: Vec<_> = relative.take(limits::COMPLETED_FILES).collect();
    files
        .sort_by_cached_key(|path| (path.matches(std::path::MAIN_SEPARATOR).count(), path.clone()));
    files
}

pub fn edit_draft(draft: &str) -> Result<String> {
    let path = tempfile::Builder::new().prefix("mica-").suffix(".md").tempfile()?.into_temp_path();
    fs::write(&path, draft)?;
    config::open_in_editor(&path)?;
    Ok(tools::attach(&path)?.text)
}
