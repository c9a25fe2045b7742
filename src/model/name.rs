//! What the user types for a model.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Result, bail};

use super::hub;
use crate::paths;

/// What a model's name refers to.
pub enum Name {
    Path(PathBuf),
    Hub(hub::Id),
}

impl Name {
    /// An alias comes first, then a path that exists, then a hub id.
    pub fn parse(name: &str, aliases: &BTreeMap<String, String>) -> Result<Self> {
        let alias = aliases.iter().find(|(alias, _)| alias.eq_ignore_ascii_case(name));
        let name = alias.map_or(name, |(_, name)| name);
        let path = paths::expand_home(name);
        if let Ok(path) = std::path::absolute(&path).and_then(|path| path.metadata().map(|_| path))
        {
            return Ok(Self::Path(path.components().collect()));
        }
        match hub::Id::parse(name) {
            Some(id) => Ok(Self::Hub(id.spelled_as_cached()?)),
            None if name.contains(['/', '\\', '.']) => Ok(Self::Path(std::path::absolute(path)?)),
            None => bail!(
                "{name:?} is not a folder, a GGUF file, a hub id (owner/name) or an alias ({})",
                aliases.keys().map(String::as_str).collect::<Vec<_>>().join(", ")
            ),
        }
    }

    /// What the caches call the model.
    pub fn on_disk(&self) -> Result<String> {
        Ok(match self {
            Self::Path(path) => path.display().to_string(),
            Self::Hub(id) => hub::find(id)?.map_or_else(|| id.to_string(), |local| local.name),
        })
    }
}
