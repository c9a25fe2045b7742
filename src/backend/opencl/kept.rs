//! What the first use of a model on a device found, kept on disk so that it is found once: which
//! path works, its best shapes, and the built programs.

use std::fs;
use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::Result;
use opencl3::context::Context;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::devices::Device;
use super::launches::Name;
use super::layout::Layout;
use super::pace::Pace;
use super::path::Path;
use super::program::Program;
use super::source::Source;
use super::tuning::Tuning;
use crate::paths;

const DIGEST_BYTES: usize = 32;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Verdict {
    pub tuning: Tuning,
    pub one_row: Option<Tuning>,
    /// Faster paths that failed, and how.
    pub dropped: Vec<(Path, String)>,
    pub pace: Pace,
    /// For a device that is no discrete GPU: its time for a turn over the CPU back end's.
    pub time_against_cpu: Option<f64>,
}

/// The folder of one device and driver.
pub struct Kept(PathBuf);

impl Kept {
    /// In mica's cache.
    pub fn of(device: &Device) -> Result<Self> {
        Ok(Self::within(&paths::cache_dir()?.join("kernels"), device))
    }

    pub fn within(folder: &std::path::Path, device: &Device) -> Self {
        Self(folder.join(short_digest(&[&device.platform, &device.name, &device.driver])))
    }

    /// The verdict of the model that was last new to the device.
    pub fn latest_verdict(&self) -> Option<Verdict> {
        let files = fs::read_dir(&self.0).ok()?.flatten().map(|entry| entry.path());
        let verdicts = files.filter(|file| file.extension().is_some_and(|ending| ending == "json"));
        read_verdict(
            &verdicts.max_by_key(|file| file.metadata().and_then(|it| it.modified()).ok())?,
        )
    }

    /// Makes the next use a first one.
    pub fn forget(&self) -> io::Result<()> {
        if self.0.exists() { fs::remove_dir_all(&self.0) } else { Ok(()) }
    }

    /// `question` is everything that the verdict depends on.
    pub(super) fn verdict(&self, question: &str) -> Option<Verdict> {
        read_verdict(&self.verdict_file(question))
    }

    pub(super) fn keep_verdict(&self, question: &str, verdict: &Verdict) -> Result<()> {
        let text = serde_json::to_vec(verdict)?;
        paths::write_atomically(&self.verdict_file(question), |file| Ok(file.write_all(&text)?))
    }

    /// The binary follows its digest, since a driver may crash on a damaged one.
    pub(super) fn program(
        &self,
        context: &Context,
        layout: Layout,
        names: &[Name],
    ) -> Option<Program> {
        let source = Source::of(&layout, names);
        let file = fs::read(self.program_file(&source)).ok()?;
        let (digest, binary) = file.split_at_checked(DIGEST_BYTES)?;
        let is_whole = Sha256::digest(binary)[..] == *digest;
        is_whole.then(|| Program::load(context, layout, source, binary).ok())?
    }

    pub(super) fn keep_program(&self, program: &Program) -> Result<()> {
        let binary = program.binary()?;
        paths::write_atomically(&self.program_file(&program.source), |file| {
            file.write_all(&Sha256::digest(&binary))?;
            Ok(file.write_all(&binary)?)
        })
    }

    fn verdict_file(&self, question: &str) -> PathBuf {
        self.0.join(short_digest(&[question])).with_extension("json")
    }

    fn program_file(&self, source: &Source) -> PathBuf {
        self.0.join(short_digest(&[&source.text])).with_extension("bin")
    }
}

fn read_verdict(file: &std::path::Path) -> Option<Verdict> {
    serde_json::from_slice(&fs::read(file).ok()?).ok()
}

fn short_digest(parts: &[&str]) -> String {
    paths::hex(&Sha256::digest(parts.join("\0"))[..16])
}
