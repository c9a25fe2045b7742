//! The layers of settings, and what is said about a wrong one.

use std::fs;

use mica::config::{Action, Config, Error, Key, Layout, Origin, Override, Sources, known};
use serde_json::json;
use tempfile::NamedTempFile;

fn load_with(text: &str, sources: Sources) -> (Result<Config, Error>, NamedTempFile) {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, text).unwrap();
    (Config::load(Sources { file: Some(file.path().into()), ..sources }), file)
}

fn load(text: &str) -> Result<Config, Error> {
    load_with(text, Sources::default()).0
}

fn value(config: &Config, key: &str) -> (String, Origin) {
    let entry = config.entries().into_iter().find(|entry| entry.name() == key).unwrap();
    (entry.value.to_string(), entry.origin)
}

#[test]
fn each_layer_beats_the_one_below() {
    let advice = json!({"temperature": 0.1, "top_k": 1, "top_p": 0.1, "min_p": 0.1, "repetition_penalty": 1.1});
    let text = "model = 'smollm'\n\
        [sampling]\ntop_k = 2\ntop_p = 0.2\nmin_p = 0.2\nrepetition_penalty = 1.2\n\
        [models.'HuggingFaceTB/SmolLM2-135M-Instruct'.sampling]\ntop_p = 0.3\nmin_p = 0.3\nrepetition_penalty = 1.3\n\
        [models.granite.sampling]\ntop_k = 99\n\
        [profiles.p.sampling]\nmin_p = 0.4\nrepetition_penalty = 1.4\n";
    let overrides = vec!["repetition_penalty=1.5".parse().unwrap()];
    let (config, file) =
        load_with(text, Sources { profile: Some("p".into()), overrides, file: None });
    let config = config.unwrap().with_model_defaults(&advice);
    let line = |line| Origin::File { path: file.path().into(), line };
    assert_eq!(value(&config, "sampling.temperature"), ("0.1".into(), Origin::Model));
    assert_eq!(value(&config, "sampling.top_k"), ("2".into(), line(3)));
    assert_eq!(value(&config, "sampling.top_p"), ("0.3".into(), line(8)));
    assert_eq!(value(&config, "sampling.min_p"), ("0.4".into(), line(14)));
    assert_eq!(
        value(&config, "sampling.repetition_penalty"),
        ("1.5".into(), Origin::Flag("--set".into()))
    );
    assert_eq!(value(&config, "ui.mouse").1, Origin::Default);
}

#[test]
fn an_error_names_the_line_and_the_nearest_key() {
    for (text, wanted) in [
        (
            "\n[sampling]\ntemprature = 1.0",
            ":3: there is no setting `sampling.temprature`; did you mean `sampling.temperature`?",
        ),
        (
            "temperature = 1.0",
            ":1: there is no setting `temperature`; did you mean `sampling.temperature`?",
        ),
        (
            "[samplng]\ntop_k = 1",
            ":2: there is no setting `samplng.top_k`; did you mean `sampling.top_k`?",
        ),
        ("[ui]\nmouse = 3", ":2: `ui.mouse`: invalid type: integer `3`, expected a boolean"),
        ("[ui]\nreasoning_share = 99", ":2: ui.reasoning_share must be from 10 to 80"),
        ("[profiles.unused.ui]\nlayout = 'x'", ":2: `ui.layout`: unknown variant `x`"),
        ("[keys]\nsend = ['hyper-q']", ":2: `keys.send`: `hyper-q` is not a key"),
        (&" ".repeat(mica::limits::SETTINGS_BYTES + 1), "it is larger than 1 MiB"),
        ("[ui]\n\ntheme = \"dark", "3 | theme = \"dark"),
        (
            "profile = 'exct'\n[profiles.exact]",
            ":1: the settings file has no [profiles.exct]; did you mean `exact`?",
        ),
    ] {
        let message = load(text).unwrap_err().to_string();
        assert!(message.contains(wanted), "{message}");
    }
}

#[test]
fn a_file_as_people_save_it_reads_like_a_clean_one() {
    let clean = load(
        "[ui]\nlayout = 'above'\n[keys]\nsend = ['ctrl-s']\n[compute]\ndevice = 'cpu'\n[chat]\nsystem = '''A\nB'''",
    );
    let saved = load(
        "\u{feff}[ui]\r\nlayout = 'Above'\r\n[keys]\r\nsend = 'Ctrl+S'\r\n[compute]\r\ndevice = 'cpu'\r\n[chat]\r\nsystem = '''A\r\nB'''",
    );
    assert_eq!(*clean.unwrap(), *saved.unwrap());
}

#[test]
fn the_default_file_is_a_valid_user_file_and_explains_every_key() {
    assert_eq!(*load(mica::config::DEFAULTS).unwrap(), *Config::defaults());
    let bare: Vec<_> =
        known().iter().filter(|known| known.about.is_empty()).map(|known| &known.key).collect();
    assert!(bare.is_empty(), "{bare:?}");
}

#[test]
fn a_key_the_user_binds_leaves_its_old_action() {
    let config = load("[keys]\nquit = ['ctrl-r']").unwrap();
    assert_eq!(config.keys.action(Key::try_from("ctrl-r".to_owned()).unwrap()), Some(Action::Quit));
    assert_eq!(config.keys.label(Action::Regenerate), None);
}

#[test]
fn saving_a_value_keeps_the_rest_of_the_file() {
    let (config, file) = load_with(
        "# Mine.\r\n[ui]\r\nlayout = 'above'  # narrow\r\n\r\n# The end.\r\n",
        Sources::default(),
    );
    for change in ["layout=beside", "seed=7"] {
        change.parse::<Override>().unwrap().check().unwrap().save(file.path()).unwrap();
    }
    let wanted = "# Mine.\r\n[ui]\r\nlayout = \"beside\"  # narrow\r\n\r\n[sampling]\r\nseed = 7\r\n\r\n# The end.\r\n";
    assert_eq!(fs::read_to_string(&file).unwrap(), wanted);
    assert_eq!(config.unwrap().reload().unwrap().ui.layout, Layout::Beside);
}
