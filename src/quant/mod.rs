//! Weight formats as data, and the one memory layout that both back ends read.

mod encoding;
mod format;
mod matrix;
mod pack;
mod quantise;
mod strip;

pub use encoding::{ENCODINGS, Encoding};
pub use format::*;
pub use matrix::Matrix;
pub use pack::{Row, pack};
pub use quantise::Quant;
