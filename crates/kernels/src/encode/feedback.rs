//! Encoding blocks so that each column makes up for the errors of those before it.

use super::{Encoder, Tile};
use crate::search::curve;
use crate::simd::{F32s, Simd};
use crate::{Error, Format, Isa};

/// Encodes one block of many rows with error feedback, in any format that rounds weights one by one.
///
/// Columns are settled in some order. With `e` as their errors in that order, a block costs
/// `Σⱼ costs[j] · (e[j] + Σᵢ carry(j, i) · e[i])²`, over the `i` before `j`. Scales and codes are chosen to lower that.
#[derive(Clone, Debug)]
pub struct Feedback {
    encoder: Encoder,
    order: Vec<usize>,
    /// The rows of a lower triangle without its diagonal, end to end.
    carry: Vec<f32>,
    costs: Vec<f32>,
}

/// What a format's stored numbers can be.
#[derive(Clone, Copy)]
pub(crate) struct Grid {
    /// The lowest and the highest integer that a code stands for, and what is stored for zero.
    pub codes: (f32, f32, f32),
    pub is_curved: bool,
    pub is_affine: bool,
    /// The bound of the groups' scales, as in [`Levels`](crate::search::Levels).
    pub scale: f32,
}

impl Feedback {
    /// How many weights share a scale, if the format takes feedback.
    pub const fn group_len(format: Format) -> Option<usize> {
        if format.codec().takes_feedback { Some(format.codec().group_len) } else { None }
    }

    /// `order` lists the columns of a block, one group after another. `carry` and `costs` go by places in that list.
    pub fn new(
        format: Format,
        order: &[usize],
        carry: impl Fn(usize, usize) -> f32,
        costs: &[f32],
    ) -> Result<Self, Error> {
        let (len, group_len) =
            (format.block_len(), Self::group_len(format).ok_or(Error::NoFeedback(format))?);
        let mut importance = vec![None; len];
        order
            .iter()
            .zip(costs)
            .filter(|(column, _)| **column < len)
            .for_each(|(&column, &cost)| importance[column] = Some(cost));
        let grouped = order
            .chunks(group_len)
            .all(|group| group.iter().all(|column| column / group_len == group[0] / group_len));
        let importance: Vec<f32> = Option::from_iter(importance)
            .filter(|_| grouped && order.len() == len && costs.len() == len)
            .ok_or_else(|| {
                Error::bad_shape(
                    &[order.len(), costs.len()],
                    format!("needs a cost for each of {len} columns, in groups of {group_len}"),
                )
            })?;
        let highest = costs.iter().copied().fold(f32::MIN_POSITIVE, f32::max);
        Ok(Self {
            encoder: Encoder::new(format).importance(&importance)?,
            order: order.into(),
            carry: (0..len)
                .flat_map(|later| (0..later).map(move |earlier| (later, earlier)))
                .map(|(later, earlier)| carry(later, earlier))
                .collect(),
            costs: costs.iter().map(|cost| cost / highest).collect(),
        })
    }

    /// As [`Encoder::isa`].
    #[must_use]
    pub fn isa(self, isa: Isa) -> Self {
        Self { encoder: self.encoder.isa(isa), ..self }
    }

    /// As [`Encoder::encode`], for rows of one block each.
    pub fn encode(&self, values: &[f32], out: &mut [u8]) -> Result<(), Error> {
        self.encoder.run(Format::F32, bytemuck::cast_slice(values), Some(self), out)
    }

    #[inline(always)]
    fn carry_into(&self, place: usize) -> &[f32] {
        &self.carry[place * place.saturating_sub(1) / 2..][..place]
    }

    /// Settles the groups in turn, from the scales that a search has found. Each is tried at scales near its own.
    #[inline(always)]
    pub(super) fn settle<S: Simd, const N: usize, const G: usize>(
        &self,
        tile: &mut Tile<S, N, G>,
        grid: Grid,
    ) {
        tile.s.enter(
            #[inline(always)]
            || {
                (tile.d, tile.min) = (tile.d.round_to_f16(), tile.min.round_to_f16());
                let mut errors = [[tile.d; N]; G];
                for step in 0..G {
                    let (order, first) = (&self.order[step * N..][..N], step * N);
                    let (group, mut values) = (order[0] / N, [tile.d; N]);
                    for (value, &column) in values.iter_mut().zip(order) {
                        *value = tile.x[group][column % N];
                    }
                    let mut targets = values;
                    for (eight, targets) in targets.as_chunks_mut::<8>().0.iter_mut().enumerate() {
                        let rows: [_; 8] =
                            std::array::from_fn(|row| &self.carry_into(first + 8 * eight + row)[..first]);
                        let mut sums = *targets;
                        for (earlier, error) in errors.as_flattened()[..first].iter().enumerate() {
                            for (sum, row) in sums.iter_mut().zip(rows) {
                                *sum = error.mul_add(row[earlier], *sum);
                            }
                        }
                        *targets = sums;
                    }
                    let turn = Turn { feedback: self, grid, first, values, targets };
                    let stored = turn.best_stored(tile, group);
                    let line = grid.line(tile, stored);
                    if G == 1 {
                        (tile.d, tile.min) = stored;
                    } else {
                        (tile.scales[group], tile.mins[group]) = stored;
                    }
                    let (_, made, codes) = turn.round([line]);
                    for (place, &column) in order.iter().enumerate() {
                        (errors[step][place], tile.codes[group][column % N]) =
                            (made[place][0], grid.stored_code(codes[place]));
                    }
                }
            },
        );
    }
}

/// A scale and an offset, or the two numbers that are stored for them.
type Pair<S> = (F32s<S>, F32s<S>);

impl Grid {
    #[inline(always)]
    fn line<S: Simd, const N: usize, const G: usize>(
        self,
        tile: &Tile<S, N, G>,
        (scale, min): Pair<S>,
    ) -> Pair<S> {
        let (scale, offset) = if G == 1 { (scale, min) } else { (tile.d * scale, -tile.min * min) };
        (scale, if self.is_affine { offset } else { F32s::splat(tile.s, 0.0) })
    }

    /// What can be stored some steps from `stored`. In a symmetric format, a `second` step turns the sign.
    #[inline(always)]
    fn near<S: Simd, const G: usize>(self, (scale, min): Pair<S>, (first, second): (f32, f32)) -> Pair<S> {
        const STEP: f32 = 0.025;
        let sign = if self.is_affine || second == 0.0 { 1.0 } else { -1.0 };
        if G == 1 {
            return (
                (scale * (sign * (1.0 + STEP * first))).round_to_f16(),
                (min * (1.0 + STEP * second)).round_to_f16(),
            );
        }
        let (lowest, highest) =
            if self.is_affine { (0.0, self.scale) } else { (-self.scale, self.scale - 1.0) };
        (
            ((scale + scale.sign_onto(1.0) * first) * sign).clamp(lowest, highest),
            (min + second).clamp(0.0, self.scale),
        )
    }

    #[inline(always)]
    fn stored_code<S: Simd>(self, value: F32s<S>) -> F32s<S> {
        let mut code = [value + self.codes.2];
        if self.is_curved {
            curve::round_all(&[value], F32s::splat(value.0, 1.0), &mut code);
        }
        code[0]
    }
}

/// How many lines are tried together, which hides the wait for each sum.
const TOGETHER: usize = 8;

/// The steps of [`Grid::near`] that are tried.
#[rustfmt::skip]
const SYMMETRIC: [[(f32, f32); TOGETHER]; 2] = [
    [(0.0, 0.0), (1.0, 0.0), (-1.0, 0.0), (2.0, 0.0), (-2.0, 0.0), (3.0, 0.0), (-3.0, 0.0), (4.0, 0.0)],
    [(-4.0, 0.0), (6.0, 0.0), (-6.0, 0.0), (0.0, 1.0), (2.0, 1.0), (-2.0, 1.0), (4.0, 1.0), (1.0, 1.0)],
];
#[rustfmt::skip]
const AFFINE: [[(f32, f32); TOGETHER]; 3] = [
    [(0.0, 0.0), (1.0, 0.0), (-1.0, 0.0), (0.0, 1.0), (0.0, -1.0), (1.0, 1.0), (-1.0, -1.0), (1.0, -1.0)],
    [(-1.0, 1.0), (2.0, 0.0), (-2.0, 0.0), (2.0, 2.0), (-2.0, -2.0), (1.0, 2.0), (-1.0, -2.0), (2.0, 1.0)],
    [(-2.0, -1.0), (0.0, 2.0), (0.0, -2.0), (3.0, 3.0), (-3.0, -3.0), (3.0, 1.0), (2.0, 4.0), (4.0, 4.0)],
];

/// One group, in the order in which its columns are settled.
struct Turn<'a, S: Simd, const N: usize> {
    feedback: &'a Feedback,
    grid: Grid,
    first: usize,
    values: [F32s<S>; N],
    /// The values with what the earlier groups have carried over.
    targets: [F32s<S>; N],
}

impl<S: Simd, const N: usize> Turn<'_, S, N> {
    #[inline(always)]
    fn best_stored<const G: usize>(&self, tile: &Tile<S, N, G>, group: usize) -> Pair<S> {
        let found = if G == 1 { (tile.d, tile.min) } else { (tile.scales[group], tile.mins[group]) };
        let (mut best, mut least) = (found, F32s::splat(tile.s, f32::INFINITY));
        for steps in if self.grid.is_affine { &AFFINE[..] } else { &SYMMETRIC } {
            let (mut stored, mut lines) = ([found; TOGETHER], [found; TOGETHER]);
            for trial in 0..TOGETHER {
                stored[trial] = self.grid.near::<S, G>(found, steps[trial]);
                lines[trial] = self.grid.line(tile, stored[trial]);
            }
            for (cost, (scale, min)) in self.round(lines).0.into_iter().zip(stored) {
                let better = cost.lt(least);
                (best, least) = ((better.select(scale, best.0), better.select(min, best.1)), cost.min(least));
            }
        }
        best
    }

    /// The cost of each line, the errors that it leaves, and the integers on the first.
    #[inline(always)]
    #[allow(clippy::type_complexity)]
    fn round<const COUNT: usize>(
        &self,
        lines: [Pair<S>; COUNT],
    ) -> ([F32s<S>; COUNT], [[F32s<S>; COUNT]; N], [F32s<S>; N]) {
        let (zero, (lowest, highest, _)) = (F32s::splat(self.values[0].0, 0.0), self.grid.codes);
        let (mut costs, mut errors, mut integers, mut inverses) =
            ([zero; COUNT], [[zero; COUNT]; N], [zero; N], [zero; COUNT]);
        for (inverse, (scale, _)) in inverses.iter_mut().zip(lines) {
            *inverse = scale.eq(0.0).select(0.0, 1.0 / scale);
        }
        for place in 0..N {
            let mut targets = [self.targets[place]; COUNT];
            for (errors, &carry) in
                errors.iter().zip(&self.feedback.carry_into(self.first + place)[self.first..])
            {
                for line in 0..COUNT {
                    targets[line] = errors[line].mul_add(carry, targets[line]);
                }
            }
            for line in (0..COUNT).rev() {
                let wanted = (targets[line] - lines[line].1) * inverses[line];
                integers[place] = if self.grid.is_curved {
                    curve::nearest_value(wanted)
                } else {
                    wanted.clamp(lowest, highest).round()
                };
                let rounded = integers[place].mul_add(lines[line].0, lines[line].1);
                let miss = targets[line] - rounded;
                costs[line] = (miss * miss).mul_add(self.feedback.costs[self.first + place], costs[line]);
                errors[place][line] = self.values[place] - rounded;
            }
        }
        (costs, errors, integers)
    }
}
