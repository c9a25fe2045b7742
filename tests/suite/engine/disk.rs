use std::fs;
use std::path::{Path, PathBuf};

use mica::engine::{Disk, Request};
use tempfile::TempDir;

use super::mock::*;

/// Room for ten of the mock's pages.
const LIMIT: u64 = 10 * 32;

/// One whole run of an engine. Gives how many of the prompt's tokens it did not have to compute.
fn cached(folder: &Path, weights: &str, prompt: &[u32], keep: usize) -> usize {
    let (engine, _) = Mock::new().start(SETTINGS);
    engine.keep_on(Disk::new(folder.into(), weights, LIMIT));
    let reply = ask(&engine, Request { keep, ..greedy(prompt, 6) });
    assert_eq!(reply.tokens, expected(prompt, 6));
    reply.stats.cached_tokens
}

fn files(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect()
}

#[test]
fn a_kept_prefix_serves_the_next_run_of_the_same_weights() {
    let folder = TempDir::new().unwrap();
    let question = |topic| [prompt(0, 70), prompt(topic, 20)].concat();
    assert_eq!(cached(folder.path(), "a", &question(1), 70), 0);
    // Nothing of the question is on disk.
    let stored = files(folder.path()).into_iter().flat_map(|file| fs::read(file).unwrap());
    assert_eq!(stored.map(u32::from).sum::<u32>(), prompt(0, 70).iter().sum::<u32>());

    assert_eq!(cached(folder.path(), "a", &question(2), 70), 70);
    assert_eq!(cached(folder.path(), "a", &question(2), 90), 64);
    assert_eq!(cached(folder.path(), "a", &question(2), 90), 89);
    assert_eq!(cached(folder.path(), "b", &question(2), 70), 0);
    assert_eq!(cached(folder.path(), "a", &question(2), 0), 0);
}

#[test]
fn the_limit_takes_the_end_of_the_least_recently_used_prefix() {
    let folder = TempDir::new().unwrap();
    let run =
        |topic, pages: usize| cached(folder.path(), "a", &prompt(topic, 500), pages * 32) / 32;
    assert_eq!(
        [run(0, 4), run(1, 4), run(0, 4), run(2, 4), run(0, 4), run(1, 4)],
        [0, 0, 4, 0, 4, 2]
    );
    assert_eq!([run(3, 15), run(3, 15), files(folder.path()).len()], [0, 10, 10]);
}

#[test]
fn a_file_cut_short_is_replaced_and_an_unusable_folder_costs_only_time() {
    let folder = TempDir::new().unwrap();
    let run = |folder: &Path| cached(folder, "a", &prompt(0, 40), 20);
    run(folder.path());
    let file = files(folder.path()).remove(0);
    fs::write(&file, "short").unwrap();
    assert_eq!([run(folder.path()), run(folder.path())], [0, 20]);
    assert_eq!([run(&file), run(&file)], [0, 0]);
}
