//! The database of chats.

use std::fs;
use std::path::PathBuf;

use mica::chat::Message;
use mica::store::{Chat, Ending, Store, Turn, Which};
use rusqlite::Connection;
use tempfile::TempDir;

fn place() -> (TempDir, PathBuf) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("mica/chats.db");
    (folder, path)
}

pub fn talk(store: &Store, chat: &mut Chat, question: &str, answer: &str) {
    let mut turn = Turn { ending: Ending::Complete, ..Turn::new(Message::user(question)) };
    turn.messages.push(Message::assistant(answer));
    chat.add(chat.len(), turn);
    store.save(chat).unwrap();
}

fn questions(chat: &Chat) -> Vec<&str> {
    chat.branch().map(|turn| turn.question().content.as_str()).collect()
}

#[test]
fn a_chat_comes_back_with_every_branch() {
    let (_folder, path) = place();
    let (store, mut chat) = (Store::open(&path).unwrap(), Chat::new(""));
    ["one", "two", "three"].iter().for_each(|question| talk(&store, &mut chat, question, "ok"));
    chat.add(1, Turn::new(Message::user("deux")));
    store.save(&chat.tip()).unwrap();

    let mut found = Store::open(&path).unwrap().find(&Which::Last).unwrap();
    assert_eq!((&found, questions(&found)), (&chat, vec!["one", "deux"]));
    found.switch_to(found.versions(1).0[0]);
    assert_eq!(questions(&found), ["one", "two", "three"]);
    for name in [&chat.id[..5], "ONE"] {
        assert_eq!(store.id_of(&Which::Named(name.into())).unwrap(), chat.id);
    }
}

#[test]
fn search_takes_any_text_and_finds_words_in_any_script() {
    let (_folder, path) = place();
    let store = Store::open(&path).unwrap();
    talk(&store, &mut Chat::new("a"), "Where is the café?", "Beside the harbour office.");
    talk(&store, &mut Chat::new("b"), "用一句话解释什么是缓存。", "A cache, by the harbour.");
    let titles = |query| {
        store.search(query, 10).unwrap().into_iter().map(|chat| chat.title).collect::<String>()
    };
    for (query, wanted) in [
        ("HARB", "ba"),
        ("cafe office", "a"),
        ("缓存", "b"),
        ("存缓", ""),
        ("\"cache*", "b"),
        ("a OR (", ""),
        ("- \0", ""),
    ] {
        assert_eq!(titles(query), wanted, "{query}");
    }
    assert!(store.search("office", 1).unwrap()[0].excerpt.ends_with("the harbour office."));
}

#[test]
fn a_deleted_chat_leaves_no_text_in_any_file_even_while_the_store_is_open() {
    let (_folder, path) = place();
    let (store, mut chat) = (Store::open(&path).unwrap(), Chat::new(""));
    talk(&store, &mut Chat::new(""), "kept", "kept");
    talk(&store, &mut chat, "xylophonist", "xylophonist");
    store.save(&chat).unwrap();
    store.delete(&chat.id).unwrap();
    assert_eq!((store.list().unwrap().len(), store.search("xylo", 9).unwrap().len()), (1, 0));
    for file in fs::read_dir(path.parent().unwrap()).unwrap().flatten() {
        assert!(!String::from_utf8_lossy(&fs::read(file.path()).unwrap()).contains("ylophonist"));
    }
}

#[test]
fn several_copies_that_start_one_titled_chat_at_once_each_add_a_branch() {
    let (_folder, path) = place();
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                let (store, mut chat) = (Store::open(&path).unwrap(), Chat::new("shared"));
                (0..10).for_each(|_| talk(&store, &mut chat, "q", "a"));
            });
        }
    });
    let mut chat = Store::open(&path).unwrap().find(&Which::Named("shared".into())).unwrap();
    let roots = chat.versions(0).0.to_vec();
    assert_eq!(roots.len(), 4);
    for root in roots {
        chat.switch_to(root);
        assert_eq!(chat.len(), 10);
    }
}

#[cfg(unix)]
#[test]
fn only_the_user_can_read_it() {
    use std::os::unix::fs::PermissionsExt;
    let (_folder, path) = place();
    let store = Store::open(&path).unwrap();
    talk(&store, &mut Chat::new(""), "q", "a");
    let modes: Vec<_> = fs::read_dir(path.parent().unwrap())
        .unwrap()
        .map(|file| file.unwrap().metadata().unwrap().permissions().mode() & 0o777)
        .collect();
    assert_eq!(modes, [0o600; 3]);
    assert_eq!(path.parent().unwrap().metadata().unwrap().permissions().mode() & 0o777, 0o700);
}

#[test]
fn a_newer_damaged_or_foreign_file_is_refused_and_left_as_it_is() {
    let sql = |statement: &'static str| {
        move |path: &PathBuf| Connection::open(path).unwrap().execute_batch(statement).unwrap()
    };
    let bytes = |change: fn(&mut Vec<u8>)| {
        move |path: &PathBuf| {
            let mut bytes = fs::read(path).unwrap();
            change(&mut bytes);
            fs::write(path, bytes).unwrap();
        }
    };
    let cases = [
        (&sql("PRAGMA user_version = 2") as &dyn Fn(&PathBuf), "a newer mica wrote it (schema 2"),
        (&sql("PRAGMA application_id = 7"), "not mica's file"),
        (&sql("UPDATE turns SET json = '{'"), "a turn in it is damaged"),
        (&bytes(|bytes| bytes[..40].fill(b'x')), "it is damaged"),
        (&bytes(|bytes| bytes.truncate(6000)), "it is damaged"),
    ];
    for (harm, wanted) in cases {
        let (_folder, path) = place();
        talk(&Store::open(&path).unwrap(), &mut Chat::new(""), "q", "a");
        harm(&path);
        let before = fs::read(&path).unwrap();
        let message = format!(
            "{:#}",
            Store::open(&path).and_then(|store| store.find(&Which::Last)).unwrap_err()
        );
        assert!(message.contains(wanted) && message.contains("chats.db"), "{message}");
        assert!(fs::read(&path).unwrap() == before, "{wanted}");
    }
}

/// The text of a turn as schema 1 first wrote it must stay readable.
#[test]
fn a_turn_of_schema_one_is_read() {
    let text = r#"{"id":2,"parent":1,"messages":[{"role":"user","content":"q","documents":[{"name":"a","text":"b"}]},
        {"role":"assistant","content":"","reasoning":"r","tool_calls":[{"id":"c","name":"n","arguments":{}}]},
        {"role":"tool","content":"no","tool_call_id":"c","failed":true}],
        "notes":[{"after":0,"text":"n"}],"thought_seconds":1.5,"ending":{"failed":"why"},"context_used":9}"#;
    let turn: Turn = serde_json::from_str(text).unwrap();
    assert_eq!(
        serde_json::to_value(turn).unwrap(),
        serde_json::from_str::<serde_json::Value>(text).unwrap()
    );
}
