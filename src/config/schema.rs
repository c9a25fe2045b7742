//! What the default file says: which keys exist, their values, and what each is for.

use std::sync::LazyLock;

use toml::{Table, Value};

pub const DEFAULTS: &str = include_str!("../../config/default.toml");

pub(super) static TABLE: LazyLock<Table> =
    LazyLock::new(|| DEFAULTS.parse().expect("the default file is valid TOML"));

/// A key in the default file.
pub struct Known {
    pub key: String,
    /// The comment beside it, or else above it.
    pub about: String,
}

/// Every key in the order of the file, those with no default (`# seed = 42`) included.
pub fn known() -> &'static [Known] {
    static KNOWN: LazyLock<Vec<Known>> = LazyLock::new(|| {
        let mut known = Vec::new();
        // `None` in an example, and in a table whose keys are the user's own.
        let mut section = Some(String::new());
        let mut comment = Vec::new();
        for line in DEFAULTS.lines() {
            let bare = line.trim_start_matches("# ");
            let is_name = |name: &str| name.bytes().all(|b| b.is_ascii_lowercase() || b == b'_');
            if let Some(name) = bare.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
                section = (bare == line && !name.contains('.')).then(|| format!("{name}."));
            } else if let Some((name, rest)) = bare.split_once(" = ").filter(|(n, _)| is_name(n)) {
                let beside = rest.split_once("  # ").map(|(_, about)| about.to_owned());
                let about = beside.unwrap_or_else(|| comment.join(" "));
                known.extend(section.as_ref().map(|at| Known { key: at.clone() + name, about }));
            } else if bare != line {
                comment.push(bare);
                continue;
            }
            comment.clear();
        }
        known
    });
    &KNOWN
}

pub(super) fn default_at(key: &[String]) -> Option<&'static Value> {
    let (first, rest) = key.split_first()?;
    rest.iter().try_fold(TABLE.get(first)?, |value, part| value.get(part))
}

/// Whether `key` is a setting, or a name of the user's in a table within a section.
pub(super) fn exists(key: &[String]) -> bool {
    let dotted = key.join(".");
    let parent = default_at(&key[..key.len() - 1]).and_then(Value::as_table);
    key.len() == 3 && parent.is_some() || known().iter().any(|known| known.key == dotted)
}

/// The whole key for a name that only one section has: `temperature` is `sampling.temperature`.
pub(super) fn expand(name: &str) -> Option<&'static str> {
    let keys = known().iter().map(|known| known.key.as_str());
    let mut found = keys.filter(|key| !key.starts_with("keys.") && last_part(key) == name);
    found.next().filter(|_| found.next().is_none())
}

fn last_part(key: &str) -> &str {
    key.rsplit('.').next().unwrap_or(key)
}

/// The choice most like `wrong`, in whole or in its last part, as the end of an error message.
pub fn nearest<'a>(wrong: &str, choices: impl IntoIterator<Item = &'a str>) -> String {
    let wrong = wrong.to_lowercase();
    let likeness = |choice: &str| {
        let whole = strsim::normalized_damerau_levenshtein(&wrong, choice);
        let end = strsim::normalized_damerau_levenshtein(last_part(&wrong), last_part(choice));
        0.25 * whole + 0.75 * end
    };
    let scored = choices.into_iter().map(|choice| (likeness(choice), choice));
    match scored.max_by(|a, b| a.0.total_cmp(&b.0)) {
        Some((score, choice)) if score >= 0.4 => format!("; did you mean `{choice}`?"),
        _ => String::new(),
    }
}
