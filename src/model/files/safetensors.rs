//! The weights of a Hugging Face folder, in one file or in shards.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use safetensors::{Dtype, SafeTensorError, SafeTensors};

use super::{Keys, Tensor, Tensors, is_inside, read_json, unreadable, unsupported};
use crate::limits::{self, MODEL_TEXT_BYTES};
use crate::quant::Encoding;

pub const INDEX: &str = "model.safetensors.index.json";
pub const SINGLE: &str = "model.safetensors";

/// The names of the files that should hold the weights.
pub fn shards(folder: &Path) -> Result<BTreeSet<String>> {
    let index = folder.join(INDEX);
    if !index.exists() {
        return Ok([SINGLE.to_owned()].into());
    }
    let files = read_json::<Keys>(&index)?.require("weight_map");
    let files: BTreeMap<String, String> = files.with_context(|| unreadable(&index))?;
    let files: BTreeSet<_> = files.into_values().collect();
    match files.iter().find(|file| !is_inside(file)) {
        Some(file) => bail!("{}: {file:?} is outside the model's folder", unreadable(&index)),
        None => Ok(files),
    }
}

/// Tensors of bytes, by name: the parts of MXFP4 ones, which may lie in different shards.
type Parts = BTreeMap<String, (Vec<usize>, Bytes)>;

pub fn open(folder: &Path) -> Result<Tensors> {
    let (mut tensors, mut parts) = (Tensors::default(), Parts::new());
    for shard in shards(folder)? {
        let path = folder.join(shard);
        read_shard(&path, &mut tensors, &mut parts).with_context(|| unreadable(&path))?;
    }
    while let Some((name, (mut shape, codes))) = parts.pop_first() {
        let joined = name.strip_suffix("_blocks").and_then(|stem| {
            let (blocks, exponents) = parts.remove(&format!("{stem}_scales"))?;
            (shape.pop() == Some(16) && shape == blocks).then_some(())?;
            *shape.last_mut()? = shape.last()?.checked_mul(32)?;
            Some((stem.to_owned(), Tensor::mxfp4(shape, codes, exponents)))
        });
        let (name, tensor) = joined.with_context(|| {
            format!("{}: tensor {name:?} holds bytes, but not MXFP4", unreadable(folder))
        })?;
        tensors.insert(name, tensor)?;
    }
    Ok(tensors)
}

fn read_shard(path: &Path, tensors: &mut Tensors, parts: &mut Parts) -> Result<()> {
    use SafeTensorError::{HeaderTooSmall, InvalidHeaderLength, MetadataIncompleteBuffer};

    let map = tensors.map(path)?;
    let claimed = map.first_chunk().map_or(0, |&length| u64::from_le_bytes(length));
    // A length that the file cannot hold is damage, which has its own message.
    if claimed <= map.len() as u64 {
        limits::check_size(claimed as usize, MODEL_TEXT_BYTES).context("its header")?;
    }
    let (header_bytes, header) = match SafeTensors::read_metadata(&map) {
        Err(HeaderTooSmall | InvalidHeaderLength | MetadataIncompleteBuffer) => {
            bail!("the file is cut short or damaged: its {} bytes do not fit its header", map.len())
        }
        other => other.context("it is not a safetensors file")?,
    };
    for (name, info) in header.tensors() {
        let start = size_of::<u64>() + header_bytes + info.data_offsets.0;
        let (shape, bytes) = (info.shape.clone(), info.data_offsets.1 - info.data_offsets.0);
        if info.dtype == Dtype::U8 {
            let part = (shape, map.slice(start..start + bytes));
            ensure!(parts.insert(name.clone(), part).is_none(), "{name:?} is there twice");
            continue;
        }
        let dtype = info.dtype.to_string();
        let encoding = Encoding::named(&dtype)
            .ok_or_else(|| unsupported("tensor type", &dtype, ["F32", "F16", "BF16", "MXFP4"]))?;
        tensors.insert(name, Tensor::new(encoding, shape, &map, start)?)?;
    }
    Ok(())
}
