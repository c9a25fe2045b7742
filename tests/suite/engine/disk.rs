use std::fs;
use std::path::{Path, PathBuf};

use mica::engine::{Disk, Request};
use tempfile::TempDir;

use super::mock::*;

/// Room for ten of the mock's pages, with their checksums.
const LIMIT: u64 = 10 * (32 + 32);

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
    let stored =
        files(folder.path()).into_iter().flat_map(|file| fs::read(file).unwrap()[..32].to_vec());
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
fn damaged_files_are_never_loaded_and_are_all_replaced_in_one_run() {
    type Damage = fn(&mut Vec<u8>, &[u8]);
    let damages: [Damage; 6] = [
        |file, _| file.clear(),
        |file, _| file.truncate(40),
        |file, _| file.push(0),
        |file, _| file[5] ^= 1,
        |file, _| file[16..].fill(0),
        |file, another| *file = another.to_vec(),
    ];
    for damage in damages {
        let folder = TempDir::new().unwrap();
        let run = || cached(folder.path(), "a", &prompt(0, 120), 100);
        run();
        let paths = files(folder.path());
        let sound: Vec<_> = paths.iter().map(|path| fs::read(path).unwrap()).collect();
        for (index, path) in paths.iter().enumerate() {
            let mut file = sound[index].clone();
            damage(&mut file, &sound[(index + 1) % sound.len()]);
            fs::write(path, file).unwrap();
        }
        assert_eq!([run(), run()], [0, 100]);
    }
}

#[test]
fn a_folder_that_cannot_be_made_costs_only_time() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let run = || cached(file.path(), "a", &prompt(0, 40), 20);
    assert_eq!([run(), run()], [0, 0]);
}

#[test]
fn engines_that_evict_each_others_files_give_right_replies_within_the_limit() {
    let folder = TempDir::new().unwrap();
    let run = |topic| cached(folder.path(), "a", &prompt(topic, 200), 4 * 32);
    std::thread::scope(|scope| {
        for engine in 0..3 {
            scope.spawn(move || (0..12).for_each(|turn| _ = run((engine + turn / 2) % 5)));
        }
    });
    run(0);
    assert_eq!(run(0), 4 * 32);
    // Two that trim at once may remove more than they had to.
    assert!(files(folder.path()).len() <= 10);
}
