//! A tensor in a mapped file, seen as a list of rows.

use std::borrow::Cow;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use memmap2::Mmap;

use crate::quant::{Encoding, Row};

#[derive(Clone)]
pub struct Tensor {
    pub encoding: &'static Encoding,
    /// Outermost first, so the last is the length of a row.
    pub shape: Vec<usize>,
    layout: Layout,
    place: Place,
    row_bytes: usize,
}

/// Where a tensor's bytes start.
#[derive(Clone)]
pub struct Place {
    pub map: Arc<Mmap>,
    pub start: usize,
}

impl Place {
    fn rest(&self) -> &[u8] {
        &self.map[self.start..]
    }
}

#[derive(Clone)]
enum Layout {
    Rows,
    /// Floats whose last two dimensions are swapped in the file.
    Columns,
    /// MXFP4 as safetensors has it: 16 bytes of codes a block, two adjacent weights to a byte, with
    /// the blocks' exponents apart.
    Mxfp4 {
        exponents: Place,
    },
}

impl Tensor {
    /// Checks that the whole of it lies in the file.
    pub fn new(encoding: &'static Encoding, shape: Vec<usize>, place: Place) -> Result<Self> {
        let (&columns, outer) = shape.split_last().unwrap_or((&1, &[]));
        let row_bytes = encoding.row_bytes(columns);
        let row_bytes =
            row_bytes.with_context(|| format!("rows of {columns} do not fit {encoding:?}"))?;
        let bytes = outer.iter().try_fold(row_bytes, |bytes, &count| bytes.checked_mul(count));
        let end = bytes.and_then(|bytes| bytes.checked_add(place.start)).unwrap_or(usize::MAX);
        let length = place.map.len();
        ensure!(end <= length, "the file is cut short: it has {length} bytes and needs {end}");
        Ok(Self { encoding, shape, layout: Layout::Rows, place, row_bytes })
    }

    /// The caller has checked that both places hold as many blocks as `shape` has.
    pub fn mxfp4(shape: Vec<usize>, codes: Place, exponents: Place) -> Self {
        let encoding = Encoding::named("MXFP4").expect("a listed encoding");
        let row_bytes = shape.last().map_or(0, |columns| columns / 2);
        Self { encoding, shape, layout: Layout::Mxfp4 { exponents }, place: codes, row_bytes }
    }

    /// Swaps the last two dimensions of a tensor of floats. MXFP4 is always stored by rows.
    pub fn transposed(mut self) -> Self {
        if let (Layout::Rows, [.., rows, columns]) = (&self.layout, &mut self.shape[..]) {
            std::mem::swap(rows, columns);
            self.layout = Layout::Columns;
        }
        self
    }

    pub fn columns(&self) -> usize {
        self.shape.last().copied().unwrap_or(1)
    }

    /// Rows are counted through all the outer dimensions.
    pub fn row(&self, index: usize) -> Row<'_> {
        let stored = self.place.rest();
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
                let exponents = &exponents.rest()[index * blocks.len()..];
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
