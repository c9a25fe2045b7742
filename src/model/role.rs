//! Which format each matrix of floats is rounded to.

use crate::quant::{Format, Quant, Scales};

/// What a matrix is for, which decides how much rounding it can bear.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Attention,
    GateAndUp,
    Down,
    /// An embedding that does not give the logits too.
    Embedding,
    Logits,
    Router,
}

impl Role {
    /// For a matrix of so many `columns`, unless it stays as it is stored.
    pub fn rounded(self, quant: Quant, columns: usize) -> Option<Format> {
        let bits = match (quant, self) {
            (Quant::None, _) | (_, Self::Router) => return None,
            (Quant::Q8, _) => return Some(Format::Q8_0),
            // Weight for weight, their errors cost the least.
            (Quant::Q4, Self::GateAndUp) => 4,
            (Quant::Q4, _) => 5,
        };
        // A scale of one byte is as good as one of two, but needs whole strips.
        let compact = Format::centred(bits, Scales::TwoLevel);
        let fits = columns.is_multiple_of(compact.strip_columns());
        Some(if fits { compact } else { Format::centred(bits, Scales::Half) })
    }
}
