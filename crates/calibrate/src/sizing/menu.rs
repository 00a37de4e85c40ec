//! What each format would lose of a tensor.

use blockquant::Format::{self, *};
use blockquant::{Encoder, Search};
use blockquant_gguf::{Imatrix, Tensor};
use blockquant_model::Source;

use crate::{Error, Progress};

const SCALAR: [Format; 12] = [Q2_K, Q3_K, IQ4_XS, Q4_K, IQ4_NL, Q4_0, Q4_1, Q5_K, Q5_0, Q5_1, Q6_K, Q8_0];
/// Only for a tensor with importance.
const LATTICES: [Format; 7] = [IQ1_S, IQ1_M, IQ2_XXS, IQ2_XS, IQ2_S, IQ3_XXS, IQ3_S];

/// An encoder for one matrix of a tensor, and the importance that it has, if any.
pub(crate) fn encoder(
    format: Format,
    imatrix: Option<&Imatrix>,
    tensor: &Tensor,
    matrix: usize,
) -> Result<(Encoder, Option<Vec<f32>>), Error> {
    let entry = imatrix.and_then(|imatrix| Some((imatrix, imatrix.entries.get(&tensor.name)?)));
    let Some((imatrix, entry)) = entry.filter(|(_, entry)| entry.fits(tensor)) else {
        return Ok((Encoder::new(format), None));
    };
    let mut columns = vec![0.0; tensor.dim(0) as usize];
    imatrix.read(entry, matrix as u64 * tensor.dim(0), &mut columns)?;
    Ok((Encoder::new(format).importance(&columns)?, Some(columns)))
}

pub(crate) fn round_trip(encoder: &Encoder, format: Format, values: &[f32]) -> Result<Vec<f32>, Error> {
    let (mut bytes, mut rounded) = (vec![0; format.bytes_for(values.len())?], vec![0.0; values.len()]);
    encoder.encode(values, &mut bytes).and_then(|()| format.decode(&bytes, &mut rounded))?;
    Ok(rounded)
}

/// The formats that a tensor could have, and the relative squared error of each.
pub(crate) struct Menu {
    /// Its index in the source.
    pub tensor: usize,
    pub errors: Vec<(Format, f64)>,
    /// The relative squared error that a unit of squared error in every input amounts to.
    pub per_input_error: f64,
}

impl Menu {
    /// Tries rows from a few places in a tensor, whose rows divide by 32.
    pub fn new(
        source: &Source,
        index: usize,
        imatrix: Option<&Imatrix>,
        search: Search,
        progress: &Progress,
    ) -> Result<Self, Error> {
        const PLACES: u64 = 4;
        let tensor = &source.tensors[index];
        let (stored, columns) = (tensor.kind.format().expect("the plan converts it"), tensor.dim(0));
        let has_importance = encoder(Q8_0, imatrix, tensor, 0)?.1.is_some();
        let formats = SCALAR
            .into_iter()
            .chain(LATTICES.into_iter().filter(|format| has_importance && format.supports(search)));
        let mut errors = Vec::from_iter(
            formats
                .filter(|format| columns.is_multiple_of(format.block_len() as u64))
                .map(|format| (format, 0.0)),
        );
        let (rows, mut energy) = ((16_384 / columns).clamp(1, tensor.dim(1)), f64::MIN_POSITIVE);
        let mut squares = 0.0;
        let (mut values, row_bytes) =
            (vec![0.0; (rows * columns) as usize], stored.bytes_for(columns as usize)?);
        for place in 0..PLACES {
            let (matrix, first) =
                (place * tensor.dim(2) / PLACES, (2 * place + 1) * (tensor.dim(1) - rows) / (2 * PLACES));
            let mut bytes = vec![0; rows as usize * row_bytes];
            source.read_at(index, (matrix * tensor.dim(1) + first) * row_bytes as u64, &mut bytes)?;
            stored.decode(&bytes, &mut values)?;
            squares += values.iter().map(|&value| f64::from(value).powi(2)).sum::<f64>();
            for (number, (format, error)) in errors.iter_mut().enumerate() {
                let (encoder, importance) = encoder(*format, imatrix, tensor, matrix as usize)?;
                let rounded = round_trip(&encoder.search(search), *format, &values)
                    .map_err(|cause| Error::Unfit(format!("in tensor {}, {cause}", tensor.name)))?;
                for ((&value, rounded), &weight) in
                    values.iter().zip(rounded).zip(importance.as_deref().unwrap_or(&[1.0]).iter().cycle())
                {
                    *error += f64::from(weight) * f64::from(value - rounded).powi(2);
                    energy += if number == 0 { f64::from(weight) * f64::from(value).powi(2) } else { 0.0 };
                }
            }
        }
        errors.iter_mut().for_each(|(_, error)| *error /= energy);
        progress.advance(1).map(|()| Self { tensor: index, errors, per_input_error: squares / energy })
    }
}
