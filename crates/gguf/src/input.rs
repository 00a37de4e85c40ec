//! Reading a header in order, trusting no length in it.

use std::fs::{self, File};
use std::io::{BufReader, Read};
use std::path::Path;

use bytemuck::Pod;

use crate::{Fault, MAX_HEADER_BYTES};

/// Opens a file that supports positioned reads, and returns its length and its first four bytes.
pub(crate) fn open(path: &Path) -> Result<(File, u64, [u8; 4]), Fault> {
    // Checked first, because opening a pipe would wait for its writer.
    if !fs::metadata(path)?.is_file() {
        return Err(Fault::NotAFile);
    }
    let file = File::open(path)?;
    let len = file.metadata()?.len();
    const LFS: &[u8] = b"version https://git-lfs";
    let mut start = [0; LFS.len()];
    crate::positioned::read(&file, 0, &mut start[..len.min(LFS.len() as u64) as usize])?;
    if start == LFS {
        return Err(Fault::LfsPointer);
    }
    Ok((file, len, [start[0], start[1], start[2], start[3]]))
}

pub(crate) struct Input<'a> {
    reader: BufReader<&'a File>,
    len: u64,
    position: u64,
    skipped: u64,
}

impl<'a> Input<'a> {
    pub fn new(mut file: &'a File, len: u64) -> Result<Self, Fault> {
        std::io::Seek::rewind(&mut file)?;
        Ok(Self { reader: BufReader::with_capacity(1 << 16, file), len, position: 0, skipped: 0 })
    }

    pub fn position(&self) -> u64 {
        self.position
    }

    pub fn is_at_end(&self) -> bool {
        self.position == self.len
    }

    fn advance(&mut self, count: u64) -> Result<(), Fault> {
        self.position = self.position.saturating_add(count);
        if self.position > self.len {
            return Err(Fault::Truncated { needed: self.position, actual: self.len });
        }
        Fault::check_limit("the header's size in bytes", self.position - self.skipped, MAX_HEADER_BYTES)?;
        Ok(())
    }

    pub fn number<T: Pod>(&mut self) -> Result<T, Fault> {
        let mut number = T::zeroed();
        self.advance(size_of::<T>() as u64)?;
        self.reader.read_exact(bytemuck::bytes_of_mut(&mut number))?;
        Ok(number)
    }

    /// Appends the next `count` bytes to `bytes`.
    pub fn append(&mut self, count: u64, bytes: &mut Vec<u8>) -> Result<(), Fault> {
        self.advance(count)?;
        let start = bytes.len();
        bytes.resize(start + count as usize, 0);
        Ok(self.reader.read_exact(&mut bytes[start..])?)
    }

    pub fn bytes(&mut self, count: u64) -> Result<Vec<u8>, Fault> {
        let mut bytes = Vec::new();
        self.append(count, &mut bytes)?;
        Ok(bytes)
    }

    /// Bytes that follow their 64-bit length.
    pub fn string(&mut self) -> Result<Vec<u8>, Fault> {
        let len = self.number()?;
        self.bytes(len)
    }

    /// Passes over data, which does not count towards the header's size.
    pub fn skip(&mut self, count: u64) -> Result<(), Fault> {
        self.skipped += count;
        self.advance(count)?;
        Ok(self.reader.seek_relative(count as i64)?)
    }
}
