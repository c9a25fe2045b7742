//! The shell, and the user's own commands.

use std::fs;

use mica::tools::Decision;
use serde_json::json;

use super::session::{Bench, assert_ends};
use crate::support;

#[test]
fn the_shell_shows_its_command_and_reports_failure_with_the_output() {
    let command = "echo oops >&2; exit 3";
    let told = Bench::new(&[]).call("shell", json!({"command": command}), Decision::Once);
    assert_eq!(told.approvals()[0].detail, command);
    assert_eq!(told.results(), ["Error: exit status: 3\noops\n"]);
}

#[test]
fn nothing_outlives_a_command_or_its_time_limit() {
    let bench = Bench::new(&["tools.timeout=1"]);
    for (end, expected) in
        [("wait", "Error: stopped by the time limit of 1 s\nup\n"), ("true", "up\n")]
    {
        let command = format!("sleep 600 & echo $! > pid; echo up; {end}");
        assert_eq!(
            bench.call("shell", json!({"command": command}), Decision::Once).results(),
            [expected]
        );
        assert_ends(&fs::read_to_string(bench.folder.path("pid")).unwrap());
    }
}

#[test]
fn a_command_that_prints_for_ever_is_stopped() {
    let told = Bench::new(&[]).call("shell", json!({"command": "yes"}), Decision::Once);
    let result = told.results()[0];
    assert!(result.starts_with("Error: stopped for its output: it is larger than 64 MiB\ny\n"));
    assert!(result.ends_with("[cut off after 8192 bytes]"));
}

#[test]
fn the_shell_writes_only_in_the_working_and_temporary_directories() {
    let outside = tempfile::TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    if outside.path().starts_with(std::env::temp_dir()) {
        return support::skip("the build is in the temporary directory");
    }
    let (bench, file) = (Bench::new(&[]), outside.path().join("a"));
    let command = format!(
        "echo > inside && rm $(mktemp) > /dev/null && echo fine; echo > '{}'",
        file.display()
    );
    let told = bench.call("shell", json!({"command": command}), Decision::Once);
    assert!(told.results()[0].contains("fine") && bench.folder.path("inside").exists());
    // Landlock depends on the kernel. Either way, the user must have been told the truth.
    assert_eq!(told.approvals()[0].summary.contains("NO sandbox"), file.exists());
    fs::write(&file, "mica itself is not confined").unwrap();
}

#[test]
fn a_command_gets_its_arguments_as_words_and_as_json() {
    let tool = r#"tools.commands.say={description="Say", command=["sh", "-c", 'printf "<%s>" "$@"; cat', "sh", "{text}", "{more}"], parameters={type="object", properties={text={}, more={}}, required=["text"]}}"#;
    let bench = Bench::new(&[tool]);
    let told = bench.call("say", json!({"text": "a; touch $(b)"}), Decision::Once);
    assert_eq!(told.approvals().len(), 1);
    assert_eq!(told.results(), ["<a; touch $(b)>{\"text\":\"a; touch $(b)\"}\n"]);
    assert_eq!(bench.unasked("say", json!({})), "Error: \"text\" must be given");
}
