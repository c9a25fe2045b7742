//! Saving chats and settings through kills, a full disk, and a home that cannot be written.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use mica::chat::Message;
use mica::config::{Config, Override, Sources};
use mica::store::{Chat, Ending, Store, Turn, Which};
use rusqlite::Connection;

use super::store::talk;
use super::terminal::{saved, start};
use crate::scripts::mock::Mock;
use crate::support::{Noise, program};

const KILLS: usize = 100;
/// Names the file that a second copy of a test is to write until it is killed.
const VICTIM: &str = "MICA_TEST_VICTIM";

fn victims_file() -> Option<PathBuf> {
    std::env::var_os(VICTIM).map(PathBuf::from)
}

fn acknowledge(number: usize) {
    std::io::stdout().write_all(format!("\nsaved {number}\n").as_bytes()).unwrap();
}

/// Runs the calling test again as a writer of `file`, kills it within `span` of its starting work,
/// and gives the numbers that it acknowledged.
fn kill_a_writer(file: &Path, span: Duration, noise: &mut Noise) -> Vec<usize> {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", "--nocapture", std::thread::current().name().unwrap()]);
    let mut child = command.env(VICTIM, file).stdout(Stdio::piped()).spawn().unwrap();
    let lines = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
    let mut numbers = lines.filter_map(|line| line.strip_prefix("saved ")?.parse().ok());
    let first = numbers.next().expect("the writer starts");
    std::thread::sleep(span * noise.byte().into() / 255);
    child.kill().unwrap();
    assert_eq!(child.wait().unwrap().code(), None, "it ended before the kill");
    [first].into_iter().chain(numbers).collect()
}

/// Several pages of the database, so that a write can be caught half-way.
fn long_text(number: usize) -> String {
    format!("word{number} ").repeat(1500)
}

#[test]
fn a_kill_while_saving_chats_loses_nothing_acknowledged_and_leaves_no_half() {
    let reopen = |file: &Path| {
        let store = Store::open(file).unwrap();
        let chat = store.find(&Which::Last).unwrap_or_else(|_| Chat::new(""));
        (store, chat)
    };
    if let Some(file) = victims_file() {
        acknowledge(0);
        let (store, mut chat) = reopen(&file);
        loop {
            // As the TUI does: the question at once, and again with its reply.
            let number = chat.len();
            chat.add(number, Turn::new(Message::user(number.to_string())));
            store.save(&chat).unwrap();
            let turn = chat.last_mut().unwrap();
            turn.messages.push(Message::assistant(long_text(number)));
            turn.ending = Ending::Complete;
            store.save(&chat).unwrap();
            acknowledge(number + 1);
        }
    }

    let (folder, mut noise) = (tempfile::tempdir().unwrap(), Noise::named("chats"));
    // For each file, the length of its chat after each turn that was acknowledged.
    let mut lengths = vec![Vec::new(); KILLS / 5];
    for kill in 0..KILLS {
        // Every fifth writer starts a new file, and may be killed while it makes the tables.
        let (file, lengths) =
            (folder.path().join(format!("{}.db", kill / 5)), &mut lengths[kill / 5]);
        let span = Duration::from_millis(10 + 15 * (kill % 5) as u64);
        lengths.extend(kill_a_writer(&file, span, &mut noise).into_iter().skip(1));
        let (store, chat) = reopen(&file);
        assert!(lengths.iter().all(|length| chat.turn(length - 1).ending == Ending::Complete));
        for (number, turn) in chat.branch().enumerate() {
            let is_whole = turn.ending == Ending::Complete;
            assert_eq!(turn.question().content, number.to_string());
            assert!(turn.response() == if is_whole { long_text(number) } else { String::new() });
        }
        if let Some(length) = lengths.last() {
            assert_eq!(store.search(&format!("word{}", length - 1), 9).unwrap().len(), 1);
        }
        let check = |row: &rusqlite::Row| row.get::<_, String>(0);
        let db = Connection::open(&file).unwrap();
        assert_eq!(db.query_row("PRAGMA integrity_check", [], check).unwrap(), "ok");
    }
    assert!(!lengths.concat().is_empty(), "no writer got far enough to prove anything");
}

#[test]
fn a_kill_while_saving_a_setting_leaves_a_whole_file_and_no_lasting_litter() {
    let save = |file: &Path, seed: usize| {
        Override::command("sampling.seed", seed as i64).check().unwrap().save(file).unwrap();
    };
    let seed = |file: &Path| {
        let sources = Sources { file: Some(file.into()), ..Sources::default() };
        Config::load(sources).unwrap().sampling.seed.unwrap() as usize
    };
    if let Some(file) = victims_file() {
        for number in seed(&file).. {
            acknowledge(number);
            save(&file, number + 1);
        }
    }

    let (folder, mut noise) = (tempfile::tempdir().unwrap(), Noise::named("settings"));
    let file = folder.path().join("config.toml");
    let text =
        |seed| format!("{}[sampling]\nseed = {seed}\n", "# A comment of mine.\n".repeat(500));
    fs::write(&file, text(0)).unwrap();
    for _ in 0..KILLS {
        let acknowledged =
            kill_a_writer(&file, Duration::from_millis(20), &mut noise).pop().unwrap();
        assert!([acknowledged, acknowledged + 1].contains(&seed(&file)));
        assert!(fs::read_to_string(&file).unwrap() == text(seed(&file)));
    }
    assert!(seed(&file) > 0);

    // An empty draft is given a minute, since its writer may be about to lock it.
    let files = || fs::read_dir(folder.path()).unwrap().map(|entry| entry.unwrap().path());
    files().for_each(|path| {
        fs::File::open(path).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
    });
    fs::write(folder.path().join(".mica-draft-killed"), "half").unwrap();
    save(&file, 0);
    assert_eq!(files().collect::<Vec<_>>(), [file]);
}

#[test]
fn a_draft_that_is_being_written_is_not_taken_for_litter() {
    let folder = tempfile::tempdir().unwrap();
    let [slow, quick] = ["slow", "quick"].map(|name| folder.path().join(name));
    let write = mica::paths::write_atomically(&slow, |file| {
        file.write_all(b"first half")?;
        mica::paths::write_atomically(&quick, |_| Ok(()))
    });
    write.unwrap();
    assert_eq!(fs::read(slow).unwrap(), b"first half");
}

/// A limit on the size of files stands for the disk, since it binds root too and can be lifted.
#[cfg(target_os = "linux")]
#[test]
fn on_a_full_disk_the_chat_goes_on_and_is_saved_whole_once_there_is_room() {
    use rustix::process::{Pid, Resource, Rlimit, prlimit};

    let mock = Mock::echo();
    let settings = mock.home.work().join("c.toml");
    fs::write(&settings, "# Mine.\n").unwrap();
    let mut shell = program("sh", &mock.command());
    let script = "trap '' XFSZ; exec \"$0\" --endpoint \"$1\" --config c.toml";
    let mut pty = start(shell.args(["-c", script, env!("CARGO_BIN_EXE_mica"), &mock.url]));
    let pid = Pid::from_raw(pty.child.process_id().unwrap().cast_signed());
    let room = |current| prlimit(pid, Resource::Fsize, Rlimit { current, maximum: None }).unwrap();
    pty.resize(200, 50).send("one\r").shows("[one]").shows("Ask anything");
    // The list comes after every write before it.
    pty.send("\x0f").shows("today").send("\x03");

    room(Some(4));
    pty.send("two\r").shows("[two]").shows("This chat is not saved").shows("the disk is full");
    pty.send("three\r").shows("[three]").send("/rename Numbers\r").shows("called Numbers");
    pty.send("/save seed 1\r").shows("cannot write").send("\x03/export a.md\r");
    pty.shows("Cannot export").send("\x03");
    assert_eq!(fs::read_to_string(&settings).unwrap(), "# Mine.\n");
    assert_eq!(fs::read_dir(mock.home.work()).unwrap().count(), 1);
    assert!(saved(&mock.home).ends_with("[one]\n"));

    room(None);
    pty.send("four\r").shows("[four]").shows("Ask anything");
    pty.until(|screen| !screen.contents().contains("not saved"));
    assert_eq!(pty.send("\x04").wait(), 0);
    let text = saved(&mock.home);
    assert!(["# Numbers", "[one]", "[two]", "[three]", "[four]"].iter().all(|s| text.contains(s)));
}

#[test]
fn a_turn_after_some_that_were_never_saved_still_leads_back_to_the_start() {
    let folder = tempfile::tempdir().unwrap();
    let (store, mut chat) = (Store::open(&folder.path().join("db")).unwrap(), Chat::new(""));
    talk(&store, &mut chat, "one", "a");
    chat.add(1, Turn::new(Message::user("private")));
    talk(&store, &mut chat, "three", "c");
    let messages = store.find(&Which::Last).unwrap().messages();
    assert_eq!(
        messages.iter().map(|m| &*m.content).collect::<Vec<_>>(),
        ["one", "a", "three", "c"]
    );
}

/// `mica` against `mock`, with `home` as its home and no other variable.
fn at_home(mica: &Path, mock: &Mock, home: &Path, args: &[&str]) -> Command {
    let mut command = Command::new(mica);
    command.env_clear().env("HOME", home).current_dir(mock.home.work()).stdin(Stdio::null());
    command.args(["--endpoint", &mock.url]).args(args);
    command
}

fn outcome(command: &mut Command) -> (Option<i32>, String) {
    let output = command.output().unwrap();
    (output.status.code(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[test]
fn a_read_only_home_stops_only_what_must_be_saved() {
    let mock = Mock::echo();
    let (home, mica) = (mock.home.path().join("locked"), mock.home.path().join("mica"));
    fs::create_dir(&home).unwrap();
    // Permissions do not bind root, so it runs a copy as another user. `cp` makes that, as a file
    // that this process had open for writing could be inherited, and then could not be run.
    assert!(
        Command::new("cp").arg(env!("CARGO_BIN_EXE_mica")).arg(&mica).status().unwrap().success()
    );
    for (path, mode) in
        [(mock.home.path(), 0o755), (&mock.home.work(), 0o755), (&mica, 0o755), (&home, 0o555)]
    {
        fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
    }
    let run = |args: &[&str]| {
        let mut command = at_home(&mica, &mock, &home, args);
        if home.metadata().unwrap().uid() == 0 {
            command.uid(65534).gid(65534);
        }
        outcome(&mut command)
    };
    assert_eq!(run(&["hi"]), (Some(0), "[hi]\n".into()));
    assert_eq!(run(&["config", "check"]).0, Some(0));
    for args in [&["--chat", "kept", "hi"][..], &["chats"], &["config", "edit"]] {
        let (status, text) = run(args);
        assert!(status == Some(1) && text.contains("locked/") && text.contains("denied"), "{text}");
    }
}

#[test]
fn a_missing_home_is_made_and_one_that_cannot_be_leaves_the_chat_unsaved() {
    let (mock, mica) = (Mock::echo(), Path::new(env!("CARGO_BIN_EXE_mica")));
    let missing = mock.home.path().join("not/yet");
    assert_eq!(outcome(&mut at_home(mica, &mock, &missing, &["--chat", "a", "hi"])).0, Some(0));
    assert!(outcome(&mut at_home(mica, &mock, &missing, &["chats", "show"])).1.contains("[hi]"));

    let mut command = mock.command();
    command.envs(mock.home.env().into_iter().map(|(name, _)| (name, "/dev/null/home")));
    let mut pty = start(&command);
    pty.resize(200, 24)
        .send("hi\r")
        .shows("[hi]")
        .shows("This chat is not saved")
        .shows("/dev/null/home");
    assert_eq!(pty.send("\x04").wait(), 0);
    pty.shows("the chat was not saved");
}

#[test]
fn first_runs_at_once_all_save_their_chats() {
    for _ in 0..5 {
        let mock = Mock::echo();
        let run = |title: &str| {
            let mut command = mock.command();
            command.args(["--no-stdin", "--chat", title, title]).stdout(Stdio::piped());
            command.spawn().unwrap()
        };
        for (title, mut child) in ["a", "b", "c", "d"].map(|title| (title, run(title))) {
            child.stdout.take().unwrap().read_to_end(&mut Vec::new()).unwrap();
            assert!(child.wait().unwrap().success());
            let shown = outcome(mock.home.command().args(["chats", "show", title])).1;
            assert!(shown.ends_with(&format!("[{title}]\n")), "{shown}");
        }
    }
}
