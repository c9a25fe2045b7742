//! Bringing a model's files into the cache.

use std::fs::{self, File};
use std::io::{Read, Seek, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::client::{Client, Listing, RemoteFile, is_hash};
use super::local::{NEEDED_FILES, unfinished_blobs};
use super::{Id, Local, UNFINISHED, is_model_gguf};
use crate::model::disk;
use crate::model::files::{Container, gguf, read_json, safetensors};
use crate::model::progress::{Meter, UNWATCHED, Watcher};
use crate::model::spec::Spec;
use crate::paths::hex;

/// What a safetensors model may have besides.
const OPTIONAL_FILES: [&str; 4] = [
    "generation_config.json",
    "chat_template.jinja",
    "additional_chat_templates/tool_use.jinja",
    safetensors::INDEX,
];
/// How often one file's connection may break, with nothing gained, before the download gives up.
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
        download.move_main()?;
        download.remove_outdated_parts()?;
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
        // What is needed comes last, so that a snapshot which has it has everything.
        let optional = OPTIONAL_FILES.map(|file| self.find(file)).into_iter().filter(Result::is_ok);
        self.fetch_all(
            optional.chain(NEEDED_FILES.map(|file| self.find(file))).collect::<Result<_>>()?,
        )?;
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

    /// Writes nothing if the snapshot has them all, so that a cache may be read-only.
    fn fetch_all(&self, mut files: Vec<&RemoteFile>) -> Result<()> {
        let is_there = |file: &RemoteFile| has_size(&self.snapshot.join(&file.path), file.size);
        files.retain(|file| !is_there(file));
        if files.is_empty() {
            return Ok(());
        }
        let blobs = self.folder.join("blobs");
        fs::create_dir_all(&blobs).with_context(|| format!("cannot write {}", blobs.display()))?;
        let (mut total, mut missing) = (0_u64, 0_u64);
        for file in &files {
            if !is_hash(file.hash()) {
                // A gated repository hides its hashes, and says why only when a file is asked for.
                self.client.fetch(&self.listing.commit, file, 0)?;
                bail!("the hub gave no hash for {:?}", file.path);
            }
            let blob = blobs.join(file.hash());
            let held = disk::size([blob.with_extension(UNFINISHED), blob]);
            total = total.saturating_add(file.size);
            missing = missing.saturating_add(file.size.saturating_sub(held));
        }
        disk::ensure_room(&blobs, missing)?;

        let mut meter = Meter::new(self.watcher, format!("Downloading {}", self.id), total);
        for file in files {
            let (blob, before) = (blobs.join(file.hash()), meter.done());
            let _lock = disk::lock(&self.id.lock(file.hash())?, &mut meter)?;
            if !has_size(&blob, file.size) {
                self.fetch(file, &blob, &mut meter).with_context(|| format!("{:?}", file.path))?;
            }
            if !is_there(file) {
                link(&blob, &self.snapshot.join(&file.path), &file.path)?;
            }
            meter.reach(before + file.size)?;
        }
        Ok(())
    }

    /// Goes on from any earlier attempt, and gives the blob its name only once its hash is right.
    fn fetch(&self, file: &RemoteFile, blob: &Path, meter: &mut Meter) -> Result<()> {
        let path = blob.with_extension(UNFINISHED);
        let unwritable = || format!("cannot write {}", path.display());
        let partial = File::options().create(true).read(true).append(true).open(&path);
        let mut partial = partial.with_context(unwritable)?;
        let (before, mut buffer) = (meter.done(), vec![0; 1 << 20]);
        let (mut held, mut furthest, mut breaks) = (partial.metadata()?.len(), 0, 0);
        while held < file.size {
            (furthest, breaks) = if held > furthest { (held, 0) } else { (furthest, breaks + 1) };
            ensure!(breaks <= MOST_BREAKS, "the connection keeps breaking; run again to continue");
            let (start, response) = self.client.fetch(&self.listing.commit, file, held)?;
            let mut rest = response.take(file.size - start);
            partial.set_len(start)?;
            held = start;
            while let Ok(count @ 1..) = rest.read(&mut buffer) {
                meter.reach(before + held)?;
                partial.write_all(&buffer[..count]).with_context(unwritable)?;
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
        partial.sync_all().with_context(unwritable)?;
        Ok(fs::rename(&path, blob)?)
    }

    /// Points `refs/main` at the commit, in one step. Other users of the cache must be able to read
    /// it, and other tools take anything in `refs` for a branch, so its draft lies by the lock.
    fn move_main(&self) -> Result<()> {
        let (refs, commit) = (self.folder.join("refs"), &self.listing.commit);
        if fs::read_to_string(refs.join("main")).is_ok_and(|main| main == *commit) {
            return Ok(());
        }
        let lock = self.id.lock("main")?;
        let _lock = disk::lock(&lock, &mut Meter::new(UNWATCHED, String::new(), 0))?;
        let write = || {
            let draft = lock.with_extension(UNFINISHED);
            fs::create_dir_all(&refs)?;
            fs::write(&draft, commit)?;
            fs::rename(draft, refs.join("main"))
        };
        write().with_context(|| format!("cannot write {}", refs.display()))
    }

    /// Removes the partial downloads of files that the repository no longer has.
    fn remove_outdated_parts(&self) -> Result<()> {
        for part in unfinished_blobs(&self.folder) {
            let hash = part.file_stem().unwrap_or_default().to_string_lossy();
            if is_hash(&hash)
                && !self.listing.files.iter().any(|file| file.hash() == hash)
                && let Some(_lock) = disk::try_lock(&self.id.lock(&hash)?)
            {
                _ = fs::remove_file(&part);
            }
        }
        Ok(())
    }
}

fn has_size(file: &Path, bytes: u64) -> bool {
    file.metadata().is_ok_and(|file| file.len() == bytes)
}

/// Makes `place`, which is `name` within a snapshot, stand for `blob`.
fn link(blob: &Path, place: &Path, name: &str) -> Result<()> {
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
