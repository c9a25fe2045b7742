//! What comes with the binary: help, completions and manual pages.

use std::fs;
use std::process::Command;

use crate::support::{Home, skip};

fn stdout(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let complaints = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && complaints.is_empty(), "{command:?}: {complaints}");
    String::from_utf8(output.stdout).unwrap()
}

fn help(home: &Home, words: &str) -> String {
    stdout(home.command().args(words.split_whitespace()).arg("--help"))
}

/// The command for `program` in `home`, unless it is not installed.
fn outside(program: &str, home: &Home) -> Option<Command> {
    if Command::new(program).arg("--version").output().is_err() {
        skip(&format!("it needs {program}"));
        return None;
    }
    let mut command = Command::new(program);
    command.envs(home.env()).env("MICA", env!("CARGO_BIN_EXE_mica")).current_dir(home.work());
    Some(command)
}

#[test]
fn a_command_shows_only_its_own_options_and_still_accepts_the_rest() {
    let home = Home::new();
    for (words, shown, hidden) in [
        ("chats search", "--output", "--model"),
        ("chats rm", "<CHATS>", "--output"),
        ("models pull", "--quant", "--device"),
        ("serve", "--temperature", "--allow"),
        ("bench", "--threads", "--seed"),
        ("config check", "--profile", "--think"),
    ] {
        let text = help(&home, words);
        assert!(text.contains(shown) && !text.contains(hidden), "{text}");
    }
    for words in ["-m smollm config show", "config -m smollm show", "config show -m smollm"] {
        let shown = stdout(home.command().args(words.split(' ')).args(["--seed", "77"]));
        assert!(shown.contains("seed = 77") && shown.contains("# --model"), "{shown}");
    }
    assert_eq!(stdout(home.command().args(["--temperature", "1", "chats", "--no-tools"])), "");
}

#[test]
fn every_example_is_a_command_that_mica_understands() {
    let home = Home::new();
    let mut pending = vec![String::new()];
    let mut count = 0;
    while let Some(words) = pending.pop() {
        let text = help(&home, &words);
        let section = |title| {
            let lines = text.lines().skip_while(move |line| *line != title).skip(1);
            lines.take_while(|line| !line.is_empty()).map(|line| &line[2..])
        };
        let names = section("Commands:").filter_map(|line| line.split(' ').next());
        pending.extend(names.filter(|name| !name.is_empty()).map(|name| format!("{words} {name}")));
        assert!(words.matches(' ').count() > 1 || text.contains("Examples:"), "{words}");
        let commands = section("Examples:").filter_map(|line| line.split("  ").next());
        for command in commands.flat_map(|line| line.split(['|', '(', ')', '<', '>'])) {
            if let Some(arguments) = command.trim().strip_prefix("mica ") {
                assert!(help(&home, arguments).contains("Usage:"));
                count += 1;
            }
        }
    }
    assert!(count > 25, "{count}");
}

#[test]
fn bash_completes_commands_and_only_the_options_that_apply() {
    let home = Home::new();
    let script = r#"source <("$MICA" completions bash)
        try() { COMP_WORDS=(mica "$@"); COMP_CWORD=$#; _mica mica "${!#}" "${COMP_WORDS[$#-1]}"; echo "${COMPREPLY[*]}"; }
        try cha; try --temp; try chats search --l; try chats search --temp"#;
    if let Some(mut bash) = outside("bash", &home) {
        assert_eq!(stdout(bash.args(["-c", script])), "chats\n--temperature\n--limit\n\n");
    }
}

#[test]
fn fish_and_zsh_load_their_completions() {
    let home = Home::new();
    if let Some(mut fish) = outside("fish", &home) {
        let script = "$MICA completions fish | source; complete -C 'mica chats se'";
        assert!(stdout(fish.args(["--no-config", "-c", script])).starts_with("search\t"));
    }
    if let Some(mut zsh) = outside("zsh", &home) {
        let script =
            "autoload compinit; compinit -uD; source <($MICA completions zsh); echo $_comps[mica]";
        assert_eq!(stdout(zsh.args(["-fc", script])), "_mica\n");
    }
}

#[test]
fn each_command_has_a_manual_page() {
    let home = Home::new();
    stdout(home.command().args(["man", "man/man1"]));
    let page = |name| fs::read_to_string(home.work().join(format!("man/man1/{name}.1"))).unwrap();
    assert!(["each\\-line", "EXAMPLES", "EXIT STATUS"].iter().all(|s| page("mica").contains(s)));
    let search = page("mica-chats-search");
    assert!(search.contains("\\-\\-limit") && !search.contains("temperature"), "{search}");
}

#[cfg(unix)]
#[test]
fn a_mistyped_command_at_a_terminal_is_not_put_to_the_model() {
    use crate::scripts::mock::Mock;
    use crate::support::pty::Pty;

    let mock = Mock::echo();
    for (words, status, wanted) in [
        ("help", 2, "`mica --help`"),
        ("pull smollm", 2, "`mica models pull smollm`"),
        ("model rm smollm", 2, "`mica models rm smollm`"),
        ("devcies", 2, "`mica devices`"),
        ("-- help", 0, "[help]"),
        ("list three fruits", 0, "[list three fruits]"),
    ] {
        let mut pty = Pty::start(mock.command().args(words.split(' ')));
        assert_eq!(pty.shows(wanted).wait(), status);
    }
    assert_eq!(stdout(mock.command().args(["--no-stdin", "help"])), "[help]\n");
}
