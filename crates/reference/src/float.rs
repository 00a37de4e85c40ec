//! The element types of dense products.

use std::ops::{Add, Mul};

use half::{bf16, f16};

/// `f32`, `f64`, `f16` or `bf16`. Each `+` and `*` rounds to the type itself, and widening to `f64` is exact.
pub trait Float: Copy + Add<Output = Self> + Mul<Output = Self> + Into<f64> {
    /// Positive zero, where every sum starts.
    const ZERO: Self;
}

impl Float for f32 {
    const ZERO: Self = 0.0;
}

impl Float for f64 {
    const ZERO: Self = 0.0;
}

impl Float for f16 {
    const ZERO: Self = f16::ZERO;
}

impl Float for bf16 {
    const ZERO: Self = bf16::ZERO;
}
