//! Reads and writes that leave the file's cursor alone, so that threads can share the file.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::Path;

use crate::error::within;
use crate::{Error, Fault};

/// Opens a regular file that is not a Git LFS pointer, and gives its length.
pub fn open(path: &Path) -> Result<(File, u64), Error> {
    within(path, || crate::input::open(path)).map(|(file, len, _)| (file, len))
}

/// Fills `buffer` from byte `offset` of a file on.
pub fn read(file: &File, offset: u64, buffer: &mut [u8]) -> Result<(), Fault> {
    read_exact_at(file, buffer, offset)
        .map_err(|error| if error.kind() == ErrorKind::UnexpectedEof { Fault::Shrank } else { error.into() })
}

#[cfg(unix)]
fn read_exact_at(file: &File, buffer: &mut [u8], offset: u64) -> io::Result<()> {
    std::os::unix::fs::FileExt::read_exact_at(file, buffer, offset)
}

#[cfg(unix)]
pub(crate) fn write(file: &File, offset: u64, bytes: &[u8]) -> io::Result<()> {
    std::os::unix::fs::FileExt::write_all_at(file, bytes, offset)
}

#[cfg(windows)]
fn read_exact_at(file: &File, buffer: &mut [u8], offset: u64) -> io::Result<()> {
    let mut done = 0;
    while done < buffer.len() {
        match std::os::windows::fs::FileExt::seek_read(file, &mut buffer[done..], offset + done as u64)? {
            0 => return Err(ErrorKind::UnexpectedEof.into()),
            count => done += count,
        }
    }
    Ok(())
}

#[cfg(windows)]
pub(crate) fn write(file: &File, offset: u64, bytes: &[u8]) -> io::Result<()> {
    let mut done = 0;
    while done < bytes.len() {
        match std::os::windows::fs::FileExt::seek_write(file, &bytes[done..], offset + done as u64)? {
            0 => return Err(ErrorKind::WriteZero.into()),
            count => done += count,
        }
    }
    Ok(())
}
