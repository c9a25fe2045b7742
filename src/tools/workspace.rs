//! The working directory, and where a path from a model really leads.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::approval::Approval;

#[derive(Clone, Debug)]
pub(super) struct Workspace {
    /// With every link resolved.
    pub root: PathBuf,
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
        Ok(Self { root: root.with_context(|| format!("cannot open {}", directory.display()))? })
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
        let concern = if is_secret(&path) || is_secret(&full) {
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

pub fn expand_home(path: &str) -> PathBuf {
    match (Path::new(path).strip_prefix("~"), std::env::home_dir()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => path.into(),
    }
}

/// Whether a path looks like a place for keys or passwords.
pub(super) fn is_secret(path: &Path) -> bool {
    const FOLDERS: &str = ".git .ssh .gnupg .aws .azure .kube .docker .secrets .password-store";
    const NAMES: &str = ".envrc .netrc _netrc .npmrc .pypirc .pgpass .htpasswd .git-credentials \
        .my.cnf .vault-token .bash_history .zsh_history credentials secret secrets token";
    const STARTS: &str = ".env. .env- .env_ id_rsa id_dsa id_ecdsa id_ed25519";
    const ENDS: &str = ".env .pem .key .p8 .p12 .pfx .ppk .jks .keystore .kdbx .tfvars .tfstate";
    const DATA: &str = "json yaml yml toml ini txt xml";
    let words = |list: &'static str| list.split_whitespace();

    let path = PathBuf::from(path.to_string_lossy().to_lowercase());
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let data_file = name.rsplit_once('.').filter(|(_, end)| words(DATA).any(|data| data == *end));
    let stem = data_file.map_or(&*name, |(stem, _)| stem);
    path.iter().any(|part| words(FOLDERS).any(|folder| part == folder))
        || words(NAMES).any(|secret| stem == secret)
        || words(STARTS).any(|start| name.starts_with(start))
        || words(ENDS).any(|end| name.ends_with(end))
}
