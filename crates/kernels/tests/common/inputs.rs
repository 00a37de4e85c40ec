//! Seeded inputs that are the same on every platform. The programs that make fixtures use them too.
#![allow(dead_code)]

/// SplitMix64.
pub struct Random(pub u64);

impl Random {
    pub fn bits(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ mixed >> 31
    }

    pub fn below(&mut self, count: usize) -> usize {
        (self.bits() % count as u64) as usize
    }

    /// In `0..1`.
    pub fn uniform(&mut self) -> f32 {
        (self.bits() >> 40) as f32 / (1 << 24) as f32
    }

    /// Nearly normal, with a variance of 1.
    pub fn bell(&mut self) -> f32 {
        (self.uniform() + self.uniform() + self.uniform() + self.uniform() - 2.0) * 1.732
    }

    /// A power of two from `2^low` to `2^high`, subnormals included.
    pub fn magnitude(&mut self, low: i32, high: i32) -> f32 {
        let exponent = low + self.below((high - low + 1) as usize) as i32;
        f64::from_bits(((1023 + exponent) as u64) << 52) as f32
    }

    /// Like a model's weights: small, with heavier tails than a bell curve.
    pub fn weights(&mut self, len: usize) -> Vec<f32> {
        (0..len).map(|_| 0.02 * self.bell() * (0.7 + self.uniform() * self.uniform())).collect()
    }

    /// Like a layer's input: a bell curve, and a few values far outside it.
    pub fn activations(&mut self, len: usize) -> Vec<f32> {
        (0..len).map(|_| self.bell() * if self.below(200) == 0 { 30.0 } else { 1.0 }).collect()
    }

    /// Like an imatrix: most columns alike, and a few far more important.
    pub fn importance(&mut self, len: usize) -> Vec<f32> {
        (0..len).map(|_| (0.2 + self.uniform()) * if self.below(50) == 0 { 40.0 } else { 1.0 }).collect()
    }
}

/// FNV-1a.
pub fn hash(bytes: &[u8]) -> String {
    let mix = |hash: u64, &byte: &u8| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    format!("{:016x}", bytes.iter().fold(0xcbf2_9ce4_8422_2325, mix))
}

/// Which NaN an operation returns depends on the CPU and the compiler, so all NaNs hash alike.
pub fn hash_floats(values: &[f32]) -> String {
    hash(&Vec::from_iter(
        values.iter().flat_map(|value| if value.is_nan() { [0xff; 4] } else { value.to_le_bytes() }),
    ))
}

pub fn random_bytes(len: usize) -> Vec<u8> {
    let mut random = Random(len as u64);
    (0..len).map(|_| random.bits() as u8).collect()
}

/// The squared error, weighted by the importance if there is any.
pub fn error(values: &[f32], decoded: &[f32], importance: Option<&[f32]>) -> f64 {
    let terms = values.iter().zip(decoded).zip(importance.unwrap_or(&[1.0]).iter().cycle());
    terms.map(|((&x, &y), &weight)| f64::from(weight) * f64::from(x - y).powi(2)).sum()
}

/// Neither count divides by any number of lanes.
pub const ROW_LEN: usize = 768;
pub const ROWS: usize = 67;

pub struct Case {
    pub name: &'static str,
    pub values: Vec<f32>,
    pub importance: Vec<f32>,
}

/// Ordinary weights first, and then those that reach every corner of the searches.
pub fn cases() -> Vec<Case> {
    let (random, len) = (&mut Random(1), ROWS * ROW_LEN);
    let case = |name, values, importance| Case { name, values, importance };
    let coarse = |value: f32| f32::from_bits(value.to_bits() & 0xfff8_0000);
    let spread = |random: &mut Random| {
        Vec::from_iter((0..ROW_LEN).map(|_| random.magnitude(-30, 30) * (1.0 + random.uniform())))
    };
    vec![
        case("ordinary", random.weights(len), random.importance(ROW_LEN)),
        case("ties", random.weights(len).into_iter().map(coarse).collect(), vec![1.0; ROW_LEN]),
        case("concentrated", random.weights(len), spread(random)),
        case("odd-groups", odd(random, len, 16), random.importance(ROW_LEN)),
        case("odd-blocks", odd(random, len, 256), random.importance(ROW_LEN)),
        case("odd-and-concentrated", odd(random, len, 32), spread(random)),
    ]
}

/// ggml's exponent for MXFP4 wraps around below 2⁻¹²⁵, so for that format smaller values are taken as zero.
pub fn where_ggml_is_defined(format: &str, values: &[f32]) -> Vec<f32> {
    values
        .iter()
        .map(|&value| if format == "MXFP4" && value.abs() < 2.0 * f32::MIN_POSITIVE { 0.0 } else { value })
        .collect()
}

/// Runs of zeros, constants, spikes, one-sided values and tiny values.
pub fn odd(random: &mut Random, len: usize, run: usize) -> Vec<f32> {
    let mut values = Vec::with_capacity(len);
    while values.len() < len {
        let size = if random.below(3) == 0 { random.magnitude(-149, -20) } else { random.magnitude(-20, 2) };
        let size = size * (1.0 + random.uniform()) * [1.0, -1.0][random.below(2)];
        let kind = random.below(9);
        values.extend((0..run).map(|_| match kind {
            0 => 0.0 * size,
            1 => [0.0, -0.0][random.below(2)],
            2 => size,
            3 => [size, -size][random.below(2)],
            4 => size * random.uniform(),
            5 => size * (1.0 + 1e-6 * random.bell()),
            6 => size * f32::from(random.below(12) == 0),
            7 => size * (random.below(17) as f32 - 8.0),
            _ => size * random.bell(),
        }));
    }
    values
}
