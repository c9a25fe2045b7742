//! What the log for bug reports is told of a model and its replies: counts and times, never text.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

use super::event::{Event, Outcome};
use super::model::{Model, ModelInfo, Request};
use crate::log;
use crate::tools::Cancel;

pub(super) struct Logged(Arc<dyn Model>);

impl Logged {
    pub fn new(model: Arc<dyn Model>, loading: Duration) -> Self {
        let ModelInfo { name, device, context, notices, .. } = model.info();
        log::line(format_args!("{name} on {device}, context {context}, ready in {loading:.2?}"));
        notices.iter().for_each(log::line);
        Self(model)
    }
}

impl Model for Logged {
    fn info(&self) -> ModelInfo {
        self.0.info()
    }

    fn reply(
        &self,
        request: &Request,
        cancel: &Cancel,
        emit: &mut dyn FnMut(Event),
    ) -> Result<Outcome> {
        let outcome = self.0.reply(request, cancel, &mut |event| {
            // A model's notices tell of its device or its server, and quote nothing.
            if let Event::Notice { text } = &event {
                log::line(text);
            }
            emit(event);
        });
        match &outcome {
            Ok(Outcome { finish, usage }) => log::line(format_args!("{finish:?}, {usage:.3?}")),
            Err(error) => log::failure("a reply", error),
        }
        outcome
    }

    fn warm(&self, request: &Request, cancel: &Cancel) -> Result<()> {
        self.0.warm(request, cancel)
    }
}
