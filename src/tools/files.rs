//! The tools that read and change files.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use regex::RegexBuilder;
use similar::TextDiff;

use super::action::{Action, Limits};
use super::approval::Approval;
use super::text::{BYTE_ORDER_MARK, clean, read_text};
use super::workspace::{Place, Workspace};
use crate::paths::write_atomically;

/// How much of a line that matches is shown.
const SHOWN_BYTES: usize = 200;
/// How many names a model is shown when it asks for a file that is not there.
const HINTED_NAMES: usize = 40;

/// `path` may end in `:LINE`, as a search writes it. An argument of its own for that would tempt a
/// small model to skip the start of every file.
pub(super) fn read(workspace: &Workspace, path: &str) -> Result<Action> {
    let paged = path.rsplit_once(':').and_then(|(file, line)| Some((file, line.parse().ok()?)));
    let is_a_name = workspace.resolve(path).is_ok_and(|place| place.path.exists());
    let (path, first) = paged.filter(|_| !is_a_name).unwrap_or((path, 1));
    let (place, workspace) = (workspace.resolve(path)?, workspace.clone());
    Ok(Action::reading(place.approval_to_read("Read"), move |limits| {
        let text = stored(&place)?.with_context(|| missing(&workspace, &place))?;
        page(&clean(&text), &place.name, first.max(1), limits.bytes)
    }))
}

/// The lines from `first` on that fit in `most` bytes, with a note of how to get the rest.
fn page(text: &str, name: &str, first: usize, most: usize) -> Result<String> {
    let count = text.lines().count();
    ensure!(first <= count.max(1), "{name} has only {count} lines");
    let rest = &text[text.split_inclusive('\n').take(first - 1).map(str::len).sum()..];
    if rest.len() <= most {
        return Ok(rest.into());
    }
    let note = |next: usize| format!("\n[Of {count} lines. Read {name}:{next} for more.]");
    let shown =
        &rest[..rest.floor_char_boundary(most.saturating_sub(note(count).len() + "…".len()))];
    Ok(match shown.rsplit_once('\n') {
        Some((lines, _)) => format!("{lines}{}", note(first + shown.matches('\n').count())),
        None if first < count => format!("{shown}…{}", note(first + 1)),
        // The last line is cut like any other result.
        None => rest.into(),
    })
}

pub(super) fn list(workspace: &Workspace, path: &str) -> Result<Action> {
    let (place, workspace) = (workspace.resolve(path)?, workspace.clone());
    Ok(Action::reading(place.approval_to_read("List"), move |_| {
        ensure!(place.path.exists(), missing(&workspace, &place));
        Ok(entries(&place.path).with_context(|| format!("cannot list {}", place.name))?.join("\n"))
    }))
}

/// Lines that match, whatever their letter case. Hidden, ignored and secret files are left out, and
/// links are not followed.
pub(super) fn search(workspace: &Workspace, pattern: &str) -> Result<Action> {
    let compile = |pattern: &str| RegexBuilder::new(pattern).case_insensitive(true).build();
    let regex = compile(pattern).or_else(|_| compile(&regex::escape(pattern)))?;
    let workspace = workspace.clone();
    Ok(Action::reading(None, move |limits: Limits| {
        let (root, start, mut found) = (&workspace.root, Instant::now(), String::new());
        for entry in ignore::WalkBuilder::new(root).sort_by_file_name(Ord::cmp).build().flatten() {
            if found.len() > limits.bytes {
                break;
            }
            if start.elapsed() > limits.time || limits.cancel.is_cancelled() {
                return Ok(found + "[the search was stopped early]");
            }
            if !entry.file_type().is_some_and(|kind| kind.is_file())
                || workspace.is_secret(entry.path())
            {
                continue;
            }
            let Ok(text) = read_text(entry.path()) else { continue };
            let name = entry.path().strip_prefix(root)?.display();
            for (number, line) in (1..).zip(clean(&text).lines()) {
                if found.len() <= limits.bytes
                    && let Some(at) = regex.find(line)
                {
                    found += &format!("{name}:{number}: {}\n", around(line, at.start()).trim());
                }
            }
        }
        Ok(if found.is_empty() { "No file contains it.".into() } else { found })
    }))
}

/// As much of a long line as shows the match that starts `at` this byte.
fn around(line: &str, at: usize) -> &str {
    let start = at.saturating_sub(SHOWN_BYTES / 2).min(line.len().saturating_sub(SHOWN_BYTES));
    &line[line.floor_char_boundary(start)..line.floor_char_boundary(start + SHOWN_BYTES)]
}

pub(super) fn write(workspace: &Workspace, path: &str, content: &str) -> Result<Action> {
    let place = workspace.resolve(path)?;
    let before = stored(&place)?;
    let after = saved_like(before.as_deref().unwrap_or_default(), content);
    Ok(change(place, before, Ok(after)))
}

pub(super) fn edit(workspace: &Workspace, path: &str, old: &str, new: &str) -> Result<Action> {
    let place = workspace.resolve(path)?;
    let before = stored(&place)?.with_context(|| missing(workspace, &place))?;
    let after = replace_once(&before, old, new).with_context(|| format!("cannot edit {path}"));
    // Whether `old` is in the file is a fact about its content, which may need approval to learn.
    if place.concern.is_none()
        && let Err(error) = after
    {
        return Err(error);
    }
    Ok(change(place, Some(before), after))
}

fn replace_once(text: &str, old: &str, new: &str) -> Result<String> {
    ensure!(!old.is_empty(), "\"old\" is empty");
    let saved = with_line_ends_of(text, old);
    let old = if text.contains(&saved) { &saved } else { old };
    match text.matches(old).count() {
        0 => bail!("it does not contain the text in \"old\"; read it and copy the text exactly"),
        1 => Ok(text.replacen(old, &with_line_ends_of(text, new), 1)),
        count => bail!("the text in \"old\" occurs {count} times; include more of its line"),
    }
}

fn with_line_ends_of(file: &str, text: &str) -> String {
    if file.contains("\r\n") { clean(text).replace('\n', "\r\n") } else { text.into() }
}

fn saved_like(file: &str, text: &str) -> String {
    let mark = file.chars().next().filter(|&first| first == BYTE_ORDER_MARK);
    String::from_iter(mark) + &with_line_ends_of(file, text)
}

/// Shows the difference, and makes exactly that change.
fn change(place: Place, before: Option<String>, after: Result<String>) -> Action {
    let old = before.as_deref().unwrap_or_default();
    let new = after.as_deref().unwrap_or(old);
    let (old_lines, new_lines) = (clean(old), clean(new));
    let diff =
        TextDiff::configure().timeout(Duration::from_secs(1)).diff_lines(&old_lines, &new_lines);
    let detail = diff.unified_diff().header(&place.name, &place.name).to_string();
    let verb = if before.is_some() { "Change" } else { "Create" };
    Action::changing(Approval { detail, diff: true, ..place.approval(verb) }, move |_| {
        let after = after?;
        ensure!(stored(&place)? == before, "{} has changed meanwhile; read it again", place.name);
        save(&place, &after).with_context(|| format!("cannot write {}", place.name))?;
        Ok(format!("Saved {}.", place.name))
    })
}

fn save(place: &Place, text: &str) -> Result<()> {
    let Ok(metadata) = place.path.metadata() else {
        fs::create_dir_all(place.path.parent().context("it has no parent folder")?)?;
        return Ok(File::create_new(&place.path)?.write_all(text.as_bytes())?);
    };
    ensure!(!metadata.permissions().readonly(), "it is read-only");
    write_atomically(&place.path, |file| {
        file.set_permissions(metadata.permissions())?;
        Ok(file.write_all(text.as_bytes())?)
    })
}

/// The text of a file, if there is one.
fn stored(place: &Place) -> Result<Option<String>> {
    let Ok(metadata) = place.path.metadata() else { return Ok(None) };
    ensure!(!metadata.is_dir(), "{} is a folder", place.name);
    // Reading a pipe or a device might never end.
    ensure!(metadata.is_file(), "{} is not a regular file", place.name);
    read_text(&place.path).map(Some).with_context(|| format!("cannot read {}", place.name))
}

fn entries(folder: &Path) -> Result<Vec<String>> {
    let mut names = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let slash = if entry.path().is_dir() { "/" } else { "" };
        names.push(format!("{}{slash}", entry.file_name().display()));
    }
    names.sort();
    Ok(names)
}

/// Says what there is instead, so that the model can correct itself.
fn missing(workspace: &Workspace, place: &Place) -> String {
    let mut names = entries(&workspace.root).unwrap_or_default();
    names.truncate(HINTED_NAMES);
    format!("{} does not exist. The current folder holds: {}", place.name, names.join(", "))
}
