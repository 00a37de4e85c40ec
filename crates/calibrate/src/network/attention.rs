//! Causal attention within chunks.

use faer::linalg::matmul::matmul;
use faer::{Accum, MatMut, MatRef, Par};
use rayon::prelude::*;

use super::shape::{Family, Rotation, Shape};
use crate::math::softmax;

/// How many queries are scored at a time. With more, more of what lies in their future is scored in vain.
const QUERIES: usize = 64;

/// The sine and cosine for each place in a chunk and each pair of values.
pub(super) fn angles(rotation: &Rotation, slowing: Option<Vec<f32>>, context: usize) -> Vec<Vec<(f32, f32)>> {
    let angle = |place: usize, pair: usize, frequency: f64| {
        let (sine, cosine) =
            (place as f64 * frequency / slowing.as_ref().map_or(1.0, |by| by[pair].into())).sin_cos();
        ((sine * rotation.magnitude) as f32, (cosine * rotation.magnitude) as f32)
    };
    (0..context)
        .into_par_iter()
        .map(|place| {
            (0..).zip(&rotation.frequencies).map(|(pair, &frequency)| angle(place, pair, frequency)).collect()
        })
        .collect()
}

pub(super) fn rotate(shape: &Shape, values: &mut [f32], width: usize, angles: &[Vec<(f32, f32)>]) {
    let turn = |a: &mut f32, b: &mut f32, &(sine, cosine): &(f32, f32)| {
        (*a, *b) = (*a * cosine - *b * sine, *a * sine + *b * cosine)
    };
    values.par_chunks_mut(width).enumerate().for_each(|(token, heads)| {
        let angles = &angles[token % angles.len()];
        for head in heads.chunks_mut(shape.head_size) {
            if shape.family == Family::Llama {
                head.as_chunks_mut().0.iter_mut().zip(angles).for_each(|([a, b], angle)| turn(a, b, angle));
            } else {
                let (first, second) = head.split_at_mut(angles.len());
                first.iter_mut().zip(second).zip(angles).for_each(|((a, b), angle)| turn(a, b, angle));
            }
        }
    });
}

pub(super) fn attend(
    shape: &Shape,
    [queries, keys, values]: [&[f32]; 3],
    context: usize,
    window: usize,
    out: &mut [f32],
) {
    let (size, width, key_width) = (shape.head_size, shape.query_width(), shape.key_width());
    out.par_chunks_mut(context * width).enumerate().for_each(|(chunk, out)| {
        let rows = |all, width: usize| {
            MatRef::from_row_major_slice(all, <[f32]>::len(all) / width, width)
                .subrows(chunk * context, context)
        };
        let (queries, keys, values) = (rows(queries, width), rows(keys, key_width), rows(values, key_width));
        out.par_chunks_mut(QUERIES * width).enumerate().for_each_init(Vec::new, |scores, (tile, out)| {
            let (first, count) = (tile * QUERIES, out.len() / width);
            let oldest = (first + 1).saturating_sub(window);
            let seen = first + count - oldest;
            scores.resize(count * seen, 0.0);
            for head in 0..shape.heads {
                let shared = head / (shape.heads / shape.kv_heads) * size;
                let (queries, keys) = (
                    queries.submatrix(first, head * size, count, size),
                    keys.submatrix(oldest, shared, seen, size),
                );
                matmul(
                    MatMut::from_row_major_slice_mut(scores, count, seen),
                    Accum::Replace,
                    queries,
                    keys.transpose(),
                    1.0,
                    Par::Seq,
                );
                for (place, scores) in (first + 1..).zip(scores.chunks_mut(seen)) {
                    scores[..place.saturating_sub(window) - oldest].fill(f32::MIN);
                    scores[place - oldest..].fill(f32::MIN);
                    softmax(scores, shape.attention_scale);
                }
                let out = MatMut::from_row_major_slice_mut(out, count, width).subcols_mut(head * size, size);
                let shares = MatRef::from_row_major_slice(scores, count, seen);
                matmul(
                    out,
                    Accum::Replace,
                    shares,
                    values.submatrix(oldest, shared, seen, size),
                    1.0,
                    Par::Seq,
                );
            }
        });
    });
}
