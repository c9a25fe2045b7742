//! The paged key-value cache.
//!
//! ```text
//! page   = head[layers][kv_heads]
//! head   = keys, values
//! keys   = line[head_dim]                      one lane of every position
//! values = line[ceil(head_dim / 32)][32]       32 lanes of one position
//! ```
//!
//! Keys are transposed, so that scoring them and weighing the values are the same operation: a sum
//! of lines, each times a scalar.

use std::array::from_fn;

use anyhow::{Context, Result, ensure};
use half::f16;
use memmap2::MmapRaw;

use super::buffer::huge_pages;
use crate::backend::{PAGE_POSITIONS, PageBytes};
use crate::model::plan::Shape;

pub const LINE: usize = PAGE_POSITIONS;
pub type Line = [f16; LINE];

/// Pages in one allocation. The system provides its memory only as it is written.
const SLAB_PAGES: usize = 32;

/// Where one position is kept.
#[derive(Clone, Copy)]
pub struct Slot {
    pub page: u32,
    pub offset: usize,
}

/// Where some lanes of a key or value are kept, for the first position of any page.
#[derive(Clone, Copy)]
pub struct Lanes {
    at: usize,
    transposed: bool,
}

pub struct Cache {
    slabs: Vec<MmapRaw>,
    pages: usize,
    shape: Shape,
}

impl Cache {
    pub fn new(shape: Shape) -> Self {
        Self { slabs: Vec::new(), pages: 0, shape }
    }

    pub fn pages(&self) -> usize {
        self.pages
    }

    pub fn reserve(&mut self, pages: usize) -> Result<()> {
        while self.slabs.len() * SLAB_PAGES < pages {
            let bytes = SLAB_PAGES * self.page_lines() * size_of::<Line>();
            // Attention reads a little of every page, and would otherwise miss the TLB often.
            let slab = huge_pages(bytes).with_context(|| {
                format!("not enough memory to remember {} tokens", pages * PAGE_POSITIONS)
            })?;
            self.slabs.push(slab.into());
        }
        self.pages = self.pages.max(pages);
        Ok(())
    }

    pub fn copy_page(&mut self, from: u32, to: u32) -> Result<()> {
        ensure!((from.max(to) as usize) < self.pages, "page {} is not reserved", from.max(to));
        // SAFETY: both are whole pages, and `&mut self` shuts out any other access.
        unsafe { self.page(from).copy_to(self.page(to), self.page_lines()) };
        Ok(())
    }

    /// A head's keys and values in one page.
    #[inline(always)]
    pub fn read(&self, page: u32, layer: usize, head: usize) -> (&[Line], &[Line]) {
        let first = self.page(page).wrapping_add(self.head(layer, head));
        // SAFETY: a head has this many lines, and writers promise that nothing reads meanwhile.
        let lines = unsafe { std::slice::from_raw_parts(first, self.head_lines()) };
        lines.split_at(self.shape.head_dim)
    }

    /// The 16 lanes, from `first` on, of a position's keys followed by its values.
    #[inline(always)]
    pub fn lanes(&self, layer: usize, first: usize) -> Lanes {
        let Shape { head_dim, kv_heads, .. } = self.shape;
        let (head, lane) = (first / head_dim, first % head_dim);
        assert!(lane.is_multiple_of(16) && lane + 16 <= head_dim);
        match head.checked_sub(kv_heads) {
            None => Lanes { at: (self.head(layer, head) + lane) * LINE, transposed: true },
            Some(head) => {
                let line = self.head(layer, head) + head_dim + lane / LINE * PAGE_POSITIONS;
                Lanes { at: line * LINE + lane % LINE, transposed: false }
            }
        }
    }

    /// # Safety
    ///
    /// `lanes` must come from this cache. Nothing may read it, or write the same lanes of this
    /// slot, meanwhile.
    #[inline(always)]
    pub unsafe fn write(&self, slot: Slot, lanes: Lanes, values: [f16; 16]) {
        let offset = slot.offset % PAGE_POSITIONS;
        // SAFETY: `lanes` checked that the writes stay in a page, and the caller has them alone.
        unsafe {
            let first = self.page(slot.page).cast::<f16>().add(lanes.at);
            if lanes.transposed {
                for (lane, value) in values.into_iter().enumerate() {
                    first.add(lane * LINE + offset).write(value);
                }
            } else {
                first.add(offset * LINE).cast::<[f16; 16]>().write(values);
            }
        }
    }

    #[inline(always)]
    fn page(&self, page: u32) -> *mut Line {
        let (slab, page) = (page as usize / SLAB_PAGES, page as usize % SLAB_PAGES);
        self.slabs[slab].as_mut_ptr().cast::<Line>().wrapping_add(page * self.page_lines())
    }

    /// A head's first line in a page.
    #[inline(always)]
    fn head(&self, layer: usize, head: usize) -> usize {
        assert!(layer < self.shape.layers && head < self.shape.kv_heads);
        (layer * self.shape.kv_heads + head) * self.head_lines()
    }

    fn head_lines(&self) -> usize {
        self.shape.head_dim + self.shape.head_dim.next_multiple_of(LINE)
    }

    /// Room for an odd number of heads, so that a head's pages do not compete for cache sets.
    fn page_lines(&self) -> usize {
        ((self.shape.layers * self.shape.kv_heads) | 1) * self.head_lines()
    }
}

impl PageBytes for Cache {
    fn layout(&self) -> &'static str {
        "cpu 1"
    }

    fn export(&self, page: u32, positions: usize) -> Vec<u8> {
        let Shape { layers, kv_heads, .. } = self.shape;
        let mut lines = Vec::with_capacity(self.page_lines());
        for head in 0..layers * kv_heads {
            let (keys, values) = self.read(page, head / kv_heads, head % kv_heads);
            let kept = |position: usize| position % PAGE_POSITIONS < positions;
            lines.extend(
                keys.iter().map(|line| from_fn(|at| if kept(at) { line[at] } else { f16::ZERO })),
            );
            let values = values.iter().enumerate();
            lines.extend(values.map(|(at, &line)| if kept(at) { line } else { Line::default() }));
        }
        bytemuck::cast_slice(&lines).to_vec()
    }

    fn import(&mut self, page: u32, bytes: &[u8]) -> Result<()> {
        let size = self.shape.layers * self.shape.kv_heads * self.head_lines() * size_of::<Line>();
        ensure!(bytes.len() == size, "a saved page has {} bytes, not {size}", bytes.len());
        // SAFETY: the bytes fit the page, and `&mut self` shuts out any other access.
        unsafe { self.page(page).cast::<u8>().copy_from(bytes.as_ptr(), size) };
        Ok(())
    }
}
