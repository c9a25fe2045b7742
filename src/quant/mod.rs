//! Weight formats as data, and the one memory layout that both back ends read.

mod encoding;
mod feedback;
mod format;
mod lanes;
mod matrix;
mod pack;
mod quantise;
mod setting;
mod strip;

pub use encoding::{ENCODINGS, Encoding, FP4_LEVELS};
pub use feedback::{Feedback, Moments};
pub use format::*;
pub use matrix::{Matrix, PAGE_BYTES};
pub use pack::{Row, pack, pack_with};
pub use setting::Quant;
