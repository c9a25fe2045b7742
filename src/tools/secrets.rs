//! Telling by name alone where keys and passwords may be.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

const FOLDERS: &str = ".git .ssh .gnupg .aws .azure .kube .docker .secrets .password-store";
const NAMES: &str = ".envrc .netrc _netrc .npmrc .pypirc .pgpass .htpasswd .git-credentials \
    .my.cnf .vault-token .bash_history .zsh_history credentials secret secrets token";
const STARTS: &str = ".env. .env- .env_ id_rsa id_dsa id_ecdsa id_ed25519";
const ENDS: &str = ".env .pem .key .p8 .p12 .pfx .ppk .jks .keystore .kdbx .tfvars .tfstate";
/// One of the names with one of these endings is a secret too. `token.rs` is not.
const DATA: &str = "json yaml yml toml ini txt xml";
/// A variable is a secret if a word of its name ends with one of these.
const VARIABLES: &str = "key token secret password passwd passphrase credentials";

fn words(list: &str) -> impl Iterator<Item = &str> {
    list.split_whitespace()
}

pub(super) fn is_secret_path(path: &Path) -> bool {
    let path = PathBuf::from(path.to_string_lossy().to_lowercase());
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let data_file = name.rsplit_once('.').filter(|(_, end)| words(DATA).any(|data| data == *end));
    let stem = data_file.map_or(&*name, |(stem, _)| stem);
    // Here are the environment and the memory of every process.
    path.starts_with("/proc")
        || path.iter().any(|part| words(FOLDERS).any(|folder| part == folder))
        || words(NAMES).any(|secret| stem == secret)
        || words(STARTS).any(|start| name.starts_with(start))
        || words(ENDS).any(|end| name.ends_with(end))
}

pub(super) fn is_secret_variable(name: &OsStr) -> bool {
    let name = name.to_string_lossy().to_lowercase();
    name.split('_').any(|word| words(VARIABLES).any(|secret| word.ends_with(secret)))
}
