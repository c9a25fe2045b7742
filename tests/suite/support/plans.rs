//! Shorthands for the random plans that back ends are compared on.

use mica::model::plan::Shape;
use mica::quant::Encoding;

use super::Noise;

/// Cheap enough for long contexts, with a head that fills only half of a line of the cache.
pub const NARROW: Shape = Shape {
    layers: 2,
    width: 32,
    heads: 2,
    kv_heads: 1,
    head_dim: 16,
    hidden: 32,
    experts: 1,
    active_experts: 1,
    vocabulary: 256,
    context: 8192,
};

pub fn encoding(name: &str) -> &'static Encoding {
    Encoding::named(name).unwrap()
}

pub fn tokens(count: usize) -> Vec<u32> {
    Noise(count as u64).bytes(count).into_iter().map(u32::from).collect()
}
