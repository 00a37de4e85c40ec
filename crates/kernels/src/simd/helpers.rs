//! What the files of the sets share.

use super::MAX_LANES;

/// Implements primitives whose bodies are register intrinsics.
macro_rules! primitives {
    ($($name:ident($($arg:ident: $type:ty),*) -> $output:ty = $body:expr;)*) => {$(
        #[inline(always)]
        #[allow(unused_unsafe)]
        fn $name(self, $($arg: $type),*) -> $output {
            // SAFETY: `self` proves that the CPU has these instructions, and none touches memory.
            unsafe { $body }
        }
    )*};
}
pub(super) use primitives;

/// Transposes each square of four words by four that these registers form, given `zip`, which
/// interleaves the words of two registers within each 16 bytes.
#[inline(always)]
pub(super) fn transpose_quads<V: Copy>([a, b, c, d]: [V; 4], zip: impl Fn(V, V) -> (V, V)) -> [V; 4] {
    let (ac, bd) = (zip(a, c), zip(b, d));
    let (low, high) = (zip(ac.0, bd.0), zip(ac.1, bd.1));
    [low.0, low.1, high.0, high.1]
}

/// Implements `enter` for a set with these target features.
macro_rules! enter_with {
    ($($feature:tt),*) => {
        #[inline(always)]
        fn enter<R>(self, kernel: impl FnOnce() -> R) -> R {
            $(#[target_feature(enable = $feature)])*
            fn enabled<R>(kernel: impl FnOnce() -> R) -> R {
                kernel()
            }
            // SAFETY: `self` exists only where `detect` found these features.
            unsafe { enabled(kernel) }
        }
    };
}
pub(super) use enter_with;

/// One round of a transposition: rows `i` and `i + lanes / 2` are mixed into rows `2i` and `2i + 1`.
#[inline(always)]
pub(super) fn shuffle_rows<V: Copy>(rows: &mut [V; MAX_LANES], lanes: usize, mix: impl Fn(V, V) -> (V, V)) {
    let old = *rows;
    for i in 0..lanes / 2 {
        (rows[2 * i], rows[2 * i + 1]) = mix(old[i], old[i + lanes / 2]);
    }
}
