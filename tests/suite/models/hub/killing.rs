//! `kill -9` at random moments of a download and of a conversion.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::{Duration, Instant};

use super::mock::{REPOSITORY, hash};
use super::{PULL, User};
use crate::models::files_under;
use crate::support::Noise;

const KILLS: usize = 100;

/// The length of each file under `folder`.
fn lengths(folder: &Path) -> BTreeMap<PathBuf, u64> {
    let length = |file: PathBuf| Some((file.clone(), file.metadata().ok()?.len()));
    files_under(folder).into_iter().filter_map(length).collect()
}

/// Runs mica until `delay` after its first write under `folder`. Gives how long it took from that
/// write on, unless it had to be killed.
fn run_for(user: &User, arguments: &[&str], folder: &Path, delay: Duration) -> Option<Duration> {
    let (before, mut start) = (lengths(folder), None::<Instant>);
    let mut command = user.command(arguments);
    let mut child = command.stdin(Stdio::null()).stdout(Stdio::null()).spawn().unwrap();
    while child.try_wait().unwrap().is_none() && start.is_none_or(|start| start.elapsed() < delay) {
        start = start.or_else(|| (lengths(folder) != before).then(Instant::now));
        std::thread::sleep(Duration::from_micros(500));
    }
    child.kill().unwrap();
    let status = child.wait().unwrap();
    assert!(status.success() || status.signal() == Some(9), "{status}");
    status.success().then(|| start.map_or(Duration::ZERO, |start| start.elapsed()))
}

/// Kills runs while they write under `folder`, each going on from the one before, until `check`
/// says that the work is done; then it starts afresh. `check` hears whether the run was a fresh one.
/// One more pull must always leave what a run that was never killed leaves.
fn kill_runs(user: &User, arguments: &[&str], folder: &Path, mut check: impl FnMut(bool) -> bool) {
    let mut whole = run_for(user, arguments, folder, Duration::MAX).unwrap();
    let (clean, mut noise) = (lengths(folder), Noise(9));
    let finish = || {
        user.pull().assert().success();
        assert_eq!(lengths(folder), clean);
    };
    let (mut kills, mut is_fresh) = (0, check(true));
    while kills < KILLS {
        if is_fresh {
            finish();
            fs::remove_dir_all(folder).unwrap();
        }
        let delay = whole.mul_f32(f32::from(noise.byte()) / 255.0);
        match run_for(user, arguments, folder, delay) {
            None => kills += 1,
            // The machine has become less busy.
            Some(time) if is_fresh && !time.is_zero() => whole = time,
            Some(_) => {}
        }
        is_fresh = check(is_fresh);
    }
    finish();
}

#[test]
fn a_killed_download_loses_nothing_and_is_never_half_used() {
    let user = User::new();
    user.hub.state().is_slow = true;
    let files = user.hub.state().files.clone();
    let blobs: BTreeMap<_, _> =
        files.iter().map(|(path, bytes)| (hash(path, bytes), bytes)).collect();
    let (repository, mut held_before, mut partial) = (user.repository(), 0, 0);
    // It downloads the model, and does not convert it.
    kill_runs(&user, &["inspect", "tokens", "-m", REPOSITORY], &repository, |is_fresh| {
        let mut held = 0;
        for blob in files_under(&repository.join("blobs")) {
            let (found, right) =
                (fs::read(&blob).unwrap(), blobs[blob.file_stem().unwrap().to_str().unwrap()]);
            let is_partial = blob.extension().is_some();
            assert!(right.starts_with(&found) && (is_partial || found == *right), "{blob:?}");
            (held, partial) = (held + found.len(), partial + usize::from(is_partial));
        }
        assert!(is_fresh || held >= held_before, "{held_before} bytes fell to {held}");
        held_before = held;

        let is_whole = lengths(&repository.join("snapshots")).len() == files.len() - 1;
        let listed = user.list().into_iter().find(|row| row["name"] == REPOSITORY);
        assert_eq!(listed.is_some_and(|row| row["downloaded_bytes"] != 0), is_whole);
        is_whole
    });
    assert!(partial > 0, "no kill fell within a file");
}

#[test]
fn a_killed_conversion_is_never_half_loaded_and_leaves_no_litter() {
    let user = User::new();
    let (weights, mut right, mut drafts) = (user.home.path().join("cache/mica/weights"), None, 0);
    kill_runs(&user, &PULL, &weights, |_| {
        let named = |part| {
            files_under(&weights)
                .into_iter()
                .filter(move |file| file.to_string_lossy().contains(part))
        };
        drafts += named("draft").count();
        let Some(tiles) = named(".tiles").next() else { return false };
        let found = fs::read(tiles).unwrap();
        assert!(*right.get_or_insert(found.clone()) == found);
        true
    });
    assert!(drafts > 0, "no kill fell within a file");
}
