//! Building a program, and keeping the result so that it is built once.

use std::fs;
use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context as _, Result, anyhow};
use opencl3::context::Context;
use opencl3::program::Program;
use sha2::{Digest, Sha256};

use super::devices::Device;
use super::tuning::Path;
use crate::paths;

const OPTIONS: &str = "-cl-std=CL1.2 -cl-mad-enable -w";
const DIGEST_BYTES: usize = 32;

/// Where one program for one device and driver is kept.
pub struct Kept(PathBuf);

impl Kept {
    pub fn new(folder: &std::path::Path, device: &Device, source: &str) -> Self {
        let key = Sha256::digest(
            [&device.platform, &device.name, &device.driver, OPTIONS, source].join("\0"),
        );
        Self(folder.join(paths::hex(&key[..16])))
    }

    /// The binary follows its digest, since a driver may crash on a damaged one.
    pub fn load(&self, context: &Context) -> Option<Program> {
        let file = fs::read(&self.0).ok()?;
        let (digest, binary) = file.split_at_checked(DIGEST_BYTES)?;
        let is_whole = Sha256::digest(binary)[..] == *digest;
        is_whole.then(|| Program::create_and_build_from_binary(context, &[binary], OPTIONS).ok())?
    }

    pub fn store(&self, program: &Program) -> Result<()> {
        let binary = binary_of(program)?;
        paths::write_atomically(&self.0, |file| {
            file.write_all(&Sha256::digest(&binary))?;
            Ok(file.write_all(&binary)?)
        })
    }
}

pub fn build(context: &Context, source: &str, path: Path) -> Result<Program> {
    let program = Program::create_and_build_from_source(context, source, OPTIONS)
        .map_err(|log| anyhow!("its kernels do not build: {}", first_error(&log)))?;
    if path != Path::Hopper {
        return Ok(program);
    }
    // NVIDIA's binary is PTX text; `kernels/vendor/hopper.cl` says why it is edited.
    let ptx = String::from_utf8(binary_of(&program)?)?;
    let ptx = ptx.replacen(".target sm_90", ".target sm_90a", 1).replace("//sm_90a ", "");
    Program::create_and_build_from_binary(context, &[ptx.as_bytes()], OPTIONS)
        .context("its kernels do not build for sm_90a")
}

fn binary_of(program: &Program) -> Result<Vec<u8>> {
    program.get_binaries()?.pop().context("the driver gave no binary")
}

fn first_error(log: &str) -> &str {
    log.lines().find(|line| line.contains("error")).unwrap_or(log).trim()
}
