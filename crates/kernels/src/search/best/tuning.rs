//! What to minimize and what to try, for each format.
//!
//! The lists were grown greedily, each time by the entry that lowered the error most for its cost,
//! on weights of GPT-2 and SmolLM2-135M; by their ends, an entry gains about 0.2%. The weights were
//! chosen by KL divergence: the lowest plain error does not make the best model.

/// How an importance becomes the weight of an error.
#[derive(Clone, Copy)]
pub(crate) enum Importance {
    AsGiven,
    /// Times `√(the row's mean square + x²)`.
    WithRow,
    /// Times `√(this · the block's mean square + x²)`.
    WithBlock(f32),
}

pub(crate) struct Tuning {
    pub importance: Importance,
    /// Without importance, an error weighs `this · the group's root mean square + |x|`.
    pub floor: f32,
    /// Whether it weighs the square of that.
    pub squares: bool,
    /// The codes to which each trial maps a group's lowest and highest value. A symmetric format maps
    /// zero and the peak.
    pub trials: &'static [(f32, f32)],
    /// Further trials near the best so far: its scale is stretched by the first, and it is shifted by
    /// the second, in codes.
    pub refits: &'static [(f32, f32)],
    /// The `d` and `dmin` to try, as multiples of those that just reach the largest group.
    pub grids: &'static [(f32, f32)],
    /// Whether a symmetric group may be clipped for the sake of one dominant column.
    pub anchors: bool,
}

const BASE: Tuning = Tuning {
    importance: Importance::WithRow,
    floor: 0.0,
    squares: false,
    trials: &[],
    refits: &[],
    grids: &[],
    anchors: false,
};

#[rustfmt::skip]
pub(crate) const Q4_0: Tuning = Tuning {
    trials: &[
        (0.0, -8.0), (0.0, -7.0), (0.0, -8.5), (0.0, -6.0), (0.0, -9.5), (0.0, 8.5), (0.0, -7.5), (0.0, 5.25),
        (0.0, -9.0), (0.0, -6.5),
    ],
    refits: &[(0.013, 0.0), (-0.05, 0.0), (-0.013, 0.0)],
    anchors: true,
    ..BASE
};

#[rustfmt::skip]
pub(crate) const Q5_0: Tuning = Tuning {
    trials: &[
        (0.0, -16.0), (0.0, -15.0), (0.0, -17.5), (0.0, -14.0), (0.0, -16.5), (0.0, -13.0), (0.0, -11.0),
        (0.0, -12.0), (0.0, -15.5), (0.0, 10.0),
    ],
    refits: &[(0.0, 0.0), (-0.013, 0.0), (0.013, 0.0)],
    anchors: true,
    ..BASE
};

#[rustfmt::skip]
pub(crate) const Q4_1: Tuning = Tuning {
    trials: &[
        (0.0, 15.0), (1.0, 15.0), (-0.5, 15.25), (0.0, 15.5), (1.0, 14.0), (0.75, 14.75), (0.25, 14.25),
        (-0.5, 16.0), (-0.25, 14.75), (-0.75, 15.0),
    ],
    refits: &[(0.02, 0.0), (-0.02, 0.0), (0.02, -0.1)],
    ..BASE
};

#[rustfmt::skip]
pub(crate) const Q5_1: Tuning = Tuning {
    trials: &[
        (0.0, 31.0), (0.0, 30.0), (1.0, 30.0), (-0.25, 30.75), (0.0, 31.5), (0.75, 29.75), (1.25, 30.25),
        (0.75, 30.75), (1.0, 31.25), (-0.5, 31.25), (-1.0, 31.0),
    ],
    refits: &[(-0.01, 0.0), (0.01, 0.0)],
    ..BASE
};

#[rustfmt::skip]
pub(crate) const Q2_K: Tuning = Tuning {
    importance: Importance::WithBlock(1.0),
    floor: 1.0,
    squares: false,
    trials: &[(-0.15, 3.15), (-0.3, 3.0), (0.0, 3.3), (-0.6, 2.85), (0.0, 3.75), (-0.3, 2.25), (-0.6, 3.45)],
    refits: &[(-0.1, 0.0)],
    grids: &[(1.08, 1.0), (1.0, 1.08), (1.04, 1.0), (1.0, 1.04), (1.0, 1.16), (1.08, 1.08)],
    anchors: false,
};

#[rustfmt::skip]
pub(crate) const Q3_K: Tuning = Tuning {
    importance: Importance::WithBlock(2.5),
    floor: 0.0,
    squares: false,
    trials: &[(0.0, -4.3), (0.0, -4.9), (0.0, 3.0), (0.0, 3.9), (0.0, -3.85), (0.0, 2.25), (0.0, 2.85), (0.0, -3.4)],
    refits: &[(-0.1, 0.0), (0.025, 0.0), (-0.025, 0.0)],
    grids: &[
        (0.97, 1.0), (0.98, 1.0), (0.99, 1.0), (1.01, 1.0), (1.02, 1.0), (1.03, 1.0), (1.04, 1.0), (1.05, 1.0),
        (1.06, 1.0), (1.07, 1.0), (1.08, 1.0), (1.09, 1.0), (1.1, 1.0), (1.115, 1.0), (1.13, 1.0), (1.145, 1.0),
    ],
    anchors: true,
};

#[rustfmt::skip]
pub(crate) const Q4_K: Tuning = Tuning {
    importance: Importance::WithBlock(2.0),
    floor: 3.0,
    squares: false,
    trials: &[
        (0.0, 15.0), (0.0, 14.0), (-0.75, 15.0), (0.0, 15.5), (1.0, 14.0), (-0.5, 15.5), (-0.25, 13.75),
        (0.25, 14.25), (-0.25, 14.75),
    ],
    refits: &[(-0.02, 0.0), (0.02, 0.0)],
    grids: &[
        (1.0, 1.016), (1.048, 1.0), (1.032, 1.0), (1.048, 1.032), (1.0, 1.032), (1.032, 0.992), (1.024, 1.016),
        (1.016, 1.032), (1.016, 1.0), (1.048, 1.016), (1.0, 1.008),
    ],
    anchors: false,
};

#[rustfmt::skip]
pub(crate) const Q5_K: Tuning = Tuning {
    importance: Importance::WithBlock(2.0),
    floor: 3.0,
    squares: false,
    trials: &[(0.0, 30.75), (0.0, 30.0), (1.0, 30.0), (0.0, 31.25), (-0.5, 31.0), (0.0, 31.5)],
    refits: &[(-0.01, -0.1), (0.01, 0.1)],
    grids: &[
        (1.016, 1.032), (1.048, 1.016), (1.032, 1.032), (1.048, 1.0), (1.008, 0.992), (1.032, 1.016), (1.0, 1.032),
        (1.0, 1.016), (1.032, 1.008), (1.016, 1.016), (1.032, 1.0), (0.992, 1.0), (1.048, 1.024), (1.032, 1.024),
    ],
    anchors: false,
};

#[rustfmt::skip]
pub(crate) const Q6_K: Tuning = Tuning {
    importance: Importance::AsGiven,
    floor: 0.0,
    squares: false,
    trials: &[(0.0, -32.0), (0.0, 30.0), (0.0, 28.0), (0.0, -31.0), (0.0, 26.0), (0.0, -29.0), (0.0, -27.0), (0.0, -33.1)],
    refits: &[(-0.003, 0.0), (0.009, 0.0)],
    grids: &[(1.008, 1.0), (1.016, 1.0), (1.024, 1.0)],
    // With steps this fine, a column that rounds to zero harms a model less than clipping its group.
    anchors: false,
};

#[rustfmt::skip]
pub(crate) const IQ4_NL: Tuning = Tuning {
    trials: &[(0.0, -127.0), (0.0, 113.0), (0.0, -115.0), (0.0, 125.0), (0.0, -104.0), (0.0, -138.0), (0.0, 100.0), (0.0, -121.0), (0.0, 89.0)],
    refits: &[(0.02, 0.0), (-0.02, 0.0)],
    ..BASE
};

pub(crate) const IQ4_XS: Tuning = Tuning {
    importance: Importance::WithBlock(2.0),
    grids: &[
        (1.01, 1.0),
        (1.02, 1.0),
        (1.03, 1.0),
        (1.04, 1.0),
        (1.05, 1.0),
        (1.06, 1.0),
        (1.07, 1.0),
        (1.08, 1.0),
        (0.99, 1.0),
    ],
    ..IQ4_NL
};

/// Without importance, other weights and trials lower the error further, and harm the model.
pub(crate) const IQ4_PLAIN: Tuning = Tuning {
    floor: 0.25,
    squares: true,
    trials: &[
        (0.0, -127.0),
        (0.0, 127.0),
        (0.0, -133.0),
        (0.0, -121.0),
        (0.0, -130.0),
        (0.0, -124.0),
        (0.0, 113.0),
    ],
    refits: &[(0.01, 0.0), (-0.01, 0.0)],
    ..IQ4_XS
};

pub(crate) const IQ4_QUICK: Tuning =
    Tuning { trials: &[(0.0, -127.0), (0.0, 113.0)], refits: &[], grids: &[], ..IQ4_PLAIN };
