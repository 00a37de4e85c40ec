//! Whole files of text.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use blockquant_gguf::{Fault, Writer};

use crate::Error;
use crate::plan::check_distinct;

/// Reads UTF-8 of at most `limit` bytes, and gives it without a byte order mark and with plain line ends.
pub fn read(path: &Path, limit: u64) -> Result<String, Error> {
    read_from(File::open(path).map_err(Error::io(path))?, path, limit)
}

pub(crate) fn read_from(file: File, path: &Path, limit: u64) -> Result<String, Error> {
    let check = |len: u64| {
        Fault::check_limit("the file's size", len, limit)
            .map_err(|fault| blockquant_gguf::Error { path: path.into(), fault })
    };
    let mut bytes = Vec::new();
    check(file.metadata().map_err(Error::io(path))?.len())?;
    // A pipe has no size until it has been read.
    check(file.take(limit + 1).read_to_end(&mut bytes).map_err(Error::io(path))? as u64)?;
    let text = str::from_utf8(&bytes).map_err(|cause| Error::NotUtf8 { path: path.into(), cause })?;
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n"))
}

/// Writes a file so that it appears whole, unless it is one of the inputs.
pub fn publish(path: &Path, text: String, inputs: &[PathBuf]) -> Result<(), Error> {
    check_distinct([path.into()].into_iter(), inputs.iter().map(PathBuf::as_path))?;
    Ok(Writer::with_header(path, text.into(), &[])?.finish()?.publish()?)
}
