//! The sections of the settings file. Most belong to the module that they steer.

use serde::Deserialize;

use super::Keys;
use crate::engine;

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Settings {
    pub profile: String,
    pub model: crate::model::Settings,
    pub compute: crate::backend::Settings,
    pub engine: engine::Settings,
    pub sampling: engine::Sampling,
    pub chat: crate::agent::Settings,
    pub tools: crate::tools::Settings,
    pub endpoint: crate::agent::remote::Settings,
    pub serve: Serve,
    pub ui: Ui,
    pub keys: Keys,
}

impl Settings {
    /// What the types alone cannot rule out.
    pub(super) fn check(&self) -> Result<(), String> {
        if !Ui::SHARES.contains(&self.ui.reasoning_share) {
            return Err(format!(
                "ui.reasoning_share must be from {} to {}",
                Ui::SHARES.start(),
                Ui::SHARES.end()
            ));
        }
        let sections = [
            self.compute.cpu_pattern().map(drop),
            self.engine.check(),
            self.sampling.check(),
            self.chat.dialect().map(drop),
            self.tools.check(),
            self.endpoint.check(),
        ];
        sections.into_iter().collect::<Result<(), _>>().map_err(|error| error.to_string())
    }

    /// Where replies come from.
    pub fn source(&self) -> crate::agent::Source {
        crate::agent::Source {
            model: self.model.clone(),
            compute: self.compute.clone(),
            engine: engine::Settings {
                // The cache on disk would hold the text of chats that the user does not want kept.
                disk_cache: if self.ui.save_chats { self.engine.disk_cache } else { 0 },
                ..self.engine.clone()
            },
            endpoint: self.endpoint.clone(),
        }
    }

    /// What steers a turn in the working directory, with a user at hand.
    pub fn agent_options(&self) -> std::io::Result<crate::agent::Options> {
        Ok(crate::agent::Options {
            chat: self.chat.clone(),
            tools: self.tools.clone(),
            sampling: self.sampling.clone(),
            schema: None,
            directory: std::env::current_dir()?,
            can_ask: true,
            drop_old_turns: true,
            saved: self.ui.save_chats,
        })
    }

    /// The model that `name` stands for.
    pub fn model_for<'a>(&'a self, name: &'a str) -> &'a str {
        let mut aliases = self.model.aliases.iter();
        aliases.find(|(alias, _)| alias.eq_ignore_ascii_case(name)).map_or(name, |(_, model)| model)
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Serve {
    pub address: std::net::IpAddr,
    pub port: u16,
    pub queue: u16,
    pub key_variable: String,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Ui {
    pub theme: String,
    pub colors: Colors,
    pub layout: Layout,
    pub wide: u16,
    pub reasoning: bool,
    pub reasoning_share: u16,
    pub mouse: bool,
    pub save_chats: bool,
}

impl Ui {
    pub const SHARES: std::ops::RangeInclusive<u16> = 10..=80;
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Colors {
    Auto,
    True,
    #[serde(rename = "256")]
    Indexed,
    #[serde(rename = "16")]
    Basic,
    None,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Layout {
    Auto,
    Beside,
    Above,
}
