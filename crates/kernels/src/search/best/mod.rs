//! Our own search.
//!
//! One pass over a group rounds it and sums enough to know, in closed form, the error of *any* scale
//! and minimum with those codes ([`fit`]). So a trial costs one pass where ggml's costs two, and the
//! stored integer scales of a whole block can be searched without looking at the weights ([`stored`]).

mod fit;
mod stored;
pub(crate) mod tuning;

use std::marker::PhantomData;

use super::Levels;
use super::statistics::{mean_square, weight_by_magnitude, weight_by_size};
use crate::encode::Tile;
use crate::simd::Simd;
pub(crate) use fit::{Affine, Curved, Symmetric};
use fit::{Codes, Group, Kind, Line};
use tuning::Importance;
pub(crate) use tuning::Tuning;

/// Searches a one-group format.
#[inline(always)]
pub(crate) fn flat<S: Simd, K: Kind>(tile: &mut Tile<S, 32, 1>, bound: f32, tuning: &Tuning) {
    let codes = Codes::<K> { bound, only_subtracts: false, kind: PhantomData };
    set_weights(tile, tuning);
    let [group] = Group::all(&tile.x, &mut tile.weights, &mut tile.codes, codes);
    let [mut fit] = fit::search(&[group], tuning);
    if !K::AFFINE && tuning.anchors {
        let anchored = group.round_to(Line { scale: group.anchor(&fit), ..fit.line });
        fit.replace(anchored.floor().lt(fit.floor()), &anchored);
    }
    let scale = fit.line.scale.round_to_f16();
    // The minimum makes up for the rounding of the scale.
    let line = Line { scale, min: group.min_for(&fit, scale).round_to_f16() };
    (tile.d, tile.min) = (line.scale, line.min);
    codes.round_all(&tile.x[0], line, &mut tile.codes[0]);
}

/// Searches a format whose groups store their scales as multiples of the block's.
#[inline(always)]
pub(crate) fn nested<S: Simd, K: Kind, const N: usize, const G: usize>(
    tile: &mut Tile<S, N, G>,
    levels: Levels,
    tuning: &Tuning,
) {
    let codes = Codes::<K> { bound: levels.code, only_subtracts: K::AFFINE, kind: PhantomData };
    set_weights(tile, tuning);
    let groups = Group::all(&tile.x, &mut tile.weights, &mut tile.codes, codes);
    let (grid, points) = stored::search(&groups, &mut fit::search(&groups, tuning), levels.scale, tuning);
    (tile.d, tile.min) = (grid.d, grid.dmin);
    for (group, point) in points.into_iter().enumerate() {
        (tile.scales[group], tile.mins[group]) = (point.scale, point.min);
        codes.round_all(&tile.x[group], grid.line(point), &mut tile.codes[group]);
    }
}

#[inline(always)]
fn set_weights<S: Simd, const N: usize, const G: usize>(tile: &mut Tile<S, N, G>, tuning: &Tuning) {
    match tuning.importance {
        _ if !tile.has_importance => {
            weight_by_size(tile, tuning.floor);
            for weight in if tuning.squares { tile.weights.as_flattened_mut() } else { &mut [] } {
                *weight *= *weight;
            }
        }
        Importance::AsGiven => {}
        Importance::WithRow => weight_by_magnitude(tile, tile.row_mean_square),
        Importance::WithBlock(share) => weight_by_magnitude(tile, mean_square(tile.x.as_flattened()) * share),
    }
}
