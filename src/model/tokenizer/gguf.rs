//! The tokenizer in a GGUF, restated as the tokenizer.json that it was made from.

use std::collections::HashMap;

use anyhow::{Result, bail, ensure};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use super::{ChatDefaults, Sampling, Tokenizer};
use crate::limits::PIECE_BYTES;
use crate::model::files::gguf::Metadata;
use crate::model::files::unsupported;

// Values of `tokenizer.ggml.token_type`.
const NORMAL: u8 = 1;
const UNKNOWN: u8 = 2;
const CONTROL: u8 = 3;
const USER_DEFINED: u8 = 4;

/// How a byte-level tokenizer cuts text into words, which GGUF gives only by name.
struct PreTokenizer {
    names: &'static [&'static str],
    words: Words,
    /// Whether text is first put in Unicode's composed form.
    composes: bool,
    /// Whether a word that is in the vocabulary is taken whole, whatever the merges would give.
    whole_words: bool,
    adds_bos: bool,
}

enum Words {
    Gpt2,
    /// GPT-2's rule, once each digit stands alone.
    Gpt2AfterDigits,
    Pattern(&'static str),
}

const GPT2: PreTokenizer = PreTokenizer {
    names: &["gpt-2"],
    words: Words::Gpt2,
    composes: false,
    whole_words: false,
    adds_bos: false,
};

const CL100K: Words = Words::Pattern(
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
);
const QWEN2: Words = Words::Pattern(
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
);
const O200K: Words = Words::Pattern(
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+(?i:'s|'t|'re|'ve|'m|'ll|'d)?|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*(?i:'s|'t|'re|'ve|'m|'ll|'d)?|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+",
);
const TEKKEN: Words = Words::Pattern(
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+",
);

static PRE_TOKENIZERS: [PreTokenizer; 7] = [
    GPT2,
    PreTokenizer {
        names: &["refact", "smollm", "starcoder"],
        words: Words::Gpt2AfterDigits,
        ..GPT2
    },
    PreTokenizer { names: &["dbrx", "smaug-bpe"], words: CL100K, ..GPT2 },
    PreTokenizer {
        names: &["llama-bpe", "llama3", "llama-v3"],
        words: CL100K,
        whole_words: true,
        adds_bos: true,
        ..GPT2
    },
    PreTokenizer { names: &["qwen2", "deepseek-r1-qwen"], words: QWEN2, composes: true, ..GPT2 },
    PreTokenizer { names: &["gpt-4o"], words: O200K, whole_words: true, ..GPT2 },
    PreTokenizer { names: &["tekken"], words: TEKKEN, whole_words: true, adds_bos: true, ..GPT2 },
];

impl Tokenizer {
    pub(in crate::model) fn from_gguf(metadata: &Metadata) -> Result<Self> {
        let keys = &metadata.keys;
        let kind = keys.get::<String>("tokenizer.ggml.model")?;
        let describe = match kind.as_deref() {
            None | Some("none" | "no_vocab") => bail!("the file has none"),
            Some("gpt2") => byte_level,
            Some("llama") => sentencepiece,
            Some(other) => return Err(unsupported("tokenizer", other, ["gpt2", "llama"])),
        };
        let (texts, kinds) = (array::<String>(metadata, "tokens")?, array(metadata, "token_type")?);
        ensure!(texts.len() == kinds.len(), "its tokens and their types differ in number");
        let tokens: Vec<_> = texts.into_iter().zip(kinds).collect();

        let (mut description, adds_bos) = describe(metadata, &tokens)?;
        let added = tokens.iter().enumerate().filter_map(|(id, (text, kind))| {
            let special = matches!(*kind, UNKNOWN | CONTROL);
            let added = special || *kind == USER_DEFINED;
            added.then(|| {
                json!({
                    "id": id, "content": text, "special": special,
                    "normalized": false, "single_word": false, "lstrip": false, "rstrip": false,
                })
            })
        });
        description["added_tokens"] = added.collect();
        let vocabulary = tokens.into_iter().enumerate().map(|(id, (text, _))| (text, id.into()));
        description["model"]["vocab"] = vocabulary.collect::<Map<_, _>>().into();

        let id = |role| keys.get::<u32>(&format!("tokenizer.ggml.{role}_token_id"));
        let sampling = |name| keys.get(&format!("general.sampling.{name}"));
        Ok(Self::new(description)?.with(ChatDefaults {
            template: keys.get("tokenizer.chat_template")?,
            tool_template: keys.get("tokenizer.chat_template.tool_use")?,
            bos: id("bos")?,
            eos: id("eos")?,
            adds_bos: keys.get("tokenizer.ggml.add_bos_token")?.unwrap_or(adds_bos),
            stops: id("eot")?.into_iter().chain(id("eom")?).collect(),
            sampling: Sampling {
                temperature: sampling("temp")?,
                top_k: keys.get("general.sampling.top_k")?,
                top_p: sampling("top_p")?,
                min_p: sampling("min_p")?,
                repetition_penalty: sampling("penalty_repeat")?,
            },
        }))
    }
}

fn array<T: DeserializeOwned>(metadata: &Metadata, name: &str) -> Result<Vec<T>> {
    metadata.array(&format!("tokenizer.ggml.{name}"))
}

/// The description, less its tokens, and whether BOS is added when the file does not say.
fn byte_level(metadata: &Metadata, _tokens: &[(String, u8)]) -> Result<(Value, bool)> {
    let name: String = metadata.keys.require("tokenizer.ggml.pre")?;
    let known = PRE_TOKENIZERS.iter().flat_map(|pre| pre.names).copied();
    let pre = PRE_TOKENIZERS.iter().find(|pre| pre.names.contains(&name.as_str()));
    let pre = pre.ok_or_else(|| unsupported("pre-tokenizer", &name, known))?;

    let bytes = |gpt2| json!({"type": "ByteLevel", "add_prefix_space": false, "use_regex": gpt2});
    let steps = match pre.words {
        Words::Gpt2 => vec![bytes(true)],
        Words::Gpt2AfterDigits => {
            vec![json!({"type": "Digits", "individual_digits": true}), bytes(true)]
        }
        Words::Pattern(pattern) => {
            let pattern = json!({"Regex": pattern});
            let split = json!({"type": "Split", "pattern": pattern, "behavior": "Isolated", "invert": false});
            vec![split, bytes(false)]
        }
    };
    let mut description = json!({
        "normalizer": pre.composes.then(|| json!({"type": "NFC"})),
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": steps},
        "model": {"type": "BPE", "ignore_merges": pre.whole_words},
    });
    description["model"]["merges"] = array::<String>(metadata, "merges")?.into();
    Ok((description, pre.adds_bos))
}

/// SentencePiece joins the two neighbours that make the token of highest score. That is BPE whose
/// merges are every way to cut a token in two others, in order of its score.
fn sentencepiece(metadata: &Metadata, tokens: &[(String, u8)]) -> Result<(Value, bool)> {
    let scores: Vec<f32> = array(metadata, "scores")?;
    ensure!(scores.len() == tokens.len(), "its tokens and their scores differ in number");
    let normal = tokens.iter().zip(scores).filter(|((_, kind), _)| *kind == NORMAL);
    let normal: Vec<_> = normal.map(|((text, _), score)| (text.as_str(), score)).collect();
    let longest = normal.iter().map(|(text, _)| text.len()).max().unwrap_or(0);
    ensure!(longest <= PIECE_BYTES, "a token has {longest} bytes; the limit is {PIECE_BYTES}");
    let known: HashMap<_, _> = normal.iter().copied().collect();
    let mut merges = Vec::new();
    for &(text, score) in &normal {
        let cuts = text.char_indices().skip(1).map(|(at, _)| text.split_at(at));
        let cuts =
            cuts.filter(|(left, right)| known.contains_key(left) && known.contains_key(right));
        merges.extend(cuts.map(|(left, right)| (score, [left, right])));
    }
    // Runs of spaces all have one score, so the leftmost pair should win: the one that has grown.
    merges.sort_by(|a, b| b.0.total_cmp(&a.0).then(b.1[0].len().cmp(&a.1[0].len())));

    let mut steps = vec![json!({"type": "Replace", "pattern": {"String": " "}, "content": "▁"})];
    if metadata.keys.get("tokenizer.ggml.add_space_prefix")?.unwrap_or(true) {
        steps.insert(0, json!({"type": "Prepend", "prepend": "▁"}));
    }
    let unknown = tokens.iter().find(|(_, kind)| *kind == UNKNOWN).map(|(text, _)| text);
    let merges: Vec<_> = merges.into_iter().map(|(_, pair)| pair).collect();
    let description = json!({
        "normalizer": {"type": "Sequence", "normalizers": steps},
        "model": {"type": "BPE", "byte_fallback": true, "unk_token": unknown, "merges": merges},
    });
    Ok((description, true))
}
