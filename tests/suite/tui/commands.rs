//! `mica config` and `mica chats`, through the binary.

use std::fs;

use serde_json::{Value, json};

use crate::support::{Home, tiny_granite};

fn output(command: &mut assert_cmd::Command, status: i32) -> String {
    let output = command.assert().code(status).get_output().clone();
    String::from_utf8(if status == 0 { output.stdout } else { output.stderr }).unwrap()
}

#[test]
fn config_show_says_where_each_value_came_from() {
    let home = Home::new();
    let model = home.work().join("model");
    fs::create_dir(&model).unwrap();
    for file in fs::read_dir(tiny_granite()).unwrap().flatten() {
        fs::copy(file.path(), model.join(file.file_name())).unwrap();
    }
    fs::write(model.join("generation_config.json"), r#"{"top_p": 0.5}"#).unwrap();
    fs::write(home.work().join("c.toml"), "model = 'model'\n[ui]\nwide = 90").unwrap();

    let mut command = home.mica();
    command.envs([
        ("MICA_CONFIG", "c.toml"),
        ("MICA_SAMPLING_TOP_K", "7"),
        ("MICA_THINK", "False"),
        ("MICA_SEED", "1"),
        ("MICA_NOT_OURS", "1"),
    ]);
    let shown: Vec<Value> = serde_json::from_str(&output(
        command.args(["config", "show", "--seed", "2", "--output", "json"]),
        0,
    ))
    .unwrap();
    for (key, value, origin) in [
        ("ui.mouse", json!(true), "default"),
        ("sampling.top_p", json!(0.5), "the model's generation_config.json"),
        ("ui.wide", json!(90), "c.toml:3"),
        ("sampling.top_k", json!(7), "MICA_SAMPLING_TOP_K"),
        ("chat.think", json!(false), "MICA_THINK"),
        ("sampling.seed", json!(2), "--seed"),
    ] {
        assert!(shown.contains(&json!({"key": key, "value": value, "origin": origin})), "{key}");
    }
}

#[test]
fn config_check_also_finds_a_fault_in_a_profile_that_is_not_in_use() {
    let home = Home::new();
    assert!(output(home.mica().args(["config", "check"]), 0).contains("the defaults apply"));
    fs::write(home.work().join("c.toml"), "[profiles.a.sampling]\ntop_p = 7.0").unwrap();
    assert!(
        output(home.mica().args(["config", "check", "--config", "c.toml"]), 2)
            .contains("c.toml:2: ")
    );
}

#[cfg(unix)]
#[test]
fn config_edit_starts_a_file_that_pins_nothing() {
    let home = Home::new();
    let editor = "printf '[profiles.mine]\\n' >>";
    assert!(
        output(home.mica().args(["config", "edit"]).env("VISUAL", editor), 0).contains("is fine")
    );
    let text = fs::read_to_string(output(home.mica().args(["config", "path"]), 0).trim()).unwrap();
    assert!(text.contains("\n# theme = ") && text.ends_with("[profiles.mine]\n"));
    assert!(
        output(home.mica().args(["config", "show"]), 0)
            .lines()
            .all(|line| line.ends_with("# default"))
    );
}

#[cfg(target_os = "linux")]
#[test]
fn chats_are_listed_searched_exported_and_removed() {
    use mica::store::{Chat, Store};

    use super::store::talk;

    let home = Home::new();
    let store = Store::open(&home.path().join("data/mica/chats.db")).unwrap();
    let mut first = Chat::new("");
    talk(&store, &mut first, "Name a \x1b[2Jrock", "**Granite**");
    talk(&store, &mut Chat::new("birds"), "Name a bird", "Wren");
    let chats = |args: &[&str], status| output(home.mica().arg("chats").args(args), status);

    assert!(chats(&["list"], 0).contains("Name a ␛[2Jrock"));
    let found: Value =
        serde_json::from_str(&chats(&["search", "gran", "--output", "json"], 0)).unwrap();
    assert_eq!((found.as_array().unwrap().len(), &found[0]["id"]), (1, &json!(first.id)));
    assert_eq!(
        chats(&["show", "birds"], 0),
        "# birds\n\n## You\n\nName a bird\n\n## Reply\n\nWren\n"
    );
    let exported: Value =
        serde_json::from_str(&chats(&["export", &first.id, "--format", "json"], 0)).unwrap();
    assert_eq!(exported["messages"][1], json!({"role": "assistant", "content": "**Granite**"}));

    chats(&["rename", &first.id, "rocks"], 0);
    assert!(chats(&["rm", "rocks", "fish"], 1).contains("no saved chat is called `fish`"));
    chats(&["rm", "rocks"], 0);
    assert_eq!(
        store.list().unwrap().iter().map(|chat| &*chat.title).collect::<Vec<_>>(),
        ["birds"]
    );
}
