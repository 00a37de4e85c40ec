//! Improving a fit `x ≈ scale · code` one code at a time.

use super::{low_bits, nearest};
use crate::simd::{F32s, Simd};

/// The weighted sums that decide a fit through the origin.
#[derive(Clone, Copy)]
pub(super) struct Moments<S: Simd> {
    /// Σ w·x·code
    pub cross: F32s<S>,
    /// Σ w·code²
    pub square: F32s<S>,
}

impl<S: Simd> Moments<S> {
    #[inline(always)]
    pub fn zero(s: S) -> Self {
        Self { cross: F32s::splat(s, 0.0), square: F32s::splat(s, 0.0) }
    }

    #[inline(always)]
    pub fn add(&mut self, x: F32s<S>, weight: F32s<S>, code: F32s<S>) {
        self.cross += weight * x * code;
        self.square += weight * code * code;
    }

    /// The least-squares scale, or zero if every code is.
    #[inline(always)]
    pub fn scale(self) -> F32s<S> {
        self.square.gt(0.0).select(self.cross / self.square, 0.0)
    }
}

/// The integers that a code may become.
#[derive(Clone, Copy)]
pub(super) enum Codes {
    /// `-bound..bound`
    Signed(f32),
    /// `0..=top`, but kept in a byte, where a negative code wraps.
    Unsigned(f32),
}

const PASSES: usize = 5;

/// Gives each code in turn the value that suits the scale of the others, if that improves the fit.
#[inline(always)]
pub(super) fn polish<S: Simd, const N: usize, const G: usize>(
    x: [&[F32s<S>; N]; G],
    weights: [&[F32s<S>; N]; G],
    range: Codes,
    codes: &mut [[F32s<S>; N]; G],
    moments: &mut [Moments<S>; G],
) {
    let (mut unsettled, mut count) = (std::array::from_fn::<_, G, _>(|group| group), G);
    for _ in 0..PASSES {
        let mut changed = [false; G];
        for i in 0..N {
            // Each step waits for a division in the one before, so the groups take turns.
            for &group in &unsettled[..count] {
                let (x, weight, code, old) =
                    (x[group][i], weights[group][i], codes[group][i], moments[group]);
                let mut new = Moments {
                    cross: old.cross - weight * x * code,
                    square: old.square - weight * code * code,
                };
                let (wanted, mut better) = (nearest(x * new.square / new.cross), new.cross.gt(0.0));
                let (wanted, stored) = match range {
                    Codes::Signed(bound) => {
                        let wanted = wanted.clamp(-bound, bound - 1.0);
                        new.add(x, weight, wanted);
                        better &= new.square.gt(0.0);
                        (wanted, wanted)
                    }
                    Codes::Unsigned(top) => {
                        let wanted = wanted.min(top);
                        better &= new.square.gt(0.0);
                        new.add(x, weight, wanted);
                        (wanted, low_bits(wanted, 0xff))
                    }
                };
                better &= !wanted.eq(code)
                    & (new.cross * new.cross * old.square).gt(old.cross * old.cross * new.square);
                better.assign(&mut codes[group][i], stored);
                better.assign(&mut moments[group].cross, new.cross);
                better.assign(&mut moments[group].square, new.square);
                changed[group] |= better.any();
            }
        }
        // A lane that did not change would not change again, so waiting for the others is harmless.
        count = 0;
        for (group, changed) in changed.into_iter().enumerate() {
            unsettled[count] = group;
            count += usize::from(changed);
        }
    }
}
