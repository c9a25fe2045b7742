//! GGUF versions 2 and 3, in one file or split.
//!
//! ```text
//! file   = "GGUF"  u32 version  u64 tensors  u64 pairs  pair*  tensor*  padding  data
//! pair   = string  u32 type  value          string = u64 length  bytes
//! array  = u32 type  u64 count  value*      tensor = string  u32 rank  u64 size*  u32 type  u64 offset
//! ```

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use bytemuck::{Pod, pod_read_unaligned};
use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{Keys, Tensor, Tensors, unreadable, unsupported};
use crate::limits::{self, GGUF_ARRAY_DEPTH, GGUF_ARRAY_ITEMS, GGUF_ENTRIES, MODEL_HEADER_BYTES};
use crate::quant::{ENCODINGS, Encoding};

const STRING: u32 = 8;
const ARRAY: u32 = 9;

/// The types that mica does not read, so that it can refuse them by name.
#[rustfmt::skip]
const OTHER_TYPES: [(u32, &str); 20] = [
    (9, "Q8_1"), (15, "Q8_K"), (16, "IQ2_XXS"), (17, "IQ2_XS"), (18, "IQ3_XXS"), (19, "IQ1_S"),
    (21, "IQ3_S"), (22, "IQ2_S"), (24, "I8"), (25, "I16"), (26, "I32"), (27, "I64"), (28, "F64"),
    (29, "IQ1_M"), (34, "TQ1_0"), (35, "TQ2_0"), (40, "NVFP4"), (41, "Q1_0"), (42, "Q2_0"),
    (43, "F8_E4M3"),
];

#[derive(Default)]
pub struct Metadata {
    /// An array is its one value if it repeats that for each layer, and otherwise empty.
    pub keys: Keys,
    /// Read only when asked for, since most are the tokenizer's.
    arrays: HashMap<String, Bytes>,
}

impl Metadata {
    pub fn array<T: DeserializeOwned>(&self, key: &str) -> Result<Vec<T>> {
        let mut reader =
            Reader::new(self.arrays.get(key).with_context(|| format!("it has no {key}"))?);
        let (kind, count) = reader.array_header()?;
        let items = (0..count).map(|_| Ok(serde_json::from_value(reader.value(kind)?)?));
        items.collect::<Result<_>>().with_context(|| format!("its {key} is wrong"))
    }
}

/// Every file of the model that `path` is a part of, in order: `name-00001-of-00003.gguf` and on.
pub fn parts(path: &Path) -> Vec<PathBuf> {
    let split = || {
        let (rest, count) = path.file_stem()?.to_str()?.rsplit_once("-of-")?;
        let (name, index) = rest.rsplit_once('-')?;
        let number = |digits: &str| digits.parse::<u16>().ok().filter(|_| digits.len() == 5);
        let (count, extension) = (number(index).and(number(count))?, path.extension()?.display());
        let part = |i| path.with_file_name(format!("{name}-{i:05}-of-{count:05}.{extension}"));
        (count > 0).then(|| (1..=count).map(part).collect())
    };
    split().unwrap_or_else(|| vec![path.to_owned()])
}

pub fn open(path: &Path) -> Result<(Metadata, Tensors)> {
    let (parts, mut tensors) = (parts(path), Tensors::default());
    let mut read_part = |index: usize| {
        let metadata = read(&tensors.map(&parts[index])?, &mut tensors)?;
        let count = metadata.keys.get::<usize>("split.count")?.unwrap_or(1);
        ensure!(
            count <= parts.len(),
            "it is one of {count} parts, whose names must end like -00001-of-{count:05}.gguf"
        );
        let number = metadata.keys.get::<u16>("split.no")?.map_or(index, usize::from);
        ensure!(number == index, "it is part {}, whatever its name says", number + 1);
        Ok(metadata)
    };
    let mut read_part = |index: usize| read_part(index).with_context(|| unreadable(&parts[index]));
    let metadata = read_part(0)?;
    for index in 1..parts.len() {
        read_part(index)?;
    }
    Ok((metadata, tensors))
}

/// Adds one file's tensors, and gives its metadata.
pub fn read(file: &Bytes, tensors: &mut Tensors) -> Result<Metadata> {
    let mut reader = Reader::new(file);
    ensure!(reader.bytes(4)? == b"GGUF", "it is not a GGUF file");
    match reader.number::<u32>()? {
        2 | 3 => {}
        version if version.swap_bytes() == 3 => bail!("it is big-endian; mica reads little-endian"),
        version => bail!("it is GGUF version {version}; mica reads 2 and 3"),
    }
    let tensor_count = reader.count("tensors", GGUF_ENTRIES)?;
    let metadata = reader.metadata()?;
    let mut table: Vec<_> = (0..tensor_count).map(|_| reader.tensor()).collect::<Result<_>>()?;

    // The specification asks for a multiple of 8, and llama.cpp for a power of two.
    let alignment = metadata.keys.get::<u32>("general.alignment")?.unwrap_or(32) as usize;
    ensure!(
        alignment.is_power_of_two() || alignment > 0 && alignment.is_multiple_of(8),
        "its alignment, {alignment}, is neither a power of two nor a multiple of 8"
    );
    let (data, mut end) = (reader.at.next_multiple_of(alignment), 0);
    table.sort_by_key(|entry| entry.offset);
    for Entry { name, shape, encoding, offset } in table {
        ensure!(offset.is_multiple_of(alignment), "tensor {name:?} is not aligned");
        ensure!(offset >= end, "tensor {name:?} overlaps another");
        let tensor = Tensor::new(encoding, shape, file, data.saturating_add(offset));
        let tensor = tensor.with_context(|| format!("tensor {name:?}"))?;
        end = offset + tensor.stored_bytes();
        tensors.insert(name, tensor)?;
    }
    Ok(metadata)
}

struct Entry {
    name: String,
    shape: Vec<usize>,
    encoding: &'static Encoding,
    offset: usize,
}

struct Reader<'a> {
    file: &'a Bytes,
    at: usize,
}

impl<'a> Reader<'a> {
    fn new(file: &'a Bytes) -> Self {
        Self { file, at: 0 }
    }

    fn bytes(&mut self, count: usize) -> Result<&'a [u8]> {
        let start = self.at;
        self.at += count;
        limits::check_size(self.at, MODEL_HEADER_BYTES).context("its header")?;
        self.file.get(start..self.at).context("the file is cut short, within its header")
    }

    fn number<T: Pod>(&mut self) -> Result<T> {
        Ok(pod_read_unaligned(self.bytes(size_of::<T>())?))
    }

    fn count(&mut self, things: &str, most: u64) -> Result<usize> {
        let count: u64 = self.number()?;
        ensure!(count <= most, "its header claims {count} {things}; the limit is {most}");
        Ok(count.try_into()?)
    }

    fn string_bytes(&mut self) -> Result<&'a [u8]> {
        let length = self.count("bytes in a string", MODEL_HEADER_BYTES as u64)?;
        self.bytes(length)
    }

    fn string(&mut self) -> Result<String> {
        Ok(String::from_utf8_lossy(self.string_bytes()?).into_owned())
    }

    fn value(&mut self, kind: u32) -> Result<Value> {
        Ok(match kind {
            0 => self.number::<u8>()?.into(),
            1 => self.number::<i8>()?.into(),
            2 => self.number::<u16>()?.into(),
            3 => self.number::<i16>()?.into(),
            4 => self.number::<u32>()?.into(),
            5 => self.number::<i32>()?.into(),
            6 => self.number::<f32>()?.into(),
            7 => (self.number::<u8>()? != 0).into(),
            STRING => self.string()?.into(),
            ARRAY => bail!("it is an array of arrays"),
            10 => self.number::<u64>()?.into(),
            11 => self.number::<i64>()?.into(),
            12 => self.number::<f64>()?.into(),
            _ => bail!("its metadata has a value of unknown type {kind}"),
        })
    }

    fn metadata(&mut self) -> Result<Metadata> {
        let mut metadata = Metadata::default();
        for _ in 0..self.count("metadata keys", GGUF_ENTRIES)? {
            let (key, kind) = (self.string()?, self.number()?);
            ensure!(!metadata.keys.0.contains_key(&key), "its key {key:?} is there twice");
            let value = if kind == ARRAY {
                metadata.arrays.insert(key.clone(), self.file.slice(self.at..));
                self.skip_array(1)?.unwrap_or(Value::Array(Vec::new()))
            } else {
                self.value(kind)?
            };
            metadata.keys.0.insert(key, value);
        }
        Ok(metadata)
    }

    fn array_header(&mut self) -> Result<(u32, usize)> {
        Ok((self.number()?, self.count("items in an array", GGUF_ARRAY_ITEMS)?))
    }

    /// Gives the number that every item is, if there is one.
    fn skip_array(&mut self, depth: usize) -> Result<Option<Value>> {
        ensure!(depth <= GGUF_ARRAY_DEPTH, "its arrays nest; the limit is {GGUF_ARRAY_DEPTH} deep");
        match self.array_header()? {
            (_, 0) => {}
            (STRING, count) => (0..count).try_for_each(|_| self.string_bytes().map(drop))?,
            (ARRAY, count) => (0..count).try_for_each(|_| self.skip_array(depth + 1).map(drop))?,
            (kind, count) => {
                let start = self.at;
                let first = self.value(kind)?;
                let rest = self.bytes((count - 1) * (self.at - start))?;
                // A run equals itself less one item only if all its items are equal.
                return Ok(self.file[start..].starts_with(rest).then_some(first));
            }
        }
        Ok(None)
    }

    fn tensor(&mut self) -> Result<Entry> {
        let (name, rank) = (self.string()?, self.number::<u32>()?);
        ensure!(rank <= 4, "tensor {name:?} has {rank} dimensions; the limit is 4");
        let sizes = (0..rank).map(|_| self.count("values in a dimension", u32::MAX.into()));
        let mut shape: Vec<_> = sizes.collect::<Result<_>>()?;
        shape.reverse();
        let id: u32 = self.number()?;
        let encoding =
            ENCODINGS.iter().find(|encoding| encoding.gguf_id == id).ok_or_else(|| {
                let known = OTHER_TYPES.iter().find(|other| other.0 == id);
                let kind = known.map_or(format!("number {id}"), |other| other.1.to_owned());
                unsupported("tensor type", &kind, ENCODINGS.iter().map(|encoding| encoding.name))
            })?;
        Ok(Entry { name, shape, encoding, offset: self.number::<u64>()?.try_into()? })
    }
}
