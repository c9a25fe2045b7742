//! One value with its key and origin. Its type is checked alone, so an error can say where it is.

use std::fmt::{self, Display};
use std::path::PathBuf;
use std::str::FromStr;

use toml::{Table, Value};

use super::{Error, Settings, schema};

#[derive(Clone, Debug, PartialEq)]
pub enum Origin {
    Default,
    Model,
    File {
        path: PathBuf,
        line: usize,
    },
    Variable(String),
    /// An option on the command line.
    Flag(String),
    /// A command or a key in the TUI.
    Command,
}

impl Origin {
    pub fn error(&self, message: impl Display) -> Error {
        // What was just typed is still on the screen.
        Error(if *self == Self::Command {
            message.to_string()
        } else {
            format!("{self}: {message}")
        })
    }
}

impl Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Default => f.write_str("default"),
            Self::Model => f.write_str("the model's generation_config.json"),
            Self::File { path, line } => write!(f, "{}:{line}", path.display()),
            Self::Variable(name) | Self::Flag(name) => f.write_str(name),
            Self::Command => f.write_str("/set"),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    pub key: Vec<String>,
    pub value: Value,
    pub origin: Origin,
}

impl Entry {
    /// Takes the first of `readings` that the setting accepts, as it is or in lower case.
    pub(super) fn new(key: &[String], readings: &[Value], origin: Origin) -> Result<Self, Error> {
        let key = existing(key).map_err(|message| origin.error(message))?;
        let mut complaint = None;
        for value in readings.iter().cloned().chain(readings.iter().map(lower_case)) {
            let is_default = schema::default_at(&key) == Some(&value);
            let entry = Self { key: key.clone(), value, origin: origin.clone() };
            match if is_default { None } else { settings([&entry]).err() } {
                None => return Ok(entry),
                Some(error) => complaint.get_or_insert(error),
            };
        }
        Err(origin.error(format!("`{}`: {}", key.join("."), complaint.unwrap_or_default())))
    }

    /// The key as TOML writes it.
    pub fn name(&self) -> String {
        let parts = self.key.iter().map(|part| toml_edit::Key::new(part).to_string());
        parts.collect::<Vec<_>>().join(".")
    }
}

/// The whole key of the setting that `key` names.
pub(super) fn existing(key: &[String]) -> Result<Vec<String>, String> {
    let key = if key == ["model"] { split("model.name") } else { key.to_vec() };
    if schema::exists(&key) {
        return Ok(key);
    }
    let dotted = key.join(".");
    let hint = schema::nearest(&dotted, schema::known().iter().map(|known| &*known.key));
    Err(format!("there is no setting `{dotted}`{hint}"))
}

/// The parts of a key as someone typed it, which may lack a section that is not in doubt.
pub(super) fn typed_key(key: &str) -> Vec<String> {
    let key =
        if schema::TABLE.contains_key(key) { key } else { schema::expand(key).unwrap_or(key) };
    let parts = toml_edit::Key::parse(key).map(|p| p.iter().map(|k| k.get().into()).collect());
    parts.unwrap_or_else(|_| split(key))
}

fn lower_case(value: &Value) -> Value {
    match value {
        Value::String(text) => text.to_lowercase().into(),
        Value::Array(items) => Value::Array(items.iter().map(lower_case).collect()),
        other => other.clone(),
    }
}

pub(super) fn split(key: &str) -> Vec<String> {
    key.split('.').map(str::to_owned).collect()
}

/// The defaults with `entries` laid over them in order.
pub(super) fn settings<'a>(
    entries: impl IntoIterator<Item = &'a Entry>,
) -> Result<Settings, String> {
    let mut root = schema::TABLE.clone();
    for entry in entries {
        let (name, sections) = entry.key.split_last().expect("a key has at least one part");
        let table =
            sections.iter().try_fold(&mut root, |at, part| at.get_mut(part)?.as_table_mut());
        table.expect("its key was checked").insert(name.clone(), entry.value.clone());
    }
    root.try_into().map_err(|error| error.message().to_owned())
}

/// As `settings`, with the rules that types cannot hold, some of which span several keys. A broken
/// rule is laid to the strongest entry without which the complaint would differ.
pub(super) fn checked(entries: &mut [Entry]) -> Result<Settings, Error> {
    let build = |entries: &[Entry], without: Option<usize>| {
        let kept = entries.iter().enumerate().filter(|(at, _)| Some(*at) != without);
        settings(kept.map(|(_, entry)| entry)).and_then(|all| all.check().map(|()| all))
    };
    let complaint = match build(entries, None) {
        Ok(settings) => return Ok(settings),
        Err(complaint) => complaint,
    };
    let matters = |at: &usize| build(entries, Some(*at)).err().as_ref() != Some(&complaint);
    let Some(at) = (0..entries.len()).rfind(matters) else { return Err(Error(complaint)) };
    let entry = &mut entries[at];
    let lower = lower_case(&entry.value);
    if entry.value == lower {
        return Err(entry.origin.error(complaint));
    }
    entry.value = lower;
    checked(entries)
}

/// Lists the settings in `table`. The sections of the default file are opened, and nothing else.
pub(super) fn leaves<'a>(table: &'a Table, section: &[String]) -> Vec<(Vec<String>, &'a Value)> {
    let mut found = Vec::new();
    for (name, value) in table {
        let key = [section, std::slice::from_ref(name)].concat();
        // Opening an unknown section too lets the error suggest a whole key.
        let is_section = schema::default_at(&key).map_or(section.is_empty(), Value::is_table);
        match value {
            Value::Table(inner) if is_section => found.extend(leaves(inner, &key)),
            _ => found.push((key, value)),
        }
    }
    found
}

/// A value given outside the file, not yet checked.
#[derive(Clone, Debug, PartialEq)]
pub struct Override {
    key: Vec<String>,
    readings: Vec<Value>,
    origin: Origin,
}

impl Override {
    /// What a command-line option, such as `--temperature`, stands for.
    pub fn flag(flag: &str, key: &str, value: impl Into<Value>) -> Self {
        Self { key: split(key), readings: vec![value.into()], origin: Origin::Flag(flag.into()) }
    }

    /// What a command or a key in the TUI stands for.
    pub fn command(key: &str, value: impl Into<Value>) -> Self {
        Self { key: split(key), readings: vec![value.into()], origin: Origin::Command }
    }

    /// A value as someone typed it: TOML, or text without its quotes, or a list's only item.
    pub fn typed(key: &str, text: &str, origin: Origin) -> Self {
        let as_toml =
            [text.parse().ok(), text.to_lowercase().parse().ok().map(|on: bool| on.into())];
        let readings = as_toml.into_iter().flatten().chain([text.into(), vec![text].into()]);
        Self { key: typed_key(key), readings: readings.collect(), origin }
    }

    pub fn check(&self) -> Result<Entry, Error> {
        Entry::new(&self.key, &self.readings, self.origin.clone())
    }
}

impl FromStr for Override {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let (key, value) = text.split_once('=').ok_or(Error("expected key=value".into()))?;
        Ok(Self::typed(key.trim(), value.trim(), Origin::Flag("--set".into())))
    }
}
