//! The working directory, and where a path from a model really leads.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::approval::Approval;
use super::secrets::is_secret_path;
use crate::paths::expand_home;

#[derive(Clone, Debug)]
pub(super) struct Workspace {
    /// With every link resolved.
    pub root: PathBuf,
    /// The home folder, if it is the working directory or inside it.
    home: Option<PathBuf>,
}

/// A path with every link and `..` resolved. It need not exist.
#[derive(Debug)]
pub(super) struct Place {
    pub path: PathBuf,
    /// Relative, if it is inside the working directory.
    pub name: String,
    /// Why even reading it needs approval.
    pub concern: Option<&'static str>,
}

impl Workspace {
    pub fn new(directory: &Path) -> Result<Self> {
        let root = directory.canonicalize();
        let root = root.with_context(|| format!("cannot open {}", directory.display()))?;
        let home = std::env::home_dir().and_then(|home| home.canonicalize().ok());
        Ok(Self { home: home.filter(|home| home.starts_with(&root)), root })
    }

    /// Programs keep keys in the hidden entries of the home folder, under names of every kind.
    pub fn is_secret(&self, path: &Path) -> bool {
        let entry = self.home.as_ref().and_then(|home| path.strip_prefix(home).ok()?.iter().next());
        entry.is_some_and(|entry| entry.as_encoded_bytes().starts_with(b"."))
            || is_secret_path(path)
    }

    pub fn resolve(&self, given: &str) -> Result<Place> {
        let full = self.root.join(expand_home(given));
        let unknown = || format!("cannot follow the path {given}");
        let existing = full.ancestors().find(|path| path.symlink_metadata().is_ok());
        let existing = existing.with_context(unknown)?;
        let mut path = existing.canonicalize().with_context(unknown)?;
        for part in full.strip_prefix(existing)?.components() {
            // A `..` after a folder that does not exist could climb anywhere.
            path.push(Path::new(&part).file_name().with_context(unknown)?);
        }

        let inside = path.strip_prefix(&self.root).ok();
        let concern = if self.is_secret(&path) || is_secret_path(&full) {
            Some("which may hold a secret")
        } else {
            inside.is_none().then_some("which is outside the working directory")
        };
        let name = inside.unwrap_or(&path).display().to_string();
        Ok(Place { name: if name.is_empty() { ".".into() } else { name }, path, concern })
    }
}

impl Place {
    /// Asks to do `verb` here. Agreeing to a place of concern covers no other place.
    pub fn approval(&self, verb: &str) -> Approval {
        let detail = self.path.display().to_string();
        let (reason, scope) = match self.concern {
            Some(concern) => (format!(", {concern}"), detail.clone()),
            None => Default::default(),
        };
        let summary = format!("{verb} {}{reason}", self.name);
        Approval { summary, detail, scope, ..Approval::default() }
    }

    pub fn approval_to_read(&self, verb: &str) -> Option<Approval> {
        self.concern.map(|_| self.approval(verb))
    }
}
