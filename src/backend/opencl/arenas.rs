//! Where weights lie on a device: in as few buffers as it allows, or where the host has them mapped.

use std::ops::Range;

use anyhow::{Result, ensure};

use super::queue::{Buffer, Queue};
use crate::quant::{Matrix, PAGE_BYTES};

const ALIGNMENT: usize = 256;

/// The same tiles of each expert of a matrix. It is the whole matrix unless no buffer holds that.
#[derive(Clone)]
pub struct Piece {
    pub matrix: Matrix,
    pub tiles: Range<usize>,
}

#[derive(Clone)]
pub struct Arenas {
    largest_buffer: usize,
    shares: bool,
    arenas: Vec<Arena>,
}

/// One buffer: its pieces, each with its offset.
#[derive(Clone, Default)]
struct Arena {
    bytes: usize,
    pieces: Vec<(usize, Piece)>,
    is_shared: bool,
}

impl Piece {
    pub fn is_whole(&self) -> bool {
        self.tiles.len() == self.matrix.tiles()
    }

    fn expert_bytes(&self) -> usize {
        self.tiles.len() * self.matrix.tile_bytes()
    }

    /// Each expert's bytes.
    fn parts(&self) -> impl Iterator<Item = &[u8]> {
        let experts = self.matrix.bytes().chunks(self.matrix.tiles() * self.matrix.tile_bytes());
        experts
            .map(|all| &all[self.tiles.start * self.matrix.tile_bytes()..][..self.expert_bytes()])
    }
}

impl Arenas {
    pub fn new(largest_buffer: usize, shares: bool) -> Self {
        Self { largest_buffer: largest_buffer / ALIGNMENT * ALIGNMENT, shares, arenas: Vec::new() }
    }

    pub fn count(&self) -> usize {
        self.arenas.len()
    }

    /// The fewest pieces that each fit a buffer, as equal as they can be.
    pub fn cut(&self, matrix: &Matrix) -> Result<Vec<Piece>> {
        let most = self.largest_buffer / (matrix.experts * matrix.tile_bytes());
        ensure!(most > 0, "its buffers end at {} bytes", self.largest_buffer);
        let all = matrix.tiles();
        let each = all.div_ceil(all.div_ceil(most));
        let piece = |first| Piece { matrix: matrix.clone(), tiles: first..all.min(first + each) };
        Ok((0..all).step_by(each).map(piece).collect())
    }

    /// Gives the arena and the offset. A piece that two steps share is placed once.
    pub fn place(&mut self, piece: &Piece) -> (usize, usize) {
        let is_same =
            |other: &Piece| other.matrix.is_same(&piece.matrix) && other.tiles == piece.tiles;
        for (index, arena) in self.arenas.iter().enumerate() {
            if let Some((at, _)) = arena.pieces.iter().find(|(_, other)| is_same(other)) {
                return (index, *at);
            }
        }
        let bytes = (piece.matrix.experts * piece.expert_bytes()).next_multiple_of(ALIGNMENT);
        let is_shared = self.shares
            && piece.is_whole()
            && piece.matrix.bytes().as_ptr().addr().is_multiple_of(PAGE_BYTES);
        let has_room = |arena: &Arena| {
            !is_shared && !arena.is_shared && arena.bytes + bytes <= self.largest_buffer
        };
        let index = self.arenas.iter().position(has_room).unwrap_or_else(|| {
            self.arenas.push(Arena { is_shared, ..Arena::default() });
            self.arenas.len() - 1
        });
        let arena = &mut self.arenas[index];
        arena.pieces.push((arena.bytes, piece.clone()));
        arena.bytes += bytes;
        (index, arena.bytes - bytes)
    }

    pub fn upload(&self, queue: &Queue) -> Result<Vec<Buffer>> {
        self.arenas.iter().map(|arena| arena.upload(queue)).collect()
    }
}

impl Arena {
    fn upload(&self, queue: &Queue) -> Result<Buffer> {
        if self.is_shared {
            return queue.share(&self.pieces[0].1.matrix);
        }
        let mut buffer = queue.buffer(self.bytes)?;
        for (at, piece) in &self.pieces {
            for (expert, part) in piece.parts().enumerate() {
                queue.write(&mut buffer, at + expert * part.len(), part)?;
            }
        }
        Ok(buffer)
    }
}
