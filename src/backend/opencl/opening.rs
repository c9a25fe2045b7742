//! From a plan to a back end that is known to work. The first use tunes each path in turn and
//! tries it against the CPU; later ones take what was kept.

use std::sync::Arc;

use anyhow::{Result, bail};

use super::devices::{Class, Device};
use super::executor::{OpenCl, Programs};
use super::kept::{Kept, Verdict};
use super::layout::Layout;
use super::pace::Pace;
use super::program::Program;
use super::queue::{Buffer, Queue};
use super::source::Source;
use super::tuning::Tuning;
use super::{timing, trust, tuner};
use crate::log;
use crate::model::Plan;

pub struct Opening<'a> {
    pub plan: &'a Plan,
    pub device: &'static Device,
    /// One for each path to try, fastest first.
    pub tunings: Vec<Tuning>,
    pub kept: Kept,
}

impl<'a> Opening<'a> {
    pub fn new(plan: &'a Plan, device: &'static Device) -> Result<Self> {
        let tunings = Tuning::candidates(&device.limits, plan.shape.head_dim)?;
        Ok(Self { plan, device, tunings, kept: Kept::of(device)? })
    }

    /// Takes the fastest path that works. At first use, there is a notice for each that does not.
    pub fn open(&self) -> Result<OpenCl> {
        self.open_if(|_| Ok(()))
    }

    /// `accept` may refuse the verdict. One that was kept is refused before anything is uploaded.
    pub fn open_if(&self, accept: impl Fn(&Verdict) -> Result<()>) -> Result<OpenCl> {
        let question = self.question();
        if let Some(verdict) = self.kept.verdict(&question) {
            accept(&verdict)?;
            if let Some(programs) = self.kept_programs(&verdict) {
                let weights = self.upload(&programs.main.layout)?;
                let mut opened = OpenCl::new(self.device, programs, weights)?;
                opened.pace = verdict.pace;
                return Ok(opened);
            }
        }

        let (mut opened, verdict) = self.first_use()?;
        let name = &self.device.name;
        log::line(format_args!("first use of {name}, driver {}: {verdict:?}", self.device.driver));
        let dropped = verdict.dropped.iter();
        let notices =
            dropped.map(|(path, why)| format!("The {path} path is off for {name}: {why}."));
        opened.notices.splice(..0, notices);
        let kept = opened.programs().try_for_each(|program| self.kept.keep_program(program));
        if let Err(error) = kept.and_then(|()| self.kept.keep_verdict(&question, &verdict)) {
            opened.notices.push(format!("The kernels will be built again next time: {error:#}."));
        }
        accept(&verdict).map(|()| opened)
    }

    /// Everything that a verdict depends on, besides the device and its driver.
    fn question(&self) -> String {
        let programs = self.tunings.iter().filter_map(|tuning| {
            let layout = self.layout(tuning.clone()).ok()?;
            Some(format!("{tuning:?}{}", Source::of(&layout, &layout.all_kernels()).text))
        });
        programs.collect()
    }

    pub(super) fn layout(&self, tuning: Tuning) -> Result<Layout> {
        Layout::new(self.plan, &self.device.limits, tuning)
    }

    fn upload(&self, layout: &Layout) -> Result<Arc<[Buffer]>> {
        Ok(layout.arenas.upload(&Queue::new(self.device.context()?, false)?)?.into())
    }

    fn kept_programs(&self, verdict: &Verdict) -> Option<Programs> {
        let load = |tuning: &Tuning| {
            let layout = self.layout(tuning.clone()).ok()?;
            let names = layout.kernels();
            self.kept.program(self.device.context().ok()?, layout, &names)
        };
        let one_row = match &verdict.one_row {
            Some(tuning) => Some(load(tuning)?),
            None => None,
        };
        Some(Programs { main: load(&verdict.tuning)?, one_row })
    }

    fn first_use(&self) -> Result<(OpenCl, Verdict)> {
        let mut dropped = Vec::new();
        for tuning in &self.tunings {
            let opened = match self.layout(tuning.clone()) {
                // Running out of memory is no fault of the path's, and so is not kept against it.
                Ok(layout) => self.open_path(tuning, self.upload(&layout)?),
                Err(error) => Err(error),
            };
            match opened {
                Ok((opened, verdict)) => return Ok((opened, Verdict { dropped, ..verdict })),
                Err(error) => dropped.push((tuning.path, format!("{error:#}"))),
            }
        }
        match dropped.pop() {
            Some((_, why)) => bail!(why),
            None => bail!("no path was given"),
        }
    }

    /// Shapes that are quick but fail their trial give way to those that the path starts from.
    fn open_path(&self, start: &Tuning, weights: Arc<[Buffer]>) -> Result<(OpenCl, Verdict)> {
        let untuned = (start.clone(), start.for_one_row());
        if start.tuner_seconds > 0.0 {
            let tuned = tuner::tune(self, start, &weights)?;
            if tuned != untuned
                && let Ok(passed) = self.try_out(tuned, &weights)
            {
                return Ok(passed);
            }
        }
        self.try_out(untuned, &weights)
    }

    fn try_out(
        &self,
        (tuning, one_row): (Tuning, Option<Tuning>),
        weights: &Arc<[Buffer]>,
    ) -> Result<(OpenCl, Verdict)> {
        let build = |tuning: &Tuning| {
            let layout = self.layout(tuning.clone())?;
            let names = layout.kernels();
            Program::build(self.device.context()?, layout, &names)
        };
        let programs =
            Programs { main: build(&tuning)?, one_row: one_row.as_ref().map(build).transpose()? };
        let mut opened = OpenCl::new(self.device, programs, Arc::clone(weights))?;
        trust::check(self.plan, &mut opened)?;
        opened.pace = Pace::measure(self.plan, &mut opened)?;
        let time_against_cpu = (self.device.limits.class != Class::Discrete
            && tuning.tuner_seconds > 0.0)
            .then(|| timing::time_against_cpu(self.plan, &mut opened))
            .transpose()?;
        let verdict =
            Verdict { tuning, one_row, dropped: Vec::new(), pace: opened.pace, time_against_cpu };
        Ok((opened, verdict))
    }
}
