//! The engine, over a mock back end whose logits expose any fault in the cache's bookkeeping.

mod batching;
mod caching;
mod constraints;
mod disk;
mod failures;
pub mod mock;
#[cfg(unix)]
mod prefix_folder;
mod sampling;
mod speculation;
mod text;
