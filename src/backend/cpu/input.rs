//! A projection's input, in the form and order in which the tile routine reads it.

use bytemuck::Pod;

use super::buffer::{Divided, Rows};
use super::pool::{Pool, Units};
use super::quantised::Quantiser;
use super::routes::{Group, Routes};
use super::simd::{InstructionSet, dispatch};
use crate::quant::{BLOCK_COLUMNS, Format};

/// Rows that one thread prepares at a time. Their blocks are neighbours in memory.
const UNIT_ROWS: usize = 16;

/// The rows to be multiplied: one for each row of the batch, or one for each route.
pub struct Source<'a> {
    pub rows: &'a Rows,
    /// Weights and epsilon.
    pub norm: Option<(&'a [f32], f32)>,
}

/// For each group, for each block of columns, that block of each of the group's rows.
#[derive(Default)]
pub struct Inputs {
    memory: Rows,
    blocks: usize,
}

impl Inputs {
    pub fn prepare(
        &mut self,
        (pool, set): (&mut Pool, InstructionSet),
        source: &Source,
        routes: &Routes,
        format: Format,
    ) {
        self.blocks = source.rows.width() / BLOCK_COLUMNS;
        let units = source.rows.count().div_ceil(UNIT_ROWS);
        if let Format::Coded(coding) = format {
            let out = self.divide(routes);
            pool.run(units, &|units| {
                dispatch!(set, |simd| {
                    let quantiser = Quantiser::new(simd, coding);
                    source.spread(
                        units,
                        routes,
                        &out,
                        #[inline(always)]
                        |row, out| quantiser.quantise(simd, row, out),
                    );
                });
            });
        } else {
            let out = self.divide(routes);
            pool.run(units, &|units| {
                source.spread(units, routes, &out, |row, out| out.copy_from_slice(row))
            });
        }
    }

    /// `T` is what the format of the last `prepare` calls for.
    pub fn group<T: Pod>(&self, group: &Group) -> &[T] {
        &bytemuck::cast_slice(self.memory.values())
            [group.routes.start * self.blocks..group.routes.end * self.blocks]
    }

    fn divide<T: Pod>(&mut self, routes: &Routes) -> Divided<'_, T> {
        self.memory.packed(routes.routes.len() * self.blocks, size_of::<T>() / size_of::<f32>());
        Divided::new(bytemuck::cast_slice_mut(self.memory.values_mut()))
    }
}

impl Source<'_> {
    /// Encodes these units' rows, and copies each to all of its routes.
    #[inline(always)]
    fn spread<T: Pod>(
        &self,
        units: Units,
        routes: &Routes,
        out: &Divided<T>,
        encode: impl Fn(&[[f32; BLOCK_COLUMNS]], &mut [T]),
    ) {
        let (rows, blocks) = (self.rows.count(), self.rows.width() / BLOCK_COLUMNS);
        let copies = routes.routes.len() / rows;
        let (mut normed, mut encoded) =
            (Vec::new(), vec![T::zeroed(); rows.min(UNIT_ROWS) * blocks]);
        for unit in units {
            let rows = unit * UNIT_ROWS..rows.min((unit + 1) * UNIT_ROWS);
            for (row, encoded) in rows.clone().zip(encoded.chunks_exact_mut(blocks)) {
                encode(self.row(row, &mut normed).as_chunks().0, encoded);
            }
            // Where each route's first block goes, how far apart its blocks are, and their source.
            let target = |route: usize| {
                let (group, place) = routes.places[route];
                let group = &routes.groups[group].routes;
                (group.start * blocks + place, group.len(), (route / copies - rows.start) * blocks)
            };
            let targets: Vec<_> = (rows.start * copies..rows.end * copies).map(target).collect();
            for block in 0..blocks {
                for &(first, stride, source) in &targets {
                    let at = first + block * stride;
                    // SAFETY: each route has a place of its own, and belongs to one row.
                    unsafe { out.part(at..at + 1)[0] = encoded[source + block] };
                }
            }
        }
    }

    /// A row, which is made in `normed` if there is a norm.
    #[inline(always)]
    fn row<'a>(&'a self, row: usize, normed: &'a mut Vec<f32>) -> &'a [f32] {
        let values = self.rows.row(row);
        let Some((weights, epsilon)) = self.norm else { return values };
        let factor = inverse_rms(values, epsilon);
        normed.resize(values.len(), 0.0);
        for ((normed, value), weight) in normed.iter_mut().zip(values).zip(weights) {
            *normed = value * factor * weight;
        }
        normed
    }
}

/// One over the root mean square of a multiple of 16 values.
#[inline(always)]
pub fn inverse_rms(values: &[f32], epsilon: f32) -> f32 {
    let mut squares = [0.0; 16];
    for values in values.as_chunks::<16>().0 {
        for (square, value) in squares.iter_mut().zip(values) {
            *square += value * value;
        }
    }
    (squares.iter().sum::<f32>() / values.len() as f32 + epsilon).sqrt().recip()
}
