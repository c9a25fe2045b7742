//! Writers of safetensors and GGUF files.

use mica::quant::Encoding;
use serde_json::{Map, Value, json};

#[derive(Clone)]
pub struct Tensor {
    pub name: String,
    /// Outermost first.
    pub shape: Vec<usize>,
    /// Its type's name, such as `BF16` or `Q4_K`; in GGUF, also a bare type number.
    pub kind: String,
    pub bytes: Vec<u8>,
}

impl Tensor {
    /// `kind` is `F32`, `F16` or `BF16`.
    pub fn floats(name: &str, shape: &[usize], kind: &str, values: &[f32]) -> Self {
        let bytes = values.iter().flat_map(|&value| match kind {
            "F32" => value.to_le_bytes().to_vec(),
            "F16" => half::f16::from_f32(value).to_le_bytes().to_vec(),
            _ => half::bf16::from_f32(value).to_le_bytes().to_vec(),
        });
        Self { name: name.into(), shape: shape.into(), kind: kind.into(), bytes: bytes.collect() }
    }
}

pub fn safetensors(tensors: &[Tensor]) -> Vec<u8> {
    let (mut header, mut data) = (Map::new(), Vec::<u8>::new());
    for Tensor { name, shape, kind, bytes } in tensors {
        let offsets = [data.len(), data.len() + bytes.len()];
        header
            .insert(name.clone(), json!({"dtype": kind, "shape": shape, "data_offsets": offsets}));
        data.extend(bytes);
    }
    [string(&Value::from(header).to_string()), data].concat()
}

/// `metadata` is an object. Its whole numbers are written as u32, and the others as f32.
pub fn gguf(metadata: &Value, tensors: &[Tensor]) -> Vec<u8> {
    let (mut file, data) = gguf_sections(metadata, tensors);
    file.resize(file.len().next_multiple_of(alignment(metadata)), 0);
    [file, data].concat()
}

/// The header up to the end of the tensor table, and the data.
pub fn gguf_sections(metadata: &Value, tensors: &[Tensor]) -> (Vec<u8>, Vec<u8>) {
    let pairs = metadata.as_object().unwrap();
    let mut header = [*b"GGUF", 3_u32.to_le_bytes()].concat();
    header.extend([tensors.len(), pairs.len()].into_iter().flat_map(long));
    for (key, value) in pairs {
        let (kind, bytes) = gguf_value(value);
        header.extend([string(key), kind.to_le_bytes().into(), bytes].concat());
    }
    let mut data = Vec::new();
    for Tensor { name, shape, kind, bytes } in tensors {
        data.resize(data.len().next_multiple_of(alignment(metadata)), 0);
        let id = Encoding::named(kind).map_or_else(|| kind.parse().unwrap(), |kind| kind.gguf_id);
        header.extend(string(name));
        header.extend((shape.len() as u32).to_le_bytes());
        header.extend(shape.iter().rev().copied().flat_map(long));
        header.extend(id.to_le_bytes());
        header.extend(long(data.len()));
        data.extend(bytes);
    }
    (header, data)
}

fn alignment(metadata: &Value) -> usize {
    metadata["general.alignment"].as_u64().map_or(32, |alignment| alignment.max(1) as usize)
}

/// Its type number and its bytes.
fn gguf_value(value: &Value) -> (u32, Vec<u8>) {
    match value {
        Value::Number(number) => match number.as_u64() {
            Some(whole) => (4, (whole as u32).to_le_bytes().into()),
            None => (6, (number.as_f64().unwrap() as f32).to_le_bytes().into()),
        },
        Value::Bool(flag) => (7, vec![u8::from(*flag)]),
        Value::String(text) => (8, string(text)),
        Value::Array(items) => {
            let (kinds, bytes): (Vec<u32>, Vec<_>) = items.iter().map(gguf_value).unzip();
            (9, [kinds[0].to_le_bytes().into(), long(items.len()).into(), bytes.concat()].concat())
        }
        Value::Null | Value::Object(_) => panic!("GGUF cannot hold {value}"),
    }
}

fn long(number: usize) -> [u8; 8] {
    (number as u64).to_le_bytes()
}

fn string(text: &str) -> Vec<u8> {
    [&long(text.len()), text.as_bytes()].concat()
}
