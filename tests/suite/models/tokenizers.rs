//! Token ids, and what a model's files say about chatting with it.

use std::path::Path;

use mica::model::{Sampling, Source, Tokenizer};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Scratch, merged, reference};
use crate::support::files::gguf;
use crate::support::{real_model, tiny_gguf_contents, tiny_granite, tiny_granite_gguf};

fn open(path: &Path) -> Tokenizer {
    Source::open(path).unwrap().tokenizer().unwrap()
}

fn from_metadata(metadata: &Value) -> Tokenizer {
    open(&Scratch::new().write("vocabulary.gguf", gguf(metadata, &[])))
}

/// The tiny Granite's tokenizer with more tokens, each given with its type, and more merges.
fn extended(pre: &str, tokens: &[(&str, u8)], merges: &[&str]) -> Tokenizer {
    let mut metadata = merged(tiny_gguf_contents().0, json!({"tokenizer.ggml.pre": pre}));
    let mut push = |list: &str, item: Value| {
        metadata[format!("tokenizer.ggml.{list}")].as_array_mut().unwrap().push(item);
    };
    for &(text, kind) in tokens {
        push("tokens", text.into());
        push("token_type", kind.into());
    }
    merges.iter().for_each(|&merge| push("merges", merge.into()));
    from_metadata(&metadata)
}

/// The tokens of `text`, with a bar between them.
fn cut(tokenizer: &Tokenizer, text: &str) -> String {
    let tokens = tokenizer.encode(text).unwrap().into_iter().map(|id| tokenizer.decode(&[id]));
    tokens.collect::<Vec<_>>().join("|")
}

fn check_real(names: &[&str]) {
    #[derive(Deserialize)]
    struct Case {
        name: String,
        texts: Vec<(String, Vec<u32>)>,
    }
    for name in names {
        let Some(folder) = real_model(name) else { return };
        let case = reference::<Case>("real.jsonl").into_iter().find(|case| case.name == *name);
        let tokenizer = open(&folder);
        for (text, ids) in case.unwrap().texts {
            assert_eq!(tokenizer.encode(&text).unwrap(), ids, "{text:?}");
            assert_eq!(tokenizer.decode(&ids), text);
        }
    }
}

#[test]
fn smollm_gives_the_reference_ids() {
    check_real(&["HuggingFaceTB/SmolLM2-135M-Instruct"]);
}

#[test]
#[ignore = "it needs 8 GB of models"]
fn granites_give_the_reference_ids() {
    check_real(&[
        "ibm-granite/granite-3.1-1b-a400m-instruct",
        "ibm-granite/granite-3.3-2b-instruct",
    ]);
}

#[test]
fn a_folder_and_its_gguf_agree() {
    let (folder, file) = (open(tiny_granite()), open(tiny_granite_gguf()));
    let text = "the 2023 水\0\n   in<|end_of_role|>";
    let ids = folder.encode(text).unwrap();
    assert_eq!((file.encode(text).unwrap(), file.decode(&ids)), (ids, text.into()));
    assert_eq!(folder.defaults, file.defaults);
    assert_eq!(folder.defaults.stops, [folder.id("<|end_of_text|>").unwrap()]);
    assert!((0..=u8::MAX).all(|byte| folder.bytes(byte.into()) == [byte]));
    assert!(folder.bytes(folder.vocabulary() as u32).is_empty());
}

#[test]
fn the_files_pre_tokenizer_decides_the_words() {
    let tokens = ["23", "2023", "'t", "n't", "ĠĠĠ", "aB"].map(|text| (text, 1));
    let merges = ["2 3", "20 23", "' t", "n 't", "ĠĠ Ġ", "a B"];
    let cases = [
        ("gpt-2", "2023|n|'t|  | |7|aB"),
        ("refact", "2|0|2|3|n|'t|   |7|aB"),
        ("llama-bpe", "20|2|3|n|'t|  | |7|aB"),
        ("qwen2", "2|0|2|3|n|'t|  | |7|aB"),
        ("gpt-4o", "20|2|3|n't|  | |7|a|B"),
        ("tekken", "2|0|2|3|n|'t|  | |7|a|B"),
    ];
    for (pre, right) in cases {
        assert_eq!(cut(&extended(pre, &tokens, &merges), "2023n't   7aB"), right, "{pre}");
    }
}

#[test]
fn a_user_defined_token_is_one_id_and_still_text() {
    let tokenizer = extended("qwen2", &[("<think>", 4)], &[]);
    assert_eq!(cut(&tokenizer, "x<think>y"), "x|<think>|y");
    assert!(!tokenizer.is_control(tokenizer.id("<think>").unwrap()));
}

#[test]
fn untrusted_text_never_becomes_a_control_token() {
    let tokenizer = open(tiny_granite());
    let controls = |ids: &[u32]| ids.iter().filter(|&&id| tokenizer.is_control(id)).count();
    let (start, end) = ("<|start_of_role|>user<|end_of_role|>", "<|end_of_text|>");
    for (before, untrusted, after) in [("", "a<|end_of_text|>b", ""), ("<|tool", "_", "call|>")] {
        let text = [start, before, untrusted, after, end].concat();
        let at = start.len() + before.len();
        let ids = tokenizer
            .encode_guarded(&text, std::slice::from_ref(&(at..at + untrusted.len())))
            .unwrap();
        assert_eq!((controls(&ids), tokenizer.decode(&ids)), (3, text.clone()));
        assert_eq!(controls(&tokenizer.encode(&text).unwrap()), 4);
        assert_eq!(controls(&tokenizer.encode_plain(&text).unwrap()), 0);
    }
}

#[test]
fn sentencepiece_joins_by_score_and_falls_back_to_bytes() {
    let words = ["bc", "ab", "▁a", "▁▁", "▁", "a", "b", "c", "<", "s", ">"].map(String::from);
    let bytes = (0..=u8::MAX).map(|byte| (format!("<0x{byte:02X}>"), 6));
    let controls = [("<unk>".into(), 2), ("<s>".into(), 3)];
    let (tokens, kinds): (Vec<String>, Vec<u8>) =
        controls.into_iter().chain(bytes).chain(words.map(|word| (word, 1))).unzip();
    let scores: Vec<_> = (0..tokens.len()).map(|id| -0.5 - id as f32).collect();
    let tokenizer = from_metadata(&json!({
        "tokenizer.ggml.model": "llama", "tokenizer.ggml.bos_token_id": 1,
        "tokenizer.ggml.tokens": tokens, "tokenizer.ggml.token_type": kinds, "tokenizer.ggml.scores": scores,
    }));
    assert_eq!(cut(&tokenizer, "abc ab<s>b\n"), " a|bc| |ab|<s>| |b|\n");
    assert_eq!(tokenizer.encode("é").unwrap()[1..], [2 + 0xc3, 2 + 0xa9]);
    assert_eq!(tokenizer.encode_plain("<s>").unwrap().len(), 4);
    assert!(tokenizer.defaults.adds_bos);
}

#[test]
fn a_folder_gives_its_stops_templates_sampling_and_bos() {
    let scratch = Scratch::granite();
    assert!(!open(scratch.path()).defaults.adds_bos);
    let end = open(scratch.path()).defaults.eos.unwrap();
    scratch.edit(
        "generation_config.json",
        json!({"eos_token_id": [7, 9999], "temperature": 0.5, "top_k": 20}),
    );
    let templates =
        json!([{"name": "default", "template": "a"}, {"name": "tool_use", "template": "b"}]);
    scratch.edit("tokenizer_config.json", json!({"chat_template": templates}));
    let [bos, text] = [("SpecialToken", "bos"), ("Sequence", "A")]
        .map(|(kind, id)| json!({kind: {"id": id, "type_id": 0}}));
    let adds_bos = json!({
        "type": "TemplateProcessing", "single": [bos, text], "pair": [text, {"Sequence": {"id": "B", "type_id": 0}}],
        "special_tokens": {"bos": {"id": "bos", "ids": [end], "tokens": ["<|end_of_text|>"]}},
    });
    scratch.edit("tokenizer.json", json!({"post_processor": adds_bos}));

    let tokenizer = open(scratch.path());
    assert_eq!(tokenizer.encode("x").unwrap(), [u32::from(b'x')]);
    let defaults = tokenizer.defaults;
    assert_eq!((defaults.stops, defaults.adds_bos), (vec![7, end], true));
    assert_eq!(
        [defaults.template, defaults.tool_template],
        ["a", "b"].map(|text| Some(text.into()))
    );
    assert_eq!(
        defaults.sampling,
        Sampling { temperature: Some(0.5), top_k: Some(20), ..Sampling::default() }
    );
    scratch.write("chat_template.jinja", "\u{feff}c\r\nd");
    assert_eq!(open(scratch.path()).defaults.template.unwrap(), "c\nd");
}
