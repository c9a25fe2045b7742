//! Gathering the layers, and resolving them into settings.

use std::collections::BTreeMap;
use std::ops::Deref;
use std::path::PathBuf;

use toml::{Table, Value};

use super::entry::{self, leaves, split};
use super::{Document, Entry, Error, Origin, Override, Settings, schema};
use crate::paths;

/// What the command line says about settings.
#[derive(Clone, Debug, Default)]
pub struct Sources {
    pub file: Option<PathBuf>,
    pub profile: Option<String>,
    pub overrides: Vec<Override>,
}

impl Sources {
    fn named_file(&self) -> Option<PathBuf> {
        let variable = std::env::var_os("MICA_CONFIG").filter(|path| !path.is_empty());
        self.file.clone().or(variable.map(PathBuf::from))
    }

    /// The user's file, which need not exist.
    pub fn path(&self) -> Result<PathBuf, Error> {
        let standard = || paths::config_dir().map_err(|error| Error(error.to_string()));
        self.named_file().map_or_else(|| Ok(standard()?.join("config.toml")), Ok)
    }
}

/// Weakest first.
#[derive(Clone, Debug, Default)]
struct Layers {
    generation: Vec<Entry>,
    file: Vec<Entry>,
    models: BTreeMap<String, Vec<Entry>>,
    profiles: BTreeMap<String, Vec<Entry>>,
    variables: Vec<Entry>,
    flags: Vec<Entry>,
}

/// The settings in force, and the layers that they came from.
#[derive(Clone, Debug)]
pub struct Config {
    settings: Settings,
    /// What was laid over the defaults, weakest first.
    applied: Vec<Entry>,
    layers: Layers,
    sources: Sources,
}

impl Deref for Config {
    type Target = Settings;

    fn deref(&self) -> &Settings {
        &self.settings
    }
}

impl Config {
    /// The embedded defaults alone.
    pub fn defaults() -> Self {
        Self::resolve(Layers::default(), Sources::default()).expect("the defaults are valid")
    }

    pub fn load(sources: Sources) -> Result<Self, Error> {
        let profile =
            sources.profile.as_deref().map(|name| Override::flag("--profile", "profile", name));
        let flags = profile.iter().chain(&sources.overrides).map(Override::check);
        let layers = Layers {
            variables: variables().map(|value| value.check()).collect::<Result<_, _>>()?,
            flags: flags.collect::<Result<_, _>>()?,
            ..Layers::default()
        };
        Self::resolve(layers.with_file(&sources)?, sources)
    }

    /// Reads the user's file again. A value that changed in it replaces one set from the TUI.
    pub fn reload(&self) -> Result<Self, Error> {
        let mut layers = self.layers.clone().with_file(&self.sources)?;
        let same = |a: &Entry, b: &Entry| a.key == b.key && a.value == b.value;
        let edited =
            layers.file.iter().filter(|new| !self.layers.file.iter().any(|old| same(old, new)));
        let edited: Vec<_> = edited.map(|entry| &entry.key).collect();
        layers
            .flags
            .retain(|entry| entry.origin != Origin::Command || !edited.contains(&&entry.key));
        Self::resolve(layers, self.sources.clone())
    }

    /// These settings with one more change, stronger than all the rest.
    pub fn with(&self, change: Override) -> Result<Self, Error> {
        let (entry, mut layers) = (change.check()?, self.layers.clone());
        layers.flags.retain(|old| old.key != entry.key || old.origin != entry.origin);
        layers.flags.push(entry);
        Self::resolve(layers, self.sources.clone())
    }

    /// Takes the sampling that a model's `generation_config.json` advises, where it is usable.
    pub fn with_model_defaults(&self, generation_config: &serde_json::Value) -> Self {
        let advice = ["temperature", "top_k", "top_p", "min_p", "repetition_penalty"].map(|name| {
            let value = Value::try_from(generation_config.get(name)?).ok()?;
            let entry =
                Entry::new(&split(&format!("sampling.{name}")), &[value], Origin::Model).ok()?;
            entry::checked(&mut [entry.clone()]).is_ok().then_some(entry)
        });
        let layers =
            Layers { generation: advice.into_iter().flatten().collect(), ..self.layers.clone() };
        Self::resolve(layers, self.sources.clone()).unwrap_or_else(|_| self.clone())
    }

    pub fn path(&self) -> Result<PathBuf, Error> {
        self.sources.path()
    }

    /// Checks the profiles and model sections that are not in use, too.
    pub fn check_sections(&self) -> Result<(), Error> {
        let Layers { file, models, profiles, .. } = &self.layers;
        let mut sections = models.values().chain(profiles.values());
        sections
            .try_for_each(|section| entry::checked(&mut [&file[..], section].concat()).map(drop))
    }

    pub fn profile_names(&self) -> impl Iterator<Item = &str> {
        self.layers.profiles.keys().map(String::as_str)
    }

    /// The value of a key as someone typed it, unless that setting has none.
    pub fn entry(&self, key: &str) -> Result<Option<Entry>, Error> {
        let key = entry::existing(&entry::typed_key(key)).map_err(Error)?;
        Ok(self.entries().into_iter().find(|entry| entry.key == key))
    }

    /// Every value in force, in the order of the default file.
    pub fn entries(&self) -> Vec<Entry> {
        let default = |(key, value): (_, &Value)| Entry {
            key,
            value: value.clone(),
            origin: Origin::Default,
        };
        let mut entries: Vec<_> = leaves(&schema::TABLE, &[]).into_iter().map(default).collect();
        for entry in &self.applied {
            if let Some(old) = entries.iter_mut().find(|old| old.key == entry.key) {
                *old = entry.clone();
            } else {
                let sibling = entries.iter().rposition(|old| old.key[0] == entry.key[0]);
                entries.insert(sibling.map_or(entries.len(), |at| at + 1), entry.clone());
            }
        }
        entries
    }

    fn resolve(layers: Layers, sources: Sources) -> Result<Self, Error> {
        let profile = layers.profile()?;
        // Which model's section applies depends on all the other layers.
        let named = entry::settings(&layers.stack(&[], profile)).map_err(Error)?;
        let model = named.model_for(&named.model.name);
        let sections = layers
            .models
            .iter()
            .filter(|(name, _)| named.model_for(name).eq_ignore_ascii_case(model));
        let section: Vec<_> = sections.flat_map(|(_, entries)| entries.clone()).collect();

        let mut applied = layers.stack(&section, profile);
        let mut settings = entry::checked(&mut applied)?;
        settings.model.name = model.to_owned();
        settings
            .keys
            .prefer(applied.iter().filter(|e| e.key[0] == "keys").map(|e| e.key[1].as_str()));
        Ok(Self { settings, applied, layers, sources })
    }
}

impl Layers {
    fn with_file(self, sources: &Sources) -> Result<Self, Error> {
        let mut layers =
            Self { file: Vec::new(), models: BTreeMap::new(), profiles: BTreeMap::new(), ..self };
        let path = sources.path()?;
        if sources.named_file().is_none() && !path.exists() {
            return Ok(layers);
        }
        let document = Document::read(&path)?;
        let locate = document.locator();
        let entries = |table: &Table, within: &[String]| -> Result<Vec<Entry>, Error> {
            let check = |(key, value): (Vec<String>, &Value)| {
                let origin = locate(&[within, &key].concat());
                Entry::new(&key, &[value.clone(), vec![value.clone()].into()], origin)
            };
            leaves(table, &[]).into_iter().map(check).collect()
        };

        let mut root = document.table.clone();
        for (group, sections) in
            [("models", &mut layers.models), ("profiles", &mut layers.profiles)]
        {
            let misplaced = |key: &[String]| {
                locate(key).error(format!(
                    "settings here belong in a section such as [{group}.NAME.sampling]"
                ))
            };
            let Some(value) = root.remove(group) else { continue };
            for (name, section) in value.as_table().ok_or_else(|| misplaced(&split(group)))? {
                let within = [group.to_owned(), name.clone()];
                let section = section.as_table().ok_or_else(|| misplaced(&within))?;
                sections.insert(name.clone(), entries(section, &within)?);
            }
        }
        layers.file = entries(&root, &[])?;
        Ok(layers)
    }

    fn profile(&self) -> Result<&[Entry], Error> {
        let mut choices = self.file.iter().chain(&self.variables).chain(&self.flags);
        let Some(choice) = choices.rfind(|entry| entry.key == ["profile"]) else { return Ok(&[]) };
        let wanted = choice.value.as_str().unwrap_or_default();
        match self.profiles.iter().find(|(name, _)| name.eq_ignore_ascii_case(wanted)) {
            Some((_, entries)) => Ok(entries),
            None if wanted.is_empty() => Ok(&[]),
            None => {
                let hint = schema::nearest(wanted, self.profiles.keys().map(String::as_str));
                Err(choice
                    .origin
                    .error(format!("the settings file has no [profiles.{wanted}]{hint}")))
            }
        }
    }

    fn stack(&self, model: &[Entry], profile: &[Entry]) -> Vec<Entry> {
        [&self.generation, &self.file, model, profile, &self.variables, &self.flags].concat()
    }
}

/// The `MICA_*` variables that name a setting, short names first. Others are not ours to judge.
fn variables() -> impl Iterator<Item = Override> {
    let keys = || schema::known().iter().map(|known| known.key.as_str());
    let short = keys()
        .filter_map(|key| key.rsplit('.').next())
        .filter(|name| schema::expand(name).is_some());
    short.chain(["model"]).chain(keys()).filter_map(|key| {
        let name = format!("MICA_{}", key.replace('.', "_").to_uppercase());
        let text = std::env::var(&name).ok().filter(|text| !text.is_empty())?;
        Some(Override::typed(key, &text, Origin::Variable(name)))
    })
}
