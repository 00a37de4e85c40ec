//! An output whose parts are written by different threads.
#![allow(unsafe_code)]

use std::marker::PhantomData;

/// A thread's share of a product or a transposition is a strip of columns, which slices cannot express.
pub(crate) struct SharedOutput<'a, T> {
    start: *mut T,
    len: usize,
    borrow: PhantomData<&'a mut [T]>,
}

// SAFETY: threads reach the items only through `part`, whose callers keep them apart.
unsafe impl<T: Send> Sync for SharedOutput<'_, T> {}

impl<'a, T> SharedOutput<'a, T> {
    pub fn new(out: &'a mut [T]) -> Self {
        Self { start: out.as_mut_ptr(), len: out.len(), borrow: PhantomData }
    }

    /// Items `first..first + len`.
    ///
    /// # Safety
    ///
    /// No other part that is alive may overlap this one.
    #[inline(always)]
    #[allow(clippy::mut_from_ref)]
    pub unsafe fn part(&self, first: usize, len: usize) -> &mut [T] {
        assert!(first <= self.len && len <= self.len - first);
        // SAFETY: the range is within the borrowed slice, and the caller has it to itself.
        unsafe { std::slice::from_raw_parts_mut(self.start.add(first), len) }
    }
}
