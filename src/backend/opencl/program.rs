//! A layout's kernels, built and ready to launch.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::time::Instant;

use anyhow::{Context as _, Result, anyhow};
use opencl3::context::Context;
use opencl3::kernel::Kernel;

use super::LANES;
use super::launches::{Launch, Name};
use super::layout::Layout;
use super::path::Path;
use super::queue::{Argument, Launched, Queue};
use super::source::Source;
use crate::log;

pub struct Program {
    pub layout: Layout,
    pub source: Source,
    kernels: HashMap<Name, Kernel>,
    built: opencl3::program::Program,
}

impl Program {
    /// Of the layout's kernels it has those in `names`.
    pub fn build(context: &Context, layout: Layout, names: &[Name]) -> Result<Self> {
        let source = Source::of(&layout, names);
        let began = Instant::now();
        let built = compile(context, &source)?;
        log::line(format_args!(
            "built {} kernels of the {} path in {:.1?}",
            names.len(),
            layout.tuning.path,
            began.elapsed()
        ));
        let program = Self { layout, source, kernels: HashMap::new(), built };
        if program.layout.tuning.path != Path::Hopper {
            return Ok(program);
        }
        // NVIDIA's binary is PTX text; `kernels/vendor/hopper.cl` says why it is edited.
        let ptx = String::from_utf8(program.binary()?)?;
        let ptx = ptx.replacen(".target sm_90", ".target sm_90a", 1).replace("//sm_90a ", "");
        Self::load(context, program.layout, program.source, ptx.as_bytes())
            .context("its kernels do not build for sm_90a")
    }

    pub fn load(context: &Context, layout: Layout, source: Source, binary: &[u8]) -> Result<Self> {
        let built = opencl3::program::Program::create_and_build_from_binary(
            context,
            &[binary],
            &source.options,
        )?;
        Ok(Self { layout, source, kernels: HashMap::new(), built })
    }

    pub fn has(&self, name: Name) -> bool {
        self.source.names.contains(&name)
    }

    pub fn binary(&self) -> Result<Vec<u8>> {
        self.built.get_binaries()?.pop().context("the driver gave no binary")
    }

    pub fn launch(
        &mut self,
        queue: &Queue,
        launch: &Launch,
        arguments: &[&dyn Argument],
    ) -> Result<Launched> {
        let kernel = match self.kernels.entry(launch.name) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                entry.insert(Kernel::create(&self.built, &launch.name.to_string())?)
            }
        };
        queue
            .launch(kernel, launch.groups, launch.warps * LANES, arguments)
            .with_context(|| format!("cannot launch {}", launch.name))
    }
}

pub fn compile(context: &Context, source: &Source) -> Result<opencl3::program::Program> {
    opencl3::program::Program::create_and_build_from_source(context, &source.text, &source.options)
        .map_err(|log| anyhow!("its kernels do not build: {}", first_error(&log)))
}

fn first_error(log: &str) -> &str {
    log.lines().find(|line| line.contains("error")).unwrap_or(log).trim()
}
