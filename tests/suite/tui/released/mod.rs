//! Files that mica 0.1.0 wrote. Every later version must open them whole, so they never change.

use std::fs;

use mica::config::{Action, Config, Sources};
use mica::store::{Format, Store, Which};
use rusqlite::Connection;
use serde_json::Value;

use super::store::talk;

/// Whether `new` has all of `old`. It may have gained fields.
fn holds(new: &Value, old: &Value) -> bool {
    match (new, old) {
        (_, Value::Object(old)) => old.iter().all(|(key, old)| holds(&new[key], old)),
        (Value::Array(new), Value::Array(old)) => {
            new.len() == old.len() && new.iter().zip(old).all(|(new, old)| holds(new, old))
        }
        _ => new == old,
    }
}

#[test]
fn its_chats_export_as_they_did_and_can_be_searched_and_continued() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("chats.db");
    Connection::open(&path).unwrap().execute_batch(include_str!("chats.sql")).unwrap();
    let store = Store::open(&path).unwrap();
    let find = |title: &str| store.find(&Which::Named(title.into())).unwrap();

    assert_eq!(store.list().unwrap().len(), 2);
    for line in include_str!("exports.jsonl").lines() {
        let old: Value = serde_json::from_str(line).unwrap();
        let new = find(old["title"].as_str().unwrap()).export(Format::Json);
        assert!(holds(&serde_json::from_str(&new).unwrap(), &old), "{new}");
    }
    assert_eq!(store.search("牛奶 scri", 9).unwrap()[0].title, "Script");
    talk(&store, &mut find("Errands"), "More?", "No.");
    assert_eq!((find("Errands").len(), find("Errands").versions(1).0.len()), (6, 2));
}

#[test]
fn its_settings_load_and_so_does_each_default_that_it_lists() {
    let load = |text: &str| {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, text).unwrap();
        Config::load(Sources { file: Some(file.path().into()), ..Sources::default() }).unwrap()
    };
    let text = include_str!("config.toml");
    let config = load(text);
    assert_eq!((config.sampling.temperature, &*config.ui.theme), (0.25, "ember"));
    assert_eq!((&*config.chat.system, config.model_for("work")), ("Be brief.", "org/model"));
    assert_eq!(config.keys.label(Action::Quit).unwrap(), "Ctrl-Q");

    let is_value = |line: &&str| line.split(' ').nth(1) == Some("=");
    let uncommented = text.lines().filter_map(|line| match line.strip_prefix("# ") {
        Some(line) => Some(line).filter(|line| is_value(line) || line.starts_with('[')),
        None => Some(line).filter(|line| line.starts_with('[')),
    });
    let config = load(&uncommented.collect::<Vec<_>>().join("\n"));
    assert_eq!((config.sampling.seed, config.tools.mcp.len()), (Some(1), 1));
}
