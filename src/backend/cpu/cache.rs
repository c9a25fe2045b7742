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

use anyhow::{Context, Result, ensure};
use half::f16;
use memmap2::{MmapOptions, MmapRaw};

use crate::backend::PAGE_POSITIONS;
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
            let slab = MmapOptions::new().len(bytes).map_anon().with_context(|| {
                format!("not enough memory to remember {} tokens", pages * PAGE_POSITIONS)
            })?;
            // Only a hint: attention reads a little of every page, and so misses the TLB often.
            #[cfg(target_os = "linux")]
            let _ = slab.advise(memmap2::Advice::HugePage);
            self.slabs.push(slab.into());
        }
        self.pages = self.pages.max(pages);
        Ok(())
    }

    pub fn copy_page(&mut self, from: u32, to: u32) -> Result<()> {
        ensure!((from.max(to) as usize) < self.pages, "page {} is not reserved", from.max(to));
        // SAFETY: both are whole pages, and `&mut self` shuts out any other access.
        unsafe { self.head(from, 0, 0).copy_to(self.head(to, 0, 0), self.page_lines()) };
        Ok(())
    }

    /// A head's keys and values in one page.
    #[inline(always)]
    pub fn read(&self, page: u32, layer: usize, head: usize) -> (&[Line], &[Line]) {
        // SAFETY: a head has this many lines, and writers promise that nothing reads meanwhile.
        let lines =
            unsafe { std::slice::from_raw_parts(self.head(page, layer, head), self.head_lines()) };
        lines.split_at(self.shape.head_dim)
    }

    /// Writes 16 lanes, from `first` on, of a position's keys followed by its values.
    ///
    /// # Safety
    ///
    /// Nothing may read the cache, or write the same lanes of this slot, meanwhile.
    #[inline(always)]
    pub unsafe fn write(&self, slot: Slot, layer: usize, first: usize, lanes: [f16; 16]) {
        let Shape { head_dim, kv_heads, .. } = self.shape;
        let (head, lane) = (first / head_dim, first % head_dim);
        assert!(lane.is_multiple_of(16) && lane + 16 <= head_dim && slot.offset < LINE);
        let is_key = head < kv_heads;
        let lines = self.head(slot.page, layer, if is_key { head } else { head - kv_heads });
        // SAFETY: the assertion keeps the writes within the head, and the caller has them alone.
        unsafe {
            if is_key {
                for (index, key) in lanes.into_iter().enumerate() {
                    (*lines.add(lane + index))[slot.offset] = key;
                }
            } else {
                let line = lines.add(head_dim + lane / LINE * PAGE_POSITIONS + slot.offset);
                line.cast::<f16>().add(lane % LINE).cast::<[f16; 16]>().write(lanes);
            }
        }
    }

    #[inline(always)]
    fn head(&self, page: u32, layer: usize, head: usize) -> *mut Line {
        assert!(layer < self.shape.layers && head < self.shape.kv_heads);
        let (slab, page) = (page as usize / SLAB_PAGES, page as usize % SLAB_PAGES);
        let line =
            page * self.page_lines() + (layer * self.shape.kv_heads + head) * self.head_lines();
        self.slabs[slab].as_mut_ptr().cast::<Line>().wrapping_add(line)
    }

    fn head_lines(&self) -> usize {
        self.shape.head_dim + self.shape.head_dim.next_multiple_of(LINE)
    }

    /// Room for an odd number of heads, so that a head's pages do not compete for cache sets.
    fn page_lines(&self) -> usize {
        ((self.shape.layers * self.shape.kv_heads) | 1) * self.head_lines()
    }
}
