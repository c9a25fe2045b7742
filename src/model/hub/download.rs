//! Bringing a model's files into the cache.

use std::fs::{self, File};
use std::io::{Read, Seek, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::client::{Client, Listing, RemoteFile, is_hash};
use super::{Id, Local, cache, is_model_gguf};
use crate::model::disk;
use crate::model::files::{Container, gguf, read_json, safetensors};
use crate::model::progress::{Meter, Watcher};
use crate::model::spec::Spec;
use crate::paths::hex;

/// What a safetensors model has beside its weights, if the repository has them at all.
const SMALL_FILES: [&str; 7] = [
    "generation_config.json",
    "chat_template.jinja",
    "additional_chat_templates/tool_use.jinja",
    safetensors::INDEX,
    "tokenizer_config.json",
    "tokenizer.json",
    "config.json",
];
/// How often one file's connection may break before the download gives up.
const MOST_BREAKS: usize = 5;

/// Downloads whatever the newest commit of the model has that the cache lacks.
pub fn pull(id: &Id, watcher: Watcher) -> Result<Local> {
    let pull = || {
        let client = Client::new(&id.repository)?;
        let listing = client.list()?;
        let folder = id.folder()?;
        let snapshot = folder.join("snapshots").join(&listing.commit);
        let download = Download { id, client, listing, folder, snapshot, watcher };
        let has_safetensors =
            [safetensors::SINGLE, safetensors::INDEX].map(|file| download.find(file));
        let local = match id.gguf.is_none() && has_safetensors.iter().any(Result::is_ok) {
            true => download.safetensors()?,
            false => download.gguf()?,
        };
        let refs = download.folder.join("refs");
        fs::create_dir_all(&refs)?;
        fs::write(refs.join("main"), &download.listing.commit)?;
        local.context("its files are not all there")
    };
    pull().with_context(|| format!("cannot download {id}"))
}

struct Download<'a> {
    id: &'a Id,
    client: Client,
    listing: Listing,
    folder: PathBuf,
    snapshot: PathBuf,
    watcher: Watcher<'a>,
}

impl Download<'_> {
    fn find(&self, path: &str) -> Result<&RemoteFile> {
        let file = self.listing.files.iter().find(|file| Path::new(&file.path) == Path::new(path));
        file.with_context(|| format!("the repository has no {path}"))
    }

    fn safetensors(&self) -> Result<Option<Local>> {
        for needed in ["config.json", "tokenizer.json", "tokenizer_config.json"] {
            self.find(needed)?;
        }
        // The weights come last, so that a snapshot which has them has everything.
        self.fetch_all(SMALL_FILES.iter().filter_map(|file| self.find(file).ok()).collect())?;
        // Better to refuse a model before its gigabytes than after.
        Spec::read(&read_json(&self.snapshot.join("config.json"))?, Container::Safetensors)?;
        let shards = safetensors::shards(&self.snapshot)?;
        self.fetch_all(shards.iter().map(|shard| self.find(shard)).collect::<Result<_>>()?)?;
        Ok(Local::folder(self.id, &self.snapshot))
    }

    fn gguf(&self) -> Result<Option<Local>> {
        let paths = || self.listing.files.iter().map(|file| file.path.as_str());
        let Some(first) = self.id.choose_gguf(paths()) else {
            let ggufs: Vec<_> = paths().filter(|path| is_model_gguf(path)).collect();
            ensure!(
                !ggufs.is_empty() || self.id.gguf.is_some(),
                "it has neither safetensors nor GGUF"
            );
            bail!("after a colon, name the type or the file of one of its GGUFs: {ggufs:?}");
        };
        let parts = gguf::parts(Path::new(first));
        self.fetch_all(
            parts.iter().map(|part| self.find(&part.to_string_lossy())).collect::<Result<_>>()?,
        )?;
        Ok(Local::gguf(self.id, &self.snapshot, first))
    }

    fn fetch_all(&self, files: Vec<&RemoteFile>) -> Result<()> {
        let blobs = self.folder.join("blobs");
        fs::create_dir_all(&blobs).with_context(|| format!("cannot write {}", blobs.display()))?;
        let (mut total, mut missing) = (0_u64, 0_u64);
        for file in &files {
            ensure!(is_hash(file.hash()), "the hub gave no hash for {:?}", file.path);
            let blob = blobs.join(file.hash());
            let held = disk::size([blob.with_extension("incomplete"), blob]);
            total = total.saturating_add(file.size);
            missing = missing.saturating_add(file.size.saturating_sub(held));
        }
        disk::ensure_room(&blobs, missing)?;

        let mut meter = Meter::new(self.watcher, format!("Downloading {}", self.id), total);
        let locks = cache()?.join(".locks").join(self.id.folder_name());
        for file in files {
            let (blob, before) = (blobs.join(file.hash()), meter.done());
            let _lock = disk::lock(&locks.join(file.hash()).with_extension("lock"), &mut meter)?;
            if !blob.metadata().is_ok_and(|blob| blob.len() == file.size) {
                self.fetch(file, &blob, &mut meter).with_context(|| format!("{:?}", file.path))?;
            }
            link(&blob, &self.snapshot.join(&file.path), &file.path)?;
            meter.reach(before + file.size)?;
        }
        Ok(())
    }

    /// Goes on from any earlier attempt, and gives the blob its name only once its hash is right.
    fn fetch(&self, file: &RemoteFile, blob: &Path, meter: &mut Meter) -> Result<()> {
        let path = blob.with_extension("incomplete");
        let mut partial = File::options().create(true).read(true).append(true).open(&path)?;
        let (before, mut buffer, mut breaks) = (meter.done(), vec![0; 1 << 20], 0);
        while let held = partial.metadata()?.len()
            && held < file.size
        {
            meter.reach(before + held)?;
            let (mut held, mut response) = self.client.fetch(&self.listing.commit, file, held)?;
            partial.set_len(held)?;
            while held < file.size {
                let Ok(count @ 1..) = response.read(&mut buffer) else {
                    breaks += 1;
                    ensure!(
                        breaks <= MOST_BREAKS,
                        "the connection keeps breaking; run again to continue"
                    );
                    break;
                };
                partial.write_all(&buffer[..count])?;
                meter.reach(before + held)?;
                held += count as u64;
            }
        }

        let mut hasher = file.hasher();
        partial.rewind()?;
        while let count @ 1.. = partial.read(&mut buffer)? {
            hasher.update(&buffer[..count]);
            meter.reach(meter.done())?;
        }
        if hex(hasher.finish().as_ref()) != file.hash() {
            fs::remove_file(&path)?;
            bail!("what arrived does not match its hash, and was discarded; run again");
        }
        partial.sync_all()?;
        Ok(fs::rename(path, blob)?)
    }
}

/// Makes `place`, which is `name` within a snapshot, stand for `blob`.
fn link(blob: &Path, place: &Path, name: &str) -> Result<()> {
    if place
        .metadata()
        .is_ok_and(|there| blob.metadata().is_ok_and(|blob| blob.len() == there.len()))
    {
        return Ok(());
    }
    fs::create_dir_all(place.parent().unwrap_or(place))?;
    fs::remove_file(place).ok();
    // Relative, so that the cache can be moved.
    let up = "../".repeat(name.split('/').count() + 1);
    let target = Path::new(&up).join("blobs").join(blob.file_name().unwrap_or_default());
    #[cfg(unix)]
    let linked = std::os::unix::fs::symlink(target, place);
    #[cfg(not(unix))]
    let linked = fs::hard_link(place.with_file_name(target), place);
    linked.with_context(|| format!("cannot write {}", place.display()))
}
