//! Behaving well among other programs.

use std::io::{BufRead, BufReader, Write};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use super::Running;
use super::mock::Mock;

/// Gives one line, and never ends its first reply.
fn endless() -> Mock {
    Mock::new(|exchange| {
        if exchange.number > 0 {
            return exchange.say("later");
        }
        exchange.text("apple\nbanana");
        exchange.hang();
    })
}

#[test]
fn a_reader_that_leaves_stops_it_at_once_and_quietly() {
    let mock = endless();
    let mut mica = Running::start(mock.command(), &["--no-stdin", "list 500 fruits"]);
    assert_eq!(mica.lines().next().unwrap(), "apple");
    assert_eq!(mica.wait(), (Some(0), String::new()));
}

#[test]
fn a_file_gets_the_answer_alone_unstyled_and_unwrapped() {
    let answer = format!("# Rain\n\n**Wet** {}\n\n| a |\n|---|", "and long ".repeat(40));
    let said = answer.clone();
    let mock = Mock::new(move |exchange| {
        exchange.delta(json!({"reasoning_content": "Hm."}));
        exchange.say(&said);
    });
    let path = mock.home.work().join("out.txt");
    let mut command = mock.command();
    command.args(["--no-stdin", "describe rain"]).stdout(std::fs::File::create(&path).unwrap());
    assert_eq!(command.output().unwrap().stderr, b"");
    assert_eq!(std::fs::read_to_string(path).unwrap(), answer + "\n");
}

#[test]
fn a_silent_pipe_is_explained_and_still_read() {
    let mock = Mock::echo();
    let mut mica = Running::start(mock.command(), &["say yes"]);
    let said = BufReader::new(mica.0.stderr.as_mut().unwrap()).lines().next().unwrap().unwrap();
    assert!(said.contains("waiting for stdin") && said.contains("--no-stdin"), "{said}");
    mica.0.stdin.take().unwrap().write_all(b"late").unwrap();
    assert_eq!(mica.lines().collect::<Vec<_>>(), ["[late", "", "say yes]"]);
}

#[test]
fn a_signal_exits_130_and_keeps_the_partial_reply() {
    for signal in [Signal::INT, Signal::TERM] {
        let mock = endless();
        let mut mica = Running::start(mock.command(), &["--no-stdin", "-c", "fruits"]);
        let mut lines = mica.lines();
        lines.next();
        kill_process(Pid::from_child(&mica.0), signal).unwrap();
        assert_eq!(lines.collect::<Vec<_>>(), ["banana"]);
        assert_eq!(mica.wait(), (Some(130), String::new()));

        mock.run(&["-c", "go on"], "");
        assert_eq!(mock.last_contents(), ["fruits", "apple\nbanana", "go on"]);
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_full_disk_is_an_error() {
    let mock = Mock::saying("yes");
    let mut command = mock.command();
    command.args(["--no-stdin", "q"]).stdout(std::fs::File::create("/dev/full").unwrap());
    super::Ran::from(command.output().unwrap()).assert_fails(1, "No space left");
}
