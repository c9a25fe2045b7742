//! Carrying out a [`Plan`](crate::model::Plan) on a device.
//!
//! Prefill, decode, checking a draft and serving several clients are all [`Backend::forward`],
//! and differ only in their rows.

mod agreement;
pub mod cpu;
mod hybrid;
pub mod opencl;
mod pick;
pub mod placement;
mod select;
pub mod specimen;

use std::time::Duration;

use anyhow::{Result, bail, ensure};

pub use agreement::relative_error;
pub use pick::Pick;
pub use select::{Device, Notice, Opened, Settings, open, open_cpu, warm_up};

/// Positions in one page of the key-value cache. A page holds them for every layer.
pub const PAGE_POSITIONS: usize = 32;

/// Consecutive tokens of one sequence.
#[derive(Clone, Copy, Debug)]
pub struct Span<'a> {
    pub tokens: &'a [u32],
    /// The position of the first token. Every earlier position is in the cache already.
    pub start: usize,
    /// The sequence's pages in order, through the one that takes the last token. Spans may share
    /// pages that none of them writes.
    pub pages: &'a [u32],
    /// How many of the last tokens need logits.
    pub outputs: usize,
}

/// Pages of the key-value cache, for keeping between runs.
pub trait PageBytes {
    /// A name that changes whenever the bytes' meaning does.
    fn layout(&self) -> &'static str;

    /// A whole page, with all but its first `positions` zeroed: the rest may hold any earlier text.
    fn export(&self, page: u32, positions: usize) -> Vec<u8>;

    /// Fails, changing nothing, if the bytes are not a page's length.
    fn import(&mut self, page: u32, bytes: &[u8]) -> Result<()>;
}

impl Span<'_> {
    /// Refuses a span that would take a back end outside its embeddings or its pages.
    fn check(&self, vocabulary: usize) -> Result<()> {
        if let Some(token) = self.tokens.iter().find(|&&token| token as usize >= vocabulary) {
            bail!("token {token} is not among the model's {vocabulary}");
        }
        let end = self.start + self.tokens.len();
        ensure!(self.outputs <= self.tokens.len(), "a span has more outputs than tokens");
        ensure!(end <= self.pages.len() * PAGE_POSITIONS, "a span has too few pages");
        Ok(())
    }
}

/// The most that a device was measured to do.
#[derive(Clone, Copy, Debug)]
pub struct Peaks {
    /// Read from its memory.
    pub bytes_per_s: f64,
    /// Multiplications and additions, of the kind that prefill uses on coded weights.
    pub operations_per_s: f64,
}

/// A plan, prepared on a device, with its key-value cache.
pub trait Backend: Send {
    /// The device, as a status line shows it.
    fn device(&self) -> String;

    /// The most tokens to give one call of `forward`, over all its spans. It may fall as the cache
    /// grows, and an earlier answer is still accepted.
    fn batch_rows(&self) -> usize;

    /// Makes pages `0..count` usable, keeping what they hold.
    fn reserve_pages(&mut self, count: usize) -> Result<()>;

    fn copy_page(&mut self, from: u32, to: u32) -> Result<()>;

    /// The cache as bytes, if reading a page from disk is quicker than computing it.
    fn page_bytes(&mut self) -> Option<&mut dyn PageBytes> {
        None
    }

    /// Runs the plan. It may return before the device is done, so the caller can work meanwhile.
    fn forward(&mut self, spans: &[Span]) -> Result<()>;

    /// Waits for the last `forward` and gives its logits: a vocabulary's worth for each output, in
    /// order, and so nothing if no span asked for any.
    fn logits(&mut self) -> Result<&[f32]>;

    /// Waits for the last `forward` and chooses a token for each of its outputs, in order.
    /// This spends the logits: a device applies penalties to them in place.
    fn pick(&mut self, picks: &[Pick]) -> Result<Vec<u32>> {
        let logits = self.logits()?;
        let rows = logits.chunks_exact(logits.len() / picks.len());
        picks.iter().zip(rows).map(|(pick, logits)| pick.choose(logits)).collect()
    }

    /// Runs the plan as `forward` does, and gives the time that each of its steps took.
    fn time_steps(&mut self, spans: &[Span]) -> Result<Vec<Duration>>;

    /// Measures the device's peaks, if it has one pair of them. It may take a second.
    fn measure_peaks(&mut self) -> Result<Option<Peaks>> {
        Ok(None)
    }

    /// What the user should hear of since the last call, such as a fast path that was given up.
    fn take_notices(&mut self) -> Vec<String> {
        Vec::new()
    }
}
