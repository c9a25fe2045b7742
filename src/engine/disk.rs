//! Pages of the key-value cache kept on disk, so that a later run need not compute them again.
//!
//! Each page is a file, named by a hash of the weights and of every token up to the page's end.
//! The files are only ever a shortcut: one that is missing or unusable is computed instead.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use sha2::{Digest, Sha256};

use super::cache::Cache;
use crate::backend::{PAGE_POSITIONS, PageBytes};
use crate::paths;

pub struct Disk {
    folder: PathBuf,
    /// Changes whenever the weights do.
    identity: String,
    most_bytes: u64,
    /// Prefixes to save once the engine has nothing else to do.
    unsaved: VecDeque<Vec<u32>>,
}

fn standard_folder() -> Result<PathBuf> {
    Ok(paths::cache_dir()?.join("prefixes"))
}

/// Removes every page on disk. Those of a saved chat would give its text away after it is deleted.
pub fn forget_saved_prefixes() -> Result<()> {
    let folder = standard_folder()?;
    match fs::remove_dir_all(&folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed.with_context(|| format!("cannot remove {}", folder.display())),
    }
}

impl Disk {
    pub fn new(folder: PathBuf, identity: &str, most_bytes: u64) -> Self {
        Self { folder, identity: identity.into(), most_bytes, unsaved: VecDeque::new() }
    }

    /// In the user's cache folder.
    pub fn standard(identity: &str, megabytes: u32) -> Result<Self> {
        Ok(Self::new(standard_folder()?, identity, u64::from(megabytes) * 1_000_000))
    }

    /// The file of each page of `tokens`, and how many positions the page holds.
    fn files(&self, layout: &str, tokens: &[u32]) -> Vec<(PathBuf, usize)> {
        let mut hash = Sha256::new();
        hash.update([env!("CARGO_PKG_VERSION"), layout, &self.identity, ""].join("\0"));
        let file = |page: &[u32]| {
            hash.update(bytemuck::cast_slice::<u32, u8>(page));
            let digest = hash.clone().finalize();
            let name = paths::hex(&digest[..16]);
            (self.folder.join(name), page.len())
        };
        tokens.chunks(PAGE_POSITIONS).map(file).collect()
    }

    /// Fills `pages` with as much of `tokens` as is on disk, beyond the `cached` that they hold.
    /// Gives how many they then hold.
    pub(super) fn restore(
        &self,
        bytes: &mut dyn PageBytes,
        tokens: &[u32],
        pages: &[u32],
        mut cached: usize,
    ) -> usize {
        let files = self.files(bytes.layout(), tokens).into_iter().zip(pages).enumerate();
        for (index, ((path, positions), &page)) in files.skip(cached / PAGE_POSITIONS) {
            if fs::read(&path).is_ok_and(|stored| bytes.import(page, &stored).is_ok()) {
                cached = index * PAGE_POSITIONS + positions;
            } else {
                // It is of no use if it exists, and would stand in the way of a good one.
                let _ = fs::remove_file(path);
                break;
            }
        }
        cached
    }

    pub(super) fn save_later(&mut self, tokens: &[u32]) {
        if !self.unsaved.iter().any(|other| other == tokens) {
            self.unsaved.push_back(tokens.to_vec());
        }
    }

    /// Saves at most one page, so that a new request need not wait. False if nothing is left to do.
    pub(super) fn save_some(&mut self, bytes: &dyn PageBytes, cache: &Cache) -> bool {
        let Some(tokens) = self.unsaved.front() else { return false };
        let prefix = cache.find(tokens);
        let files = self.files(bytes.layout(), &tokens[..prefix.length]);
        let mut pages = files.iter().zip(cache.path(prefix)).enumerate();
        let saved = pages.find(|(_, ((path, _), _))| !path.exists()).is_some_and(|missing| {
            let (index, ((path, positions), page)) = missing;
            let page = bytes.export(page, *positions);
            (index as u64 + 1) * page.len() as u64 <= self.most_bytes
                && paths::write_atomically(path, |file| Ok(file.write_all(&page)?)).is_ok()
        });
        if !saved {
            self.unsaved.pop_front();
            mark_used(files.iter().map(|(path, _)| path.as_path()));
            self.trim();
        }
        true
    }

    /// Removes the least recently used files that are over the limit.
    fn trim(&self) {
        let entries = fs::read_dir(&self.folder).into_iter().flatten().flatten();
        let mut files: Vec<_> = entries
            .filter_map(|entry| {
                let metadata = entry.metadata().ok()?;
                Some((metadata.modified().ok()?, metadata.len(), entry.path()))
            })
            .collect();
        files.sort_unstable();
        let mut total = 0;
        for (_, bytes, path) in files.into_iter().rev() {
            total += bytes;
            if total > self.most_bytes {
                let _ = fs::remove_file(path);
            }
        }
    }
}

/// A page is useless without those before it, so each is dated a little earlier than they are.
fn mark_used<'a>(pages: impl Iterator<Item = &'a Path>) {
    let now = SystemTime::now();
    for (index, path) in (0..).zip(pages) {
        let file = File::options().write(true).open(path);
        let _ = file.and_then(|file| file.set_modified(now - Duration::from_micros(index)));
    }
}
