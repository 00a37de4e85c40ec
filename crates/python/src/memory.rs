//! The memory of large results, which is used again once their arrays are gone.
//!
//! The system clears new pages when they are first touched, which takes twice as long as decoding into them.
#![allow(unsafe_code)]

use std::io;
use std::sync::{Mutex, MutexGuard, PoisonError};

use memmap2::MmapMut;
use pyo3::prelude::*;

/// For less, the C library already keeps what is freed.
pub const LARGE: usize = 16 << 20;
const MOST_KEPT: usize = 4;
const MOST_BYTES_KEPT: usize = 1 << 30;

/// The oldest first. Only locked under the GIL, so a fork never finds it locked.
static KEPT: Mutex<Vec<MmapMut>> = Mutex::new(Vec::new());

fn kept() -> MutexGuard<'static, Vec<MmapMut>> {
    KEPT.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The `base` of an array.
#[pyclass(frozen, module = "blockquant")]
pub struct Memory(Option<MmapMut>);

impl Memory {
    /// Also returns where it starts.
    pub fn new(bytes: usize) -> io::Result<(Self, *mut u8)> {
        let mut kept = kept();
        let mut pages =
            match kept.iter().rposition(|pages| (bytes..=bytes + bytes / 8).contains(&pages.len())) {
                Some(index) => kept.remove(index),
                None => MmapMut::map_anon(bytes)?,
            };
        #[cfg(target_os = "linux")]
        // It works without huge pages too.
        let _ = pages.advise(memmap2::Advice::HugePage);
        let start = pages.as_mut_ptr();
        Ok((Self(Some(pages)), start))
    }
}

/// Lets the system take the pages back whenever it needs them, if it has a way to.
fn offer_back(pages: &MmapMut) -> bool {
    cfg_select! {
        any(target_os = "linux", target_os = "macos") => {
            // SAFETY: nothing refers to these pages any more, and their next user writes them before it reads them.
            unsafe { pages.unchecked_advise(memmap2::UncheckedAdvice::Free) }.is_ok()
        }
        _ => { pages.is_empty() }
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        let mut kept = kept();
        kept.extend(self.0.take().filter(offer_back));
        while kept.len() > MOST_KEPT || kept.iter().map(|pages| pages.len()).sum::<usize>() > MOST_BYTES_KEPT
        {
            kept.remove(0);
        }
    }
}
