//! Lifting formulas out of markdown before it is parsed, which would eat their backslashes and
//! read their underscores as emphasis.

use std::ops::Range;

use super::latex;
use crate::limits;

/// These enclose a formula's number where it stood. Safe text has no control characters of its own.
pub(super) const MARKS: [char; 2] = ['\u{1}', '\u{2}'];

pub(super) struct Formula {
    pub text: String,
    /// Set on lines of its own.
    pub display: bool,
}

/// `source` with marks in place of its formulas. The ranges of `code`, in order, are left alone.
pub(super) fn lift(source: &str, code: &[Range<usize>]) -> (String, Vec<Formula>) {
    let (mut out, mut formulas) = (String::with_capacity(source.len()), Vec::new());
    let mut code = code.iter().peekable();
    let mut at = 0;
    while let Some(found) = source[at..].find(['\\', '$', ']']).map(|ahead| at + ahead) {
        while code.next_if(|range| range.end <= found).is_some() {}
        let next_code = code.peek().map_or(source.len()..source.len(), |range| (*range).clone());
        if next_code.start <= found {
            out += &source[at..next_code.end];
            at = next_code.end;
            continue;
        }
        out += &source[at..found];
        let (before, rest) = (&source[..found], &source[found..next_code.start]);
        at = found;
        if let Some((formula, length)) = formula(before, rest) {
            out += &format!("{}{}{}", MARKS[0], formulas.len(), MARKS[1]);
            formulas.push(formula);
            at += length;
        } else if rest.starts_with("]:") {
            // A link definition would vanish, and change text that was already shown.
            out += "]\\";
            at += 1;
        } else {
            let length = if rest.starts_with("\\\\") || rest.starts_with("\\$") { 2 } else { 1 };
            out += &rest[..length];
            at += length;
        }
    }
    (out + &source[at..], formulas)
}

/// The formula that `rest` starts with, and its length there.
fn formula(before: &str, rest: &str) -> Option<(Formula, usize)> {
    let rest = &rest[..rest.floor_char_boundary(limits::FORMULA_BYTES)];
    let pairs = [("\\(", "\\)"), ("\\[", "\\]"), ("$$", "$$")];
    match pairs.iter().find(|(open, _)| rest.starts_with(open)) {
        Some((_, close)) => enclosed(before, rest, close),
        None if rest.starts_with('$') => between_dollars(&rest[1..]),
        None if rest.starts_with('\\') => bare(before, rest),
        None => None,
    }
}

impl Formula {
    fn new(latex: &str, display: bool) -> Self {
        // A formula in a quote has the quote's marks in it.
        Self { text: latex::to_unicode(&latex.replace("\n>", "\n")), display }
    }
}

/// One that is still arriving, or never closed, ends with its line if inline, else its paragraph.
fn enclosed(before: &str, rest: &str, close: &str) -> Option<(Formula, usize)> {
    let is_inline = close == "\\)";
    let stops = |pair: &[u8]| pair == close.as_bytes() || pair == b"\n\n";
    let reach = rest.as_bytes()[2..].windows(2).position(stops).map_or(rest.len(), |at| 2 + at);
    let (end, length) = if rest[reach..].starts_with(close) {
        (reach, reach + 2)
    } else {
        let end = rest[..reach].find('\n').filter(|_| is_inline).unwrap_or(reach);
        (end, end)
    };
    let body = &rest[2..end];
    let starts_line =
        before.trim_end_matches([' ', '>']).chars().next_back().is_none_or(|c| c == '\n');
    let is_alone =
        starts_line && rest[length..].lines().next().is_none_or(|line| line.trim().is_empty());
    let is_formula = is_inline || is_alone || body.contains(['\\', '^', '_', '=', '+', '/']);
    is_formula.then(|| (Formula::new(body, !is_inline && starts_line), length))
}

/// Prices and shell variables have dollar signs too. `tail` follows the first sign.
fn between_dollars(tail: &str) -> Option<(Formula, usize)> {
    let (body, after) = tail.split_once('$').filter(|(body, _)| !body.contains('\n'))?;
    let is_snug = body.trim() == body && !body.is_empty();
    let ends_word = !after.starts_with(|c: char| c.is_ascii_alphanumeric() || "({".contains(c));
    (ends_word && (is_snug || body.contains(['\\', '^'])))
        .then(|| (Formula::new(body, false), body.len() + 2))
}

/// A command outside any delimiters. After a letter or a colon it is more likely in a Windows path.
fn bare(before: &str, rest: &str) -> Option<(Formula, usize)> {
    if before.ends_with(|c: char| c.is_ascii_alphabetic() || ":.".contains(c)) {
        return None;
    }
    latex::lone_command(rest).map(|(text, length)| (Formula { text, display: false }, length))
}
