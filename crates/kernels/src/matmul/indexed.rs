//! Products in which each token chooses its matrices, as in a mixture-of-experts layer.

use super::{Input, Matrix, Product, Route, Schedule, Staging};
use crate::context::Buffer;
use crate::{Context, Error, View};

impl Context {
    /// Multiplies each token by the experts that it chose, as `ggml_mul_mat_id` does.
    ///
    /// `choices` has shape `[T, S]`: `S` indices into `experts` for each of `T` tokens. The experts share a
    /// format and a shape `[N, K]`. The activations are `[T, K]` or `[T, 1, K]` if a token gives all its
    /// experts the same input, and `[T, S, K]` if not. The result is `[T, S, N]`.
    pub fn matmul_indexed(
        &mut self,
        activations: View<f32>,
        experts: &[Matrix],
        choices: View<u32>,
        route: Route,
        out: &mut [f32],
    ) -> Result<(), Error> {
        let uses = match (activations.shape(), choices.shape()) {
            (&[tokens, _] | &[tokens, 1, _], &[choosers, slots]) if tokens == choosers => slots,
            ([outer @ .., _], both @ [_, _]) if outer == both => 1,
            (left, right) => {
                return Err(Error::mismatch(
                    left,
                    right,
                    "activations [T, K] or [T, S, K] need choices [T, S]",
                ));
            }
        };
        let first = experts.first().ok_or_else(|| Error::bad_shape(&[0], "has no experts"))?;
        for expert in experts {
            if (expert.format, expert.shape()) != (first.format, first.shape()) {
                return Err(Error::mismatch(
                    &first.shape(),
                    &expert.shape(),
                    "experts need the same shape and format",
                ));
            }
            expert.check_lanes(self.isa)?;
        }
        first.check(self.isa, activations.shape(), uses, out)?;

        let Staging { contiguous, sorter, slab } = &mut self.staging;
        let schedule =
            sorter.sort(choices.contiguous(self.isa, &mut self.pool, contiguous)?, experts.len(), uses)?;
        let input = Input::Floats(activations.contiguous(self.isa, &mut self.pool, contiguous)?, route);
        Product { input, weights: experts, schedule }.run(self.isa, &mut self.pool, slab, out)
    }
}

#[derive(Default)]
pub(super) struct Sorter {
    order: Buffer,
    ends: Buffer,
}

impl Sorter {
    /// A counting sort, which brings each expert's tokens together.
    fn sort(&mut self, choices: &[u32], count: usize, uses: usize) -> Result<Schedule<'_>, Error> {
        let (order, ends) = (self.order.resize::<usize>(choices.len())?, self.ends.resize::<usize>(count)?);
        ends.fill(0);
        for (position, &expert) in choices.iter().enumerate() {
            let Some(end) = ends.get_mut(expert as usize) else {
                return Err(Error::NoSuchExpert { position, expert, count });
            };
            *end += 1;
        }
        let mut start = 0;
        for end in &mut *ends {
            (*end, start) = (start, start + *end);
        }
        for (position, &expert) in choices.iter().enumerate() {
            order[ends[expert as usize]] = position;
            ends[expert as usize] += 1;
        }
        Ok(Schedule { order: Some(order), ends, uses })
    }
}
