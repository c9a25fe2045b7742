//! A LaTeX formula as one or more lines of readable Unicode. Any input gives some text, so a
//! formula that is still arriving can be shown.

use super::symbols::{self, Alphabet, BLACKBOARD, LOWERED, RAISED};
use crate::limits;

/// Commands whose argument is words.
const PROSE: [&str; 7] = ["text", "textbf", "textit", "textrm", "texttt", "mbox", "operatorname"];
const FRACTIONS: [&str; 4] = ["frac", "dfrac", "tfrac", "cfrac"];

pub(super) fn to_unicode(formula: &str) -> String {
    let text = Reader { rest: formula, depth: 0 }.until(|_| false);
    let lines = text.lines().map(str::trim).filter(|line| !line.is_empty());
    lines.collect::<Vec<_>>().join("\n")
}

/// Converts the command that `text` starts with, and its arguments, if it can only be LaTeX.
/// Also gives the length that it had.
pub(super) fn lone_command(text: &str) -> Option<(String, usize)> {
    let mut reader = Reader { rest: &text[1..], depth: 0 };
    let name = reader.name();
    if let Some(symbol) =
        symbols::symbol(name).filter(|_| name.len() > 1 && !reader.rest.starts_with('\\'))
    {
        return Some((symbol.text.to_owned(), 1 + name.len()));
    }
    let takes_group = PROSE.contains(&name)
        || FRACTIONS.contains(&name)
        || matches!(name, "boxed" | "sqrt" | "begin");
    (takes_group && reader.rest.starts_with('{')).then(|| {
        let mut out = String::new();
        reader.command(name, &mut out);
        (out.trim().to_owned(), text.len() - reader.rest.len())
    })
}

struct Reader<'a> {
    rest: &'a str,
    depth: usize,
}

impl<'a> Reader<'a> {
    fn next(&mut self) -> Option<char> {
        let c = self.rest.chars().next()?;
        self.rest = &self.rest[c.len_utf8()..];
        Some(c)
    }

    fn eat(&mut self, start: &str) -> bool {
        self.rest.strip_prefix(start).inspect(|rest| self.rest = rest).is_some()
    }

    /// The name after a backslash: letters, or any one character.
    fn name(&mut self) -> &'a str {
        let letters = self.rest.bytes().take_while(u8::is_ascii_alphabetic).count();
        let length = letters.max(self.rest.chars().next().map_or(0, char::len_utf8));
        let name;
        (name, self.rest) = self.rest.split_at(length);
        name
    }

    /// Reads up to and including whatever `ends` takes.
    fn until(&mut self, ends: impl Fn(&mut Self) -> bool) -> String {
        let mut out = String::new();
        while !self.rest.is_empty() && !ends(self) {
            self.item(&mut out);
        }
        out
    }

    fn argument(&mut self) -> String {
        self.rest = self.rest.trim_start();
        let mut out = String::new();
        self.item(&mut out);
        out.trim().to_owned()
    }

    fn item(&mut self, out: &mut String) {
        let Some(c) = self.next() else { return };
        if self.depth == limits::FORMULA_DEPTH {
            return out.extend(Some(c).filter(|c| !"\\{}".contains(*c)));
        }
        self.depth += 1;
        match c {
            '{' => out.push_str(&self.until(|reader| reader.eat("}"))),
            '}' => {}
            '\\' => {
                let name = self.name();
                self.command(name, out);
            }
            '^' => self.script('^', &RAISED, out),
            '_' => self.script('_', &LOWERED, out),
            '&' => out.push('\t'),
            '~' => space(out),
            _ if c.is_whitespace() => space(out),
            _ => out.push(c),
        }
        self.depth -= 1;
    }

    fn script(&mut self, sign: char, alphabet: &Alphabet, out: &mut String) {
        let text = self.argument();
        out.truncate(out.trim_end_matches(' ').len());
        *out += &alphabet.write(&text).unwrap_or_else(|| {
            let is_word = sign == '_' && text.chars().all(char::is_alphanumeric);
            if is_word || text.chars().count() == 1 {
                format!("{sign}{text}")
            } else {
                format!("{sign}({text})")
            }
        });
    }

    fn command(&mut self, name: &str, out: &mut String) {
        match name {
            _ if FRACTIONS.contains(&name) => self.fraction(out),
            _ if PROSE.contains(&name) && self.eat("{") => {
                let prose = self.until(|reader| reader.eat("}"));
                *out += if out.ends_with(' ') { prose.trim_start() } else { &prose };
            }
            "sqrt" => self.root(out),
            "binom" | "dbinom" => *out += &format!("C({}, {})", self.argument(), self.argument()),
            "boxed" | "fbox" => *out += &self.argument(),
            "pmod" => spaced(out, &format!("(mod {})", self.argument())),
            "mathbb" => {
                let letters = self.argument();
                *out += &BLACKBOARD.write(&letters).unwrap_or(letters);
            }
            "not" => *out += &format!("{}\u{338}", self.argument()),
            "begin" => self.environment(out),
            "color" | "textcolor" | "label" | "phantom" | "hspace" | "end" => drop(self.argument()),
            "left" | "right" => drop(self.eat(".")),
            "\\" | "newline" => {
                if self.rest.starts_with('[')
                    && self.rest[1..].starts_with(|c: char| c.is_ascii_digit())
                {
                    self.until(|reader| reader.eat("]"));
                }
                out.push('\n');
            }
            "quad" | "qquad" => spaced(out, ""),
            "," | ";" | ":" | " " | "\n" => space(out),
            "!" | "(" | ")" | "[" | "]" | "displaystyle" | "textstyle" | "limits" | "nonumber"
            | "hline" | "big" | "Big" | "bigg" | "Bigg" | "bigl" | "bigr" | "Bigl" | "Bigr"
            | "boldsymbol" | "bm" | "underline" | "underbrace" | "overbrace" => {}
            _ if name.starts_with("math") => {}
            _ => match (symbols::symbol(name), symbols::accent(name)) {
                (Some(symbol), _) if symbol.spaced => spaced(out, symbol.text),
                (Some(symbol), _) => *out += symbol.text,
                (_, Some(mark)) => *out += &symbols::accented(&self.argument(), mark),
                // Escapes such as \%.
                _ if !name.starts_with(char::is_alphabetic) => *out += name,
                _ => self.function(name, out),
            },
        }
    }

    fn fraction(&mut self, out: &mut String) {
        let (above, below) = (grouped(self.argument(), false), grouped(self.argument(), true));
        // Without these, 2\frac{1}{3} would read as 21/3, and \frac{1}{2}x as 1/2x.
        if out.ends_with(char::is_alphanumeric) {
            out.push(' ');
        }
        let binds = self.rest.starts_with(|c: char| c.is_alphanumeric() || "(^".contains(c));
        *out += &if binds { format!("({above}/{below})") } else { format!("{above}/{below}") };
        if self.rest.starts_with('\\') && !self.rest.starts_with("\\right") {
            space(out);
        }
    }

    fn root(&mut self, out: &mut String) {
        let index =
            if self.eat("[") { self.until(|reader| reader.eat("]")) } else { String::new() };
        *out += &RAISED.write(&index).unwrap_or_else(|| format!("({index})"));
        *out += &format!("√{}", grouped(self.argument(), true));
    }

    /// \sin and its kin, and any command that is not known, by name.
    fn function(&mut self, name: &str, out: &mut String) {
        if out.ends_with(char::is_alphanumeric) {
            out.push(' ');
        }
        *out += name;
        if self.rest.starts_with('{') {
            *out += &format!("({})", self.argument());
        } else if self.rest.starts_with('\\') && !self.rest.starts_with("\\left") {
            out.push(' ');
        }
    }

    /// Matrices go on one line, as `[1 2; 3 4]`. Anything else keeps its rows.
    fn environment(&mut self, out: &mut String) {
        let name = self.argument();
        if name == "array" {
            self.argument();
        }
        let body = self.until(|reader| reader.eat("\\end"));
        self.argument();
        let rows = |gap: &str| -> Vec<String> {
            let cells = |row: &str| {
                row.split('\t')
                    .map(str::trim)
                    .filter(|c| !c.is_empty())
                    .collect::<Vec<_>>()
                    .join(gap)
            };
            body.lines().map(cells).filter(|row| !row.is_empty()).collect()
        };
        *out += &match name.as_str() {
            "vmatrix" => format!("|{}|", rows("  ").join("; ")),
            "cases" => format!("{{ {} }}", rows(" ").join("; ")),
            _ if name.ends_with("matrix") => format!("[{}]", rows("  ").join("; ")),
            _ => rows(" ").join("\n"),
        };
    }
}

fn space(out: &mut String) {
    if !out.ends_with(' ') {
        out.push(' ');
    }
}

fn spaced(out: &mut String, text: &str) {
    space(out);
    *out += text;
    out.push(' ');
}

/// Puts brackets round a term that would otherwise be misread. Below a bar or under a root,
/// that includes a product such as `2a`.
fn grouped(term: String, tight: bool) -> String {
    let mut depth = 0;
    let outside = term.chars().filter(|&c| {
        depth += i32::from(c == '(') - i32::from(c == ')');
        depth == 0 && c != ')'
    });
    let outside: String = outside.collect();
    let is_number = term.chars().all(|c| c.is_ascii_digit() || ".,!".contains(c));
    let factors = term
        .split('(')
        .next()
        .unwrap_or_default()
        .chars()
        .filter(|c| c.is_ascii_alphanumeric() || "πθλσ√".contains(*c));
    let is_word = term.len() > 2 && term.chars().all(|c| c.is_ascii_alphabetic());
    let is_atom = is_number
        || is_word
        || term.starts_with(['d', '√'])
        || factors.count() <= 1 && !term.contains(")(");
    if outside.contains([' ', '+', '-', '/', '*', '=']) || tight && !is_atom {
        format!("({term})")
    } else {
        term
    }
}
