//! Floats to blocks.

mod feedback;
mod importance;
mod lattice;
mod pack;
mod source;
mod tile;

use bytemuck::{cast_slice, cast_slice_mut};

use crate::{Block, Error, Float, Format, Isa, Search};
pub use feedback::Feedback;
use importance::Importance;
pub(crate) use lattice::points;
pub(crate) use pack::{Packer, four_bytes};
pub(crate) use source::Source;
pub(crate) use tile::{Tile, blocks};

/// Encodes floats in one format.
///
/// Encoding runs on the calling thread and does not allocate. For several threads there is
/// [`Context::encode`](crate::Context::encode), or give each of your own some rows: the bytes do not depend on how
/// rows are divided.
///
/// ```
/// use blockquant::{Encoder, Format, Search};
///
/// let weights: Vec<f32> = (0..4 * 512).map(|i| (i as f32).sin()).collect();
/// let encoder = Encoder::new(Format::Q4_K).search(Search::Ggml).importance(&[1.0; 512])?;
/// let row_bytes = Format::Q4_K.bytes_for(512)?;
/// let mut packed = vec![0; 4 * row_bytes];
/// std::thread::scope(|scope| {
///     for (rows, out) in weights.chunks(2 * 512).zip(packed.chunks_mut(2 * row_bytes)) {
///         scope.spawn(|| encoder.encode(rows, out).unwrap());
///     }
/// });
/// # Ok::<(), blockquant::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Encoder {
    pub(crate) format: Format,
    search: Search,
    isa: Isa,
    importance: Option<Importance>,
}

/// One call's work, with its lengths checked.
pub(crate) struct Job<'a> {
    pub source: Source<'a>,
    pub search: Search,
    importance: Option<&'a Importance>,
    feedback: Option<&'a Feedback>,
    pub out: &'a mut [u8],
}

impl Encoder {
    /// An encoder that uses [`Search::Best`] and no importance.
    pub fn new(format: Format) -> Self {
        Self { format, search: Search::default(), isa: Isa::active(), importance: None }
    }

    /// Chooses how scales are found.
    #[must_use]
    pub fn search(self, search: Search) -> Self {
        Self { search, ..self }
    }

    /// Chooses the instruction set, which changes the speed and nothing else.
    #[must_use]
    pub fn isa(self, isa: Isa) -> Self {
        Self { isa, ..self }
    }

    /// Weights each column's error, as one matrix's entry in an imatrix does. The input must then be
    /// whole rows of this length.
    ///
    /// Zeros carry no information: a group of columns that are all zero is weighted evenly, and a
    /// row of zeros is the same as no importance.
    pub fn importance(self, columns: &[f32]) -> Result<Self, Error> {
        Ok(Self { importance: Some(Importance::new(self.format, columns)?), ..self })
    }

    /// Encodes `values` into `out`, which must be exactly [`Format::bytes_for`] long.
    ///
    /// A wrong length or search leaves `out` untouched. A value that is not finite, or is too large for the
    /// format, leaves it all zeros.
    pub fn encode<T: Float>(&self, values: &[T], out: &mut [u8]) -> Result<(), Error> {
        self.encode_bytes(T::FORMAT, cast_slice(values), out)
    }

    /// [`Encoder::encode`] for values in a float format that are held as bytes, at any alignment.
    pub fn encode_bytes(&self, from: Format, values: &[u8], out: &mut [u8]) -> Result<(), Error> {
        self.run(from, values, None, out)
    }

    fn run(
        &self,
        from: Format,
        values: &[u8],
        feedback: Option<&Feedback>,
        out: &mut [u8],
    ) -> Result<(), Error> {
        let source = self.check(from, values, out)?;
        let importance = self.importance.as_ref().filter(|importance| importance.matters());
        let job = Job { source, search: self.search, importance, feedback, out };
        (self.format.codec().encode)(self.isa, job).inspect_err(|_| out.fill(0))
    }

    pub(crate) fn check<'a>(&self, from: Format, values: &'a [u8], out: &[u8]) -> Result<Source<'a>, Error> {
        if !self.format.supports(self.search) {
            return Err(Error::NoSuchSearch { format: self.format, search: self.search });
        }
        let source = Source::new(from, values)?;
        let len = source.len();
        Error::check_output(self.format.bytes_for(len)?, out.len(), "bytes")?;
        match self.row_len() {
            Some(row_len) if !len.is_multiple_of(row_len) => Err(Error::PartialRow { len, row_len }),
            _ => Ok(source),
        }
    }

    pub(crate) fn row_len(&self) -> Option<usize> {
        self.importance.as_ref().map(|importance| importance.row_len)
    }
}

/// Encodes `values` into typed blocks, without importance.
pub fn encode<T: Float, B: Block>(values: &[T], search: Search, blocks: &mut [B]) -> Result<(), Error> {
    Encoder::new(B::FORMAT).search(search).encode(values, cast_slice_mut(blocks))
}
