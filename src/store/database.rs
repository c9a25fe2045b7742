//! The SQLite file. Its schema is a promise to users: a change to it, or to the JSON of a turn
//! beyond a new optional field, needs a new `VERSION` and a way up from the old one.

use std::fs::File;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use chrono::Utc;
use rusqlite::{Connection, ErrorCode, OptionalExtension, Row, TransactionBehavior, params};

use super::{Chat, Ending, Summary, Turn, search};
use crate::paths;

const VERSION: i32 = 1;
const APPLICATION: i32 = i32::from_be_bytes(*b"mica");

const SCHEMA: &str = "
    CREATE TABLE chats (
        id TEXT PRIMARY KEY,
        title TEXT NOT NULL,
        date TEXT NOT NULL,
        updated INTEGER NOT NULL,  -- milliseconds since 1970
        head INTEGER NOT NULL      -- the last turn of the branch in view
    ) STRICT;
    CREATE INDEX chats_by_time ON chats (updated);
    CREATE TABLE turns (
        id INTEGER PRIMARY KEY,
        chat TEXT NOT NULL REFERENCES chats ON DELETE CASCADE,
        json TEXT NOT NULL
    ) STRICT;
    CREATE INDEX turns_by_chat ON turns (chat);
    CREATE VIRTUAL TABLE words USING fts5 (text, tokenize = 'unicode61 remove_diacritics 2', prefix = '1 2');
    INSERT INTO words (words, rank) VALUES ('secure-delete', 1);
    CREATE TRIGGER forget_words AFTER DELETE ON turns BEGIN
        DELETE FROM words WHERE rowid = old.id;
    END;";

/// A way to name a saved chat.
#[derive(Clone, Debug, PartialEq)]
pub enum Which {
    Last,
    /// Its title, its id, or at least four characters from the start of its id.
    Named(String),
}

pub struct Store {
    connection: Connection,
    path: PathBuf,
}

impl Store {
    pub fn open_default() -> Result<Self> {
        Self::open(&paths::data_dir()?.join("chats.db"))
    }

    /// Creates the file if need be. One that is newer, damaged or not mica's is left as it is.
    pub fn open(path: &Path) -> Result<Self> {
        let connection = connect(path).map_err(|error| explain(error, path))?;
        Ok(Self { connection, path: path.to_owned() })
    }

    /// Runs `work`, and names the file in any error.
    pub(super) fn with<T>(&self, work: impl FnOnce(&Connection) -> Result<T>) -> Result<T> {
        work(&self.connection).map_err(|error| explain(error, &self.path))
    }

    /// The latest first.
    pub fn list(&self) -> Result<Vec<Summary>> {
        self.with(|db| {
            let mut query =
                db.prepare_cached("SELECT id, title, updated FROM chats ORDER BY updated DESC")?;
            Ok(query.query_map([], summary)?.collect::<Result<_, _>>()?)
        })
    }

    /// The id of the chat, if there is one. A name that fits several is an error.
    pub fn look_up(&self, which: &Which) -> Result<Option<String>> {
        let first = |query, values: &[&dyn rusqlite::ToSql]| {
            self.with(|db| Ok(db.query_row(query, values, |row| row.get(0)).optional()?))
        };
        let Which::Named(name) = which else {
            return first("SELECT id FROM chats ORDER BY updated DESC LIMIT 1", &[]);
        };
        let lower = name.to_lowercase();
        if let Some(id) = first("SELECT id FROM chats WHERE id = ?", &[&lower])? {
            return Ok(Some(id));
        }
        let is_named = |chat: &Summary| {
            lower.len() >= 4 && chat.id.starts_with(&lower) || chat.title.to_lowercase() == lower
        };
        let mut ids: Vec<_> = self.list()?.into_iter().filter(is_named).map(|c| c.id).collect();
        ensure!(
            ids.len() <= 1,
            "`{name}` could be any of {} chats, such as {}; name one by its id",
            ids.len(),
            ids[..ids.len().min(5)].join(", ")
        );
        Ok(ids.pop())
    }

    pub fn id_of(&self, which: &Which) -> Result<String> {
        self.look_up(which)?.with_context(|| match which {
            Which::Last => "there is no saved chat yet".to_owned(),
            Which::Named(name) => {
                format!("no saved chat is called `{name}`; `mica chats list` shows them all")
            }
        })
    }

    pub fn find(&self, which: &Which) -> Result<Chat> {
        let id = self.id_of(which)?;
        self.with(|db| {
            let heading = "SELECT title, date, head FROM chats WHERE id = ?";
            let (title, date, head): (_, String, _) =
                db.query_row(heading, [&id], |row| row.try_into())?;
            let mut query =
                db.prepare_cached("SELECT json FROM turns WHERE chat = ? ORDER BY id")?;
            let mut turns: Vec<_> =
                query.query_and_then([&id], |row| turn(row, 0))?.collect::<Result<_>>()?;
            bridge_gaps(&mut turns);
            Ok(Chat::restore(id, title, date.parse()?, turns, head))
        })
    }

    /// What the user last asked, in any chat, the oldest first.
    pub fn recent_questions(&self, limit: u32) -> Result<Vec<String>> {
        self.with(|db| {
            let mut query = db.prepare(
                "SELECT json ->> '$.messages[0].content' FROM turns ORDER BY id DESC LIMIT ?",
            )?;
            let mut questions =
                query.query_map([limit], |row| row.get(0))?.collect::<Result<Vec<_>, _>>()?;
            questions.reverse();
            Ok(questions)
        })
    }

    /// Writes the last turn of `chat`, over any earlier state of it.
    pub fn save(&self, chat: &Chat) -> Result<()> {
        let Some(turn) = chat.last() else { return Ok(()) };
        self.with(|db| {
            let transaction = rusqlite::Transaction::new_unchecked(db, TransactionBehavior::Immediate)?;
            let id = namesake(db, chat)?.unwrap_or_else(|| chat.id.clone());
            db.prepare_cached(
                "INSERT INTO chats VALUES (?1, ?2, ?3, ?4, ?5) ON CONFLICT DO UPDATE SET updated = ?4, head = ?5",
            )?
            .execute(params![id, chat.title, chat.date.to_string(), Utc::now().timestamp_millis(), turn.id])?;
            db.prepare_cached("INSERT INTO turns VALUES (?1, ?2, ?3) ON CONFLICT DO UPDATE SET json = ?3")?
                .execute(params![turn.id, id, serde_json::to_string(turn)?])?;
            // Indexing costs far more than saving, so a reply is indexed only once it has ended.
            let on_repeat = if turn.ending == Ending::Open { "IGNORE" } else { "REPLACE" };
            db.prepare_cached(&format!("INSERT OR {on_repeat} INTO words (rowid, text) VALUES (?, ?)"))?
                .execute(params![turn.id, search::indexed(turn)])?;
            Ok(transaction.commit()?)
        })
    }

    /// Remembers which branch is in view.
    pub fn set_head(&self, id: &str, turn: i64) -> Result<()> {
        self.change("UPDATE chats SET head = ?2 WHERE id = ?1", params![id, turn])
    }

    pub fn rename(&self, id: &str, title: &str) -> Result<()> {
        self.change("UPDATE chats SET title = ?2 WHERE id = ?1", params![id, title])
    }

    /// Removes a chat, and overwrites its text in the file.
    pub fn delete(&self, id: &str) -> Result<()> {
        self.change("DELETE FROM chats WHERE id = ?", params![id])?;
        // Otherwise the text would stay in the write-ahead log while any copy of mica runs.
        self.with(|db| Ok(db.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |_| Ok(()))?))
    }

    fn change(&self, statement: &str, values: impl rusqlite::Params) -> Result<()> {
        self.with(|db| Ok(db.execute(statement, values).map(drop)?))
    }
}

fn connect(path: &Path) -> Result<Connection> {
    // SQLite gives its side files the mode of this one. Closing a handle on a file that exists
    // would drop this program's locks on it, so only a new one is opened.
    if let Err(error) = paths::open_privately(path, File::options().write(true).create_new(true))
        && error.kind() != ErrorKind::AlreadyExists
    {
        return Err(error.into());
    }

    let mut db = Connection::open(path)?;
    db.busy_timeout(Duration::from_secs(10))?;
    if is_blank(&db)? {
        let transaction = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
        // Another copy may have got here first.
        if is_blank(&transaction)? {
            transaction.execute_batch(&format!(
                "{SCHEMA} PRAGMA application_id = {APPLICATION}; PRAGMA user_version = {VERSION};"
            ))?;
        }
        transaction.commit()?;
    }
    // The change to a write-ahead log does not wait for other copies; one of them will make it.
    if let Err(error) = db.pragma_update(None, "journal_mode", "wal")
        && error.sqlite_error_code() != Some(ErrorCode::DatabaseBusy)
    {
        return Err(error.into());
    }
    db.execute_batch(
        "PRAGMA synchronous = normal; PRAGMA foreign_keys = on; PRAGMA secure_delete = on;",
    )?;
    Ok(db)
}

/// Whether the file has yet to get its tables. Fails if it has any but ours.
fn is_blank(db: &Connection) -> Result<bool> {
    let facts = "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema) FROM pragma_application_id, pragma_user_version";
    match db.query_row(facts, [], |row| <(i32, i32, i64)>::try_from(row))? {
        (0, 0, 0) => Ok(true),
        (APPLICATION, VERSION, _) => Ok(false),
        (APPLICATION, version, _) if version > VERSION => {
            bail!(
                "a newer mica wrote it (schema {version}, and this one knows {VERSION}); update mica"
            )
        }
        _ => bail!("it is not mica's file; move it away to start afresh"),
    }
}

/// SQLite's own words say neither which file it is nor what to do.
fn explain(error: anyhow::Error, path: &Path) -> anyhow::Error {
    let cause = match error.downcast_ref().and_then(rusqlite::Error::sqlite_error_code) {
        Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => {
            Some("it is damaged; move it away to start afresh")
        }
        Some(ErrorCode::DiskFull) => Some("the disk is full"),
        Some(ErrorCode::SystemIoFailure) => Some("the disk is full or failing"),
        Some(ErrorCode::ReadOnly | ErrorCode::CannotOpen) => {
            Some("it or its folder is not writable")
        }
        Some(ErrorCode::DatabaseBusy) => Some("another program keeps it locked"),
        _ => None,
    };
    let error = cause.map_or(error, anyhow::Error::msg);
    error.context(format!("cannot use the saved chats in {}", path.display()))
}

/// Two scripts that start a chat of one title at once share it, or the title would name neither.
fn namesake(db: &Connection, chat: &Chat) -> Result<Option<String>> {
    if !chat.is_named {
        return Ok(None);
    }
    let query = "SELECT id FROM chats WHERE id = ?1 OR title = ?2 ORDER BY id != ?1";
    Ok(db.query_row(query, [&chat.id, &chat.title], |row| row.get(0)).optional()?)
}

/// A turn whose parent was never saved follows the one before it, which would else be out of reach.
fn bridge_gaps(turns: &mut [Turn]) {
    for at in 0..turns.len() {
        let earlier = &turns[..at];
        let is_missing = |parent| earlier.binary_search_by_key(&parent, |turn| turn.id).is_err();
        if turns[at].parent.is_some_and(is_missing) {
            turns[at].parent = earlier.last().map(|turn| turn.id);
        }
    }
}

pub(super) fn summary(row: &Row) -> rusqlite::Result<Summary> {
    Ok(Summary {
        id: row.get(0)?,
        title: row.get(1)?,
        updated: row.get(2)?,
        excerpt: String::new(),
    })
}

pub(super) fn turn(row: &Row, column: usize) -> Result<Turn> {
    let turn = serde_json::from_str(row.get_ref(column)?.as_str()?).ok();
    turn.filter(|turn: &Turn| !turn.messages.is_empty()).context("a turn in it is damaged")
}
