//! What to minimize and what to try, for each lattice format.

pub(crate) struct Tuning {
    /// An error weighs `importance · √(this · the block's mean square + x²)`.
    pub floor: f32,
    /// Without importance, it weighs `this · the block's mean square + x²`.
    pub plain_floor: f32,
    /// What the top level stands for in each rough pass, as a share of the group's peak.
    pub rough: &'static [f32],
    /// Each pass's scale, as a multiple of the best so far. `quick` makes only the first.
    pub trials: &'static [f32],
    /// The least error leaves a block's weights too small on average, which harms a model. `d` grows to make up this
    /// share of that.
    pub restore: f32,
}

/// The `d` to try, as multiples of the one that just reaches the widest group.
pub(super) const FACTORS: [f32; 12] = [1.0, 0.98, 1.02, 0.96, 1.04, 0.94, 1.06, 0.92, 0.9, 0.87, 0.84, 0.8];

pub(crate) const IQ1_S: Tuning = Tuning {
    floor: 8.0,
    plain_floor: 4.0,
    rough: &[0.8, 0.68, 0.55, 0.42, 0.3],
    trials: &[1.0],
    restore: 0.5,
};
pub(crate) const IQ1_M: Tuning = Tuning { rough: &[0.9, 0.75, 0.6, 0.42, 0.27], ..IQ1_S };

pub(crate) const IQ2_XXS: Tuning = Tuning {
    floor: 8.0,
    plain_floor: 4.0,
    rough: &[1.3, 1.05, 0.9, 0.78, 0.5, 0.35],
    trials: &[1.0, 1.19, 0.8],
    restore: 0.5,
};
pub(crate) const IQ2_XS: Tuning = Tuning { trials: &[1.0, 1.3, 0.72], ..IQ2_XXS };
pub(crate) const IQ2_S: Tuning =
    Tuning { rough: &[1.25, 0.92, 0.85, 0.78, 0.5, 0.3], trials: &[0.975, 1.24], ..IQ2_XXS };

pub(crate) const IQ3_XXS: Tuning = Tuning {
    floor: 8.0,
    plain_floor: 4.0,
    rough: &[1.5, 1.02, 0.96, 0.9, 0.82, 0.6],
    trials: &[1.0, 1.35, 0.88, 1.09],
    restore: 0.5,
};
pub(crate) const IQ3_S: Tuning = Tuning { trials: &[1.0, 1.3, 0.9, 1.1], ..IQ3_XXS };
