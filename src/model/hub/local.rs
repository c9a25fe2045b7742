//! What is downloaded already. Nothing here makes a request.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::{Id, is_model_gguf, repositories};
use crate::model::disk;
use crate::model::family::Family;
use crate::model::files::{Container, Keys, gguf, read_json, safetensors};

/// A whole model in the cache.
pub struct Local {
    /// `owner/name`, or `owner/name:file` for a GGUF.
    pub name: String,
    /// Its folder, or its first GGUF.
    pub path: PathBuf,
    pub bytes: u64,
}

impl Local {
    /// The safetensors model in a snapshot, if the whole of it is there.
    pub(super) fn folder(id: &Id, snapshot: &Path) -> Option<Self> {
        let needed = ["config.json", "tokenizer.json", "tokenizer_config.json"].map(String::from);
        let mut needed = needed.into_iter().chain(safetensors::shards(snapshot).ok()?);
        needed.all(|file| snapshot.join(file).is_file()).then(|| Self {
            name: id.repository.clone(),
            path: snapshot.to_owned(),
            bytes: disk::size(files(snapshot).into_iter().map(|file| snapshot.join(file))),
        })
    }

    /// One of a snapshot's GGUFs, if all its parts are there.
    pub(super) fn gguf(id: &Id, snapshot: &Path, file: &str) -> Option<Self> {
        let path = snapshot.join(file);
        let parts = gguf::parts(&path);
        let name = format!("{}:{file}", id.repository);
        parts.iter().all(|part| part.is_file()).then(|| Self {
            name,
            path,
            bytes: disk::size(parts),
        })
    }
}

pub fn find(id: &Id) -> Result<Option<Local>> {
    Ok(snapshots(&id.folder()?).iter().find_map(|snapshot| {
        let folder = id.gguf.is_none().then(|| Local::folder(id, snapshot)).flatten();
        folder.or_else(|| {
            let files = files(snapshot);
            Local::gguf(id, snapshot, id.choose_gguf(files.iter().map(String::as_str))?)
        })
    }))
}

/// Where the model with this hub id is, if it is downloaded.
pub fn downloaded(id: &str) -> Result<Option<PathBuf>> {
    let id = Id::parse(id).with_context(|| format!("{id:?} is not a hub id"))?;
    Ok(find(&id)?.map(|local| local.path))
}

/// Every GGUF in the cache, and every safetensors model of a family that mica runs.
pub fn list() -> Result<Vec<Local>> {
    let runs = |local: &Local| {
        let config: Keys = read_json(&local.path.join("config.json"))?;
        Family::named(&config.require::<String>("model_type")?, Container::Safetensors)
    };
    let mut models = Vec::new();
    for id in repositories()? {
        for snapshot in snapshots(&id.folder()?) {
            models.extend(Local::folder(&id, &snapshot).filter(|local| runs(local).is_ok()));
            let ggufs = files(&snapshot).into_iter().filter(|file| is_model_gguf(file));
            models.extend(ggufs.filter_map(|file| Local::gguf(&id, &snapshot, &file)));
        }
    }
    models.sort_by(|a, b| a.name.cmp(&b.name));
    models.dedup_by(|a, b| a.name == b.name);
    Ok(models)
}

/// Deletes one GGUF if `id` names one, and otherwise the whole repository, partial downloads
/// included. Gives the bytes freed.
pub fn remove(id: &Id) -> Result<u64> {
    let folder = id.folder()?;
    let blobs = folder.join("blobs");
    let stored = || disk::size(disk::entries(&blobs));
    let before = stored();
    let delete = || {
        if id.gguf.is_none() && folder.exists() {
            fs::remove_dir_all(&folder)?;
        } else if let Some(local) = find(id)? {
            for part in gguf::parts(&local.path) {
                let blob = part.canonicalize()?;
                fs::remove_file(part)?;
                if blob.parent() == blobs.canonicalize().ok().as_deref() {
                    fs::remove_file(blob)?;
                }
            }
        }
        anyhow::Ok(())
    };
    delete().with_context(|| format!("cannot remove {id} from {}", folder.display()))?;
    Ok(before.saturating_sub(stored()))
}

/// The main branch's snapshot, then the others, which may hold a GGUF that was pulled earlier.
fn snapshots(repository: &Path) -> Vec<PathBuf> {
    let main = fs::read_to_string(repository.join("refs/main")).unwrap_or_default();
    let mut snapshots = disk::entries(&repository.join("snapshots"));
    snapshots.sort_by_key(|snapshot| !snapshot.ends_with(main.trim()));
    snapshots
}

/// A snapshot's files, named as the hub names them.
fn files(snapshot: &Path) -> Vec<String> {
    let walk = ignore::WalkBuilder::new(snapshot).standard_filters(false).build();
    let paths = walk.flatten().map(ignore::DirEntry::into_path).filter(|path| path.is_file());
    paths
        .filter_map(|path| Some(path.strip_prefix(snapshot).ok()?.to_str()?.replace('\\', "/")))
        .collect()
}
