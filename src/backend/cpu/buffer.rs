//! Working memory: rows of floats on cache-line boundaries, and a way for threads to write to
//! different parts of one buffer.

use std::marker::PhantomData;
use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use memmap2::MmapMut;

pub const LINE_BYTES: usize = size_of::<CacheLine>();

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
struct CacheLine([f32; 16]);

/// Zeros that the system provides only as they are written, in huge pages if it has them.
pub fn huge_pages(bytes: usize) -> std::io::Result<MmapMut> {
    let memory = MmapMut::map_anon(bytes)?;
    // Only a hint.
    #[cfg(target_os = "linux")]
    let _ = memory.advise(memmap2::Advice::HugePage);
    Ok(memory)
}

/// Rows of equal width.
#[derive(Default)]
pub struct Rows {
    lines: Vec<CacheLine>,
    count: usize,
    width: usize,
    stride: usize,
}

impl Rows {
    /// Gives the buffer a new shape, with one row straight after another.
    pub fn packed(&mut self, count: usize, width: usize) -> &mut Self {
        self.reshape(count, width, width)
    }

    /// Gives the buffer a new shape, with rows an odd number of cache lines apart. A tile writes the
    /// same columns of every row, which would otherwise all compete for one cache set.
    pub fn spaced(&mut self, count: usize, width: usize) -> &mut Self {
        self.reshape(count, width, (width.div_ceil(16) | 1) * 16)
    }

    fn reshape(&mut self, count: usize, width: usize, stride: usize) -> &mut Self {
        let lines = (count * stride).div_ceil(16).max(self.lines.len());
        self.lines.resize(lines, CacheLine::zeroed());
        (self.count, self.width, self.stride) = (count, width, stride);
        self
    }

    pub fn count(&self) -> usize {
        self.count
    }

    pub fn width(&self) -> usize {
        self.width
    }

    pub fn stride(&self) -> usize {
        self.stride
    }

    #[inline]
    pub fn values(&self) -> &[f32] {
        &bytemuck::cast_slice(&self.lines)[..self.count * self.stride]
    }

    #[inline]
    pub fn values_mut(&mut self) -> &mut [f32] {
        &mut bytemuck::cast_slice_mut(&mut self.lines)[..self.count * self.stride]
    }

    #[inline]
    pub fn row(&self, row: usize) -> &[f32] {
        &self.values()[row * self.stride..][..self.width]
    }

    pub fn row_mut(&mut self, row: usize) -> &mut [f32] {
        let (width, stride) = (self.width, self.stride);
        &mut self.values_mut()[row * stride..][..width]
    }

    /// Keeps only these rows, which ascend.
    pub fn keep(&mut self, rows: &[usize]) {
        let stride = self.stride;
        for (to, from) in rows.iter().enumerate() {
            self.values_mut().copy_within(from * stride..(from + 1) * stride, to * stride);
        }
        self.count = rows.len();
    }
}

/// A mutable slice that the units of a step divide among themselves.
pub struct Divided<'a, T> {
    start: *mut T,
    len: usize,
    borrow: PhantomData<&'a mut [T]>,
}

// SAFETY: it only hands out parts of a `&mut [T]`, which callers of `part` keep apart.
unsafe impl<T: Send> Sync for Divided<'_, T> {}

impl<'a, T> Divided<'a, T> {
    pub fn new(slice: &'a mut [T]) -> Self {
        Self { start: slice.as_mut_ptr(), len: slice.len(), borrow: PhantomData }
    }

    /// # Safety
    ///
    /// No other part that is in use may overlap `range`.
    #[inline(always)]
    pub unsafe fn part(&self, range: Range<usize>) -> &'a mut [T] {
        assert!(range.start <= range.end && range.end <= self.len);
        // SAFETY: the range lies within the borrowed slice, and the caller has it alone.
        unsafe { std::slice::from_raw_parts_mut(self.start.add(range.start), range.len()) }
    }
}
