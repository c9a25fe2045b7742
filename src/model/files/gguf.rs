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
use serde_json::Value;

use super::{Keys, Place, Tensor, Tensors, unreadable, unsupported};
use crate::quant::{ENCODINGS, Encoding};

/// The most tensors, and the most metadata keys, in one file.
const MOST_ENTRIES: u64 = 1 << 16;
const MOST_ARRAY_ITEMS: u64 = 1 << 22;
const MOST_STRING_BYTES: u64 = 1 << 26;
const STRING: u32 = 8;
const ARRAY: u32 = 9;

/// The types that mica does not read, so that it can refuse them by name.
#[rustfmt::skip]
const OTHER_TYPES: [(u32, &str); 17] = [
    (9, "Q8_1"), (15, "Q8_K"), (16, "IQ2_XXS"), (17, "IQ2_XS"), (18, "IQ3_XXS"), (19, "IQ1_S"),
    (21, "IQ3_S"), (22, "IQ2_S"), (24, "I8"), (25, "I16"), (26, "I32"), (27, "I64"), (28, "F64"),
    (29, "IQ1_M"), (34, "TQ1_0"), (35, "TQ2_0"), (40, "NVFP4"),
];

pub struct Metadata {
    pub keys: Keys,
    /// Read only when asked for, since most are the tokenizer's.
    arrays: HashMap<String, Place>,
}

impl Metadata {
    pub fn array(&self, key: &str) -> Result<Vec<Value>> {
        let place = self.arrays.get(key).with_context(|| format!("it has no {key}"))?;
        let mut reader = Reader(&place.map[place.start..]);
        let (kind, count) = reader.array_header()?;
        (0..count).map(|_| reader.value(kind)).collect()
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
    let mut read = |path| read_part(path, &mut tensors).with_context(|| unreadable(path));
    let metadata = read(&parts[0])?;
    for part in &parts[1..] {
        read(part)?;
    }
    let count = metadata.keys.get::<usize>("split.count")?.unwrap_or(1);
    ensure!(
        count <= parts.len(),
        "{} is one of {count} parts, whose names must end like -00001-of-{count:05}.gguf",
        path.display()
    );
    Ok((metadata, tensors))
}

fn read_part(path: &Path, tensors: &mut Tensors) -> Result<Metadata> {
    let map = tensors.map(path)?;
    let place = |start| Place { map: map.clone(), start };
    let mut reader = Reader(&map);
    ensure!(reader.bytes(4)? == b"GGUF", "it is not a GGUF file");
    let version: u32 = reader.number()?;
    ensure!(matches!(version, 2 | 3), "it is GGUF version {version}; mica reads 2 and 3");
    let tensor_count = reader.count("tensors", MOST_ENTRIES)?;

    let mut metadata = Metadata { keys: Keys::default(), arrays: HashMap::new() };
    for _ in 0..reader.count("metadata keys", MOST_ENTRIES)? {
        let (key, kind) = (reader.string()?, reader.number()?);
        if kind == ARRAY {
            metadata.arrays.insert(key, place(map.len() - reader.0.len()));
            reader.skip_array()?;
        } else {
            metadata.keys.0.insert(key, reader.value(kind)?);
        }
    }
    let table: Vec<_> = (0..tensor_count).map(|_| reader.tensor()).collect::<Result<_>>()?;

    let alignment: u32 = metadata.keys.get("general.alignment")?.unwrap_or(32);
    ensure!(alignment.is_power_of_two(), "its alignment, {alignment}, is not a power of two");
    let data = (map.len() - reader.0.len()).next_multiple_of(alignment as usize);
    for Entry { name, shape, encoding, offset } in table {
        let tensor = Tensor::new(encoding, shape, place(data.saturating_add(offset)));
        let tensor = tensor.with_context(|| format!("tensor {name:?}"))?;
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

/// What is left of the header.
struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn bytes(&mut self, count: usize) -> Result<&'a [u8]> {
        self.0.split_off(..count).context("the file is cut short, within its header")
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
        let length = self.count("bytes in a string", MOST_STRING_BYTES)?;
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
            ARRAY => bail!("its metadata has an array of arrays"),
            10 => self.number::<u64>()?.into(),
            11 => self.number::<i64>()?.into(),
            12 => self.number::<f64>()?.into(),
            _ => bail!("its metadata has a value of unknown type {kind}"),
        })
    }

    fn array_header(&mut self) -> Result<(u32, usize)> {
        Ok((self.number()?, self.count("items in an array", MOST_ARRAY_ITEMS)?))
    }

    fn skip_array(&mut self) -> Result<()> {
        let (kind, count) = self.array_header()?;
        (0..count).try_for_each(|_| match kind {
            STRING => self.string_bytes().map(drop),
            _ => self.value(kind).map(drop),
        })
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
