//! The weights of a Hugging Face folder, in one file or in shards.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use safetensors::{Dtype, SafeTensorError, SafeTensors};

use super::{Keys, Place, Tensor, Tensors, read_json, unreadable, unsupported};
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
    Ok(files.into_values().collect())
}

/// Tensors of bytes, by name: the parts of MXFP4 ones, which may lie in different shards.
type Parts = BTreeMap<String, (Vec<usize>, Place)>;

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
    let (header_bytes, header) = match SafeTensors::read_metadata(&map) {
        Err(HeaderTooSmall | InvalidHeaderLength | MetadataIncompleteBuffer) => {
            bail!("the file is cut short or damaged: its {} bytes do not fit its header", map.len())
        }
        other => other.context("it is not a safetensors file")?,
    };
    for (name, info) in header.tensors() {
        let start = size_of::<u64>() + header_bytes + info.data_offsets.0;
        let (shape, place) = (info.shape.clone(), Place { map: map.clone(), start });
        if info.dtype == Dtype::U8 {
            ensure!(
                parts.insert(name.clone(), (shape, place)).is_none(),
                "{name:?} is there twice"
            );
            continue;
        }
        let dtype = info.dtype.to_string();
        let encoding = Encoding::named(&dtype)
            .ok_or_else(|| unsupported("tensor type", &dtype, ["F32", "F16", "BF16", "MXFP4"]))?;
        tensors.insert(name, Tensor::new(encoding, shape, place)?)?;
    }
    Ok(())
}
