//! How one of a plan's matrices is made from the rows of stored tensors.

use std::ops::Range;

use anyhow::Result;

use super::files::Tensor;
use crate::quant::{Feedback, Format, Matrix, Row, pack, pack_with};

/// A stored matrix, or a stack of them, and the bias of each row.
pub struct Linear {
    pub weight: Tensor,
    pub bias: Option<Vec<f32>>,
}

/// From an expert and one of its rows to a source and one of its rows.
pub type Order = Box<dyn Fn(usize, usize) -> (usize, usize) + Sync>;

pub struct Recipe {
    pub format: Format,
    /// Whether its rounding is guided by samples of its input, and so it has a [`Scaling`].
    pub calibrated: bool,
    /// Experts, rows and columns.
    pub size: [usize; 3],
    pub sources: Vec<Linear>,
    pub order: Order,
}

/// What each row and each column of every expert is multiplied by before it is rounded. The plan
/// makes up for a column's factor in the norm or the rows that give it its input.
#[derive(Clone)]
pub struct Scaling {
    pub rows: Vec<f32>,
    pub columns: Vec<f32>,
}

/// What a recipe makes.
#[derive(Clone)]
pub struct Made {
    pub matrix: Matrix,
    pub scaling: Option<Scaling>,
}

impl Recipe {
    pub fn matrix_bytes(&self) -> usize {
        let [experts, rows, columns] = self.size;
        experts * self.format.matrix_bytes(rows, columns)
    }

    fn row(&self, expert: usize, row: usize) -> Row<'_> {
        let (source, row) = (self.order)(expert, row);
        self.sources[source].weight.row(row)
    }

    pub fn weights(&self, expert: usize, row: usize) -> Vec<f32> {
        let (stored, mut weights) = (self.row(expert, row), vec![0.0; self.size[2]]);
        stored.encoding.decode(&stored.bytes, &mut weights);
        weights
    }

    /// The tiles for some rows of an expert, from the top of a tile on.
    pub fn tiles(
        &self,
        expert: usize,
        rows: Range<usize>,
        scaling: Option<&Scaling>,
        feedback: Option<&Feedback>,
    ) -> Vec<u8> {
        pack_with(self.format, [rows.len(), self.size[2]], feedback, |row| {
            let row = rows.start + row;
            let Some(scaling) = scaling else { return self.row(expert, row) };
            let (mut weights, factor) = (self.weights(expert, row), scaling.rows[row]);
            weights.iter_mut().zip(&scaling.columns).for_each(|(w, column)| *w *= factor * column);
            Row::copy_of(&weights)
        })
    }

    /// The whole matrix, in memory, with any rounding done at 8 bits.
    pub fn fine_matrix(&self) -> Result<Matrix> {
        let [experts, rows, columns] = self.size;
        let format = if self.calibrated { Format::Q8_0 } else { self.format };
        let mut bytes = Vec::with_capacity(experts * format.matrix_bytes(rows, columns));
        for expert in 0..experts {
            bytes.extend(pack(format, [rows, columns], |row| self.row(expert, row)));
        }
        Matrix::new(format, self.size, bytes.into())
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
