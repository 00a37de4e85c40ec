//! Arithmetic on rows, written so that the compiler vectorizes it on any CPU.

/// `eˣ` within 4 · 10⁻⁷ of itself, for `x` from −87 to 87, and the value at the nearer end beyond.
#[inline(always)]
pub fn exp(x: f32) -> f32 {
    const ROUNDER: f32 = (3 << 22) as f32;
    // In two parts, the first of which multiplies without rounding.
    const LN_2: [f32; 2] = [355.0 / 512.0, -2.121_944_4e-4];
    let x = x.clamp(-87.0, 87.0);
    let rounded = x * std::f32::consts::LOG2_E + ROUNDER;
    let rest = x - (rounded - ROUNDER) * LN_2[0] - (rounded - ROUNDER) * LN_2[1];
    let series =
        [120.0, 24.0, 6.0, 2.0, 1.0, 1.0].iter().fold(1.0 / 720.0, |sum, divisor| sum * rest + 1.0 / divisor);
    series * f32::from_bits(rounded.to_bits().wrapping_add(127) << 23)
}

#[inline(always)]
pub fn silu(x: f32) -> f32 {
    x / (1.0 + exp(-x))
}

/// The form with `tanh`, which GPT-2 and Gemma use.
#[inline(always)]
pub fn gelu(x: f32) -> f32 {
    x / (1.0 + exp(-1.595_769_2 * x * (1.0 + 0.044_715 * x * x)))
}

/// Folds pairs of values in several lanes, and then those.
#[inline(always)]
fn reduce(
    a: &[f32],
    b: &[f32],
    start: f32,
    term: impl Fn(f32, f32) -> f32,
    join: impl Fn(f32, f32) -> f32,
) -> f32 {
    let (mut lanes, (a, last_a), (b, last_b)) = ([start; 16], a.as_chunks::<16>(), b.as_chunks::<16>());
    for (a, b) in a.iter().zip(b) {
        for lane in 0..16 {
            lanes[lane] = join(lanes[lane], term(a[lane], b[lane]));
        }
    }
    last_a.iter().zip(last_b).map(|(&a, &b)| term(a, b)).chain(lanes).fold(start, join)
}

#[inline(always)]
pub fn sum_by(a: &[f32], b: &[f32], term: impl Fn(f32, f32) -> f32) -> f32 {
    reduce(a, b, 0.0, term, |sum, term| sum + term)
}

/// Compiles some work, which must be inlined, for wider registers too. The results are the same.
pub fn widely<T>(work: impl FnOnce() -> T) -> T {
    pulp::Arch::new().dispatch(work)
}

#[inline(always)]
pub fn highest(values: &[f32]) -> f32 {
    let higher = |highest, value| if value > highest { value } else { highest };
    reduce(values, values, f32::MIN, |value, _| value, higher)
}

/// Of the values times `scale`. A share is at least e⁻⁵⁰ of the highest, as subnormal numbers are slow.
pub fn softmax(values: &mut [f32], scale: f32) {
    widely(
        #[inline(always)]
        || {
            let highest = highest(values);
            for value in &mut *values {
                *value = exp(((*value - highest) * scale).clamp(-50.0, 0.0));
            }
            let inverse = 1.0 / sum_by(values, values, |value, _| value);
            values.iter_mut().for_each(|value| *value *= inverse);
        },
    )
}

pub fn log_softmax(values: &mut [f32]) {
    widely(
        #[inline(always)]
        || {
            let (highest, mut total) = (highest(values), 0.0);
            for part in values.chunks(1024) {
                total += f64::from(sum_by(
                    part,
                    part,
                    #[inline(always)]
                    |value, _| exp(value - highest),
                ));
            }
            let logarithm = total.ln() as f32;
            values.iter_mut().for_each(|value| *value = *value - highest - logarithm);
        },
    )
}

/// The KL divergence between two results of [`log_softmax`].
pub fn divergence(base: &[f32], other: &[f32]) -> f32 {
    widely(
        #[inline(always)]
        || {
            sum_by(
                base,
                other,
                #[inline(always)]
                |base, other| exp(base) * (base - other),
            )
        },
    )
}

#[cfg(test)]
mod tests {
    #[test]
    fn exp_is_close_to_the_standard_librarys() {
        for x in (-8700..8700).map(|hundredths| hundredths as f32 / 100.0) {
            assert!((f64::from(super::exp(x)) / f64::from(x).exp() - 1.0).abs() < 4e-7, "{x}");
        }
        assert!(super::exp(f32::NAN).is_nan());
    }
}
