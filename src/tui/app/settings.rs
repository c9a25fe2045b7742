//! Changing settings while the TUI runs.

use anyhow::{Context, Result};
use toml::Value;

use super::commands::switch;
use super::{App, Effect, Layer, Model};
use crate::config::{self, Config, Origin, Override};
use crate::model::hub;
use crate::render::{Theme, clip};
use crate::tools::Listing;
use crate::tui::picker::{Choice, Picker};

pub const MODEL: &str = "model";
pub const PROFILE: &str = "profile";
pub const THEME: &str = "theme";
pub const TOOLS: &str = "tools";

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
        self.adopt(self.config.with(Override::command(key, value))?)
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
        // ollama's `/set parameter temperature 1` means the same.
        let text = text.strip_prefix("parameter ").unwrap_or(text);
        let (key, value) = text.split_once([' ', '=']).unwrap_or((text, ""));
        let value = value.trim_start_matches([' ', '=']);
        if !value.is_empty() {
            return self.change(Override::typed(key, value, Origin::Command));
        }
        let entry = self.config.entry(key)?;
        let entry =
            entry.with_context(|| format!("`{key}` is not set; /set {key} VALUE sets it."))?;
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
        self.change(Override::command("chat.system", text))
    }

    pub(super) fn set_thinking(&mut self, word: &str) -> Result<()> {
        let on = if word.is_empty() { Some(!self.config.chat.think) } else { switch(word) };
        self.change(Override::command("chat.think", on.context("Write /think on or /think off")?))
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
        self.change(Override::command(
            key,
            if command == PROFILE && name == "none" { "" } else { name },
        ))?;
        if command == MODEL && matches!(self.model, Model::Failed(_)) {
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
            MODEL => self.models(),
            PROFILE => {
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

    /// The aliases, then the other models that are downloaded, and always the one in use.
    fn models(&self) -> Vec<Choice> {
        let settings = &self.config.model;
        // The list is only an offer, so a cache that cannot be read just adds nothing to it.
        let mut others = hub::list().unwrap_or_default();
        let mut choices = Vec::new();
        for (alias, id) in &settings.aliases {
            let is_here = others.iter().any(|local| local.name == *id);
            let detail = if is_here { format!("{id} · downloaded") } else { id.clone() };
            choices.push(Choice { marked: *id == settings.name, ..Choice::new(alias, detail) });
        }
        others.retain(|local| settings.aliases.values().all(|id| *id != local.name));
        choices.extend(others.into_iter().map(|local| Choice {
            marked: local.name == settings.name,
            ..Choice::new(local.name, "downloaded")
        }));
        if !choices.iter().any(|choice| choice.marked) {
            choices.insert(0, Choice { marked: true, ..Choice::new(&settings.name, "") });
        }
        choices
    }

    /// Draws in the theme `name`, or with `None` in that of the settings.
    pub(super) fn preview_theme(&mut self, name: Option<String>) -> Result<()> {
        let tried =
            name.map(|name| self.config.with(Override::command("ui.theme", name))).transpose()?;
        self.transcript.set_theme(Theme::load(tried.as_ref().unwrap_or(&self.config))?);
        Ok(())
    }

    /// `on` and `off` switch all tools, a name switches that one, and nothing lists them.
    pub(super) fn tools(&mut self, argument: &str) -> Result<()> {
        if let Some(on) = switch(argument) {
            return self.change(Override::command("tools.enabled", on));
        } else if !argument.is_empty() {
            return self.toggle_tool(argument);
        }
        self.layers.push(Layer::Picker(Picker::new(TOOLS, "Tools", Vec::new())));
        self.effects.push(Effect::ListTools);
        Ok(())
    }

    fn toggle_tool(&mut self, name: &str) -> Result<()> {
        let listed = self.picker(TOOLS).map(|picker| picker.marked());
        let mut offer = listed.unwrap_or_else(|| self.config.tools.offer.clone());
        let is_named = |offered: &String| offered.eq_ignore_ascii_case(name);
        let was_on = self.config.tools.enabled && offer.iter().any(is_named);
        offer.retain(|offered| !is_named(offered));
        offer.extend((!was_on).then(|| name.to_owned()));
        self.change(Override::command("tools.offer", offer))?;
        self.adjust("tools.enabled", true)?;
        self.say(format!("{name} is {} · /save keeps it", if was_on { "off" } else { "on" }));
        self.picker(TOOLS).into_iter().for_each(|picker| picker.toggle(name));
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
