//! The GGUF reader against the format's specification, and on seeded random files.

use mica::model::check_gguf;
use serde_json::{Map, Value, json};

use super::faults::{assert_is_tiny, load_bytes, tiny_with};
use super::{assert_refused, merged};
use crate::support::files::{gguf, gguf_sections};
use crate::support::{Noise, tiny_gguf_contents};

fn below(noise: &mut Noise, end: usize) -> usize {
    u32::from_le_bytes([(); 4].map(|()| noise.byte())) as usize % end
}

fn shuffled<T>(noise: &mut Noise, items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut items: Vec<_> = items.into_iter().collect();
    items.sort_by_cached_key(|_| noise.byte());
    items
}

/// A number, a flag, a string or an array, by `kind`. Arrays hold lower kinds.
fn any_value(noise: &mut Noise, kind: usize) -> Value {
    let length = below(noise, 5);
    match kind {
        0 => noise.byte().into(),
        1 => (length > 2).into(),
        2 => "水x".repeat(length).into(),
        _ => {
            let kind = below(noise, kind);
            (0..=length).map(|_| any_value(noise, kind)).collect()
        }
    }
}

fn find(file: &[u8], text: &str) -> usize {
    file.windows(text.len()).position(|there| there == text.as_bytes()).unwrap()
}

#[test]
fn order_alignment_and_other_keys_never_matter() {
    let mut noise = Noise(3);
    for _ in 0..24 {
        let (metadata, tensors) = tiny_gguf_contents();
        let alignment = [1, 8, 24, 32, 4096][below(&mut noise, 5)];
        let mut metadata = merged(metadata, json!({"general.alignment": alignment}));
        for kind in 0..6 {
            metadata[format!("other.{kind}")] = any_value(&mut noise, kind);
        }
        let pairs = Map::from_iter(shuffled(&mut noise, metadata.as_object().unwrap().clone()));
        assert_is_tiny(load_bytes(&gguf(&pairs.into(), &shuffled(&mut noise, tensors))));
    }
}

#[test]
fn a_damaged_header_never_panics() {
    const CASES: usize = 3000;
    let (metadata, tensors) = tiny_gguf_contents();
    let metadata = merged(metadata, json!({"tokenizer.chat_template": null}));
    let (header, whole) = (gguf_sections(&metadata, &tensors).0.len(), gguf(&metadata, &tensors));
    let edges = [0, 1, 9, 1 << 20, 1 << 31, u32::MAX.into(), 1 << 63, u64::MAX];
    let (mut noise, mut refused) = (Noise(5), 0);
    for _ in 0..CASES {
        let (mut bytes, at) = (whole.clone(), below(&mut noise, header));
        let edge = edges[below(&mut noise, edges.len())].to_le_bytes();
        match below(&mut noise, 4) {
            0 => bytes[at] ^= noise.byte() | 1,
            1 => bytes[at..at + 4].copy_from_slice(&edge[..4]),
            2 => bytes[at..at + 8].copy_from_slice(&edge),
            _ => bytes.copy_within(at..at + 24, below(&mut noise, header)),
        }
        refused += usize::from(check_gguf(&bytes).is_err());
        assert_refused(check_gguf(&whole[..below(&mut noise, whole.len())]), &["cut short"]);
    }
    check_gguf(&whole).unwrap();
    assert!(refused > CASES / 2, "only {refused} were refused");
}

#[test]
fn what_the_format_forbids_is_refused() {
    let whole = tiny_with(json!({"other.a": 1, "other.b": 2}));
    // After the name come a rank, one size and a type.
    let offset = find(&whole, "output_norm.weight") + "output_norm.weight".len() + 16;
    let cases: [(usize, &[u8], &str); 5] = [
        (4, &[0, 0, 0, 3], "big-endian"),
        (4, &[1], "version 1"),
        (find(&whole, "other.b"), b"other.a", "\"other.a\" is there twice"),
        (offset, &[4], "not aligned"),
        (offset, &[32, 0, 0], "overlaps"),
    ];
    for (at, bytes, words) in cases {
        let mut file = whole.clone();
        file[at..at + bytes.len()].copy_from_slice(bytes);
        assert_refused(check_gguf(&file), &[words]);
    }
    assert_refused(load_bytes(&tiny_with(json!({"split.no": 1}))), &["it is part 2"]);
}

#[test]
fn settings_mean_what_they_do_in_llama_cpp() {
    assert_is_tiny(load_bytes(&tiny_with(json!({"granite.attention.head_count_kv": [2, 2]}))));
    let refused = [
        (json!({"granite.attention.head_count_kv": [2, 6]}), "head_count_kv is wrong"),
        (json!({"granite.rope.scaling.finetuned": false}), "no RoPE"),
        (json!({"granite.attention.causal": false}), "not causal"),
    ];
    for (changes, words) in refused {
        assert_refused(load_bytes(&tiny_with(changes)), &[words]);
    }
    let rope = |changes| load_bytes(&tiny_with(changes)).unwrap().plan.rope.clone();
    assert_eq!(rope(json!({"granite.rope.scaling.factor": 4.0})).frequencies[0], 0.25);
    assert_eq!(rope(json!({"granite.rope.scale_linear": 2.0})).frequencies[0], 0.5);
    assert_eq!(rope(json!({"granite.rope.scaling.factor": 0.0})).frequencies[0], 1.0);
    assert_eq!(rope(json!({"granite.rope.scaling.attn_factor": 1.5})).magnitude, 1.5);
}
