//! Changing settings while the TUI runs.

use anyhow::{Context, Result};
use toml::Value;

use super::{App, Effect, Layer, Model};
use crate::config::{self, Config, Origin, Override};
use crate::render::{Theme, clip};
use crate::tools::Listing;
use crate::tui::picker::{Choice, Picker};

pub const THEME: &str = "theme";
pub const TOOLS: &str = "tools";

/// Every change made here has this origin.
const SET: &str = "/set";

impl App {
    /// Takes up all of `config`, or on an error none of it.
    fn adopt(&mut self, config: Config) -> Result<()> {
        self.transcript.set_theme(Theme::load(&config)?);
        let old = std::mem::replace(&mut self.config, config);
        let new = &self.config;
        if (&old.chat, &old.tools, &old.sampling) != (&new.chat, &new.tools, &new.sampling) {
            self.effects.push(Effect::Configure);
        }
        if old.source() != self.config.source() {
            self.load();
        }
        Ok(())
    }

    pub(super) fn reload(&mut self) -> Result<()> {
        let adopted =
            self.config.reload().map_err(Into::into).and_then(|config| self.adopt(config));
        adopted.context("The last good settings stay")?;

        if self.remark.is_none() {
            self.say("Settings reloaded");
        }
        Ok(())
    }

    /// Changes a setting for this run, without a word.
    pub(super) fn adjust(&mut self, key: &str, value: impl Into<Value>) -> Result<()> {
        self.adopt(self.config.with(Override::flag(SET, key, value))?)
    }

    fn change(&mut self, change: Override) -> Result<()> {
        let entry = change.check()?;
        self.adopt(self.config.with(change)?)?;
        self.say(format!(
            "{} = {} · /save keeps it",
            entry.name(),
            clip(&entry.value.to_string(), 36)
        ));
        self.last_change = Some(entry);
        Ok(())
    }

    /// `KEY VALUE` or `KEY=VALUE` changes a setting, and `KEY` shows it.
    pub(super) fn set(&mut self, text: &str) -> Result<()> {
        let (key, value) = text.split_once([' ', '=']).unwrap_or((text, ""));
        let value = value.trim_start_matches([' ', '=']);
        if !value.is_empty() {
            return self.change(Override::typed(key, value, Origin::Flag(SET.into())));
        }
        let entry = self
            .config
            .entries()
            .into_iter()
            .find(|e| e.name() == key || e.key.last().is_some_and(|last| last == key));
        let entry = entry
            .with_context(|| format!("`{key}` has no value; /set {key} VALUE gives it one."))?;
        self.say(format!("{} = {} · from {}", entry.name(), entry.value, entry.origin));
        Ok(())
    }

    /// Writes the last change to the user's file.
    pub(super) fn save_setting(&mut self, text: &str) -> Result<()> {
        if !text.is_empty() {
            self.set(text)?;
        }
        let entry = self
            .last_change
            .as_ref()
            .context("No setting has been changed yet. Chats save themselves.")?;
        let path = self.config.path()?;
        entry.save(&path)?;
        self.say(format!("Saved {} in {}", entry.name(), path.display()));
        Ok(())
    }

    pub(super) fn set_system(&mut self, text: &str) -> Result<()> {
        self.change(Override::flag(SET, "chat.system", text))
    }

    pub(super) fn toggle_thinking(&mut self, _: &str) -> Result<()> {
        self.change(Override::flag(SET, "chat.think", !self.config.chat.think))
    }

    /// Sets `key` to `name`, or with no name opens the list of `command`.
    pub(super) fn choose(
        &mut self,
        command: &'static str,
        title: &'static str,
        key: &str,
        name: &str,
    ) -> Result<()> {
        if name.is_empty() {
            self.layers.push(Layer::Picker(Picker::new(command, title, self.choices(command))));
            return Ok(());
        }
        self.change(Override::flag(
            SET,
            key,
            if command == "profile" && name == "none" { "" } else { name },
        ))?;
        if command == "model" && matches!(self.model, Model::Failed(_)) {
            self.load();
        }
        Ok(())
    }

    /// The arguments that `command` knows of.
    pub(super) fn choices(&self, command: &str) -> Vec<Choice> {
        let config = &self.config;
        let named =
            |name: &str, detail: &str, marked| Choice { marked, ..Choice::new(name, detail) };
        match command {
            THEME => Theme::names(config)
                .iter()
                .map(|name| named(name, "", name.eq_ignore_ascii_case(&config.ui.theme)))
                .collect(),
            "model" => config
                .model
                .aliases
                .iter()
                .map(|(alias, id)| named(alias, id, *id == config.model.name))
                .collect(),
            "profile" => {
                let names =
                    config.profile_names().map(|name| named(name, "", name == config.profile));
                [named("none", "", config.profile.is_empty())].into_iter().chain(names).collect()
            }
            "set" | "save" => {
                config::known().iter().map(|known| Choice::new(&known.key, &known.about)).collect()
            }
            _ => Vec::new(),
        }
    }

    /// Draws in the theme `name`, or with `None` in that of the settings.
    pub(super) fn preview_theme(&mut self, name: Option<String>) -> Result<()> {
        let tried =
            name.map(|name| self.config.with(Override::flag(SET, "ui.theme", name))).transpose()?;
        self.transcript.set_theme(Theme::load(tried.as_ref().unwrap_or(&self.config))?);
        Ok(())
    }

    /// `on` and `off` switch all tools, a name switches that one, and nothing lists them.
    pub(super) fn tools(&mut self, argument: &str) -> Result<()> {
        match argument {
            "on" | "off" => {
                return self.change(Override::flag(SET, "tools.enabled", argument == "on"));
            }
            "" => self.layers.push(Layer::Picker(Picker::new(TOOLS, "Tools", Vec::new()))),
            name => {
                let listed = self.picker(TOOLS).map(|picker| picker.marked());
                let mut offer = listed.unwrap_or_else(|| self.config.tools.offer.clone());
                let was_on =
                    self.config.tools.enabled && offer.iter().any(|offered| offered == name);
                offer.retain(|offered| offered != name);
                offer.extend((!was_on).then(|| name.to_owned()));
                self.change(Override::flag(SET, "tools.offer", offer))?;
                self.adjust("tools.enabled", true)?;
                self.say(format!(
                    "{name} is {} · /save keeps it",
                    if was_on { "off" } else { "on" }
                ));
                self.picker(TOOLS).into_iter().for_each(|picker| picker.toggle(name));
                return Ok(());
            }
        }
        self.effects.push(Effect::ListTools);
        Ok(())
    }

    pub(super) fn show_tools(&mut self, tools: Vec<Listing>) {
        let choices = tools.into_iter().map(|tool| Choice {
            marked: tool.enabled,
            ..Choice::new(tool.name, tool.description)
        });
        if let Some(picker) = self.picker(TOOLS) {
            picker.replace(choices.collect());
        }
    }
}
