//! From blocks to dense `f32`.

use crate::tensor::element_count;
use crate::{Error, Format, Tensor};

/// Decodes `n` rows of `k` elements to `[n, k]`, with the same bits as ggml. That includes the sign of a
/// zero, but not which NaN arithmetic returns, since that depends on the CPU.
///
/// Each row must be a whole number of blocks, and `bytes` must hold exactly those blocks, at any alignment.
pub fn dequantize_blocks(format: Format, bytes: &[u8], n: usize, k: usize) -> Result<Tensor<f32>, Error> {
    check_blocks(format, bytes, n, k)?;
    let (block_len, block_bytes) = (format.block_len(), format.block_bytes());
    Tensor::from_fn(&[n, k], |position| {
        let block = &bytes[position / block_len * block_bytes..][..block_bytes];
        format.element(block, position % block_len)
    })
}

/// Decodes one [`Format::Q4_K`] block of 144 bytes. `Q4_K_M` is the file preset that mostly uses that format.
pub fn dequantize_q4_km_block(block: &[u8]) -> Result<[f32; 256], Error> {
    check_blocks(Format::Q4_K, block, 1, 256)?;
    Ok(std::array::from_fn(|i| Format::Q4_K.element(block, i)))
}

fn check_blocks(format: Format, bytes: &[u8], n: usize, k: usize) -> Result<(), Error> {
    if !k.is_multiple_of(format.block_len()) {
        return Err(Error::RowLength { format, k });
    }
    let shape = [n, k];
    let blocks = element_count(&shape)? / format.block_len();
    let expected =
        blocks.checked_mul(format.block_bytes()).ok_or_else(|| Error::Overflow { shape: shape.to_vec() })?;
    if bytes.len() != expected {
        return Err(Error::ByteLength { format, shape, expected, actual: bytes.len() });
    }
    Ok(())
}
