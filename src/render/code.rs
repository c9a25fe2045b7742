//! Colouring code. A language's patterns take many frames to compile, so it happens on a thread
//! of its own, and each line is parsed once however the block grows.

use std::sync::LazyLock;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;

use ratatui::style::Style;
use syntect::easy::ScopeRangeIterator;
use syntect::parsing::{ParseState, Scope, ScopeStack, SyntaxSet};

use super::{Styled, Theme};
use crate::limits;

static SYNTAXES: LazyLock<SyntaxSet> = LazyLock::new(SyntaxSet::load_defaults_newlines);

type Paint = fn(&Theme) -> Style;

/// The first of these that matches the innermost scope decides its colour.
const PAINTS: [(&str, Paint); 17] = [
    ("comment", |theme| theme.comment),
    ("string", |theme| theme.string),
    ("constant", |theme| theme.constant),
    ("keyword.operator", |_| Style::new()),
    ("keyword", |theme| theme.keyword),
    ("storage", |theme| theme.keyword),
    ("variable.language", |theme| theme.keyword),
    ("entity.name.function", |theme| theme.function),
    ("entity.name.tag", |theme| theme.function),
    ("variable.function", |theme| theme.function),
    ("support.function", |theme| theme.function),
    ("support.macro", |theme| theme.function),
    ("entity", |theme| theme.r#type),
    ("support", |theme| theme.r#type),
    ("markup.inserted", |theme| theme.added),
    ("markup.deleted", |theme| theme.removed),
    ("markup.heading", |theme| theme.heading),
];

/// What has been worked out about some source text.
#[derive(Clone, Default)]
struct Colours {
    source: String,
    /// Where each run ends, and its place in `PAINTS`.
    runs: Vec<(usize, Option<usize>)>,
    /// The parser as it stood after the last whole line.
    parser: Option<(ParseState, ScopeStack)>,
}

impl Colours {
    fn whole_lines(&self) -> &str {
        &self.source[..self.source.rfind('\n').map_or(0, |at| at + 1)]
    }

    fn extend(mut self, language: &str, source: String) -> Self {
        static SCOPES: LazyLock<[Scope; PAINTS.len()]> =
            LazyLock::new(|| PAINTS.map(|(name, _)| Scope::new(name).expect("a valid scope")));
        let mut offset = self.whole_lines().len();
        self.runs.retain(|(end, _)| *end <= offset);
        let start = || {
            Some((
                ParseState::new(SYNTAXES.find_syntax_by_token(kin(language))?),
                ScopeStack::new(),
            ))
        };
        self.parser = self.parser.or_else(start);
        for line in source[offset..].split_inclusive('\n') {
            let Some(parser) = &mut self.parser else { break };
            let (state, scopes) = if line.ends_with('\n') { parser } else { &mut parser.clone() };
            let parsed = (line.len() <= limits::COLOURED_LINE_BYTES)
                .then(|| state.parse_line(line, &SYNTAXES).ok());
            for (bytes, change) in
                ScopeRangeIterator::new(&parsed.flatten().unwrap_or_default(), line)
            {
                let paint =
                    |scope: &Scope| SCOPES.iter().position(|known| known.is_prefix_of(*scope));
                if scopes.apply(change).is_ok() && !bytes.is_empty() {
                    self.runs
                        .push((offset + bytes.end, scopes.as_slice().iter().rev().find_map(paint)));
                }
            }
            offset += line.len();
        }
        Self { source, ..self }
    }

    /// `source` starts with the whole lines that are known. The rest of it is left plain.
    fn styled(&self, source: &str, theme: &Theme) -> Styled {
        let valid =
            if source.starts_with(&self.source) { &self.source } else { self.whole_lines() };
        let (mut styled, mut start) = (Styled::default(), 0);
        for &(end, paint) in self.runs.iter().take_while(|(end, _)| *end <= valid.len()) {
            styled.push(&source[start..end], paint.map_or(Style::new(), |at| PAINTS[at].1(theme)));
            start = end;
        }
        styled.push(&source[start..], Style::new());
        styled
    }
}

/// A language that syntect knows, for common ones that it does not.
fn kin(language: &str) -> &str {
    match language {
        "typescript" | "ts" | "tsx" | "jsx" | "jsonc" | "jsonl" => "js",
        "shell" | "console" => "sh",
        "csharp" => "cs",
        "kotlin" | "kt" => "scala",
        "cuda" | "opencl" => "cpp",
        "toml" | "ini" => "properties",
        "golang" => "go",
        other => other,
    }
}

/// The colours of a document's code blocks, in order.
#[derive(Default)]
pub(super) struct Highlights {
    blocks: Vec<Highlighter>,
    /// The next block to be drawn.
    pub next: usize,
    /// Colours are worked out at once, on the caller's thread.
    pub wait: bool,
    /// Some code was drawn without all its colours.
    pub pending: bool,
}

impl Highlights {
    /// Styles the next block as far as its colours are known.
    pub fn paint(&mut self, language: &str, source: &str, theme: &Theme) -> Styled {
        if self.blocks.len() <= self.next {
            self.blocks.resize_with(self.next + 1, Highlighter::default);
        }
        let block = &mut self.blocks[self.next];
        self.next += 1;
        self.pending |= !block.catch_up(language, source, self.wait);
        block.known.styled(source, theme)
    }
}

/// One code block's colours.
#[derive(Default)]
struct Highlighter {
    language: String,
    known: Colours,
    job: Option<Receiver<Colours>>,
}

impl Highlighter {
    /// Says whether all of `source` has its colours.
    fn catch_up(&mut self, language: &str, source: &str, wait: bool) -> bool {
        if self.language != language {
            *self = Self { language: language.to_owned(), ..Self::default() };
        }
        if let Some(Ok(colours)) = self.job.as_ref().map(Receiver::try_recv) {
            (self.known, self.job) = (colours, None);
        }
        if !source.starts_with(self.known.whole_lines()) {
            self.known = Colours::default();
        }
        if language.is_empty() || self.known.source == source {
            return true;
        }
        if wait {
            self.known = std::mem::take(&mut self.known).extend(language, source.to_owned());
        } else if self.job.is_none() {
            let (known, language, source) =
                (self.known.clone(), language.to_owned(), source.to_owned());
            self.job = Some(in_background(move || known.extend(&language, source)));
        }
        wait
    }
}

/// One thread serves every block, however many a reply has.
fn in_background(work: impl FnOnce() -> Colours + Send + 'static) -> Receiver<Colours> {
    type Job = Box<dyn FnOnce() + Send>;
    static JOBS: LazyLock<Sender<Job>> = LazyLock::new(|| {
        let (jobs, queue) = mpsc::channel::<Job>();
        thread::spawn(move || {
            for job in queue {
                // A thread that wakes may be given the core of the frame that woke it.
                thread::yield_now();
                job();
            }
        });
        jobs
    });
    let (done, colours) = mpsc::channel();
    _ = JOBS.send(Box::new(move || _ = done.send(work())));
    colours
}
