//! Lifting formulas out of markdown before it is parsed, which would eat their backslashes and
//! read their underscores as emphasis.

use std::ops::Range;

use super::latex;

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
    let is_mathematical = |text: &str| text.contains(['\\', '^', '_', '=', '+', '/']);
    let starts_line =
        before.rsplit('\n').next().is_some_and(|line| line.trim_matches([' ', '>']).is_empty());
    let pairs = [("\\(", "\\)"), ("\\[", "\\]"), ("$$", "$$")];
    let (body, length, display) = if let Some((open, close)) =
        pairs.iter().find(|pair| rest.starts_with(pair.0))
    {
        // One that is still arriving, or never closed, ends with its line or paragraph.
        let inline = *open == "\\(";
        let reach = rest.find("\n\n").unwrap_or(rest.len());
        let unclosed = || if inline { rest.find('\n').unwrap_or(reach) } else { reach };
        let closed = rest[2..reach].find(close).map(|end| (2 + end, 4 + end));
        let (end, length) = closed.unwrap_or_else(|| (unclosed(), unclosed()));
        let body = &rest[2..end];
        let alone =
            starts_line && rest[length..].lines().next().is_none_or(|line| line.trim().is_empty());
        (inline || alone || is_mathematical(body)).then_some((
            body,
            length,
            !inline && starts_line,
        ))?
    } else if let Some(tail) = rest.strip_prefix('$') {
        // Prices and shell variables have dollar signs too.
        let (body, after) = tail.split_once('$').filter(|(body, _)| !body.contains('\n'))?;
        let snug = body.trim() == body && !body.is_empty();
        let ends_word = !after.starts_with(|c: char| c.is_ascii_alphanumeric() || "({".contains(c));
        (ends_word && (snug || body.contains(['\\', '^']))).then_some((
            body,
            body.len() + 2,
            false,
        ))?
    } else {
        // After a letter or a colon it is more likely part of a Windows path.
        let in_path = before.ends_with(|c: char| c.is_ascii_alphabetic() || ":.".contains(c));
        let (text, length) =
            (rest.starts_with('\\') && !in_path).then(|| latex::lone_command(rest))??;
        return Some((Formula { text, display: false }, length));
    };
    Some((Formula { text: latex::to_unicode(&body.replace("\n>", "\n")), display }, length))
}
