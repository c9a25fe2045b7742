//! Splitting a reply into reasoning, text and tool calls as it streams.
//!
//! The result does not depend on where the chunks end. Each byte is looked at a bounded number of
//! times: only the possible start of a marker is held back and read again.

use std::mem;

use super::calls::{self, JsonEnd, Scan};
use super::dialect::{CallShape, Dialect};
use super::message::Piece;

/// Where in a reply the splitter is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Zone {
    /// Before or between the parts; in a dialect with sections, in a header.
    Between,
    Reasoning,
    Text,
    Citation,
    Call,
}

#[derive(Clone, Copy, Debug)]
enum Effect {
    Enter(Zone),
    Write(&'static str),
    EndHeader,
    /// The response's own opening tag, inside the response: XML that the model is writing.
    Nest,
}

/// Text of one kind, trimmed part by part, with a blank line between the parts.
#[derive(Debug, Default)]
struct Trimmer {
    started: bool,
    in_part: bool,
    space: String,
}

impl Trimmer {
    fn push(&mut self, text: &str) -> String {
        let text = if self.in_part { text } else { text.trim_start() };
        let body = text.trim_end();
        let mut ready = String::new();
        if !body.is_empty() {
            ready = mem::take(&mut self.space) + body;
            (self.started, self.in_part) = (true, true);
        }
        self.space.push_str(&text[body.len()..]);
        ready
    }

    fn end_part(&mut self) {
        self.in_part = false;
        self.space = if self.started { "\n\n".into() } else { String::new() };
    }
}

#[derive(Debug)]
pub struct Splitter {
    dialect: &'static Dialect,
    /// The zone that each marker counts in, and what it does there.
    markers: Vec<(Zone, &'static str, Effect)>,
    zone: Zone,
    /// The end of the input, when it may be the start of a marker.
    held: String,
    /// The header, citation or call so far.
    gathered: String,
    /// The tool that the last header addressed.
    addressee: Option<String>,
    json: JsonEnd,
    nesting: usize,
    after_backtick: bool,
    reasoning: Trimmer,
    text: Trimmer,
    cited: Vec<usize>,
    pieces: Vec<Piece>,
}

impl Splitter {
    pub fn new(dialect: &'static Dialect) -> Self {
        Self {
            dialect,
            markers: markers(dialect),
            zone: Zone::Between,
            held: String::new(),
            gathered: String::new(),
            addressee: None,
            json: JsonEnd::default(),
            nesting: 0,
            after_backtick: false,
            reasoning: Trimmer::default(),
            text: Trimmer::default(),
            cited: Vec::new(),
            pieces: Vec::new(),
        }
    }

    /// For a model that was offered no tool: whatever looks like a call is text.
    pub fn without_calls(mut self) -> Self {
        self.markers.retain(|(_, _, effect)| !matches!(effect, Effect::Enter(Zone::Call)));
        self
    }

    /// Starts after `opening`, the part of the reply that the prompt holds.
    pub fn after(mut self, opening: &str) -> Self {
        self.push(opening);
        self.read(true);
        self.pieces.clear();
        for trimmer in [&mut self.reasoning, &mut self.text] {
            if trimmer.in_part {
                trimmer.space.clear();
            }
        }
        self
    }

    pub fn takes_calls(&self) -> bool {
        self.markers.iter().any(|(_, _, effect)| matches!(effect, Effect::Enter(Zone::Call)))
    }

    pub fn zone(&self) -> Zone {
        self.zone
    }

    /// The JSON of the call in progress, and the tool that its header addressed.
    pub fn call_so_far(&self) -> (&str, Option<&str>) {
        (&self.gathered, self.addressee.as_deref())
    }

    /// The numbers of the documents cited so far, in order of first use.
    pub fn cited(&self) -> &[usize] {
        &self.cited
    }

    pub fn push(&mut self, chunk: &str) -> Vec<Piece> {
        self.held.push_str(chunk);
        self.read(false);
        mem::take(&mut self.pieces)
    }

    /// Ends the reply, and gives what was held back. An unfinished call is text.
    pub fn finish(&mut self) -> Vec<Piece> {
        self.read(true);
        match self.zone {
            Zone::Call => self.reject_call(),
            Zone::Citation => self.end_citation(),
            // A model that writes no header at all has still answered.
            Zone::Between if !self.gathered.contains("<|") => {
                let text = mem::take(&mut self.gathered);
                self.write(Zone::Text, &text);
            }
            _ => {}
        }
        mem::take(&mut self.pieces)
    }

    fn read(&mut self, last: bool) {
        let input = mem::take(&mut self.held);
        let mut rest = input.as_str();
        while let Some(next) = rest.chars().next() {
            // In the response, a tag between backticks is being quoted.
            let quoting = self.zone == Zone::Text && self.after_backtick;
            let mut live = self.markers.iter().filter(|(zone, ..)| *zone == self.zone);
            let undecided = |marker: &str| marker.starts_with(rest) && (quoting || marker != rest);
            if !last && live.clone().any(|(_, marker, _)| undecided(marker)) {
                break;
            }
            let starts = |marker| {
                rest.strip_prefix(marker)
                    .is_some_and(|after: &str| !(quoting && after.starts_with('`')))
            };
            if let Some(&(_, marker, effect)) = live.find(|(_, marker, _)| starts(*marker)) {
                rest = &rest[marker.len()..];
                self.apply(marker, effect);
            } else if self.take(&rest[..next.len_utf8()]) {
                self.after_backtick = next == '`';
                rest = &rest[next.len_utf8()..];
            }
        }
        self.held = rest.to_owned();
    }

    /// Takes a character that starts no marker, or changes zone and leaves it to be read there.
    fn take(&mut self, character: &str) -> bool {
        match self.zone {
            Zone::Between if self.dialect.sections.is_some() => self.gathered.push_str(character),
            Zone::Between if character.trim().is_empty() => {}
            Zone::Between => {
                self.zone = Zone::Text;
                return false;
            }
            Zone::Reasoning | Zone::Text => self.write(self.zone, character),
            Zone::Citation => self.gathered.push_str(character),
            Zone::Call => {
                let scan = self.json.scan(character);
                if scan == Scan::Wrong {
                    self.reject_call();
                    return false;
                }
                self.gathered.push_str(character);
                if scan == Scan::Complete {
                    self.end_call();
                }
            }
        }
        true
    }

    fn apply(&mut self, marker: &str, effect: Effect) {
        match (self.zone, effect) {
            (_, Effect::Write("")) => {}
            (Zone::Reasoning, Effect::Write(text)) => self.write(Zone::Reasoning, text),
            (_, Effect::Write(text)) => {
                self.enter(Zone::Text);
                self.write(Zone::Text, text);
            }
            (_, Effect::EndHeader) => self.end_header(marker),
            (_, Effect::Nest) => {
                self.nesting += 1;
                self.write(Zone::Text, marker);
            }
            (Zone::Text, Effect::Enter(Zone::Between)) if self.nesting > 0 => {
                self.nesting -= 1;
                self.write(Zone::Text, marker);
            }
            (Zone::Citation, Effect::Enter(_)) => self.end_citation(),
            (_, Effect::Enter(zone)) => self.enter(zone),
        }
    }

    fn enter(&mut self, zone: Zone) {
        self.zone = zone;
        self.gathered.clear();
        self.after_backtick = false;
        match (zone, self.dialect.calls) {
            (Zone::Between, _) => {
                self.reasoning.end_part();
                self.text.end_part();
            }
            (Zone::Call, Some(calls)) => {
                self.json =
                    JsonEnd::expecting(if calls.shape == CallShape::List { "[" } else { "{" });
                if calls.shape == CallShape::Bare {
                    self.gathered.push_str(calls.trigger);
                    calls.trigger.split_inclusive(|_| true).for_each(|c| _ = self.json.scan(c));
                }
            }
            _ => {}
        }
    }

    fn end_header(&mut self, marker: &str) {
        let header = mem::take(&mut self.gathered) + marker;
        let address = self.dialect.calls.and_then(|calls| header.split_once(calls.trigger));
        self.addressee =
            address.and_then(|(_, rest)| rest.split([' ', '<']).next()).map(str::to_owned);
        let reasons = self.dialect.reasoning.is_some_and(|tags| header.ends_with(tags.open));
        self.enter(match (&self.addressee, reasons) {
            (Some(_), _) => Zone::Call,
            (None, true) => Zone::Reasoning,
            (None, false) => Zone::Text,
        });
    }

    fn end_call(&mut self) {
        match calls::parse(&self.gathered, self.addressee.as_deref()) {
            Some(calls) => {
                self.pieces.extend(calls.into_iter().map(Piece::Call));
                self.enter(Zone::Between);
            }
            None => self.reject_call(),
        }
    }

    fn reject_call(&mut self) {
        let marked = |shape| matches!(shape, CallShape::List | CallShape::Tagged { .. });
        let trigger = self.dialect.calls.filter(|calls| marked(calls.shape));
        let text = trigger.map_or("", |calls| calls.trigger).to_owned() + &self.gathered;
        self.enter(Zone::Text);
        self.write(Zone::Text, &text);
    }

    /// Writes `{document_id: 1}a fact` as `a fact [1]`, and a bare `1` as `[1]`.
    fn end_citation(&mut self) {
        let citation = mem::take(&mut self.gathered);
        let citation = citation.trim();
        let (source, fact) = match citation.strip_prefix('{').and_then(|c| c.split_once('}')) {
            Some(parts) => parts,
            None if citation.parse::<usize>().is_ok() => (citation, ""),
            None => ("", citation),
        };
        let mut text = fact.trim().to_owned();
        for number in source.split(|c: char| !c.is_ascii_digit()).flat_map(str::parse::<usize>) {
            let gap = if text.is_empty() && !self.text.space.is_empty() { "" } else { " " };
            text += &format!("{gap}[{number}]");
            if !self.cited.contains(&number) {
                self.cited.push(number);
            }
        }
        self.enter(Zone::Text);
        self.write(Zone::Text, &text);
    }

    fn write(&mut self, zone: Zone, text: &str) {
        let reasons = zone == Zone::Reasoning;
        let ready = if reasons { &mut self.reasoning } else { &mut self.text }.push(text);
        match (self.pieces.last_mut(), reasons) {
            _ if ready.is_empty() => {}
            (Some(Piece::Reasoning(last)), true) | (Some(Piece::Text(last)), false) => {
                last.push_str(&ready);
            }
            (_, true) => self.pieces.push(Piece::Reasoning(ready)),
            (_, false) => self.pieces.push(Piece::Text(ready)),
        }
    }
}

fn markers(dialect: &Dialect) -> Vec<(Zone, &'static str, Effect)> {
    use Effect::{EndHeader, Enter, Nest, Write};
    use Zone::{Between, Call, Citation, Reasoning, Text};

    let mut markers = Vec::new();
    for (tags, zone) in [(dialect.reasoning, Reasoning), (dialect.response, Text)] {
        let Some(tags) = tags else { continue };
        markers.push((zone, tags.close, Enter(Between)));
        markers.push((Between, tags.close, Enter(Between)));
        if dialect.sections.is_none() {
            markers.push((Between, tags.open, Enter(zone)));
            markers.extend((zone == Text).then_some((Text, tags.open, Nest)));
        }
    }
    markers.extend(dialect.sections.map(|sections| (Between, sections.body, EndHeader)));
    if let Some(calls) = dialect.calls {
        let zones: &[Zone] = match calls.shape {
            CallShape::List | CallShape::Tagged { .. } => &[Between, Text],
            CallShape::Bare => &[Between],
            CallShape::Addressed { .. } => &[],
        };
        markers.extend(zones.iter().map(|&zone| (zone, calls.trigger, Enter(Call))));
        if let CallShape::Tagged { close } = calls.shape {
            markers.push((Between, close, Write("")));
        }
    }
    for tags in dialect.citations {
        markers.push((Text, tags.open, Enter(Citation)));
        markers.push((Citation, tags.close, Enter(Text)));
        markers.push((Citation, tags.open, Write("")));
        markers.push((Text, tags.close, Write("")));
        markers.extend([tags.open, tags.close].map(|marker| (Reasoning, marker, Write(""))));
    }
    for &(marker, text) in dialect.replaced {
        markers.extend([Between, Reasoning, Text].map(|zone| (zone, marker, Write(text))));
    }
    markers
}
