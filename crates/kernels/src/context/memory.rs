//! Memory that starts on a cache line, and is kept from call to call.

use bytemuck::{Pod, Zeroable, cast_slice, cast_slice_mut};

use crate::Error;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
struct Line([u8; 64]);

/// Grows to the largest size that was asked of it.
#[derive(Clone, Default)]
pub(crate) struct Buffer(Vec<Line>);

impl Buffer {
    /// Room for `len` items, holding whatever was there before.
    pub fn resize<T: Pod>(&mut self, len: usize) -> Result<&mut [T], Error> {
        let bytes = len.checked_mul(size_of::<T>()).ok_or(Error::TooLarge)?;
        let more = bytes.div_ceil(size_of::<Line>()).saturating_sub(self.0.len());
        self.0.try_reserve_exact(more).map_err(|_| Error::TooLarge)?;
        self.0.resize(self.0.len() + more, Line::zeroed());
        Ok(cast_slice_mut(&mut cast_slice_mut::<Line, u8>(&mut self.0)[..bytes]))
    }

    pub fn bytes(&self) -> &[u8] {
        cast_slice(&self.0)
    }
}

/// One thread's working memory. Pages that no kernel touches cost nothing.
pub(crate) struct Scratch(Vec<u8>);

impl Scratch {
    pub const BYTES: usize = 1 << 20;

    pub fn bytes(&mut self) -> &mut [u8] {
        cast_slice_mut(bytemuck::pod_align_to_mut::<u8, Line>(&mut self.0).1)
    }
}

impl Default for Scratch {
    fn default() -> Self {
        Self(vec![0; Self::BYTES + size_of::<Line>()])
    }
}

/// Takes `len` items from the front of a thread's scratch memory.
pub(crate) fn carve<'a, T: Pod>(scratch: &mut &'a mut [u8], len: usize) -> &'a mut [T] {
    let bytes = len * size_of::<T>();
    let (front, rest) = std::mem::take(scratch).split_at_mut(bytes.next_multiple_of(size_of::<Line>()));
    *scratch = rest;
    cast_slice_mut(&mut front[..bytes])
}
