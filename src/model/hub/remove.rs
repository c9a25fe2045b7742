//! Deleting from the cache, where snapshots share blobs, and repositories may too.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::environment::cache;
use super::{Id, find};
use crate::model::disk;
use crate::model::files::gguf;

/// Deletes one GGUF if `id` names one, and otherwise the whole repository, partial downloads
/// included. Gives the bytes freed, unless there was nothing to delete.
pub fn remove(id: &Id) -> Result<Option<u64>> {
    let folder = id.folder()?;
    let delete = || {
        let names = match &id.gguf {
            None => disk::files(&folder),
            Some(_) => gguf_links(id, &folder)?,
        };
        if names.is_empty() {
            return Ok(None);
        }
        let (cache, targets) = (cache()?.canonicalize()?, resolved(&names));
        let before = disk::size(targets.clone());
        if id.gguf.is_none() {
            fs::remove_dir_all(&folder)?;
        } else {
            names.iter().try_for_each(fs::remove_file)?;
        }
        let snapshots = disk::entries(&cache).into_iter().map(|other| other.join("snapshots"));
        let used = resolved(&snapshots.flat_map(|all| disk::files(&all)).collect::<Vec<_>>());
        for blob in
            targets.difference(&used).filter(|blob| blob.starts_with(&cache) && blob.exists())
        {
            fs::remove_file(blob)?;
        }
        anyhow::Ok(Some(before.saturating_sub(disk::size(targets))))
    };
    delete().with_context(|| format!("cannot remove {id} from {}", folder.display()))
}

/// Each part of the GGUF, in every snapshot that has it.
fn gguf_links(id: &Id, repository: &Path) -> Result<Vec<PathBuf>> {
    let Some(local) = find(id)? else { return Ok(Vec::new()) };
    let (_, file) = local.name.split_once(':').expect("a GGUF is named by its file");
    let snapshots = disk::entries(&repository.join("snapshots"));
    let parts = snapshots.iter().flat_map(|snapshot| gguf::parts(&snapshot.join(file)));
    Ok(parts.filter(|part| part.exists()).collect())
}

/// The files that these names lead to.
fn resolved(names: &[PathBuf]) -> BTreeSet<PathBuf> {
    names.iter().filter_map(|name| name.canonicalize().ok()).collect()
}
