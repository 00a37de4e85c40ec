//! The sums behind the errors.

use blockquant::Format;
use blockquant_gguf::{Entry, Imatrix};
use serde::Serialize;

use crate::Error;
use crate::pieces::{self, PIECE, Piece, first};
use crate::source::{Scratch, Source};

/// How far some values are from the base's. A ratio is infinite, or null in JSON, if only the base is all zeros.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Distance {
    /// `√(Σ difference² / Σ base²)`.
    pub relative_rmse: f64,
    /// The largest difference.
    pub max_error: f64,
    /// The relative RMSE with each column weighted by its importance, where there is any.
    pub weighted_error: Option<f64>,
}

impl Distance {
    pub(super) fn headline(&self) -> f64 {
        self.weighted_error.unwrap_or(self.relative_rmse)
    }
}

/// A tensor's index and format in the base and in the other model.
pub(super) struct Pair {
    pub tensors: [usize; 2],
    pub formats: [Format; 2],
    pub importance: Option<Entry>,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Sums {
    /// Of the squares of the differences and of the base: plain, and then weighted.
    squares: [f64; 4],
    largest: f64,
    weighted: bool,
}

impl Sums {
    pub fn and(self, other: Self) -> Self {
        let squares = std::array::from_fn(|index| self.squares[index] + other.squares[index]);
        Self { squares, largest: self.largest.max(other.largest), weighted: self.weighted || other.weighted }
    }

    pub fn distance(&self) -> Distance {
        let ratio = |error: f64, base: f64| if error == 0.0 { 0.0 } else { (error / base).sqrt() };
        let [error, base, weighted_error, weighted_base] = self.squares;
        let weighted_error = self.weighted.then(|| ratio(weighted_error, weighted_base));
        Distance { relative_rmse: ratio(error, base), max_error: self.largest, weighted_error }
    }

    /// `importance` is empty, or has a value for each of the others.
    fn of(base: &[f32], other: &[f32], importance: &[f32]) -> Self {
        let (mut squares, mut largest) = ([0.0; 4], 0.0);
        for (index, (&base, &other)) in base.iter().zip(other).enumerate() {
            let (base, difference) = (f64::from(base), (f64::from(other) - f64::from(base)).abs());
            let (weight, terms) = (
                importance.get(index).map_or(0.0, |&weight| weight.into()),
                [difference * difference, base * base],
            );
            squares = [
                squares[0] + terms[0],
                squares[1] + terms[1],
                squares[2] + weight * terms[0],
                squares[3] + weight * terms[1],
            ];
            largest = if difference > largest { difference } else { largest };
        }
        Self { squares, largest, weighted: importance.iter().any(|&weight| weight > 0.0) }
    }
}

#[derive(Default)]
struct Measurer {
    scratch: Scratch,
    bytes: Vec<u8>,
    floats: [Vec<f32>; 2],
    importance: Vec<f32>,
    found: Vec<((usize, u64), Sums)>,
}

/// The sums of each pair, the same at any number of threads.
pub(super) fn measure(
    sources: &[Source; 2],
    imatrix: Option<&Imatrix>,
    pairs: &[Pair],
    threads: usize,
) -> Result<Vec<Sums>, Error> {
    let tensor = |pair: &Pair, side: usize| &sources[side].tensors[pair.tensors[side]];
    let all = pairs
        .iter()
        .enumerate()
        .flat_map(|(index, pair)| Piece::all(index, tensor(pair, 0), pair.importance.is_some(), PIECE));
    let measurers = pieces::share(threads, all, |state: &mut Measurer, piece| {
        let pair = &pairs[piece.index];
        for (side, floats) in state.floats.iter_mut().enumerate() {
            let (format, (start, len)) = (pair.formats[side], piece.bytes(tensor(pair, side)));
            let bytes = first(&mut state.bytes, len);
            sources[side].read(pair.tensors[side], start, bytes, &mut state.scratch)?;
            floats.resize(piece.len() as usize, 0.0);
            let decoded = format.check_finite(bytes).and_then(|()| format.decode(bytes, floats));
            decoded.map_err(|error| Error::InModel {
                role: ["base", "other"][side],
                cause: piece.locate(error, tensor(pair, side)).into(),
            })?;
        }
        let (row_len, [base, other]) = (tensor(pair, 0).dim(0), &state.floats);
        let sums = match imatrix.zip(pair.importance.as_ref()) {
            None => Sums::of(base, other, &[]),
            Some((imatrix, entry)) => {
                let importance = first(&mut state.importance, row_len);
                imatrix.read(entry, piece.matrix(tensor(pair, 0)) * row_len, importance)?;
                let rows = base.chunks(importance.len()).zip(other.chunks(importance.len()));
                rows.map(|(base, other)| Sums::of(base, other, importance)).fold(Sums::default(), Sums::and)
            }
        };
        state.found.push(((piece.index, piece.values.start), sums));
        Ok(())
    })?;

    let mut found = Vec::from_iter(measurers.into_iter().flat_map(|measurer| measurer.found));
    found.sort_by_key(|&(place, _)| place);
    let mut totals = vec![Sums::default(); pairs.len()];
    found.into_iter().for_each(|((index, _), sums)| totals[index] = totals[index].and(sums));
    Ok(totals)
}
