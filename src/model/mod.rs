//! From a name or a path to a [`Plan`] and a tokenizer.

pub mod plan;

pub use plan::Plan;
