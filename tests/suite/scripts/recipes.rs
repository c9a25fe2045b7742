//! Every shell block in `docs/scripting.md` runs, on a mock endpoint.

use std::path::Path;
use std::process::{Command, Stdio};

use serde_json::json;

use super::Ran;
use super::mock::Mock;
use crate::support::skip;

#[test]
fn the_documented_recipes_run() {
    if ["bash", "jq", "curl"]
        .iter()
        .any(|tool| Command::new(tool).arg("--version").output().is_err())
    {
        return skip("it needs bash, jq and curl");
    }
    let mock = Mock::new(|exchange| {
        let wants_call = exchange.body.get("tools").is_some() && exchange.question().ends_with('?');
        match exchange.body.get("response_format") {
            Some(_) => exchange.say(r#"{"mood": "sad"}"#),
            None if wants_call => exchange.call("read_file", json!({"path": "settings.toml"})),
            None => exchange.say("An answer."),
        }
    });
    let programs = Path::new(env!("CARGO_BIN_EXE_mica")).parent().unwrap();
    let workspace = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cases/workspace");
    let page = include_str!("../../../docs/scripting.md");
    let recipes = page.split("```sh\n").skip(1).map(|rest| rest.split("```").next().unwrap());

    let printed: Vec<String> = recipes
        .map(|recipe| {
            let script = format!("cp -R \"$1/.\" .\nPATH=\"$2:$PATH\"\n{recipe}");
            let mut bash = Command::new("bash");
            bash.args(["-euo", "pipefail", "-c", &script, "recipe", workspace]).arg(programs);
            bash.envs(mock.home.env()).env("MICA_ENDPOINT_URL", &mock.url).env("no_proxy", "*");
            let ran = Ran::from(
                bash.current_dir(mock.home.work()).stdin(Stdio::null()).output().unwrap(),
            );
            assert_eq!(ran.status, 0, "{recipe}{ran:?}");
            ran.out
        })
        .collect();
    let answers = |count| "An answer.\n".repeat(count);
    let calls = r#"[{"name":"read_file","arguments":{"path":"settings.toml"}}]"#.to_owned() + "\n";
    let lines = "cat\tAn answer.\ndog\tAn answer.\n".to_owned();
    assert_eq!(
        printed,
        [answers(2), "sad\n".into(), lines, answers(2), answers(2), calls, answers(1), answers(2)]
    );
}
