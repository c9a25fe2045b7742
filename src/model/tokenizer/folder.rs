//! The tokenizer of a Hugging Face folder.

use std::path::Path;

use anyhow::{Context, Result};
use serde::Deserialize;
use serde_json::Value;
use tokenizers::EncodeOptions;

use super::{ChatDefaults, Sampling, Tokenizer};
use crate::limits::{MODEL_TEXT_BYTES, TOKENIZER_BYTES};
use crate::model::files::{Keys, read_text, unreadable};

#[derive(Deserialize)]
#[serde(untagged)]
enum Templates {
    One(String),
    Named(Vec<NamedTemplate>),
}

#[derive(Deserialize)]
struct NamedTemplate {
    name: String,
    template: String,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Token {
    Name(String),
    Described { content: String },
}

impl Tokenizer {
    /// `config` is the folder's config.json.
    pub(in crate::model) fn from_folder(folder: &Path, config: &Keys) -> Result<Self> {
        let path = folder.join("tokenizer.json");
        let description = serde_json::from_str(&read_text(&path, TOKENIZER_BYTES)?);
        let tokenizer = description
            .map_err(Into::into)
            .and_then(Self::new)
            .with_context(|| unreadable(&path))?;
        let settings = Keys::read_optional(&folder.join("tokenizer_config.json"))?;
        let generation = Keys::read_optional(&folder.join("generation_config.json"))?;

        // Each file gives one id or a list.
        let listed = |key: &str| -> Vec<u32> {
            let values = [&generation, config].into_iter().filter_map(|keys| keys.0.get(key));
            let ids =
                values.flat_map(|ids| ids.as_array().map_or(std::slice::from_ref(ids), |ids| ids));
            ids.filter_map(|id| u32::deserialize(id).ok()).collect()
        };
        let named = |key| {
            let id = |(Token::Name(name) | Token::Described { content: name })| tokenizer.id(&name);
            anyhow::Ok(settings.get(key)?.and_then(id))
        };
        let stops = listed("eos_token_id");
        let bos = named("bos_token")?.or(listed("bos_token_id").first().copied());
        let added = tokenizer.encode_with("", &EncodeOptions::default())?;
        let defaults = ChatDefaults {
            template: template(folder, &settings, "chat_template.jinja", "default")?,
            tool_template: template(
                folder,
                &settings,
                "additional_chat_templates/tool_use.jinja",
                "tool_use",
            )?,
            bos,
            eos: named("eos_token")?.or(stops.first().copied()),
            adds_bos: settings.get("add_bos_token")?.unwrap_or(added.first() == bos.as_ref()),
            stops,
            sampling: Sampling::deserialize(Value::Object(generation.0))
                .context("its generation_config.json is wrong")?,
        };
        Ok(tokenizer.with(defaults))
    }
}

/// A template in a `file` of its own comes before the one of this `name` in the settings.
fn template(folder: &Path, settings: &Keys, file: &str, name: &str) -> Result<Option<String>> {
    let path = folder.join(file);
    if path.exists() {
        return Ok(Some(read_text(&path, MODEL_TEXT_BYTES)?.replace("\r\n", "\n")));
    }
    Ok(settings.get("chat_template")?.and_then(|templates| match templates {
        Templates::One(template) => (name == "default").then_some(template),
        Templates::Named(all) => Some(all.into_iter().find(|one| one.name == name)?.template),
    }))
}
