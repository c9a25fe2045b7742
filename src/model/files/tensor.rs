//! A tensor in a mapped file, seen as a list of rows.

use std::borrow::Cow;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;

use crate::quant::{Encoding, Row};

#[derive(Clone)]
pub struct Tensor {
    pub encoding: &'static Encoding,
    /// Outermost first, so the last is the length of a row.
    pub shape: Vec<usize>,
    layout: Layout,
    stored: Bytes,
    row_bytes: usize,
}

#[derive(Clone)]
enum Layout {
    Rows,
    /// Floats whose last two dimensions are swapped in the file.
    Columns,
    /// MXFP4 as safetensors has it: 16 bytes of codes a block, two adjacent weights to a byte, with
    /// the blocks' exponents apart.
    Mxfp4 {
        exponents: Bytes,
    },
}

impl Tensor {
    /// Checks that the whole of it lies in the `file`, from `start` on.
    pub fn new(
        encoding: &'static Encoding,
        shape: Vec<usize>,
        file: &Bytes,
        start: usize,
    ) -> Result<Self> {
        let (&columns, outer) = shape.split_last().unwrap_or((&1, &[]));
        let row_bytes = encoding.row_bytes(columns);
        let row_bytes =
            row_bytes.with_context(|| format!("rows of {columns} do not fit {encoding:?}"))?;
        let bytes = outer.iter().try_fold(row_bytes, |bytes, &count| bytes.checked_mul(count));
        let end = bytes.and_then(|bytes| bytes.checked_add(start)).unwrap_or(usize::MAX);
        let length = file.len();
        ensure!(end <= length, "the file is cut short: it has {length} bytes and needs {end}");
        let stored = file.slice(start..end);
        Ok(Self { encoding, shape, layout: Layout::Rows, stored, row_bytes })
    }

    /// The caller has checked that both parts hold as many blocks as `shape` has.
    pub fn mxfp4(shape: Vec<usize>, codes: Bytes, exponents: Bytes) -> Self {
        let encoding = Encoding::named("MXFP4").expect("a listed encoding");
        let row_bytes = shape.last().map_or(0, |columns| columns / 2);
        Self { encoding, shape, layout: Layout::Mxfp4 { exponents }, stored: codes, row_bytes }
    }

    pub fn stored_bytes(&self) -> usize {
        self.stored.len()
    }

    /// Swaps the last two dimensions of a tensor of floats. MXFP4 is always stored by rows.
    pub fn transposed(mut self) -> Self {
        if let (Layout::Rows, [.., rows, columns]) = (&self.layout, &mut self.shape[..]) {
            std::mem::swap(rows, columns);
            self.layout = Layout::Columns;
        }
        self
    }

    fn columns(&self) -> usize {
        self.shape.last().copied().unwrap_or(1)
    }

    /// Rows are counted through all the outer dimensions.
    pub fn row(&self, index: usize) -> Row<'_> {
        let stored = &self.stored;
        let bytes = match &self.layout {
            Layout::Rows => Cow::from(&stored[index * self.row_bytes..][..self.row_bytes]),
            Layout::Columns => {
                let rows = self.shape[self.shape.len() - 2];
                let size = self.row_bytes / rows;
                let first = index / rows * self.columns() * self.row_bytes + index % rows * size;
                let values = stored[first..].chunks(self.row_bytes).take(self.columns());
                values.flat_map(|value| &value[..size]).copied().collect()
            }
            Layout::Mxfp4 { exponents } => {
                let (blocks, _) = stored[index * self.row_bytes..][..self.row_bytes].as_chunks();
                let exponents = &exponents[index * blocks.len()..];
                blocks.iter().zip(exponents).flat_map(mxfp4_block).collect()
            }
        };
        Row { encoding: self.encoding, bytes }
    }

    /// Every value, for a tensor that is small.
    pub fn values(&self) -> Vec<f32> {
        let mut values = vec![0.0; self.shape.iter().product()];
        for (index, values) in values.chunks_exact_mut(self.columns()).enumerate() {
            self.encoding.decode(&self.row(index).bytes, values);
        }
        values
    }
}

/// The block as GGUF has it: the exponent, then weights `i` and `i + 16` in each byte.
fn mxfp4_block((codes, &exponent): (&[u8; 16], &u8)) -> [u8; 17] {
    let code = |weight: usize| codes[weight / 2] >> (4 * (weight % 2)) & 15;
    std::array::from_fn(|i| if i == 0 { exponent } else { code(i - 1) | code(i + 15) << 4 })
}
