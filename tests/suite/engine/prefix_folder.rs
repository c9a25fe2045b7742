//! The folder of prefixes through the binary and a real back end: full, read-only, and shared.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use serde_json::Value;

use crate::support::tiny_granite_gguf;

/// A home with copies of mica and a model. Permissions do not bind root, so it runs as another user.
struct Place(tempfile::TempDir);

/// The reply, and how many tokens of the prompt came from disk.
type Answer = (Value, u64);

impl Place {
    /// Also gives the answer with no prefixes on disk.
    fn new() -> (Self, Value) {
        let place = Self(tempfile::tempdir().unwrap());
        let home = place.0.path();
        let sources =
            [(env!("CARGO_BIN_EXE_mica").as_ref(), "mica"), (tiny_granite_gguf(), "m.gguf")];
        for (source, name) in sources {
            // A program that this process had open for writing might not be runnable.
            assert!(
                Command::new("cp").arg(source).arg(home.join(name)).status().unwrap().success()
            );
            fs::set_permissions(home.join(name), Permissions::from_mode(0o755)).unwrap();
        }
        fs::set_permissions(home, Permissions::from_mode(0o777)).unwrap();
        let reply = place.ask("").0;
        place.files().iter().for_each(|file| fs::remove_file(file).unwrap());
        (place, reply)
    }

    fn prefixes(&self) -> PathBuf {
        let cache = if cfg!(target_os = "macos") { "Library/Caches" } else { ".cache" };
        self.0.path().join(cache).join("mica/prefixes")
    }

    fn files(&self) -> Vec<PathBuf> {
        fs::read_dir(self.prefixes()).unwrap().map(|entry| entry.unwrap().path()).collect()
    }

    /// Starts mica after the shell's `limits`.
    fn start(&self, limits: &str) -> Child {
        let options = "--device cpu --threads 1 --no-think --temperature 0 --max-tokens 8";
        let script =
            format!("{limits} exec ./mica -m m.gguf {options} --output json --system \"$0\" hi");
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", &script, &"Answer in few words. ".repeat(4)]);
        shell.env_clear().env("HOME", self.0.path()).current_dir(self.0.path());
        if self.0.path().metadata().unwrap().uid() == 0 {
            shell.uid(65534).gid(65534);
        }
        shell.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
    }

    fn ask(&self, limits: &str) -> Answer {
        answer(self.start(limits))
    }
}

fn answer(mica: Child) -> Answer {
    let output = mica.wait_with_output().unwrap();
    assert!(matches!(output.status.code(), Some(0 | 3)), "{output:?}");
    let turn: Value = serde_json::from_slice(&output.stdout).unwrap();
    (turn["response"].clone(), turn["usage"]["cached_tokens"].as_u64().unwrap())
}

#[test]
fn a_full_or_read_only_folder_costs_only_time() {
    let (place, reply) = Place::new();
    let set_mode =
        |mode| fs::set_permissions(place.prefixes(), Permissions::from_mode(mode)).unwrap();
    // A limit on the size of files stands for a full disk.
    assert_eq!(place.ask("trap '' XFSZ; ulimit -f 1;"), (reply.clone(), 0));
    set_mode(0o555);
    assert_eq!(place.ask(""), (reply.clone(), 0));
    assert_eq!(place.files(), [] as [PathBuf; 0]);

    set_mode(0o755);
    place.ask("");
    set_mode(0o555);
    let (again, cached) = place.ask("");
    set_mode(0o755);
    assert!(again == reply && cached > 32, "{again} after {cached}");
}

#[test]
fn processes_that_fill_the_folder_at_once_leave_each_page_whole() {
    let (place, reply) = Place::new();
    for mica in [(); 4].map(|()| place.start("")) {
        assert_eq!(answer(mica).0, reply);
    }
    let (again, cached) = place.ask("");
    assert_eq!((again, place.files().len() as u64), (reply, cached.div_ceil(32)));
    assert!(cached > 32);
}
