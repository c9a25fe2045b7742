//! Running the binary with none of the user's files, settings or network.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

pub struct Home(TempDir);

impl Home {
    pub fn new() -> Self {
        let home = Self(TempDir::new().unwrap());
        std::fs::create_dir(home.work()).unwrap();
        home
    }

    /// Holds `config`, `data`, `cache`, `state` and `huggingface`, once something is written there.
    pub fn path(&self) -> &Path {
        self.0.path()
    }

    /// The binary's working directory.
    pub fn work(&self) -> PathBuf {
        self.path().join("work")
    }

    pub fn env(&self) -> Vec<(&'static str, OsString)> {
        let folders = [
            ("XDG_CONFIG_HOME", "config"),
            ("XDG_DATA_HOME", "data"),
            ("XDG_CACHE_HOME", "cache"),
            ("XDG_STATE_HOME", "state"),
            ("HF_HOME", "huggingface"),
        ];
        let folders = folders.map(|(name, folder)| (name, self.path().join(folder).into()));
        [("HOME", self.path().into()), ("HF_HUB_OFFLINE", "1".into())]
            .into_iter()
            .chain(folders)
            .collect()
    }

    pub fn command(&self) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_mica"));
        for (name, _) in std::env::vars_os() {
            if ["MICA_", "HF_"].iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
                command.env_remove(name);
            }
        }
        command.envs(self.env()).current_dir(self.work());
        command
    }

    pub fn mica(&self) -> assert_cmd::Command {
        self.command().into()
    }
}

/// Another program, with the variables and the folder of `like`.
#[cfg(unix)]
pub fn program(name: impl AsRef<std::ffi::OsStr>, like: &Command) -> Command {
    let mut command = Command::new(name);
    command.current_dir(like.get_current_dir().unwrap());
    for (name, value) in like.get_envs() {
        match value {
            Some(value) => command.env(name, value),
            None => command.env_remove(name),
        };
    }
    command
}
