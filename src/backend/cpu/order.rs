//! The order of a projection's items, each a pair of tiles for one group of rows, and their division
//! into units.
//!
//! A pair has one tile from each half of the matrix, so that consecutive items read memory as two
//! unbroken streams.

use std::ops::Range;

use super::routes::{Group, Routes};
use super::tile::MAX_ROWS;
use crate::model::plan::{Ending, Project};
use crate::quant::Matrix;

/// Wider bands are read faster; more of them share out more evenly.
const BANDS_PER_THREAD: usize = 4;
/// The most weights that a thread claims at a time.
const CLAIM_BYTES: usize = 1 << 20;

pub struct Order<'a> {
    matrix: &'a Matrix,
    groups: &'a [Group],
    pairs: usize,
    /// Consecutive pairs that a group takes before the next group takes them too.
    band: usize,
    pub unit_items: usize,
    /// The most units to claim at a time.
    pub claim: usize,
}

/// Items that one call of the tile routine takes. With few rows they are many, as memory idles
/// between one call and the next.
pub struct Pass<'a> {
    pub group: &'a Group,
    pub pairs: Range<usize>,
    pub next_item: usize,
}

impl<'a> Order<'a> {
    pub fn new(project: &'a Project, routes: &'a Routes, threads: usize) -> Self {
        let (matrix, groups) = (&project.matrix, &routes.groups[..]);
        let pairs = matrix.tiles().div_ceil(2);
        if matches!(project.ending, Ending::Residual { .. }) && matrix.experts > 1 {
            // Experts add to the same outputs, so one unit has to take them all, in order.
            let widest = (pairs / (BANDS_PER_THREAD * threads)).max(1);
            let band = (1..=widest).rfind(|&band| pairs.is_multiple_of(band)).unwrap_or(1);
            Self { matrix, groups, pairs, band, unit_items: band * groups.len(), claim: 1 }
        } else {
            let fitting = MAX_ROWS * groups.len() / routes.routes.len();
            let claim = (CLAIM_BYTES / (2 * matrix.tile_bytes())).clamp(1, fitting);
            Self { matrix, groups, pairs, band: pairs, unit_items: 1, claim }
        }
    }

    pub fn units(&self) -> usize {
        self.pairs * self.groups.len() / self.unit_items
    }

    pub fn passes(&self, units: Range<usize>) -> impl Iterator<Item = Pass<'a>> {
        let (mut item, end) = (units.start * self.unit_items, units.end * self.unit_items);
        std::iter::from_fn(move || {
            let pass = (item < end).then(|| self.pass(item..end))?;
            item = pass.next_item;
            Some(pass)
        })
    }

    /// The longest pass at the start of these items.
    fn pass(&self, items: Range<usize>) -> Pass<'a> {
        let (visit, within) = (items.start / self.band, items.start % self.band);
        let group = &self.groups[visit % self.groups.len()];
        let first = visit / self.groups.len() * self.band + within;
        let count = items.len().min(self.band - within).min(MAX_ROWS / group.routes.len());
        Pass { group, pairs: first..first + count, next_item: items.start + count }
    }

    /// The weights of a pass, from each half.
    pub fn weights(&self, pass: &Pass) -> [&'a [u8]; 2] {
        let (tiles, bytes) = (self.matrix.tiles(), self.matrix.tile_bytes());
        let first = pass.group.expert * tiles + pass.pairs.start;
        [first, first + tiles / 2]
            .map(|tile| &self.matrix.bytes()[tile * bytes..][..pass.pairs.len() * bytes])
    }

    /// Where an item's weights start. Past the end, the first item's.
    pub fn start(&self, item: usize) -> [*const u8; 2] {
        let item = item % (self.pairs * self.groups.len());
        self.weights(&self.pass(item..item)).map(<[u8]>::as_ptr)
    }

    /// The tiles whose outputs a pair gives. With an odd number the halves share a tile, and the
    /// first pair leaves it to the last by naming its own twice.
    #[inline(always)]
    pub fn tiles(&self, pair: usize) -> [usize; 2] {
        let second = pair + self.matrix.tiles() / 2;
        [pair, if second < self.pairs { pair } else { second }]
    }
}
