//! Models from the Hugging Face hub, kept in the cache that its own tools use:
//!
//! ```text
//! models--owner--name/refs/main                 a commit
//!                    /snapshots/<commit>/<path> a link to the file's blob
//!                    /blobs/<hash>              <hash>.incomplete until it is whole and checked
//! ```

mod client;
mod download;
mod environment;
mod local;
mod remove;

use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::Result;

pub use download::pull;
use environment::cache;
pub use environment::offline;
pub use local::{Local, find, list, unfinished};
pub use remove::remove;

/// The GGUF that a repository with no safetensors gives when none is asked for.
const USUAL_GGUF: &str = "Q4_K_M";

/// The extension of a blob that is still being downloaded.
const UNFINISHED: &str = "incomplete";

/// `owner/name`, or `owner/name:QUANT` for one of its GGUFs, which its file name also picks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Id {
    pub repository: String,
    pub gguf: Option<String>,
}

impl Id {
    pub fn parse(text: &str) -> Option<Self> {
        let (repository, gguf) = text.split_once(':').map_or((text, None), |(a, b)| (a, Some(b)));
        let (owner, name) = repository.split_once('/')?;
        let valid = |part: &str| {
            part.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
                && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
                && !part.contains("--")
        };
        (valid(owner) && valid(name) && !is_gguf(name) && gguf != Some(""))
            .then(|| Self { repository: repository.to_owned(), gguf: gguf.map(str::to_owned) })
    }

    /// The hub ignores letter case, so a model that is there in another must not come twice.
    pub(super) fn spelled_as_cached(self) -> Result<Self> {
        let mut cached = repositories()?.into_iter().map(|id| id.repository);
        let same = cached.find(|other| other.eq_ignore_ascii_case(&self.repository));
        Ok(match same {
            Some(repository) if !self.folder()?.exists() => Self { repository, ..self },
            _ => self,
        })
    }

    fn folder_name(&self) -> String {
        format!("models--{}", self.repository.replace('/', "--"))
    }

    fn folder(&self) -> Result<PathBuf> {
        Ok(cache()?.join(self.folder_name()))
    }

    /// The lock that is held while one of the repository's files is written.
    fn lock(&self, name: &str) -> Result<PathBuf> {
        Ok(cache()?.join(".locks").join(self.folder_name()).join(format!("{name}.lock")))
    }

    /// Of a repository's `files`, the GGUF that is asked for, or its first part.
    fn choose_gguf<'a>(&self, files: impl Iterator<Item = &'a str>) -> Option<&'a str> {
        let wanted = self.gguf.as_deref().unwrap_or(USUAL_GGUF).to_lowercase();
        let matching = files.filter(|file| is_model_gguf(file)).filter(|file| {
            let file = file.to_lowercase();
            let stem = file.trim_end_matches(".gguf");
            let stem = stem.rsplit_once("-00001-of-").map_or(stem, |(stem, _)| stem);
            let before = stem.strip_suffix(&wanted);
            file == wanted || before.is_some_and(|text| !text.ends_with(char::is_alphanumeric))
        });
        // A variant, such as UD-Q4_K_M, has a longer name than the plain one.
        matching.min_by_key(|file| file.len())
    }
}

impl fmt::Display for Id {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.repository)?;
        self.gguf.iter().try_for_each(|gguf| write!(formatter, ":{gguf}"))
    }
}

/// Those that have a folder in the cache.
fn repositories() -> Result<Vec<Id>> {
    let id = |folder: PathBuf| {
        Id::parse(&folder.file_name()?.to_str()?.strip_prefix("models--")?.replace("--", "/"))
    };
    Ok(super::disk::entries(&cache()?).into_iter().filter_map(id).collect())
}

fn is_gguf(file: &str) -> bool {
    file.to_lowercase().ends_with(".gguf")
}

/// Whether `file` is where a language model starts: no later part, vision projector or draft module.
fn is_model_gguf(file: &str) -> bool {
    let first = || super::files::gguf::parts(Path::new(file)).swap_remove(0);
    let is_draft = file.rsplit('/').next().is_some_and(|name| name.starts_with("mtp-"));
    is_gguf(file) && !file.contains("mmproj") && !is_draft && first() == Path::new(file)
}
