//! Working memory: rows of floats on cache-line boundaries, and a way for threads to write to
//! different parts of one buffer.

use std::marker::PhantomData;
use std::ops::Range;

use bytemuck::{Pod, Zeroable};

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
struct CacheLine([f32; 16]);

/// Rows of equal width, one after another.
#[derive(Default)]
pub struct Rows {
    lines: Vec<CacheLine>,
    count: usize,
    width: usize,
}

impl Rows {
    /// Keeps the values at the start of the buffer, and never gives memory back.
    pub fn resized(&mut self, count: usize, width: usize) -> &mut Self {
        let lines = (count * width).div_ceil(16).max(self.lines.len());
        self.lines.resize(lines, CacheLine::zeroed());
        (self.count, self.width) = (count, width);
        self
    }

    pub fn width(&self) -> usize {
        self.width
    }

    pub fn values(&self) -> &[f32] {
        &bytemuck::cast_slice(&self.lines)[..self.count * self.width]
    }

    pub fn values_mut(&mut self) -> &mut [f32] {
        &mut bytemuck::cast_slice_mut(&mut self.lines)[..self.count * self.width]
    }

    pub fn row(&self, row: usize) -> &[f32] {
        &self.values()[row * self.width..][..self.width]
    }

    pub fn row_mut(&mut self, row: usize) -> &mut [f32] {
        let width = self.width;
        &mut self.values_mut()[row * width..][..width]
    }

    /// Keeps only these rows, which ascend.
    pub fn keep(&mut self, rows: &[usize]) {
        let width = self.width;
        for (to, from) in rows.iter().enumerate() {
            self.values_mut().copy_within(from * width..(from + 1) * width, to * width);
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
