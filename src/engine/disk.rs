//! Pages of the key-value cache kept on disk, so that a later run need not compute them again.
//!
//! Each page is a file, named by a hash of the weights and of every token up to the page's end.
//! It ends with a checksum. The files are only ever a shortcut: one that is missing or damaged is
//! computed instead.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::{self, Write};
use std::ops::Range;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use sha2::{Digest, Sha256};

use super::cache::Cache;
use crate::backend::{PAGE_POSITIONS, PageBytes};
use crate::{log, paths};

const CHECKSUM_BYTES: usize = 32;

pub struct Disk {
    folder: PathBuf,
    /// Changes whenever the weights do.
    identity: String,
    most_bytes: u64,
    /// Prefixes to save once the engine has nothing else to do.
    unsaved: VecDeque<Unsaved>,
}

struct Unsaved {
    tokens: Vec<u32>,
    files: Vec<PageFile>,
    /// How many of the files have been seen to.
    done: usize,
    /// How many of the files are taken to be sound if they exist. The next was missing or damaged,
    /// and so any after it may be.
    sound: usize,
}

struct PageFile {
    path: PathBuf,
    /// The hash of everything that decides the page's bytes.
    key: Sha256,
    /// The positions of the sequence that it holds.
    positions: Range<usize>,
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

    fn files(&self, layout: &str, tokens: &[u32]) -> Vec<PageFile> {
        let mut key = Sha256::new();
        key.update([env!("CARGO_PKG_VERSION"), layout, &self.identity, ""].join("\0"));
        let file = |(start, page): (usize, &[u32])| {
            key.update(bytemuck::cast_slice::<u32, u8>(page));
            let path = self.folder.join(paths::hex(&key.clone().finalize()[..16]));
            PageFile { path, key: key.clone(), positions: start..start + page.len() }
        };
        (0..).step_by(PAGE_POSITIONS).zip(tokens.chunks(PAGE_POSITIONS)).map(file).collect()
    }

    /// Fills `pages` with as much of `tokens` as is on disk, beyond the `cached` that they hold, and
    /// gives how many they then hold. The rest is saved once it has been computed.
    pub(super) fn restore(
        &mut self,
        bytes: &mut dyn PageBytes,
        tokens: &[u32],
        pages: &[u32],
        mut cached: usize,
    ) -> usize {
        let files = self.files(bytes.layout(), tokens);
        let mut sound = cached / PAGE_POSITIONS;
        for (file, &page) in files.iter().zip(pages).skip(sound) {
            if file.read().and_then(|stored| bytes.import(page, &stored)).is_err() {
                break;
            }
            (cached, sound) = (file.positions.end, sound + 1);
        }
        if !self.unsaved.iter().any(|other| other.tokens == tokens) {
            self.unsaved.push_back(Unsaved { tokens: tokens.to_vec(), files, done: 0, sound });
        }
        cached
    }

    /// Saves at most one page, so that a new request need not wait. False if nothing is left to do.
    pub(super) fn save_some(&mut self, bytes: &dyn PageBytes, cache: &Cache) -> bool {
        let Some(unsaved) = self.unsaved.front_mut() else { return false };
        let saved = unsaved.save_next(bytes, cache, self.most_bytes);
        if !saved.inspect_err(|error| log::failure("saving a prefix", error)).unwrap_or(false) {
            mark_used(&unsaved.files);
            self.unsaved.pop_front();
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

impl Unsaved {
    /// Saves the next page that needs it. False if none does, or it is not in the cache or the limit.
    fn save_next(&mut self, bytes: &dyn PageBytes, cache: &Cache, most_bytes: u64) -> Result<bool> {
        let needed = |&index: &usize| index >= self.sound || !self.files[index].path.exists();
        let Some(index) = (self.done..self.files.len()).find(needed) else { return Ok(false) };
        let file = &self.files[index];
        let prefix = cache.find(&self.tokens[..file.positions.end]);
        if prefix.length < file.positions.end {
            return Ok(false);
        }
        let page = bytes.export(cache.path(prefix)[index], file.positions.len());
        self.done = index + 1;
        if (self.done * (page.len() + CHECKSUM_BYTES)) as u64 > most_bytes {
            return Ok(false);
        }
        file.write(&page).map(|()| true)
    }
}

impl PageFile {
    /// It covers the key too, so that no other page's file can pass for this one.
    fn checksum(&self, page: &[u8]) -> [u8; CHECKSUM_BYTES] {
        self.key.clone().chain_update(page).finalize().into()
    }

    fn read(&self) -> Result<Vec<u8>> {
        let mut page = fs::read(&self.path)?;
        let checksum = page.split_off(page.len().saturating_sub(CHECKSUM_BYTES));
        ensure!(checksum == self.checksum(&page), "{} is damaged", self.path.display());
        Ok(page)
    }

    fn write(&self, page: &[u8]) -> Result<()> {
        paths::write_atomically(&self.path, |file| {
            file.write_all(page)?;
            Ok(file.write_all(&self.checksum(page))?)
        })
    }
}

/// A page is useless without those before it, so each is dated a little earlier than they are.
fn mark_used(files: &[PageFile]) {
    let now = SystemTime::now();
    for (index, PageFile { path, .. }) in (0..).zip(files) {
        let file = File::options().write(true).open(path);
        let _ = file.and_then(|file| file.set_modified(now - Duration::from_micros(index)));
    }
}
