//! Colouring code. A language's patterns take many frames to compile, so it happens on a thread
//! of its own, and each line is parsed once however the block grows.

use std::sync::LazyLock;
use std::thread::{self, JoinHandle};

use ratatui::style::Style;
use syntect::easy::ScopeRangeIterator;
use syntect::parsing::{ParseState, Scope, ScopeStack, SyntaxSet};

use super::{Styled, Theme};

static SYNTAXES: LazyLock<SyntaxSet> = LazyLock::new(SyntaxSet::load_defaults_newlines);

/// Longer lines are data, and could keep the patterns busy for seconds.
const LONGEST_LINE: usize = 1000;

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
            let parsed =
                (line.len() <= LONGEST_LINE).then(|| state.parse_line(line, &SYNTAXES).ok());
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

/// One code block's colours.
#[derive(Default)]
pub(super) struct Highlighter {
    language: String,
    known: Colours,
    job: Option<JoinHandle<Colours>>,
}

impl Highlighter {
    /// Styles `source` as far as its colours are known, and says whether that is all of it.
    pub fn paint(
        &mut self,
        language: &str,
        source: &str,
        theme: &Theme,
        wait: bool,
    ) -> (Styled, bool) {
        if self.language != language {
            *self = Self { language: language.to_owned(), ..Self::default() };
        }
        self.collect(source, wait);
        let is_done = |known: &Colours| language.is_empty() || known.source == source;
        if !is_done(&self.known) && self.job.is_none() {
            let (known, language, text) =
                (self.known.clone(), language.to_owned(), source.to_owned());
            self.job = Some(thread::spawn(move || {
                // A new thread may be given the core of the frame that started it.
                thread::yield_now();
                known.extend(&language, text)
            }));
            self.collect(source, wait);
        }

        let valid = if source.starts_with(&self.known.source) {
            &self.known.source
        } else {
            self.known.whole_lines()
        };
        let (mut styled, mut start) = (Styled::default(), 0);
        for &(end, paint) in self.known.runs.iter().take_while(|(end, _)| *end <= valid.len()) {
            styled.push(
                &source[start..end],
                paint.map_or(Style::new(), |index| PAINTS[index].1(theme)),
            );
            start = end;
        }
        styled.push(&source[start..], Style::new());
        (styled, is_done(&self.known))
    }

    fn collect(&mut self, source: &str, wait: bool) {
        if let Some(job) = self.job.take_if(|job| wait || job.is_finished()) {
            self.known = job
                .join()
                .unwrap_or_else(|_| Colours { source: source.to_owned(), ..Colours::default() });
        }
        if !source.starts_with(self.known.whole_lines()) {
            self.known = Colours::default();
        }
    }
}
