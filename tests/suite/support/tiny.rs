//! A tiny Granite with random weights, as a folder and as a GGUF that holds the same model.
//!
//! `granite.jinja` is the chat template of ibm-granite/granite-3.3-2b-instruct (IBM, Apache-2.0).

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use serde_json::{Map, Value, json};

use super::Noise;
use super::files::{Tensor, gguf, safetensors};

const TEMPLATE: &str = include_str!("granite.jinja");
const LAYERS: usize = 2;
const WIDTH: usize = 96;
const HIDDEN: usize = 160;
const HEADS: usize = 6;
const KV_HEADS: usize = 2;
const HEAD_DIM: usize = WIDTH / HEADS;
const MERGES: [&str; 9] = ["Ġ Ġ", "Ġ t", "h e", "i n", "Ġt he", "Ġ a", "e r", "o n", "2 0"];
const CONTROLS: [&str; 6] = [
    "<|end_of_text|>",
    "<|start_of_role|>",
    "<|end_of_role|>",
    "<|tool_call|>",
    "<|start_of_cite|>",
    "<|end_of_cite|>",
];
/// The first token after the 256 bytes and the merges.
const END: usize = 256 + MERGES.len();

/// A folder of two shards. Each byte's token has that byte as its id.
pub fn tiny_granite() -> &'static Path {
    static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
        let (tensors, mut index) = (tensors(false), Map::new());
        for (i, shard) in tensors.chunks(tensors.len().div_ceil(2)).enumerate() {
            let file = format!("model-0000{}-of-00002.safetensors", i + 1);
            index.extend(shard.iter().map(|tensor| (tensor.name.clone(), json!(file))));
            keep(&format!("tiny-granite/{file}"), &safetensors(shard));
        }
        let settings =
            json!({"chat_template": TEMPLATE, "bos_token": CONTROLS[0], "eos_token": CONTROLS[0]});
        let files = [
            ("model.safetensors.index", json!({"weight_map": index})),
            ("config", config()),
            ("generation_config", json!({"bos_token_id": END, "eos_token_id": END})),
            ("tokenizer", tokenizer()),
            ("tokenizer_config", settings),
        ];
        let paths = files.map(|(name, json)| {
            keep(&format!("tiny-granite/{name}.json"), json.to_string().as_bytes())
        });
        paths[0].parent().unwrap().to_owned()
    });
    &FOLDER
}

pub fn tiny_granite_gguf() -> &'static Path {
    static FILE: LazyLock<PathBuf> = LazyLock::new(|| {
        let (metadata, tensors) = tiny_gguf_contents();
        keep("tiny-granite.gguf", &gguf(&metadata, &tensors))
    });
    &FILE
}

/// Writes a file under `target`, unless it is there as it should be.
fn keep(name: &str, bytes: &[u8]) -> PathBuf {
    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    if !fs::read(&path).is_ok_and(|there| there == bytes) {
        mica::paths::write_atomically(&path, |file| Ok(std::io::Write::write_all(file, bytes)?))
            .unwrap();
    }
    path
}

fn config() -> Value {
    json!({
        "model_type": "granite", "max_position_embeddings": 8192, "num_hidden_layers": LAYERS,
        "hidden_size": WIDTH, "intermediate_size": HIDDEN, "vocab_size": tokens().len(),
        "num_attention_heads": HEADS, "num_key_value_heads": KV_HEADS,
        "rms_norm_eps": 1e-5, "rope_theta": 5000.0, "tie_word_embeddings": true,
        "embedding_multiplier": 3.0, "attention_multiplier": 0.375,
        "residual_multiplier": 0.75, "logits_scaling": 0.5,
    })
}

pub fn tiny_gguf_contents() -> (Value, Vec<Tensor>) {
    let kinds: Vec<_> = (0..tokens().len()).map(|id| if id < END { 1 } else { 3 }).collect();
    let metadata = json!({
        "general.architecture": "granite", "granite.context_length": 8192,
        "granite.block_count": LAYERS, "granite.embedding_length": WIDTH,
        "granite.feed_forward_length": HIDDEN, "granite.attention.head_count": HEADS,
        "granite.attention.head_count_kv": KV_HEADS, "granite.rope.freq_base": 5000.0,
        "granite.attention.layer_norm_rms_epsilon": 1e-5, "granite.embedding_scale": 3.0,
        "granite.attention.scale": 0.375, "granite.residual_scale": 0.75, "granite.logit_scale": 0.5,
        "tokenizer.ggml.model": "gpt2", "tokenizer.ggml.pre": "refact",
        "tokenizer.ggml.tokens": tokens(), "tokenizer.ggml.token_type": kinds,
        "tokenizer.ggml.merges": MERGES, "tokenizer.chat_template": TEMPLATE,
        "tokenizer.ggml.bos_token_id": END, "tokenizer.ggml.eos_token_id": END,
    });
    (metadata, tensors(true))
}

fn tokens() -> Vec<String> {
    let mut stand_ins = '\u{100}'..;
    let bytes = (0..=u8::MAX).map(|byte| match byte {
        0..=32 | 127..=160 | 173 => stand_ins.next().unwrap().to_string(),
        _ => char::from(byte).to_string(),
    });
    bytes
        .chain(MERGES.map(|merge| merge.replace(' ', "")))
        .chain(CONTROLS.map(String::from))
        .collect()
}

fn tokenizer() -> Value {
    let vocabulary: Map<_, _> = tokens().into_iter().zip((0..END).map(Value::from)).collect();
    let added = CONTROLS.iter().zip(END..).map(|(name, id)| {
        json!({
            "id": id, "content": name, "special": true,
            "normalized": false, "single_word": false, "lstrip": false, "rstrip": false,
        })
    });
    let steps = json!([
        {"type": "Digits", "individual_digits": true},
        {"type": "ByteLevel", "add_prefix_space": false, "use_regex": true},
    ]);
    json!({
        "version": "1.0",
        "added_tokens": added.collect::<Value>(),
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": steps},
        "model": {"type": "BPE", "vocab": vocabulary, "merges": MERGES},
    })
}

fn tensors(gguf: bool) -> Vec<Tensor> {
    let mut tensors = Vec::new();
    let mut add = |prefixes: [&str; 2], names: [&str; 2], shape: &[usize]| {
        let names = [0, 1].map(|i| format!("{}{}.weight", prefixes[i], names[i]));
        let (centre, spread) = if shape.len() == 1 { (1.0, 0.5) } else { (0.0, 0.125) };
        let mut values = Noise::named(&names[0]).values(shape.iter().product(), centre, spread);
        if gguf && (names[1].contains("attn_q") || names[1].contains("attn_k")) {
            let heads = values.chunks(HEAD_DIM * WIDTH).map(|head| head.split_at(head.len() / 2));
            let pairs = heads.flat_map(|(a, b)| a.chunks(WIDTH).zip(b.chunks(WIDTH)));
            values = pairs.flat_map(|(a, b)| [a, b].concat()).collect();
        }
        let kind = if shape.len() == 1 { "F32" } else { "BF16" };
        tensors.push(Tensor::floats(&names[usize::from(gguf)], shape, kind, &values));
    };
    add(["model.", ""], ["embed_tokens", "token_embd"], &[tokens().len(), WIDTH]);
    add(["model.", ""], ["norm", "output_norm"], &[WIDTH]);
    for layer in 0..LAYERS {
        let prefixes = [&*format!("model.layers.{layer}."), &*format!("blk.{layer}.")];
        add(prefixes, ["input_layernorm", "attn_norm"], &[WIDTH]);
        add(prefixes, ["self_attn.q_proj", "attn_q"], &[WIDTH, WIDTH]);
        add(prefixes, ["self_attn.k_proj", "attn_k"], &[KV_HEADS * HEAD_DIM, WIDTH]);
        add(prefixes, ["self_attn.v_proj", "attn_v"], &[KV_HEADS * HEAD_DIM, WIDTH]);
        add(prefixes, ["self_attn.o_proj", "attn_output"], &[WIDTH, WIDTH]);
        add(prefixes, ["post_attention_layernorm", "ffn_norm"], &[WIDTH]);
        add(prefixes, ["mlp.gate_proj", "ffn_gate"], &[HIDDEN, WIDTH]);
        add(prefixes, ["mlp.up_proj", "ffn_up"], &[HIDDEN, WIDTH]);
        add(prefixes, ["mlp.down_proj", "ffn_down"], &[WIDTH, HIDDEN]);
    }
    tensors
}
