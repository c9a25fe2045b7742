//! From a model's files to its weights and its tokenizer.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use sha2::Digest;

use super::blueprint::Blueprint;
use super::cache::{self, Entry, Writer};
use super::calibrate::{self, Probe};
use super::files::{Container, Keys, Tensors, gguf, read_json, safetensors};
use super::progress::{Meter, Watcher};
use super::recipe::Recipe;
use super::spec::Spec;
use super::{Name, Plan, Settings, Tokenizer, hub};
use crate::quant::{ENCODINGS, Quant};

/// A model's files, opened.
pub struct Source {
    /// Its hub id or its full path.
    origin: String,
    name: String,
    path: PathBuf,
    keys: Keys,
    /// Absent for safetensors.
    gguf: Option<gguf::Metadata>,
    tensors: Tensors,
}

pub struct Weights {
    pub plan: Arc<Plan>,
    /// Hex digits that change whenever the plan's results could.
    pub identity: String,
    /// What most of the weights are, such as `q4` or `Q4_K`.
    pub encoding: String,
    pub bytes: u64,
}

/// Opens the model that `settings` names. Only a hub model that is not downloaded needs the network.
pub fn locate(settings: &Settings, watcher: Watcher) -> Result<Source> {
    match Name::parse(&settings.name, &settings.aliases)? {
        Name::Path(path) => Source::open(&path),
        Name::Hub(id) => {
            let local = match hub::find(&id)? {
                Some(local) => local,
                None => hub::pull(&id, watcher)?,
            };
            Ok(Source { origin: local.name, name: id.to_string(), ..Source::open(&local.path)? })
        }
    }
}

/// Reads all that mica takes from a GGUF file before it converts the weights: the header, the
/// settings, each tensor's place in the plan, and the tokenizer. It is for fuzzing.
pub fn check_gguf(file: &[u8]) -> Result<()> {
    let mut tensors = Tensors::default();
    let metadata = gguf::read(&file.to_vec().into(), &mut tensors)?;
    let spec = Spec::read(&metadata.keys, Container::Gguf);
    let blueprint = spec.and_then(|spec| Blueprint::new(&spec, &tensors, Quant::None));
    Tokenizer::from_gguf(&metadata)?.encode("It's 2027,\n  naïve 水")?;
    blueprint.map(drop)
}

impl Source {
    /// Opens a Hugging Face folder or a GGUF file.
    pub fn open(path: &Path) -> Result<Self> {
        ensure!(path.exists(), "there is no model at {}", path.display());
        let in_folder = path.extension().is_some_and(|end| end.eq_ignore_ascii_case("safetensors"));
        let path = path.parent().filter(|_| in_folder && path.is_file()).unwrap_or(path);
        let (keys, gguf, tensors) = if path.is_dir() {
            (read_json(&path.join("config.json"))?, None, safetensors::open(path)?)
        } else {
            let (metadata, tensors) = gguf::open(path)?;
            (metadata.keys.clone(), Some(metadata), tensors)
        };
        let name = path.file_name().unwrap_or(path.as_os_str()).display().to_string();
        Ok(Self {
            origin: path.display().to_string(),
            name,
            path: path.into(),
            keys,
            gguf,
            tensors,
        })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn tokenizer(&self) -> Result<Tokenizer> {
        let tokenizer = match &self.gguf {
            Some(metadata) => Tokenizer::from_gguf(metadata),
            None => Tokenizer::from_folder(&self.path, &self.keys),
        };
        tokenizer.with_context(|| format!("cannot load the tokenizer of {}", self.origin))
    }

    /// Maps the converted weights, and makes them first if need be. A GGUF ignores `quant`.
    pub fn weights(&self, quant: Quant, probe: Probe, watcher: Watcher) -> Result<Weights> {
        self.weights_in(&cache::root()?, quant, probe, watcher)
    }

    /// As [`Self::weights`], with the converted ones kept in `folder`.
    pub fn weights_in(
        &self,
        folder: &Path,
        quant: Quant,
        probe: Probe,
        watcher: Watcher,
    ) -> Result<Weights> {
        let weights = self.map_or_convert(folder, quant, probe, watcher);
        self.tensors.release_pages();
        weights.with_context(|| format!("cannot load {}", self.origin))
    }

    fn map_or_convert(
        &self,
        folder: &Path,
        quant: Quant,
        probe: Probe,
        watcher: Watcher,
    ) -> Result<Weights> {
        let (container, quant) = match self.gguf {
            Some(_) => (Container::Gguf, Quant::None),
            None => (Container::Safetensors, quant),
        };
        let blueprint = Blueprint::new(&Spec::read(&self.keys, container)?, &self.tensors, quant)?;
        let recipes = &blueprint.recipes;
        let stamp = self.tensors.stamp.clone().chain_update(serde_json::to_vec(&self.keys.0)?);
        let entry = Entry::new(folder, &self.origin, quant, stamp, recipes);
        let bytes = entry.bytes() as u64;
        let (encoding, label) = match quant {
            Quant::None => (commonest_encoding(recipes), format!("Repacking {}", self.name)),
            _ => (quant.to_string(), format!("Converting {} to {quant}", self.name)),
        };
        let fill = |writer: &mut Writer| match recipes.iter().any(|recipe| recipe.calibrated) {
            true => calibrate::write(&blueprint, self.tokenizer().ok().as_ref(), probe, writer),
            false => recipes.iter().try_for_each(|recipe| writer.write(recipe, None, None)),
        };
        let made = match entry.open() {
            Some(made) => made,
            None => entry.make(&mut Meter::new(watcher, label, bytes), &self.tensors, fill)?,
        };
        let step = |draft| blueprint.step(draft, |recipe| Ok(made[recipe].clone()));
        let plan = blueprint.plan(blueprint.steps.iter().map(step).collect::<Result<_>>()?);
        Ok(Weights { plan: Arc::new(plan), identity: entry.identity, encoding, bytes })
    }
}

fn commonest_encoding(recipes: &[Recipe]) -> String {
    let mut weights = HashMap::new();
    for recipe in recipes {
        *weights.entry(recipe.format).or_insert(0) += recipe.size.iter().product::<usize>();
    }
    let commonest = ENCODINGS.iter().max_by_key(|encoding| weights.get(&encoding.format));
    commonest.map_or_else(String::new, |encoding| encoding.name.to_owned())
}
