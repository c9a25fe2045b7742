//! What downloads and conversions both ask of the file system.

use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};

use super::progress::Meter;

pub struct Lock(File);

impl Drop for Lock {
    /// Closing is not enough: a process that another thread is starting shares the file for a while.
    fn drop(&mut self) {
        _ = self.0.unlock();
    }
}

/// Takes the lock at `path`, which lasts as long as the result. While another process holds it, the
/// user can still cancel.
pub fn lock(path: &Path, meter: &mut Meter) -> Result<Lock> {
    let file = open_lock(path).with_context(|| format!("cannot write {}", path.display()))?;
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(Lock(file)),
            Err(TryLockError::WouldBlock) => meter.reach(meter.done())?,
            Err(error) => return Err(error).context(format!("cannot lock {}", path.display())),
        }
        std::thread::sleep(Duration::from_millis(50));
    }
}

/// As [`lock`], if no other process holds it.
pub fn try_lock(path: &Path) -> Option<Lock> {
    open_lock(path).ok().filter(|file| file.try_lock().is_ok()).map(Lock)
}

fn open_lock(path: &Path) -> std::io::Result<File> {
    fs::create_dir_all(path.parent().unwrap_or(path))?;
    File::options().create(true).append(true).open(path)
}

/// Fails if the disk that holds `folder` has no room for `bytes` more.
#[cfg(unix)]
pub fn ensure_room(folder: &Path, bytes: u64) -> Result<()> {
    use indicatif::DecimalBytes;

    let disk = rustix::fs::statvfs(folder)?;
    let free = disk.f_bavail.saturating_mul(disk.f_frsize);
    let (needed, left, folder) = (DecimalBytes(bytes), DecimalBytes(free), folder.display());
    anyhow::ensure!(bytes <= free, "it needs {needed} of disk in {folder}, where {left} is free");
    Ok(())
}

#[cfg(not(unix))]
pub fn ensure_room(_folder: &Path, _bytes: u64) -> Result<()> {
    Ok(())
}

/// What lies directly in `folder`, in order. A missing folder is empty.
pub fn entries(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut paths: Vec<_> = entries.map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

/// Every file in or under `folder`, and every link to one.
pub fn files(folder: &Path) -> Vec<PathBuf> {
    let walk = ignore::WalkBuilder::new(folder).standard_filters(false).build();
    walk.flatten().map(ignore::DirEntry::into_path).filter(|path| path.is_file()).collect()
}

/// The sum of these files' sizes.
pub fn size(files: impl IntoIterator<Item = PathBuf>) -> u64 {
    files.into_iter().filter_map(|file| fs::metadata(file).ok()).map(|file| file.len()).sum()
}
