//! The log for bug reports: what it holds, and what it must never.

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use serde_json::json;

use crate::scripts::mock::Mock;
use crate::support::pty::Pty;
use crate::support::{Home, tiny_granite};

/// In every piece of private text here.
const SECRET: &str = "zqxsecret";
const KEY: &str = "key-zqxsecret";

fn path(home: &Home) -> PathBuf {
    home.path().join("state/mica/mica.log")
}

/// The log has no secret, and is no blank either.
#[track_caller]
fn assert_tells(home: &Home, wanted: &[&str]) {
    let log = fs::read_to_string(path(home)).unwrap();
    assert!(!log.to_lowercase().contains(SECRET), "{log}");
    assert!(log.contains(concat!("mica ", env!("CARGO_PKG_VERSION"), " on linux")), "{log}");
    wanted.iter().for_each(|text| assert!(log.contains(text), "no {text:?} in\n{log}"));
}

fn run(command: &mut Command, stdin: &str) -> String {
    let command = std::mem::replace(command, Command::new(""));
    let output = assert_cmd::Command::from(command).write_stdin(stdin).output().unwrap();
    String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
}

fn tiny(home: &Home) -> Command {
    let mut command = home.command();
    command.arg("-m").arg(tiny_granite()).args(["--device", "cpu", "--threads", "1"]);
    command.args(["--max-tokens", "4", "--no-think", "--system", SECRET]);
    command
}

/// A model that calls tools well and badly, answers, and then fails in two ways that quote text.
fn talkative() -> Mock {
    let mock = Mock::new(|exchange| match exchange.number {
        0 => exchange.call("read_file", json!({"path": format!("{SECRET}.txt")})),
        1 => exchange.call("read_file", json!({"path": format!("no-{SECRET}")})),
        2 => exchange.call("calculate", json!({"expression": SECRET})),
        3 => exchange.call(SECRET, json!({SECRET: SECRET})),
        4 => exchange.say(&format!("<think>{SECRET}</think><response>said {SECRET}</response>")),
        5 => exchange.respond(400, "", json!({"error": {"message": format!("bad {SECRET}")}})),
        _ => exchange.send(format!("data: {{\"choices\": \"{SECRET}\"\n\n")),
    });
    fs::write(mock.home.work().join(format!("{SECRET}.txt")), SECRET).unwrap();
    mock
}

#[test]
fn a_local_reply_leaves_its_device_and_timings_and_none_of_its_text() {
    let home = Home::new();
    fs::write(home.work().join(SECRET), SECRET).unwrap();
    run(tiny(&home).args([SECRET, "-f", SECRET, "--chat", SECRET, "--stop", SECRET]), SECRET);
    assert_tells(&home, &["CPU", "tokens"]);
}

#[test]
fn tools_and_errors_that_quote_text_leave_none_of_it() {
    let mock = talkative();
    let ask = || run(mock.command().args(["--tools", SECRET]).env("MICA_ENDPOINT_KEY", KEY), "");
    assert!(ask().contains("said") && ask().contains(&format!("bad {SECRET}")));
    ask();

    fs::write(mock.home.work().join("bad"), format!("chat.system = \"{SECRET}")).unwrap();
    let url = mock.url.replace("//", &format!("//me:{SECRET}@"));
    for args in [
        &["--config", "bad", "q"][..],
        &["--schema", "bad", "q"],
        &["--input", "jsonl"],
        &["--resume", SECRET, "q"],
        &["-f", &format!("no-{SECRET}"), "q"],
        &["--set", &format!("seed={SECRET}"), "q"],
        &["--endpoint", &url, "q"],
    ] {
        let said = run(mock.command().args(args), &format!("{{\"role\": \"{SECRET}\"}}"));
        assert!(said.contains("mica: "), "{said}");
    }
    assert_tells(&mock.home, &["failed at src/", "NotFound"]);
}

#[test]
fn the_tui_leaves_no_text_either() {
    let mock = talkative();
    let mut pty = Pty::start(mock.command().env("MICA_ENDPOINT_KEY", KEY));
    pty.resize(100, 50).shows("sent to").send(&format!("@{SECRET}.txt {SECRET}\r")).shows("said");
    pty.send(&format!("{SECRET}\r")).shows(&format!("bad {SECRET}"));
    pty.send(&format!("/chats no{SECRET}\r")).shows("no saved chat");
    assert_eq!(pty.send("\x04").wait(), 0);
    assert_tells(&mock.home, &["saved chats failed"]);
}

#[test]
fn the_server_leaves_nothing_of_its_clients() {
    let home = Home::new();
    let mut command = tiny(&home);
    command.args(["serve", "--port", "0"]).env("MICA_SERVE_KEY", SECRET).stdout(Stdio::piped());
    let mut server = command.stderr(Stdio::null()).spawn().unwrap();
    let url = BufReader::new(server.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    mica::tls::install();
    let client =
        reqwest::blocking::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
    let messages = json!([{"role": "user", "content": SECRET}]);
    let format = json!({"type": "json_schema", "json_schema": {"schema": {"type": SECRET}}});
    let statuses = [
        (SECRET, json!({"model": SECRET, "messages": messages, "user": SECRET})),
        (SECRET, json!({"messages": SECRET})),
        (SECRET, json!({"messages": messages, "response_format": format})),
        (&format!("wrong-{SECRET}"), json!({"messages": messages})),
    ]
    .map(|(key, body)| {
        let request = client.post(format!("{url}/chat/completions")).bearer_auth(key).json(&body);
        request.send().map(|response| response.status().as_u16()).ok()
    });
    server.kill().unwrap();
    server.wait().unwrap();
    assert_eq!(statuses, [200, 400, 400, 401].map(Some));
    assert_tells(&home, &["CPU", "tokens"]);
}

/// The test runs a second copy of itself, since a process has one log.
#[test]
fn a_panic_leaves_its_place_and_the_log_stays_small_and_private() {
    if std::env::var_os("MICA_TEST_LOGS").is_some() {
        mica::log::start();
        (0..1000).for_each(|_| mica::log::line("é".repeat(5000)));
        let text = SECRET.to_owned();
        _ = std::panic::catch_unwind(|| text[..99].len());
        _ = std::panic::catch_unwind(|| panic!("a fixed message"));
        return;
    }
    let home = Home::new();
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", "--nocapture", std::thread::current().name().unwrap()]);
    assert!(run(command.envs(home.env()).env("MICA_TEST_LOGS", "1"), "").contains(SECRET));
    let log = fs::read_to_string(path(&home)).unwrap();
    assert_eq!(log.matches("panic at tests/suite/log.rs").count(), 2);
    assert!(log.contains("a fixed message") && !log.contains(SECRET));

    let folder = path(&home).parent().unwrap().to_owned();
    assert_eq!(folder.metadata().unwrap().permissions().mode() & 0o777, 0o700);
    let files: Vec<_> = fs::read_dir(folder).unwrap().flatten().collect();
    assert_eq!(files.len(), 2);
    for facts in files.iter().map(|file| file.metadata().unwrap()) {
        assert_eq!(facts.permissions().mode() & 0o777, 0o600);
        assert!(facts.len() < mica::limits::LOG_BYTES + 5000);
    }
}
