//! A model's files, mapped: its settings and its tensors by name.

pub mod gguf;
pub mod safetensors;
mod tensor;

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Component, Path};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use memmap2::Mmap;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use sha2::{Digest, Sha256};

pub use tensor::Tensor;

use crate::limits::{self, MODEL_TEXT_BYTES};

/// The two kinds of file, which name the same things differently.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Container {
    Safetensors,
    Gguf,
}

/// A thing's name beside safetensors, then in GGUF.
pub type Names<'a> = [&'a str; 2];

#[derive(Default)]
pub struct Tensors {
    pub by_name: BTreeMap<String, Tensor>,
    /// Changes when a file is replaced or written to.
    pub stamp: Sha256,
    maps: Vec<Arc<Mmap>>,
}

struct Shared(Arc<Mmap>);

impl AsRef<[u8]> for Shared {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Tensors {
    /// Maps a file that holds tensors.
    fn map(&mut self, path: &Path) -> Result<Bytes> {
        let file = open(path)?;
        let about = file.metadata()?;
        self.stamp.update(format!("{:?}", (path.canonicalize()?, about.len(), about.modified()?)));
        // SAFETY: model files are written once and then only replaced whole, which leaves a map as it was.
        let map = Arc::new(unsafe { Mmap::map(&file) }?);
        refuse_lfs_pointer(&map)?;
        self.maps.push(map.clone());
        Ok(Bytes::from_owner(Shared(map)))
    }

    fn insert(&mut self, name: String, tensor: Tensor) -> Result<()> {
        ensure!(!self.by_name.contains_key(&name), "tensor {name:?} is there twice");
        self.by_name.insert(name, tensor);
        Ok(())
    }

    /// Lets go of the pages that have been read, so that a conversion needs little memory.
    pub fn release_pages(&self) {
        #[cfg(unix)]
        for map in &self.maps {
            // SAFETY: the map is of a file and read-only, so dropped pages come back unchanged.
            unsafe { map.unchecked_advise(memmap2::UncheckedAdvice::DontNeed) }.ok();
        }
    }
}

/// Opens nothing but a plain file, since a pipe would wait for ever.
fn open(path: &Path) -> Result<File> {
    ensure!(path.metadata()?.is_file(), "it is not a file");
    Ok(File::open(path)?)
}

/// Whether a name that a model or the hub gives stays within the folder that it is joined to.
pub fn is_inside(name: &str) -> bool {
    Path::new(name).components().all(|part| matches!(part, Component::Normal(_)))
}

fn refuse_lfs_pointer(bytes: &[u8]) -> Result<()> {
    ensure!(
        !bytes.starts_with(b"version https://git-lfs"),
        "it is a Git LFS pointer, not the file itself; run `git lfs pull` in its folder"
    );
    Ok(())
}

pub fn unreadable(path: &Path) -> String {
    format!("cannot read {}", path.display())
}

pub fn read_text(path: &Path, most: usize) -> Result<String> {
    let read = || {
        let mut text = String::from_utf8(limits::read(open(path)?, most)?)?;
        refuse_lfs_pointer(text.as_bytes())?;
        if text.starts_with('\u{feff}') {
            text.remove(0);
        }
        anyhow::Ok(text)
    };
    read().with_context(|| unreadable(path))
}

pub fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    serde_json::from_str(&read_text(path, MODEL_TEXT_BYTES)?).with_context(|| unreadable(path))
}

/// A JSON file's top level, or GGUF's metadata.
#[derive(Clone, Default, serde::Deserialize)]
pub struct Keys(pub Map<String, Value>);

impl Keys {
    /// Those of a JSON file, or none if there is no such file.
    pub fn read_optional(path: &Path) -> Result<Self> {
        if path.exists() { read_json(path) } else { Ok(Self::default()) }
    }

    /// A null counts as absent.
    pub fn get<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        let value = self.0.get(key).unwrap_or(&Value::Null);
        serde::Deserialize::deserialize(value).with_context(|| format!("its {key} is wrong"))
    }

    pub fn require<T: DeserializeOwned>(&self, key: &str) -> Result<T> {
        self.get(key)?.with_context(|| format!("it has no {key}"))
    }
}

/// The error for a `kind` of thing that mica does not know.
pub fn unsupported<'a>(
    kind: &str,
    name: &str,
    supported: impl IntoIterator<Item = &'a str>,
) -> anyhow::Error {
    let mut supported: Vec<_> = supported.into_iter().collect();
    supported.dedup();
    anyhow::anyhow!("{kind} {name:?} is not supported; mica has {}", supported.join(", "))
}
