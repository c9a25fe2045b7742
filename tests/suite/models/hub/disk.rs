//! Disks that are full or read-only, homes that are missing, and runs that share a cache.

use std::fs;
use std::process::Stdio;

use super::mock::REPOSITORY;
use super::{PULL, SHARD, User, assert_fails};
use crate::models::{after_shell, files_under};
use crate::support::skip;

/// A pull in a mount namespace of its own, after these commands. Mounts bind root too.
fn pull_after_mounting(user: &User, commands: &str) -> Option<assert_cmd::Command> {
    let shell = ["unshare", "--map-root-user", "--mount", "sh"];
    let trial =
        after_shell(&shell, "mount -t tmpfs none \"$HOME\"/work", &user.command(&["--version"]));
    if !assert_cmd::Command::from(trial).output().is_ok_and(|output| output.status.success()) {
        skip("it needs `unshare` and user namespaces, to mount a disk");
        return None;
    }
    Some(after_shell(&shell, commands, &user.command(&PULL)).into())
}

#[test]
fn a_disk_that_is_too_small_is_named_before_the_work() {
    for folder in ["huggingface", "cache"] {
        let user = User::new();
        let mount = format!("mkdir ../{folder} && mount -t tmpfs -o size=96k none ../{folder}");
        let Some(mut pull) = pull_after_mounting(&user, &mount) else { return };
        assert_fails(&mut pull, &format!("of disk in {}", user.home.path().join(folder).display()));
    }
}

#[test]
fn a_disk_that_fills_meanwhile_loses_nothing() {
    let user = User::new();
    // Writes then fail at 20,480 bytes of a file.
    let pull = || after_shell(&["sh"], "trap '' XFSZ && ulimit -f 40", &user.command(&PULL)).into();
    assert_fails(&mut pull(), ".incomplete: File too large");
    user.requests("");
    user.pull().assert().success();
    assert_eq!(user.requests(SHARD), [20_480]);

    let weights = user.home.path().join("cache/mica/weights");
    fs::remove_dir_all(&weights).unwrap();
    assert_fails(&mut pull(), ".tiles: File too large");
    assert_eq!(files_under(&weights).len(), ["lock", "source"].len());
    user.pull().assert().success();
}

#[test]
fn a_read_only_home_serves_what_it_has_and_names_what_it_lacks() {
    let user = User::new();
    let mount = "mount --bind \"$HOME\" \"$HOME\" && mount -o remount,bind,ro \"$HOME\"";
    let Some(mut pull) = pull_after_mounting(&user, mount) else { return };
    assert_fails(&mut pull, "blobs: Read-only file system");
    user.pull().assert().success();
    pull.assert().success();
    fs::remove_dir_all(user.home.path().join("cache")).unwrap();
    assert_fails(&mut pull, "lock: Read-only file system");
}

#[test]
fn a_missing_home_is_made_or_named() {
    let user = User::new();
    let pull_in = |home: &str| {
        let mut pull = user.pull();
        for (name, _) in user.home.env() {
            pull.env_remove(name);
        }
        pull.env("HOME", user.home.work().join(home));
        pull
    };
    pull_in("not/there").assert().success();
    assert!(user.home.work().join("not/there/.cache/huggingface/hub").is_dir());
    fs::write(user.home.work().join("file"), "").unwrap();
    assert_fails(&mut pull_in("file"), "file/.c");
}

#[test]
fn first_runs_at_once_download_each_file_once() {
    let user = User::new();
    user.hub.state().is_slow = true;
    let runs = [(); 4].map(|()| user.command(&PULL).stdout(Stdio::null()).spawn().unwrap());
    assert_eq!(runs.map(|mut run| run.wait().unwrap().code()), [Some(0); 4]);
    assert_eq!(user.requests(SHARD), [0]);
    assert_eq!(files_under(&user.home.path().join("cache/mica/weights")).len(), 3);
    assert_eq!(user.list()[0]["name"], REPOSITORY);
}
