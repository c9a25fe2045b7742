//! How a matrix lies in memory. Every file format is repacked, exactly, into this layout.
//!
//! ```text
//! matrix = tile*              16 rows each, top to bottom; the last is padded with zeros
//! tile   = strip*             left to right
//! strip  = block              or, with two-level scales: header, then 8 blocks
//! header = f16 scale[16]  (f16 offset[16])
//! block  = u32 word[n][16]  scale[groups][16]  (offset[groups][16])       16 rows by 32 columns
//! ```
//!
//! The row is always the innermost index. So one 512-bit load holds a word of every row, which is
//! what an int8 dot product across 16 lanes wants, and 32 GPU lanes that each load a word of two
//! adjacent rows hold the left operand of a 16x16 matrix instruction.
//!
//! A row's words hold its 32 weights. Floats are in column order. Codes are split by bit into one
//! or two [`Plane`]s, and addressed by *slice*: four codes, one to a byte (see [`slice_column`]).

use serde::{Deserialize, Serialize};

/// Rows in a tile.
pub const TILE_ROWS: usize = 16;
/// Columns in a block.
pub const BLOCK_COLUMNS: usize = 32;
/// Slices of four codes in one row of a block.
pub const SLICES: usize = BLOCK_COLUMNS / 4;
/// Bytes taken by one word of every row.
pub const WORD_BYTES: usize = 4 * TILE_ROWS;

/// The column of the block that `byte` of `slice` holds. Even slices cover columns 0 to 15 and odd
/// ones 16 to 31, in the order in which matrix instructions deal columns to lanes.
pub const fn slice_column(slice: usize, byte: usize) -> usize {
    16 * (slice % 2) + 2 * (slice / 2) + 8 * (byte % 2) + byte / 2
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Format {
    F32,
    F16,
    Bf16,
    Coded(Coding),
}

/// A weight is `scale * level(code) + offset`, with a scale and offset for each group of columns.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Coding {
    /// Bits in a code: 2 to 6, or 8.
    pub bits: usize,
    /// Columns that share a scale: 16 or 32.
    pub group: usize,
    pub levels: Levels,
    pub scales: Scales,
    pub offsets: bool,
}

/// The integer that an unsigned code stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Levels {
    /// `code - zero`.
    Linear { zero: u8 },
    /// `table[code]`, for 4-bit codes.
    Table([i8; 16]),
}

/// How a group's scale, and its offset if it has one, are stored in the block.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Scales {
    /// An f16.
    Half,
    /// A byte `e` that stands for `2^(e - 128)`.
    Exponent,
    /// An i8 that multiplies the f16 in the strip's header.
    TwoLevel,
}

/// Some of the bits of every code in a block. It takes `bits` words a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Plane {
    /// 1, 2, 4 or 8.
    pub bits: usize,
    /// The lowest bit of the code that this plane holds, which is also its first word.
    pub first: usize,
}

impl Plane {
    /// The word that holds `slice`, and how far up each of its bytes the bits lie.
    pub const fn locate(self, slice: usize) -> (usize, usize) {
        let bit = slice * self.bits;
        (self.first + bit / 8, bit % 8)
    }
}

impl Levels {
    pub const fn of(&self, code: u8) -> i32 {
        match self {
            Self::Linear { zero } => code as i32 - *zero as i32,
            Self::Table(table) => table[code as usize] as i32,
        }
    }
}

impl Coding {
    pub(super) const fn centred(bits: usize, group: usize, scales: Scales) -> Self {
        Self {
            bits,
            group,
            levels: Levels::Linear { zero: 1 << (bits - 1) },
            scales,
            offsets: false,
        }
    }

    pub(super) const fn with_offsets(bits: usize, group: usize, scales: Scales) -> Self {
        Self { bits, group, levels: Levels::Linear { zero: 0 }, scales, offsets: true }
    }

    pub(super) const fn tabled(levels: Levels, scales: Scales) -> Self {
        Self { levels, ..Self::centred(4, BLOCK_COLUMNS, scales) }
    }

    /// The low bits of each code, then the rest when `bits` is no power of two.
    pub fn planes(&self) -> impl Iterator<Item = Plane> + use<> {
        let low = 1 << self.bits.ilog2();
        let planes = [(low, 0), (self.bits - low, low)].map(|(bits, first)| Plane { bits, first });
        planes.into_iter().filter(|plane| plane.bits > 0)
    }

    /// Whether it has each of `other`'s levels, and room for its scales and offsets as they are.
    pub(super) fn holds(&self, other: &Self) -> bool {
        let last = |coding: &Self| u8::MAX >> (8 - coding.bits);
        let own = self.levels.of(0)..=self.levels.of(last(self));
        matches!(self.levels, Levels::Linear { .. })
            && (0..=last(other)).all(|code| own.contains(&other.levels.of(code)))
            && self.scales == other.scales
            && self.group <= other.group
            && (self.offsets || !other.offsets)
    }

    /// Bytes in one stored scale or offset.
    pub const fn scale_bytes(&self) -> usize {
        match self.scales {
            Scales::Half => 2,
            Scales::Exponent | Scales::TwoLevel => 1,
        }
    }

    /// Where a block's scales start.
    pub const fn scales_at(&self) -> usize {
        self.bits * WORD_BYTES
    }

    /// Where a block's offsets start, or would.
    pub const fn offsets_at(&self) -> usize {
        self.scales_at() + BLOCK_COLUMNS / self.group * TILE_ROWS * self.scale_bytes()
    }
}

impl Format {
    pub const Q8_0: Self = Self::centred(8, Scales::Half);

    /// Evenly spaced levels around zero, with a scale for each block.
    pub const fn centred(bits: usize, scales: Scales) -> Self {
        Self::Coded(Coding::centred(bits, BLOCK_COLUMNS, scales))
    }

    /// Whether weights in `other` can be repacked into it, with no arithmetic on floats.
    pub(super) fn holds_codes_of(self, other: Self) -> bool {
        self == other || matches!((self, other), (Self::Coded(a), Self::Coded(b)) if a.holds(&b))
    }

    pub const fn block_bytes(&self) -> usize {
        match self {
            Self::F32 => 32 * WORD_BYTES,
            Self::F16 | Self::Bf16 => 16 * WORD_BYTES,
            Self::Coded(coding) if coding.offsets => 2 * coding.offsets_at() - coding.scales_at(),
            Self::Coded(coding) => coding.offsets_at(),
        }
    }

    /// Bytes before a strip's first block.
    pub const fn header_bytes(&self) -> usize {
        match self {
            Self::Coded(Coding { scales: Scales::TwoLevel, offsets, .. }) => {
                2 * TILE_ROWS * (1 + *offsets as usize)
            }
            _ => 0,
        }
    }

    pub const fn strip_blocks(&self) -> usize {
        if self.header_bytes() > 0 { 8 } else { 1 }
    }

    /// A matrix's width must be a multiple of this.
    pub const fn strip_columns(&self) -> usize {
        self.strip_blocks() * BLOCK_COLUMNS
    }

    pub const fn strip_bytes(&self) -> usize {
        self.header_bytes() + self.strip_blocks() * self.block_bytes()
    }

    pub const fn tile_bytes(&self, columns: usize) -> usize {
        columns / self.strip_columns() * self.strip_bytes()
    }

    pub const fn matrix_bytes(&self, rows: usize, columns: usize) -> usize {
        rows.div_ceil(TILE_ROWS) * self.tile_bytes(columns)
    }
}
