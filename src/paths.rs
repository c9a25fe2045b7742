//! Where mica keeps its files, and the one way it replaces them.

use std::fs::{self, File, OpenOptions};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use directories::ProjectDirs;

/// Starts the name of a file that is still being written.
const DRAFT: &str = ".mica-draft-";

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

/// The log for bug reports.
pub fn log_file() -> Result<PathBuf> {
    let directories = directories()?;
    Ok(directories.state_dir().unwrap_or(directories.data_local_dir()).join("mica.log"))
}

/// For a path that may start with `~`, and that no shell has seen.
pub fn expand_home(path: &str) -> PathBuf {
    match (Path::new(path).strip_prefix("~"), std::env::home_dir()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => path.into(),
    }
}

/// Opens `path`. If that creates it or any folder above it, they are for their owner alone.
pub fn open_privately(path: &Path, options: &mut OpenOptions) -> io::Result<File> {
    let mut folders = fs::DirBuilder::new();
    #[cfg(unix)]
    {
        use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
        folders.mode(0o700);
        options.mode(0o600);
    }
    path.parent().map_or(Ok(()), |folder| folders.recursive(true).create(folder))?;
    options.open(path)
}

/// Creates or replaces `path` with what `fill` writes. A reader, or a run after a crash, sees the
/// old file or the whole new one. The file is readable by its owner alone.
pub fn write_atomically(path: &Path, fill: impl FnOnce(&mut File) -> Result<()>) -> Result<()> {
    let write = || {
        let folder = path.parent().context("it has no parent folder")?;
        fs::create_dir_all(folder)?;
        remove_abandoned_drafts(folder);
        let mut draft = tempfile::NamedTempFile::with_prefix_in(DRAFT, folder)?;
        // On a file system with no locks, no other process can take one and remove the draft.
        _ = draft.as_file().lock();
        fill(draft.as_file_mut())?;
        draft.as_file().sync_all()?;
        draft.persist(path)?;
        anyhow::Ok(())
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

/// A writer locks its draft before the first byte, and the lock ends with its process.
fn remove_abandoned_drafts(folder: &Path) {
    let is_abandoned = |entry: &fs::DirEntry| -> io::Result<bool> {
        let facts = entry.metadata()?;
        let is_old = facts.modified()?.elapsed().is_ok_and(|age| age > Duration::from_secs(60));
        let was_locked = facts.is_file() && (facts.len() > 0 || is_old);
        Ok(was_locked && File::open(entry.path())?.try_lock().is_ok())
    };
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let is_draft = entry.file_name().to_string_lossy().starts_with(DRAFT);
        if is_draft && is_abandoned(&entry).unwrap_or(false) {
            _ = fs::remove_file(entry.path());
        }
    }
}

/// A digest as it is written in a file's name.
pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
