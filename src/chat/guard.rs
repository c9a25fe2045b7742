//! Keeping control tokens in untrusted text plain, through a template that may trim, quote or move it.
//!
//! The first character of each is swapped for a Unicode noncharacter, which no template touches.
//! After rendering it is swapped back, and its place tells the tokenizer to see no token there.

use std::collections::{BTreeSet, HashSet};
use std::ops::{Range, RangeInclusive};

use anyhow::{Result, ensure};
use serde_json::Value;

const STAND_INS: RangeInclusive<char> = '\u{fdd0}'..='\u{fdef}';

#[derive(Debug)]
pub(super) struct Guard {
    tokens: HashSet<String>,
    lengths: BTreeSet<usize>,
    /// Each character that starts a control token, and its stand-in.
    swaps: Vec<(char, char)>,
}

impl Guard {
    pub fn new<'a>(control_tokens: impl Iterator<Item = &'a str>) -> Result<Self> {
        let tokens: HashSet<String> = control_tokens.map(str::to_owned).collect();
        let firsts: BTreeSet<char> =
            tokens.iter().filter_map(|token| token.chars().next()).collect();
        ensure!(firsts.len() <= STAND_INS.count(), "the control tokens start in too many ways");
        let lengths = tokens.iter().map(String::len).collect();
        Ok(Self { tokens, lengths, swaps: firsts.into_iter().zip(STAND_INS).collect() })
    }

    pub fn hide(&self, text: &str) -> String {
        let is_token = |at: usize, length: usize| {
            text.get(at..at + length).is_some_and(|found| self.tokens.contains(found))
        };
        let swap = |(at, character)| match self.swaps.iter().find(|swap| swap.0 == character) {
            Some(&(_, stand_in)) if self.lengths.iter().any(|&length| is_token(at, length)) => {
                stand_in
            }
            _ if STAND_INS.contains(&character) => char::REPLACEMENT_CHARACTER,
            _ => character,
        };
        text.char_indices().map(swap).collect()
    }

    pub fn hide_json(&self, value: &Value) -> Value {
        match value {
            Value::String(text) => self.hide(text).into(),
            Value::Array(items) => items.iter().map(|item| self.hide_json(item)).collect(),
            Value::Object(map) => {
                map.iter().map(|(k, v)| (self.hide(k), self.hide_json(v))).collect()
            }
            other => other.clone(),
        }
    }

    /// The real text, and the places in it that no control token may cover.
    pub fn reveal(&self, hidden: &str) -> (String, Vec<Range<usize>>) {
        let (mut text, mut plain) = (String::with_capacity(hidden.len()), Vec::new());
        for character in hidden.chars() {
            let first = self.swaps.iter().find(|swap| swap.1 == character).map(|swap| swap.0);
            plain.extend(first.map(|first| text.len()..text.len() + first.len_utf8()));
            text.push(first.unwrap_or(character));
        }
        (text, plain)
    }
}
