//! Weight formats as data, and the one memory layout that both back ends read.

mod format;
mod matrix;

pub use format::*;
pub use matrix::Matrix;
