//! What one thread does with one piece.

use blockquant::{Encoder, Format};

use super::Delivery;
use crate::fingerprint::digest;
use crate::pieces::{Piece, first};
use crate::plan::Step;
use crate::source::Scratch;
use crate::{Error, Plan};

#[derive(Default)]
pub(super) struct Worker {
    scratch: Scratch,
    input: Vec<u8>,
    floats: Vec<f32>,
    output: Vec<u8>,
    encoders: Encoders,
}

impl Worker {
    /// Reads a piece, and returns its digest if the plan records such things.
    pub fn read(&mut self, plan: &Plan, piece: &Piece) -> Result<u64, Error> {
        let step = &plan.steps()[piece.index];
        let (tensor, records) = (plan.source_of(step), plan.options.resumes());
        let (start, len) = piece.bytes(tensor);
        let input = first(&mut self.input, len);
        plan.source.read(step.from, start, input, &mut self.scratch)?;
        Ok(if records { digest(tensor, piece, input) } else { 0 })
    }

    pub fn process(&mut self, plan: &Plan, deliveries: &[Delivery], piece: &Piece) -> Result<(), Error> {
        let digest = self.read(plan, piece)?;
        let source = plan.source_of(&plan.steps()[piece.index]);
        let (input, locate) =
            (&self.input[..piece.bytes(source).1 as usize], |error| piece.locate(error, source));
        let needing = Vec::from_iter(deliveries.iter().filter(|delivery| delivery.needs(piece.index)));
        let conversion = |delivery: &Delivery| delivery.target.steps[piece.index].conversion;

        let mut decoded = false;
        for (place, delivery) in needing.iter().enumerate() {
            // The first output that wants a type has it encoded for all that do.
            if needing[..place].iter().any(|earlier| conversion(earlier) == conversion(delivery)) {
                continue;
            }
            let step = &delivery.target.steps[piece.index];
            let (start, len) = piece.bytes(delivery.target.tensor(step));
            let bytes = if let Some((file, index)) = plan.adopted(delivery.target.tensor(step)) {
                let output = first(&mut self.output, len);
                file.read_at(index, start, output)?;
                output
            } else if let Some((from, to)) = step.conversion {
                let (encoder, output) =
                    (self.encoders.get(plan, step, piece, to)?, first(&mut self.output, len));
                if from.is_quantized() {
                    let floats = first(&mut self.floats, piece.len());
                    if !std::mem::replace(&mut decoded, true) {
                        from.decode(input, floats)?;
                    }
                    encoder.encode(floats, output).map_err(locate)?;
                } else {
                    encoder.encode_bytes(from, input, output).map_err(locate)?;
                }
                output
            } else {
                source.kind.format().map_or(Ok(()), |format| format.check_finite(input)).map_err(locate)?;
                input
            };
            for alike in needing[place..].iter().filter(|later| conversion(later) == step.conversion) {
                alike.write(piece, start, bytes, digest)?;
            }
        }
        Ok(())
    }
}

/// The encoders for the last step and matrix, which spares reading their importance for each piece.
#[derive(Default)]
struct Encoders {
    matrix: (usize, u64),
    by_format: Vec<(Format, Encoder)>,
}

impl Encoders {
    fn get(&mut self, plan: &Plan, step: &Step, piece: &Piece, format: Format) -> Result<&Encoder, Error> {
        let tensor = plan.source_of(step);
        let matrix = (piece.index, piece.matrix(tensor));
        if std::mem::replace(&mut self.matrix, matrix) != matrix {
            self.by_format.clear();
        }
        let place =
            self.by_format.iter().position(|&(known, _)| known == format).unwrap_or(self.by_format.len());
        if place == self.by_format.len() {
            let mut encoder = Encoder::new(format).search(plan.options.search);
            if let Some((imatrix, entry)) = plan.imatrix.as_ref().zip(step.importance.as_ref()) {
                let mut columns = vec![0.0; tensor.dim(0) as usize];
                imatrix.read(entry, matrix.1 * tensor.dim(0), &mut columns)?;
                encoder = encoder.importance(&columns)?;
            }
            self.by_format.push((format, encoder));
        }
        Ok(&self.by_format[place].1)
    }
}
