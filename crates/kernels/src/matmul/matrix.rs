//! Weights, as a file has them or rearranged for one register width.
#![allow(unsafe_code)]

use std::fmt;

use bytemuck::cast_slice;

use super::SPAN;
use super::panels::{Reader, Words};
use crate::context::{Buffer, SharedOutput};
use crate::simd::{Dot, DotKernel, Simd};
use crate::view::count;
use crate::{Context, Error, Format, Isa};

/// Weights of shape `[N, K]`: `N` rows, each of `K` weights in one [`Format`].
#[derive(Clone)]
pub struct Matrix<'a> {
    pub(super) format: Format,
    pub(super) rows: usize,
    pub(super) columns: usize,
    pub(super) row_bytes: usize,
    /// The set for which whole panels are stored interleaved. Any further rows follow as they were.
    pub(super) interleaved_for: Option<Isa>,
    storage: Storage<'a>,
}

#[derive(Clone)]
enum Storage<'a> {
    Borrowed(&'a [u8]),
    Owned(Buffer, usize),
}

impl<'a> Matrix<'a> {
    /// Borrows rows as ggml lays them out, at any alignment. GGUF lists the same shape as `[K, N]`.
    pub fn new(format: Format, bytes: &'a [u8], shape: [usize; 2]) -> Result<Self, Error> {
        let [rows, columns] = shape;
        let (row_bytes, needed) = (format.bytes_for(columns)?, format.bytes_for(count(&shape)?)?);
        if needed != bytes.len() {
            let problem = format!("takes {needed} bytes in {format}, but the data has {}", bytes.len());
            return Err(Error::bad_shape(&shape, problem));
        }
        Ok(Self {
            format,
            rows,
            columns,
            row_bytes,
            interleaved_for: None,
            storage: Storage::Borrowed(bytes),
        })
    }

    /// The format of the weights.
    pub fn format(&self) -> Format {
        self.format
    }

    /// `[N, K]`.
    pub fn shape(&self) -> [usize; 2] {
        [self.rows, self.columns]
    }

    /// How many bytes the weights take.
    pub fn size(&self) -> usize {
        self.bytes().len()
    }

    pub(super) fn bytes(&self) -> &[u8] {
        match &self.storage {
            Storage::Borrowed(bytes) => bytes,
            Storage::Owned(buffer, len) => &buffer.bytes()[..*len],
        }
    }

    /// BF16 weights as half as many words, each of which holds a pair.
    pub(super) fn paired(&self) -> Matrix<'_> {
        Matrix {
            format: Format::F32,
            columns: self.columns / 2,
            storage: Storage::Borrowed(self.bytes()),
            ..*self
        }
    }

    pub(super) fn span_bytes(&self) -> usize {
        SPAN / self.format.block_len() * self.format.block_bytes()
    }

    /// What a row takes in an interleaved panel, where each span ends on a whole word.
    pub(super) fn padded_row_bytes(&self) -> usize {
        let span = self.span_bytes();
        self.row_bytes / span * span.next_multiple_of(4) + (self.row_bytes % span).next_multiple_of(4)
    }

    /// Counts the rows of some activations, which must be as long as these.
    pub(super) fn tokens(&self, activations: &[usize]) -> Result<usize, Error> {
        match activations.split_last() {
            Some((&columns, outer)) if columns == self.columns => count(outer),
            _ => Err(Error::mismatch(
                activations,
                &self.shape(),
                "activations and weights need the same last axis",
            )),
        }
    }

    /// Checks a product in which each row of activations is used `uses` times, and counts the rows of `out`.
    pub(super) fn check(
        &self,
        isa: Isa,
        activations: &[usize],
        uses: usize,
        out: &[f32],
    ) -> Result<usize, Error> {
        let tokens = count(&[self.tokens(activations)?, uses])?;
        Error::check_output(count(&[tokens, self.rows])?, out.len(), "values")?;
        self.check_lanes(isa).map(|()| tokens)
    }

    pub(super) fn check_lanes(&self, used: Isa) -> Result<(), Error> {
        match self.interleaved_for {
            Some(prepared) if prepared.lanes() != used.lanes() => {
                Err(Error::PreparedElsewhere { prepared, used })
            }
            _ => Ok(()),
        }
    }
}

impl fmt::Debug for Matrix<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Matrix").field("format", &self.format).field("shape", &self.shape()).finish()
    }
}

impl Context {
    /// Copies weights into the layout that this context's instruction set reads fastest.
    ///
    /// The results are the same to the bit. The copy takes at most 1.18 times the bytes, and at most 1.04
    /// times for rows that divide by 256.
    pub fn prepare(&mut self, weights: &Matrix) -> Result<Matrix<'static>, Error> {
        weights.check_lanes(self.isa)?;
        let Matrix { format, rows, columns, row_bytes, interleaved_for, .. } = *weights;
        let rearranges = format.is_quantized() && interleaved_for.is_none();
        let moved_rows = if rearranges { rows - rows % self.isa.lanes() } else { 0 };
        let moved = if moved_rows > 0 { moved_rows * weights.padded_row_bytes() } else { 0 };
        let rest = &weights.bytes()[moved_rows * row_bytes..];

        let mut buffer = Buffer::default();
        let (panels, after) = buffer.resize(moved + rest.len())?.split_at_mut(moved);
        after.copy_from_slice(rest);
        if moved > 0 {
            self.isa.run_dot(Interleave { context: self, weights, panels })?;
        }
        let interleaved_for = if moved > 0 { Some(self.isa) } else { interleaved_for };
        let storage = Storage::Owned(buffer, moved + rest.len());
        Ok(Matrix { format, rows, columns, row_bytes, interleaved_for, storage })
    }
}

struct Interleave<'a> {
    context: &'a mut Context,
    weights: &'a Matrix<'a>,
    panels: &'a mut [u8],
}

impl DotKernel for Interleave<'_> {
    type Output = Result<(), Error>;

    fn run<D: Dot>(self, d: D) -> Self::Output {
        let Self { context, weights, panels } = self;
        let (panel_bytes, out) = (D::Simd::LANES * weights.padded_row_bytes(), SharedOutput::new(panels));
        context.pool.share(weights.rows / D::Simd::LANES, (64 << 10) / panel_bytes, &|panels, mut scratch| {
            let mut reader = Reader::new(d.simd(), weights, panels.start, 1, &mut scratch);
            for panel in panels {
                // SAFETY: each panel has its own bytes, and is given to one thread.
                let mut rest = unsafe { out.part(panel * panel_bytes, panel_bytes) };
                d.simd().enter(
                    #[inline(always)]
                    || {
                        for span in 0..weights.columns.div_ceil(SPAN) {
                            let Words { words, ahead, .. } = reader.words(panel, span);
                            ahead.fetch(0, size_of_val(words));
                            let to =
                                rest.split_off_mut(..size_of_val(words)).expect("a panel holds its spans");
                            to.copy_from_slice(cast_slice(words));
                        }
                    },
                );
            }
        })
    }
}
