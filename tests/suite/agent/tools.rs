//! The built-in tools that work on files and numbers, and attachments.

use std::fs;

use mica::tools::{Decision, mentions};
use serde_json::json;

use super::session::{Bench, options};

#[test]
fn files_in_the_working_directory_are_read_listed_and_searched_unasked() {
    let bench = Bench::new(&[]);
    bench.folder.write("src/a.txt", "\u{feff}one\r\nFerry (late\r\n");
    bench.folder.write("b.key", "ferry");
    assert_eq!(
        bench.unasked("read_file", json!({"path": "src/../src/a.txt"})),
        "one\nFerry (late\n"
    );
    assert_eq!(bench.unasked("list_dir", json!({"path": "."})), "b.key\nsrc/");
    for pattern in ["^fer+y", "y (l"] {
        let found = bench.unasked("search", json!({"pattern": pattern}));
        assert_eq!(found.replace('\\', "/"), "src/a.txt:2: Ferry (late\n");
    }
    let missing = bench.unasked("read_file", json!({"path": "a.txt"}));
    assert_eq!(missing, "Error: a.txt does not exist. The current folder holds: b.key, src/");
}

#[test]
fn outside_paths_and_secrets_need_approval() {
    let bench = Bench::new(&[]);
    bench.folder.write("../outside.txt", "hidden");
    bench.folder.write(".env", "hidden");
    let absolute = bench.folder.path("../outside.txt").display().to_string();
    let mut paths = vec![
        "../outside.txt",
        &absolute,
        ".env",
        ".ENV.local",
        "a/id_rsa",
        ".git/config",
        "Secrets.yaml",
    ];
    #[cfg(unix)]
    for (link, target) in [("up", ".."), ("plain.txt", ".env")] {
        std::os::unix::fs::symlink(target, bench.folder.path(link)).unwrap();
    }
    paths.extend(cfg!(unix).then_some(["up/outside.txt", "plain.txt"]).into_iter().flatten());
    for path in paths {
        let told = bench.call("read_file", json!({"path": path}), Decision::No);
        assert_eq!(told.approvals().len(), 1, "{path}");
        assert!(told.results()[0].contains("refused"));
    }
    assert_eq!(bench.call("list_dir", json!({"path": ".."}), Decision::No).approvals().len(), 1);
    assert_eq!(
        bench.call("read_file", json!({"path": ".env"}), Decision::Once).results(),
        ["hidden"]
    );
    assert_eq!(bench.unasked("search", json!({"pattern": "hidden"})), "No file contains it.");
    let climb = bench.call("read_file", json!({"path": "none/../../outside.txt"}), Decision::No);
    assert!(climb.results()[0].starts_with("Error"));
}

#[test]
fn an_edit_shows_its_diff_and_keeps_the_way_the_file_was_saved() {
    let bench = Bench::new(&[]);
    bench.folder.write("a", "\u{feff}one\r\ntwo\r\n");
    let edit = |old: &str| json!({"path": "a", "old": old, "new": "1\n2"});
    assert!(bench.unasked("edit_file", edit("three")).contains("does not contain"));
    assert!(bench.unasked("edit_file", edit("o")).contains("occurs 2 times"));

    let told = bench.call("edit_file", edit("one\ntwo"), Decision::Once);
    assert_eq!(told.approvals()[0].detail, "--- a\n+++ a\n@@ -1,2 +1,2 @@\n-one\n-two\n+1\n+2\n");
    assert_eq!(fs::read_to_string(bench.folder.path("a")).unwrap(), "\u{feff}1\r\n2\r\n");
}

#[test]
fn a_file_that_changes_while_the_user_decides_is_left_alone() {
    let bench = Bench::new(&[]);
    let arguments = json!({"path": "a", "content": "theirs"});
    let told = bench.call_and("write_file", arguments, |agent| {
        bench.folder.write("a", "mine");
        agent.answer(Decision::Once);
    });
    assert!(told.results()[0].contains("changed meanwhile"));
    assert_eq!(fs::read_to_string(bench.folder.path("a")).unwrap(), "mine");
}

#[test]
fn a_long_result_is_cut_between_characters() {
    let bench = Bench::new(&["tools.max_output=100"]);
    bench.folder.write("a", &"水".repeat(100));
    let expected = format!("{}\n[cut off after 100 bytes]", "水".repeat(33));
    assert_eq!(bench.unasked("read_file", json!({"path": "a"})), expected);
}

#[test]
fn a_long_file_is_read_a_page_at_a_time() {
    let bench = Bench::new(&["tools.max_output=100"]);
    let lines: Vec<_> = (1..=40).map(|number| format!("line {number}")).collect();
    bench.folder.write("a", &lines.join("\r\n"));
    let read = |path: &str| bench.unasked("read_file", json!({"path": path}));
    let (mut page, mut seen) = (read("a"), String::new());
    while let Some((text, next)) = page.split_once("[Of 40 lines. Read ") {
        seen += text;
        page = read(next.strip_suffix(" for more.]").unwrap());
    }
    assert_eq!(seen + &page, lines.join("\n"));
    assert_eq!(read("a:41"), "Error: a has only 40 lines");

    bench.folder.write("wide", &format!("{}\nend", "水".repeat(99)));
    assert!(read("wide").ends_with("水…\n[Of 2 lines. Read wide:2 for more.]"));
    bench.folder.write(".env", "a\nhidden");
    let secret = bench.call("read_file", json!({"path": ".env:2"}), Decision::No);
    assert_eq!(secret.approvals().len(), 1);
    if cfg!(unix) {
        bench.folder.write("a:2", "a file of that name");
        assert_eq!(read("a:2"), "a file of that name");
    }
}

#[test]
fn a_search_shows_the_match_in_a_long_line_and_skips_binary_files() {
    let bench = Bench::new(&[]);
    bench.folder.write("a", &format!("{0}ferry{0}", "水".repeat(999)));
    bench.folder.write("b", "ferry\0");
    let found = bench.unasked("search", json!({"pattern": "ferry"}));
    assert!(
        found.starts_with("a:1: 水") && found.contains("ferry") && found.len() < 220,
        "{found}"
    );
}

#[test]
fn calculate_is_exact_where_it_can_be_and_says_what_is_wrong() {
    let (bench, deep) = (Bench::new(&[]), "(".repeat(10_000));
    for (expression, expected) in [
        ("48,213 × 977", "47104101"),
        ("2**100 + 1", "1267650600228229401496703205377"),
        ("-2^2 + 2^3^2 - 10 - 1", "497"),
        ("0.1 + 0.2", "0.3"),
        ("7 / 2 + 7 % 4", "6.5"),
        ("17.5% * 2480", "434"),
        ("max(1,200) + sqrt(16) * 5! + 1e2", "780"),
        ("2^200", "1.60693804425899e60"),
        ("sqrt(-1)", "Error: the result is too large, or not a real number"),
        ("2 2", "Error: unexpected \"2\""),
        (&deep, "Error: the expression is nested too deeply"),
    ] {
        assert_eq!(bench.unasked("calculate", json!({"expression": expression})), expected);
    }
}

#[test]
fn mentions_attach_the_files_that_exist() {
    let bench = Bench::new(&[]);
    bench.folder.write("a.txt", "\u{feff}one\r\n");
    bench.folder.write("b c", "two");
    let found = mentions(
        r#"Ask @bob, me@a.txt: is @a.txt, or @"b c", like @a.txt?"#,
        &bench.folder.path(""),
    );
    let found: Vec<_> =
        found.unwrap().into_iter().map(|found| found.name + "=" + &found.text).collect();
    assert_eq!(found, ["a.txt=one\n", "b c=two"]);

    fs::write(bench.folder.path("image"), [0xff]).unwrap();
    let error = mentions("@image", &bench.folder.path("")).unwrap_err();
    assert!(format!("{error:#}").ends_with("image: it is binary data, or text that is not UTF-8"));
}

#[test]
fn a_misspelt_tool_is_refused_by_name() {
    let mut settings = options(&[]).tools;
    settings.allow.push("shel".into());
    assert!(settings.check().unwrap_err().to_string().starts_with("there is no tool \"shel\""));
}
