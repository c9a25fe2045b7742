//! How one of a plan's matrices is made from the rows of stored tensors.

use std::ops::Range;

use super::files::Tensor;
use crate::quant::{Format, Row, pack};

/// A stored matrix, or a stack of them, and the bias of each row.
pub struct Linear {
    pub weight: Tensor,
    pub bias: Option<Vec<f32>>,
}

/// From an expert and one of its rows to a source and one of its rows.
pub type Order = Box<dyn Fn(usize, usize) -> (usize, usize) + Sync>;

pub struct Recipe {
    pub format: Format,
    /// Experts, rows and columns.
    pub size: [usize; 3],
    pub sources: Vec<Linear>,
    pub order: Order,
}

impl Recipe {
    pub fn bytes(&self) -> usize {
        let [experts, rows, columns] = self.size;
        experts * self.format.matrix_bytes(rows, columns)
    }

    pub fn row(&self, expert: usize, row: usize) -> Row<'_> {
        let (source, row) = (self.order)(expert, row);
        self.sources[source].weight.row(row)
    }

    /// The tiles for some rows of an expert, from the top of a tile on.
    pub fn tiles(&self, expert: usize, rows: Range<usize>) -> Vec<u8> {
        pack(self.format, [rows.len(), self.size[2]], |row| self.row(expert, rows.start + row))
    }

    /// The biases in the order of the rows, unless no source has any.
    pub fn bias(&self) -> Option<Vec<f32>> {
        self.sources.iter().find(|source| source.bias.is_some())?;
        let [experts, rows, _] = self.size;
        let places = (0..experts * rows).map(|i| (self.order)(i / rows, i % rows));
        let bias = |(source, row): (usize, usize)| Some(self.sources[source].bias.as_ref()?[row]);
        Some(places.map(|place| bias(place).unwrap_or(0.0)).collect())
    }
}
