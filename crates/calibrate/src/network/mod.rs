//! A forward pass, only as much as calibrating and evaluating need: whole chunks, and one matrix in memory at a time.

mod attention;
mod head;
mod multiplier;
mod pass;
mod shape;

use std::collections::HashMap;

use blockquant::{Format, Matrix};
use blockquant_model::Source;
pub(crate) use head::Head;
pub(crate) use multiplier::Multiplier;
pub(crate) use pass::{Half, Observer, Pass, copy};
use rayon::prelude::*;
pub(crate) use shape::Family;
use shape::Shape;

use crate::Error;

pub(crate) const EMBEDDING: &str = "token_embd.weight";
pub(crate) const HEAD: &str = "output.weight";

/// About how many tokens go through the layers together, where nothing needs all at once.
const BATCH: usize = 4096;

pub(crate) fn batches(tokens: &[u32], context: usize) -> std::slice::Chunks<'_, u32> {
    tokens.chunks((BATCH / context).max(1) * context)
}

pub(crate) struct Network<'a> {
    pub source: &'a Source,
    pub shape: Shape,
    indices: HashMap<&'a [u8], usize>,
}

/// A matrix in memory: a tensor, or one expert of a tensor.
#[derive(Clone)]
pub(crate) struct Weights {
    /// The tensor's index in the source.
    pub tensor: usize,
    pub expert: usize,
    pub format: Format,
    pub rows: usize,
    pub columns: usize,
    pub bytes: Vec<u8>,
}

impl Weights {
    pub const EMPTY: Self =
        Self { tensor: 0, expert: 0, format: Format::F32, rows: 0, columns: 0, bytes: Vec::new() };

    pub fn matrix(&self) -> Result<Matrix<'_>, Error> {
        Ok(Matrix::new(self.format, &self.bytes, [self.rows, self.columns])?)
    }

    /// Replaces the weights by what `encode` makes of them, decoded and some rows at a time, from the one given on.
    pub fn recode(
        &mut self,
        format: Format,
        encode: impl Fn(usize, &mut [f32], &mut [u8]) -> Result<(), Error> + Sync,
    ) -> Result<(), Error> {
        const ROWS: usize = 128;
        let (from, to) = (self.format.bytes_for(self.columns)?, format.bytes_for(self.columns)?);
        let mut bytes = vec![0; self.rows * to];
        self.bytes
            .par_chunks(ROWS * from)
            .zip(bytes.par_chunks_mut(ROWS * to))
            .enumerate()
            .try_for_each_init(Vec::new, |values, (piece, (rows, out))| {
                values.resize(rows.len() / from * self.columns, 0.0);
                self.format.decode(rows, values)?;
                encode(piece * ROWS, values, out)
            })?;
        (self.format, self.bytes) = (format, bytes);
        Ok(())
    }
}

impl<'a> Network<'a> {
    pub fn new(source: &'a Source) -> Result<Self, Error> {
        let indices = source.tensors.iter().map(|tensor| &tensor.name[..]).zip(0..).collect();
        let network = Self { shape: Shape::read(&source.metadata)?, source, indices };
        // Before anything is allocated by what the metadata claims.
        network.sized(EMBEDDING, network.shape.width)?;
        network.sized(
            &format!("blk.{}.attn_output.weight", network.shape.layers - 1),
            network.shape.query_width(),
        )?;
        Ok(network)
    }

    pub fn find(&self, name: &str) -> Option<usize> {
        self.indices.get(name.as_bytes()).copied()
    }

    /// A tensor that must exist, with rows of some length.
    fn sized(&self, name: &str, columns: usize) -> Result<usize, Error> {
        let index = self.find(name).ok_or_else(|| Error::Unfit(format!("it has no tensor {name}")))?;
        let tensor = &self.source.tensors[index];
        match tensor.kind.format() {
            Some(_) if tensor.dim(0) == columns as u64 && tensor.elements() > 0 => Ok(index),
            _ => Err(Error::Unfit(format!(
                "{name} is {} {:?}, and needs rows of {columns}",
                tensor.kind, tensor.shape
            ))),
        }
    }

    pub fn head(&self) -> Result<usize, Error> {
        self.sized(if self.find(HEAD).is_some() { HEAD } else { EMBEDDING }, self.shape.width)
    }

    pub fn check_context(&self, context: usize) -> Result<(), Error> {
        let most = self.shape.max_context;
        if (4..=most).contains(&context) {
            Ok(())
        } else {
            Err(Error::Usage(format!("a chunk has 4 to {most} tokens, not {context}")))
        }
    }

    /// Reads a matrix into memory that is kept from one to the next.
    pub fn load(&self, tensor: usize, expert: usize, weights: &mut Weights) -> Result<(), Error> {
        let described = &self.source.tensors[tensor];
        let (rows, columns, name) = (described.dim(1) as usize, described.dim(0) as usize, &described.name);
        let format = described.kind.format().filter(|_| (expert as u64) < described.dim(2));
        let format = format
            .ok_or_else(|| Error::Unfit(format!("{name} is {} {:?}", described.kind, described.shape)))?;
        let (row_bytes, mut bytes) = (format.bytes_for(columns)?, std::mem::take(&mut weights.bytes));
        let piece = (256 << 10) / row_bytes * row_bytes + row_bytes;
        bytes.resize(rows * row_bytes, 0);
        bytes.par_chunks_mut(piece).enumerate().try_for_each(|(index, out)| {
            self.source.read_at(tensor, (expert * rows * row_bytes + index * piece) as u64, out)
        })?;
        *weights = Weights { tensor, expert, format, rows, columns, bytes };
        Ok(())
    }

    /// One row of a tensor that has been [`sized`](Self::sized) for `out`.
    fn row(&self, tensor: usize, row: usize, out: &mut [f32]) -> Result<(), Error> {
        let described = &self.source.tensors[tensor];
        let format = described.kind.format().filter(|_| (row as u64) < described.dim(1));
        let format = format.ok_or_else(|| Error::Unfit(format!("{} has no row {row}", described.name)))?;
        let mut bytes = vec![0; format.bytes_for(out.len())?];
        self.source.read_at(tensor, (row * bytes.len()) as u64, &mut bytes)?;
        Ok(format.decode(&bytes, out)?)
    }

    fn vector(&self, name: &str, len: usize) -> Result<Vec<f32>, Error> {
        let (tensor, mut values) = (self.sized(name, len)?, vec![0.0; len]);
        self.row(tensor, 0, &mut values).map(|()| values)
    }

    pub fn optional(&self, name: &str, len: usize) -> Result<Option<Vec<f32>>, Error> {
        self.find(name).map(|_| self.vector(name, len)).transpose()
    }
}
