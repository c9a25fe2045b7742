//! Text to token ids and back, with what a model's files say about chatting with it.

mod folder;
mod gguf;

use std::collections::HashMap;
use std::ops::Range;

use anyhow::{Context, Error, Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokenizers::{EncodeOptions, Encoding};

use super::files::unsupported;
use crate::limits::VOCABULARY;

/// Control tokens that end a turn wherever they exist. Files often list only one of their own.
const TURN_ENDS: [&str; 7] = [
    "<|endoftext|>",
    "<|end_of_text|>",
    "<|im_end|>",
    "<|eot_id|>",
    "<|eom_id|>",
    "<|return|>",
    "<|call|>",
];

pub struct Tokenizer {
    pub defaults: ChatDefaults,
    encoder: tokenizers::Tokenizer,
    /// Each token's bytes, by id.
    pieces: Vec<Box<[u8]>>,
    /// In order of id.
    controls: Vec<(u32, String)>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ChatDefaults {
    pub template: Option<String>,
    /// The template for a chat with tools, if that is another.
    pub tool_template: Option<String>,
    pub bos: Option<u32>,
    pub eos: Option<u32>,
    /// Whether a prompt must start with BOS. Encoding never adds it.
    pub adds_bos: bool,
    /// Every token that ends a turn, `eos` included.
    pub stops: Vec<u32>,
    pub sampling: Sampling,
}

/// The publisher's choices.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Sampling {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub temperature: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub top_k: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub top_p: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min_p: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repetition_penalty: Option<f64>,
}

#[derive(Deserialize)]
struct AddedToken {
    id: u32,
    content: String,
    #[serde(default)]
    special: bool,
}

impl Tokenizer {
    /// From the contents of a tokenizer.json.
    fn new(mut description: Value) -> Result<Self> {
        tokenizers::canonicalize_value(&mut description)?;
        let model = &description["model"];
        let kind = model["type"].as_str().unwrap_or_default();
        if kind != "BPE" {
            return Err(unsupported("tokenizer", kind, ["BPE"]));
        }

        let mut pieces = Vec::new();
        let mut set = |id: usize, bytes: Vec<u8>| {
            ensure!(id < VOCABULARY, "token id {id} is over the limit of {VOCABULARY}");
            pieces.resize(pieces.len().max(id + 1), Box::default());
            pieces[id] = bytes.into();
            Ok(())
        };
        let alphabet = (model["byte_level"] == true).then(byte_level_alphabet);
        for (token, id) in model["vocab"].as_object().context("it has no vocabulary")? {
            let bytes = match &alphabet {
                Some(alphabet) => token.chars().filter_map(|c| alphabet.get(&c).copied()).collect(),
                None => sentencepiece_bytes(token),
            };
            set(usize::deserialize(id)?, bytes)?;
        }
        let mut controls = Vec::new();
        let added = Option::<Vec<AddedToken>>::deserialize(&description["added_tokens"])?;
        for AddedToken { id, content, special } in added.unwrap_or_default() {
            set(id as usize, content.clone().into())?;
            controls.extend((special && !content.is_empty()).then_some((id, content)));
        }
        controls.sort();

        // Some files keep the settings that they were trained with; a prompt is never cut or padded.
        for setting in ["truncation", "padding"] {
            description[setting] = Value::Null;
        }
        let encoder = tokenizers::from_json(&description.to_string()).map_err(Error::from_boxed)?;
        Ok(Self { defaults: ChatDefaults::default(), encoder, pieces, controls })
    }

    /// Sets the defaults, less any ids that are no tokens, and completes their stops.
    fn with(mut self, mut defaults: ChatDefaults) -> Self {
        let known = |id: &u32| (*id as usize) < self.vocabulary();
        (defaults.bos, defaults.eos) = (defaults.bos.filter(known), defaults.eos.filter(known));
        defaults.adds_bos &= defaults.bos.is_some();
        let ends = self.control_tokens().filter(|(_, name)| TURN_ENDS.contains(name));
        defaults.stops.extend(ends.map(|(id, _)| id).chain(defaults.eos));
        defaults.stops.retain(known);
        defaults.stops.sort_unstable();
        defaults.stops.dedup();
        self.defaults = defaults;
        self
    }

    /// A control token's name in `text` becomes that token.
    pub fn encode(&self, text: &str) -> Result<Vec<u32>> {
        self.encode_with(text, &EncodeOptions::no_specials())
    }

    /// A control token's name in `text` stays text.
    pub fn encode_plain(&self, text: &str) -> Result<Vec<u32>> {
        self.encode_with(text, &EncodeOptions::no_specials().with_encode_special_tokens(true))
    }

    /// As [`Self::encode`], but a name that overlaps one of these byte ranges stays text.
    pub fn encode_guarded(&self, text: &str, untrusted: &[Range<usize>]) -> Result<Vec<u32>> {
        let mut guarded = vec![false; text.len()];
        for range in untrusted {
            guarded[range.clone()].fill(true);
        }
        let mut names = Vec::new();
        for (id, name) in self.control_tokens() {
            names.extend(text.match_indices(name).map(|(at, _)| (at..at + name.len(), id)));
        }
        let found = names.len();
        names.retain(|(range, _)| !guarded[range.clone()].contains(&true));
        // Encoding the whole at once is exact even where a token strips the spaces beside it.
        if names.len() == found {
            return self.encode(text);
        }

        names.sort_by_key(|(range, _)| (range.start, std::cmp::Reverse(range.end)));
        let (mut ids, mut done) = (Vec::new(), 0);
        for (range, id) in names {
            if range.start >= done {
                ids.extend(self.encode_plain(&text[done..range.start])?);
                ids.push(id);
                done = range.end;
            }
        }
        ids.extend(self.encode_plain(&text[done..])?);
        Ok(ids)
    }

    fn encode_with(&self, text: &str, options: &EncodeOptions) -> Result<Vec<u32>> {
        let encodings = self.encoder.encode(text, options).wait().map_err(Error::from_boxed)?;
        Ok(encodings.iter().flat_map(Encoding::ids).copied().collect())
    }

    pub fn control_tokens(&self) -> impl Iterator<Item = (u32, &str)> {
        self.controls.iter().map(|(id, name)| (*id, name.as_str()))
    }

    pub fn is_control(&self, id: u32) -> bool {
        self.controls.binary_search_by_key(&id, |(id, _)| *id).is_ok()
    }

    /// A token's bytes, which may be part of a character. A control token gives its name, and an id
    /// that only pads the model's vocabulary gives nothing.
    pub fn bytes(&self, id: u32) -> &[u8] {
        self.pieces.get(id as usize).map_or(&[], |piece| piece)
    }

    /// The token whose bytes are exactly `text`.
    pub fn id(&self, text: &str) -> Option<u32> {
        // From the end, since SentencePiece also has a token for each byte, near the start.
        let id = self.pieces.iter().rposition(|piece| **piece == *text.as_bytes())?;
        (!text.is_empty()).then_some(id as u32)
    }

    /// One more than the highest id.
    pub fn vocabulary(&self) -> usize {
        self.pieces.len()
    }

    pub fn decode(&self, ids: &[u32]) -> String {
        let bytes: Vec<u8> = ids.iter().flat_map(|&id| self.bytes(id)).copied().collect();
        String::from_utf8_lossy(&bytes).into_owned()
    }
}

/// The byte that each character stands for in a byte-level vocabulary: itself if it is visible in
/// Latin-1, and otherwise the next one from U+0100 on.
fn byte_level_alphabet() -> HashMap<char, u8> {
    let (visible, hidden): (Vec<u8>, Vec<u8>) =
        (0..=u8::MAX).partition(|byte| matches!(byte, b'!'..=b'~' | 0xa1..=0xac | 0xae..));
    visible.into_iter().map(|byte| (byte.into(), byte)).chain(('\u{100}'..).zip(hidden)).collect()
}

/// SentencePiece writes a space as `▁`, and a lone byte as `<0x0A>`.
fn sentencepiece_bytes(token: &str) -> Vec<u8> {
    let digits = token.strip_prefix("<0x").and_then(|rest| rest.strip_suffix('>'));
    match digits.and_then(|digits| u8::from_str_radix(digits, 16).ok()) {
        Some(byte) => vec![byte],
        None => token.replace('▁', " ").into(),
    }
}
