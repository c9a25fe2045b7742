//! What is downloaded already. Nothing here makes a request.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::{Id, UNFINISHED, is_model_gguf, repositories};
use crate::model::disk;
use crate::model::family::Family;
use crate::model::files::{Container, Keys, gguf, read_json, safetensors};

/// What a safetensors model cannot do without, besides its weights.
pub(super) const NEEDED_FILES: [&str; 3] =
    ["tokenizer_config.json", "tokenizer.json", "config.json"];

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
        let needed = NEEDED_FILES.map(String::from);
        let mut needed = needed.into_iter().chain(safetensors::shards(snapshot).ok()?);
        needed.all(|file| snapshot.join(file).is_file()).then(|| Self {
            name: id.repository.clone(),
            path: snapshot.to_owned(),
            bytes: disk::size(disk::files(snapshot)),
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

/// Each repository that has downloads which stopped half-way, and their bytes so far.
pub fn unfinished() -> Result<Vec<(String, u64)>> {
    let mut found = Vec::new();
    for id in repositories()? {
        let bytes = disk::size(unfinished_blobs(&id.folder()?));
        found.extend((bytes > 0).then_some((id.repository, bytes)));
    }
    Ok(found)
}

pub(super) fn unfinished_blobs(repository: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let blobs = disk::entries(&repository.join("blobs")).into_iter();
    blobs.filter(|blob| blob.extension().is_some_and(|extension| extension == UNFINISHED))
}

/// The main branch's snapshot, then earlier ones, which may hold a GGUF that it lacks. Another
/// branch's is another model.
fn snapshots(repository: &Path) -> Vec<PathBuf> {
    let commit = |file: &PathBuf| fs::read_to_string(file).unwrap_or_default().trim().to_owned();
    let main = commit(&repository.join("refs/main"));
    let mut others: Vec<_> = disk::files(&repository.join("refs")).iter().map(commit).collect();
    others.retain(|other| *other != main && !other.is_empty());
    let mut snapshots = disk::entries(&repository.join("snapshots"));
    snapshots.retain(|snapshot| !others.iter().any(|other| snapshot.ends_with(other)));
    snapshots.sort_by_key(|snapshot| !snapshot.ends_with(&main));
    snapshots
}

/// A snapshot's files, named as the hub names them.
fn files(snapshot: &Path) -> Vec<String> {
    let name = |path: PathBuf| Some(path.strip_prefix(snapshot).ok()?.to_str()?.replace('\\', "/"));
    disk::files(snapshot).into_iter().filter_map(name).collect()
}
