//! Where replies come from.

use std::ops::ControlFlow;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Instant;

use anyhow::Result;

use super::event::Event;
use super::local::{self, Local};
use super::logged::Logged;
use super::model::{Model, Request};
use super::remote::{self, Remote};
use crate::engine::{self, Disk, Engine};
use crate::model::{self, Progress};
use crate::tools::Cancel;
use crate::{backend, log};

/// The settings that take a new load to change.
#[derive(Clone, Debug, PartialEq)]
pub struct Source {
    pub model: model::Settings,
    pub compute: backend::Settings,
    pub engine: engine::Settings,
    pub endpoint: remote::Settings,
}

impl Source {
    /// Downloads, converts and loads as need be, emitting [`Event::Loading`]. It blocks.
    pub fn open(&self, cancel: &Cancel, emit: &mut dyn FnMut(Event)) -> Result<Arc<dyn Model>> {
        let start = Instant::now();
        let model = self.open_unlogged(cancel, emit).inspect_err(|error| {
            // What an endpoint answers may quote anything.
            match self.endpoint.url.is_empty() {
                true => log::line(format_args!("loading failed: {error:#}")),
                false => log::failure("connecting", error),
            }
        })?;
        Ok(Arc::new(Logged::new(model, start.elapsed())))
    }

    fn open_unlogged(
        &self,
        cancel: &Cancel,
        emit: &mut dyn FnMut(Event),
    ) -> Result<Arc<dyn Model>> {
        let stage = |stage: String| Event::Loading { stage, done: 0, total: 0 };
        if !self.endpoint.url.is_empty() {
            emit(stage("Connecting to the endpoint".into()));
            return Ok(Arc::new(Remote::connect(&self.endpoint, &self.model.name, cancel, emit)?));
        }
        emit(stage(format!("Loading {}", self.model.name)));
        backend::warm_up(&self.compute);
        let loaded = self.load(cancel, emit)?;
        emit(stage("Preparing the device".into()));
        let (engine, notices) = Engine::open(&loaded.weights.plan, &self.compute, &self.engine)?;
        if self.engine.disk_cache > 0 {
            engine.keep_on(Disk::standard(&loaded.weights.identity, self.engine.disk_cache)?);
        }
        Ok(Arc::new(Local::new(loaded.name, engine, loaded.tokenizer, notices)?))
    }

    /// The loader reports from threads of its own, and `emit` must stay on this one.
    fn load(&self, cancel: &Cancel, emit: &mut dyn FnMut(Event)) -> Result<model::Model> {
        let (reports, progress) = mpsc::channel();
        thread::scope(|scope| {
            let loader = scope.spawn(move || {
                let report = |progress| match reports.send(progress) {
                    Ok(()) if !cancel.is_cancelled() => ControlFlow::Continue(()),
                    _ => ControlFlow::Break(()),
                };
                model::load(&self.model, backend::cpu::probe, &report)
            });
            for Progress { label, done, total } in progress {
                emit(Event::Loading { stage: label, done, total });
            }
            loader.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    }
}

/// The prompt that `request` gives the model: with its tools, if it has any. No weights are loaded.
pub fn prompt_text(source: &Source, request: &Request) -> Result<String> {
    let tokenizer = model::locate(&source.model, &model::stderr_bar())?.tokenizer()?;
    local::main_prompt(Arc::new(tokenizer), request)
}
