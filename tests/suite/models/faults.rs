//! Model files that are odd, damaged or beyond mica.

use std::fs;

use anyhow::Result;
use mica::model::{Source, Weights};
use mica::quant::{ENCODINGS, Encoding, Quant};
use serde_json::{Value, json};

use super::{Scratch, assert_refused, matrix_bytes, merged};
use crate::support::files::{Tensor, gguf, gguf_sections};
use crate::support::{Noise, tiny_gguf_contents, tiny_granite, tiny_granite_gguf};

const SHARD: &str = "model-00002-of-00002.safetensors";
const LFS_POINTER: &str = "version https://git-lfs.github.com/spec/v1\noid sha256:12ab\nsize 99\n";

pub fn load_bytes(bytes: &[u8]) -> Result<Weights> {
    let scratch = Scratch::new();
    scratch.load(&scratch.write("odd.gguf", bytes), Quant::Q4)
}

pub fn tiny_with(changes: Value) -> Vec<u8> {
    let (metadata, tensors) = tiny_gguf_contents();
    gguf(&merged(metadata, changes), &tensors)
}

#[track_caller]
pub fn assert_is_tiny(weights: Result<Weights>) {
    let right = Scratch::new().load(tiny_granite_gguf(), Quant::None).unwrap();
    assert!(matrix_bytes(&weights.unwrap().plan) == matrix_bytes(&right.plan));
}

#[test]
fn a_folder_and_its_gguf_give_the_same_matrices() {
    assert_is_tiny(Scratch::new().load(tiny_granite(), Quant::None));
}

#[test]
fn data_starts_at_the_alignment_with_no_padding_to_spare() {
    for alignment in [16, 32, 64] {
        let (metadata, tensors) = tiny_gguf_contents();
        let named = |name: &str| {
            merged(metadata.clone(), json!({"general.alignment": alignment, "general.name": name}))
        };
        let bare = gguf_sections(&named(""), &tensors).0.len();
        // The table ends on the alignment, then one byte past it.
        for past in [0, 1] {
            let name = "x".repeat(bare.next_multiple_of(alignment) - bare + past);
            assert_is_tiny(load_bytes(&gguf(&named(&name), &tensors)));
        }
    }
    assert_refused(load_bytes(&tiny_with(json!({"general.alignment": 0}))), &["alignment, 0,"]);
}

#[test]
fn a_split_gguf_loads_from_any_part_and_names_a_missing_one() {
    let (scratch, (metadata, tensors)) = (Scratch::new(), tiny_gguf_contents());
    let first = gguf(&merged(metadata, json!({"split.count": 3})), &[]);
    let later = |tensors| gguf(&json!({"split.count": 3}), tensors);
    let paths = [(1, first), (2, later(&tensors[..7])), (3, later(&tensors[7..]))]
        .map(|(part, bytes)| scratch.write(&format!("m-0000{part}-of-00003.gguf"), bytes));
    assert_is_tiny(scratch.load(&paths[0], Quant::None));
    assert_is_tiny(scratch.load(&paths[1], Quant::None));
    let renamed = scratch.write("m.gguf", fs::read(&paths[0]).unwrap());
    assert_refused(scratch.load(&renamed, Quant::None), &["one of 3 parts"]);
    fs::remove_file(&paths[2]).unwrap();
    assert_refused(scratch.load(&paths[0], Quant::None), &["m-00003-of-00003.gguf"]);
}

#[test]
fn a_gguf_may_mix_every_type() {
    const SIDE: usize = 256;
    let (metadata, tensors) = tiny_gguf_contents();
    let sizes = json!({
        "granite.embedding_length": SIDE, "granite.feed_forward_length": SIDE,
        "granite.attention.head_count": 4, "granite.attention.head_count_kv": 4,
    });
    let mut encodings = ENCODINGS.iter().cycle();
    let widen = |tensor: Tensor| match tensor.shape.len() {
        1 => Tensor::floats(&tensor.name, &[SIDE], "F32", &[1.0; SIDE]),
        _ => {
            let encoding = encodings.next().unwrap();
            let bytes = Noise::named(&tensor.name).bytes(SIDE * encoding.row_bytes(SIDE).unwrap());
            Tensor { shape: vec![SIDE; 2], kind: encoding.name.into(), bytes, ..tensor }
        }
    };
    let output = Tensor { name: "output.weight".into(), ..tensors[0].clone() };
    let tensors: Vec<_> = tensors.into_iter().chain([output]).map(widen).collect();
    let plan = load_bytes(&gguf(&merged(metadata, sizes), &tensors)).unwrap().plan;

    let bits = |row: [f32; SIDE]| row.map(|x| if x.is_nan() { 1 } else { (x + 0.0).to_bits() });
    let mut stored = tensors.iter().filter(|tensor| tensor.shape.len() == 2);
    for matrix in plan.steps.iter().filter_map(|step| step.matrix()) {
        let sources: Vec<_> = stored.by_ref().take(matrix.rows / SIDE).collect();
        for row in 0..matrix.rows {
            let (source, index) = (sources[row % sources.len()], row / sources.len());
            let bytes = source.bytes.chunks(source.bytes.len() / SIDE).nth(index).unwrap();
            let (mut found, mut right) = ([0.0; SIDE], [0.0; SIDE]);
            matrix.decode_row(0, row, &mut found);
            Encoding::named(&source.kind).unwrap().decode(bytes, &mut right);
            assert!(bits(found) == bits(right), "row {index} of {}", source.name);
        }
    }
    assert!(stored.next().is_none());
}

#[test]
fn what_is_unknown_is_refused_by_name() {
    let (metadata, mut tensors) = tiny_gguf_contents();
    for (id, name) in [("16", "IQ2_XXS"), ("999", "number 999")] {
        tensors[0].kind = id.into();
        assert_refused(load_bytes(&gguf(&metadata, &tensors)), &["odd.gguf", name, "Q4_K, Q5_K"]);
    }
    let mamba = tiny_with(json!({"general.architecture": "mamba"}));
    assert_refused(load_bytes(&mamba), &["odd.gguf", "\"mamba\"", "llama, granite"]);

    let tokenizer = |changes| {
        let scratch = Scratch::new();
        Source::open(&scratch.write("odd.gguf", tiny_with(changes)))?.tokenizer()
    };
    assert_refused(tokenizer(json!({"tokenizer.ggml.pre": "viking"})), &["\"viking\"", "refact"]);
    assert_refused(tokenizer(json!({"tokenizer.ggml.pre": null})), &["no tokenizer.ggml.pre"]);
    assert_refused(tokenizer(json!({"tokenizer.ggml.model": "bert"})), &["\"bert\"", "gpt2"]);
    let none = json!({"tokenizer.ggml.model": "none"});
    assert_refused(tokenizer(none.clone()), &["tokenizer of", "has none"]);
    assert_is_tiny(load_bytes(&tiny_with(none)));
}

#[test]
fn settings_that_mica_cannot_follow_are_refused() {
    let cases = [
        (json!({"model_type": "gemma3"}), "\"gemma3\" is not supported"),
        (json!({"hidden_act": "gelu"}), "\"gelu\""),
        (json!({"rope_scaling": {"type": "longrope"}}), "\"longrope\""),
        (json!({"partial_rotary_factor": 0.5}), "part of a head"),
        (json!({"quantization_config": {"quant_method": "awq"}}), "\"awq\""),
        (json!({"hidden_size": null}), "no hidden_size"),
        (json!({"hidden_size": "wide"}), "hidden_size is wrong"),
        (json!({"logits_scaling": 0}), "logits_scaling is not above 0"),
        (json!({"num_hidden_layers": 4_000_000_000_u64}), "over the limit"),
        (json!({"num_key_value_heads": 4}), "6 heads cannot share 4"),
        (json!({"head_dim": 24}), "multiple of 16"),
        (json!({"intermediate_size": 128}), "has shape [160, 96]"),
        (json!({"num_hidden_layers": 3}), "model.layers.2.input_layernorm.weight\" is missing"),
        (json!({"num_hidden_layers": 1}), "model.layers.1.input_layernorm.weight\" has no place"),
        (json!({"tie_word_embeddings": false}), "lm_head.weight\" is missing"),
    ];
    for (changes, words) in cases {
        let scratch = Scratch::granite();
        scratch.edit("config.json", changes);
        assert_refused(scratch.load(scratch.path(), Quant::Q4), &[words]);
    }
}

#[test]
fn a_file_cut_short_or_left_as_a_pointer_is_named() {
    let whole = fs::read(tiny_granite_gguf()).unwrap();
    for length in [0, 3, 20, 500, whole.len() / 2, whole.len() - 1] {
        assert_refused(load_bytes(&whole[..length]), &["odd.gguf", "cut short"]);
    }
    assert_refused(load_bytes(LFS_POINTER.as_bytes()), &["odd.gguf", "Git LFS pointer"]);
    assert_refused(load_bytes(b"<html>Not found</html>"), &["odd.gguf", "not a GGUF"]);

    let scratch = Scratch::granite();
    let whole = fs::read(scratch.path().join(SHARD)).unwrap();
    let load = || scratch.load(scratch.path(), Quant::Q4);
    for length in [0, 100, whole.len() - 1] {
        scratch.write(SHARD, &whole[..length]);
        assert_refused(load(), &[SHARD, "cut short"]);
    }
    fs::remove_file(scratch.write(SHARD, "")).unwrap();
    assert_refused(load(), &[SHARD]);
    scratch.write(SHARD, LFS_POINTER);
    assert_refused(load(), &[SHARD, "Git LFS pointer"]);
}

#[test]
fn counts_in_a_header_have_limits() {
    let whole = fs::read(tiny_granite_gguf()).unwrap();
    let array = b"tokenizer.ggml.tokens";
    let items = whole.windows(array.len()).position(|key| key == array).unwrap() + array.len() + 8;
    for (at, things) in [(8, "tensors"), (16, "keys"), (24, "string"), (items, "array")] {
        let mut bytes = whole.clone();
        bytes[at..at + 8].copy_from_slice(&(1_u64 << 60).to_le_bytes());
        assert_refused(load_bytes(&bytes), &[things, "the limit is"]);
    }
}

#[test]
fn json_with_a_bom_and_crlf_reads_as_usual() {
    let scratch = Scratch::granite();
    for name in
        ["config", "tokenizer", "tokenizer_config", "generation_config", "model.safetensors.index"]
    {
        let name = format!("{name}.json");
        let json: Value =
            serde_json::from_slice(&fs::read(scratch.path().join(&name)).unwrap()).unwrap();
        scratch.write(&name, format!("\u{feff}{json:#}").replace('\n', "\r\n"));
    }
    assert_is_tiny(scratch.load(scratch.path(), Quant::None));
    let defaults = |folder| Source::open(folder).unwrap().tokenizer().unwrap().defaults;
    assert_eq!(defaults(scratch.path()), defaults(tiny_granite()));
}
