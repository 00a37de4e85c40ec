//! Runs of the source: reading them, fetching them ahead of time, and picking a unit from each.

use crate::simd::prefetch;

/// Rows that begin at some `starts` from a corner in the source. A step back wraps around.
#[derive(Clone, Copy)]
pub(super) struct Runs<'a> {
    pub source: &'a [u8],
    pub corner: usize,
    pub starts: &'a [usize],
}

impl<'a> Runs<'a> {
    #[inline(always)]
    pub fn at(self, start: usize, len: usize) -> &'a [u8] {
        let (first, last) = (self.corner.wrapping_add(start), self.source.len().checked_sub(len));
        // In a loop, this leaves one comparison where slicing alone has two.
        assert!(last.is_some_and(|last| first <= last));
        &self.source[first..][..len]
    }

    /// Fills `out` with the unit that lies `offset` bytes into each run.
    pub fn gather(self, offset: usize, unit: usize, out: &mut [u8]) {
        // A call of `memcpy` takes as long as ten moves of a fixed size, and two that overlap do for any size between.
        fn twice<const LEN: usize>(to: &mut [u8], from: &[u8]) {
            let last = to.len() - LEN;
            to[..LEN].copy_from_slice(&from[..LEN]);
            to[last..].copy_from_slice(&from[last..]);
        }
        let (runs, once) = (Self { corner: self.corner + offset, ..self }, <[u8]>::copy_from_slice);
        match unit {
            1 => runs.each_unit(1, out, once),
            2 => runs.each_unit(2, out, once),
            3 => runs.each_unit(3, out, twice::<2>),
            4 => runs.each_unit(4, out, once),
            5..8 => runs.each_unit(unit, out, twice::<4>),
            8 => runs.each_unit(8, out, once),
            9..=16 => runs.each_unit(unit, out, twice::<8>),
            17..=32 => runs.each_unit(unit, out, twice::<16>),
            33..=64 => runs.each_unit(unit, out, twice::<32>),
            _ => runs.each_unit(unit, out, once),
        }
    }

    #[inline(always)]
    fn each_unit(self, unit: usize, out: &mut [u8], copy: impl Fn(&mut [u8], &[u8])) {
        let (eights, rest) = self.starts.as_chunks::<8>();
        for (index, eight) in eights.iter().enumerate() {
            let out = &mut out[8 * index * unit..][..8 * unit];
            for (place, &start) in eight.iter().enumerate() {
                copy(&mut out[place * unit..][..unit], self.at(start, unit));
            }
        }
        for (place, &start) in (8 * eights.len()..).zip(rest) {
            copy(&mut out[place * unit..][..unit], self.at(start, unit));
        }
    }
}

/// Fetches the first `len` bytes of some runs, a few cache lines at a time.
pub(super) struct Fetcher<'a> {
    corner: *const u8,
    starts: &'a [usize],
    len: usize,
    done: usize,
}

impl<'a> Fetcher<'a> {
    pub fn new(runs: Runs<'a>, len: usize) -> Self {
        Self { corner: runs.source.as_ptr().wrapping_add(runs.corner), starts: runs.starts, len, done: 0 }
    }

    pub fn lines(&self) -> usize {
        self.starts.len() * (self.len / 64 + 1)
    }

    #[inline(always)]
    pub fn fetch(&mut self, lines: usize) {
        for _ in 0..lines {
            let [start, rest @ ..] = self.starts else { return };
            prefetch(self.corner.wrapping_add(*start).wrapping_add(self.done));
            (self.starts, self.done) =
                if self.done + 64 > self.len { (rest, 0) } else { (self.starts, self.done + 64) };
        }
    }
}
