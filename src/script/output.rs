//! Writing a turn's events to stdout, in the form that was asked for.

use std::io::{self, IsTerminal, Stdout, Write};

use anyhow::Result;
use serde::Serialize;

use super::report::{End, Report};
use super::{Format, Input, Job, Reasoning, status};
use crate::agent::{Event, ModelInfo};
use crate::config::Config;
use crate::render::{Printer, safe};

/// The text that is being streamed, whose last line is not yet ended.
#[derive(Clone, Copy, PartialEq)]
enum Stream {
    Reasoning,
    Response,
}

pub struct Output {
    format: Format,
    reasoning: Reasoning,
    /// Each answer is one line of text, written when it is whole.
    one_line: bool,
    is_terminal: bool,
    /// Renders the response's markdown, on a terminal.
    printer: Option<Printer<Stdout>>,
    stream: Option<Stream>,
    at_line_start: bool,
    report: Report,
}

impl Output {
    pub fn new(config: &Config, job: &Job) -> Result<Self> {
        let (is_terminal, one_line) = (io::stdout().is_terminal(), job.input == Input::Lines);
        let printer = (is_terminal && job.schema.is_none()).then(|| Printer::stdout(config));
        Ok(Self {
            format: job.format,
            reasoning: job.reasoning,
            one_line,
            is_terminal,
            printer: printer.transpose()?,
            stream: None,
            at_line_start: true,
            report: Report::default(),
        })
    }

    pub fn event(&mut self, event: &Event, model: &ModelInfo) -> io::Result<()> {
        let added = self.report.add(event).to_owned();
        match event {
            Event::Prefill { done, total } if done < total => status::progress(event),
            Event::Prefill { .. } => self.busy("Answering", model),
            Event::Reasoning { .. } => self.reason(&added, model)?,
            Event::Text { .. } if self.format == Format::Text && !self.one_line => {
                self.stream(Stream::Response, &added)?;
            }
            Event::Text { .. } => {
                self.end_stream()?;
                self.busy("Answering", model);
            }
            Event::ToolCall(call) if status::is_shown() => {
                self.end_stream()?;
                status::aside(&format!("{} {}\n", call.name, call.arguments));
            }
            Event::Notice { text } if self.format != Format::Events => {
                // A pipe's text must not gain a line break from what goes to stderr.
                if self.is_terminal {
                    self.end_stream()?;
                }
                status::notice(text);
            }
            Event::Approval(_) | Event::Error { .. } => self.end_stream()?,
            Event::Done(_) => return self.finish(model),
            _ => {}
        }
        let is_listed = matches!(
            event,
            Event::Reasoning { .. }
                | Event::Text { .. }
                | Event::ToolCall(_)
                | Event::ToolResult { .. }
                | Event::Notice { .. }
                | Event::Error { .. }
        );
        if self.format == Format::Events && is_listed { self.json(event) } else { Ok(()) }
    }

    /// Draws the progress line, unless that would overwrite text.
    pub fn busy(&self, activity: &str, model: &ModelInfo) {
        if self.stream.is_none() && self.format != Format::Events {
            status::busy(activity, model);
        }
    }

    fn reason(&mut self, text: &str, model: &ModelInfo) -> io::Result<()> {
        match self.reasoning {
            Reasoning::Stderr => self.stream(Stream::Reasoning, text),
            Reasoning::Inline if self.format == Format::Text && !self.one_line => {
                self.stream(Stream::Reasoning, text)
            }
            _ => {
                self.busy("Thinking", model);
                Ok(())
            }
        }
    }

    fn stream(&mut self, stream: Stream, text: &str) -> io::Result<()> {
        if self.stream != Some(stream) {
            self.end_stream()?;
            self.stream = Some(stream);
            if stream == Stream::Reasoning && self.reasoning == Reasoning::Inline {
                self.put("<think>\n")?;
            }
        }
        self.put(text)
    }

    fn put(&mut self, text: &str) -> io::Result<()> {
        self.at_line_start = text.ends_with('\n') || self.at_line_start && text.is_empty();
        match (self.stream, &mut self.printer) {
            (Some(Stream::Reasoning), _) if self.reasoning == Reasoning::Stderr => {
                status::aside(text);
                Ok(())
            }
            (Some(Stream::Reasoning), _) if self.is_terminal => write(&status::faint(text)),
            (Some(Stream::Response), Some(printer)) => {
                status::clear();
                printer.push(text)
            }
            _ => self.plain(text),
        }
    }

    fn end_stream(&mut self) -> io::Result<()> {
        match (self.stream, &mut self.printer) {
            (None, _) => {}
            (Some(Stream::Response), Some(printer)) => printer.finish()?,
            (Some(stream), _) => {
                self.put(if self.at_line_start { "" } else { "\n" })?;
                if stream == Stream::Reasoning && self.reasoning == Reasoning::Inline {
                    self.put("</think>\n\n")?;
                }
            }
        }
        (self.stream, self.at_line_start) = (None, true);
        Ok(())
    }

    fn finish(&mut self, model: &ModelInfo) -> io::Result<()> {
        #[derive(Serialize)]
        #[serde(tag = "type", rename = "done")]
        struct Done<'a> {
            #[serde(flatten)]
            end: &'a End,
        }

        self.end_stream()?;
        let mut report = std::mem::take(&mut self.report);
        let end = report.end();
        (end.model, end.device) = (model.name.clone(), model.device.clone());
        match self.format {
            Format::Json => self.json(&report),
            Format::Events => self.json(&Done { end }),
            Format::Text if self.one_line => {
                let lines = report.response().split(['\r', '\n']).map(str::trim);
                self.plain(
                    &(lines.filter(|line| !line.is_empty()).collect::<Vec<_>>().join(" ") + "\n"),
                )
            }
            Format::Text => Ok(()),
        }
    }

    fn json(&self, value: &impl Serialize) -> io::Result<()> {
        self.plain(&(serde_json::to_string(value)? + "\n"))
    }

    /// A pipe gets exactly the model's text; a terminal gets nothing that it would act on.
    fn plain(&self, text: &str) -> io::Result<()> {
        if self.is_terminal { write(&safe(text)) } else { write(text) }
    }
}

fn write(text: &str) -> io::Result<()> {
    status::clear();
    let mut stdout = io::stdout().lock();
    stdout.write_all(text.as_bytes())?;
    stdout.flush()
}
