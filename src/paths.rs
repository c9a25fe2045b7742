//! Where mica keeps its files, and the one way it replaces them.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use directories::ProjectDirs;

fn directories() -> Result<ProjectDirs> {
    ProjectDirs::from("", "", "mica").context("cannot find a home directory; set HOME")
}

/// The user's settings and themes.
pub fn config_dir() -> Result<PathBuf> {
    Ok(directories()?.config_dir().to_owned())
}

/// What cannot be made again: saved chats.
pub fn data_dir() -> Result<PathBuf> {
    Ok(directories()?.data_dir().to_owned())
}

/// What can be made again: converted weights and built kernels.
pub fn cache_dir() -> Result<PathBuf> {
    Ok(directories()?.cache_dir().to_owned())
}

/// Creates or replaces `path` with what `fill` writes. A reader, or a run after a crash, sees the
/// old file or the whole new one. The file is readable by its owner alone.
pub fn write_atomically(path: &Path, fill: impl FnOnce(&mut File) -> Result<()>) -> Result<()> {
    let write = || {
        let folder = path.parent().context("it has no parent folder")?;
        fs::create_dir_all(folder)?;
        let mut draft = tempfile::NamedTempFile::new_in(folder)?;
        fill(draft.as_file_mut())?;
        draft.as_file().sync_all()?;
        draft.persist(path)?;
        anyhow::Ok(())
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

/// A digest as it is written in a file's name.
pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
