//! Compares every primitive of a set with the portable one before the set is used.

use std::hint::black_box;

use bytemuck::{Zeroable, bytes_of, cast_slice};

use super::{Dot, DotKernel, F32s, Fma, Isa, Kernel, MAX_LANES, Quad, Simd, StreamFence, U32s};

/// Ties, signed zeros, subnormals, the edges of `f16`, and a product that fusing changes.
const AWKWARD: [f32; MAX_LANES] = [
    0.0,
    -0.0,
    0.5,
    -1.5,
    2.5,
    -0.3,
    1.000_244_1,
    1.000_244_1,
    -1.0,
    1e-40,
    3e-8,
    65519.0,
    65520.0,
    -2049.0,
    4e6,
    127.499_99,
];

const RESULTS: usize = 34;

pub(super) fn passes(isa: Isa) -> bool {
    agrees(isa.run(Probe(black_box(AWKWARD)))) && isa.run_dot(Products)
}

fn agrees(found: Findings) -> bool {
    found.moves_data_correctly && found == Isa::PORTABLE.run(Probe(AWKWARD))
}

#[derive(Clone, PartialEq)]
struct Findings {
    results: [[u32; MAX_LANES]; RESULTS],
    moves_data_correctly: bool,
}

struct Probe([f32; MAX_LANES]);

impl Kernel for Probe {
    type Output = Findings;

    #[inline(always)]
    fn run<S: Simd>(self, s: S) -> Findings {
        let twice = [self.0; 2];
        let mut results = [[0; MAX_LANES]; RESULTS];
        for first in (0..MAX_LANES).step_by(S::LANES) {
            let found = lanewise(s, twice.as_flattened(), first);
            for (result, found) in results.iter_mut().zip(found) {
                result[first..][..S::LANES].copy_from_slice(&found.to_array()[..S::LANES]);
            }
        }
        Findings { results, moves_data_correctly: moves_data_correctly(s) }
    }
}

#[inline(always)]
fn lanewise<S: Simd>(s: S, values: &[f32], first: usize) -> [U32s<S>; RESULTS] {
    let bytes: &[u8] = cast_slice(values);
    let a = F32s::load(s, &bytes[4 * first..]);
    let b = F32s::load(s, &bytes[4 * first + 4..]);
    let c = F32s::load(s, &bytes[4 * first + 8..]);
    let (i, j) = (a.bits(), b.bits());
    let nan = F32s::splat(s, black_box(f32::NAN));
    let (scrambled, codebook) = ((i ^ i >> 19) * 0x9e37_79b9, crate::lattice::points::IQ3_S);
    let mut entries = [(scrambled & 0x01ff_01ff).1; 16];
    s.lookup_halves(&codebook.nibbles, &mut entries);
    let mut halves = [0; 2 * MAX_LANES];
    (i >> 16).store_u16(&mut halves);
    [
        (a + b).bits(),
        (a - b).bits(),
        (a * b).bits(),
        (a / (b + 3.0)).bits(),
        a.abs().sqrt().bits(),
        a.mul_add(b, c).bits(),
        a.min(b).bits(),
        a.max(b).bits(),
        nan.min(a).bits(),
        nan.max(a).bits(),
        a.round().bits(),
        a.lt(b).select(a, c).bits(),
        a.eq(b).select(a, c).bits(),
        nan.lt(a).select(a, c).bits(),
        (a.lt(b) & !b.lt(c)).select(a, c).bits(),
        i & j,
        i | j,
        i ^ j,
        i + j,
        i * j,
        i.signed_byte(1),
        i << (j >> 27),
        i >> (j >> 27),
        a.truncate(),
        i.signed_to_float().bits(),
        U32s::load_u8(s, &bytes[16 + first..]),
        U32s::load_i8(s, &bytes[16 + first..]),
        U32s::load_u16(s, &bytes[2 * first..]),
        U32s::load_u16(s, &halves),
        F32s::load_f16(s, &halves).bits(),
        a.round_to_f16().bits(),
        (scrambled & 15).lookup(&AWKWARD).bits(),
        U32s(s, s.shuffle_bytes(*b"0123456789abcdef", (scrambled & 0x0f0f_0f0f).1)),
        U32s(s, entries[3]),
    ]
}

/// Checks the primitives that cross lanes against their definitions.
#[inline(always)]
fn moves_data_correctly<S: Simd>(s: S) -> bool {
    let lanes = black_box(U32s::lane_numbers(s)).signed_to_float();
    let mut rows = [lanes.1; MAX_LANES];
    for (row, register) in rows.iter_mut().enumerate() {
        *register = (lanes + 100.0 * row as f32).1;
    }
    s.transpose(&mut rows);
    let mut correct = !lanes.lt(0.0).any();
    for (row, register) in rows[..S::LANES].iter().enumerate() {
        correct &= bytes_of(register) == bytes_of(&(lanes * 100.0 + row as f32).1);
        correct &= lanes.eq(row as f32).any();
    }
    correct &= lanes.sum() == (S::LANES * (S::LANES - 1) / 2) as f32;
    let words: [u32; 9 * MAX_LANES] = black_box(std::array::from_fn(|word| word as u32));
    for (word, column) in s.columns(cast_slice(&words), 4 * 9).iter().enumerate() {
        correct &= bytes_of(column) == bytes_of(&(U32s::lane_numbers(s) * 9 + word as u32).1);
    }
    let mut streamed = [Quad::zeroed(); MAX_LANES / 4];
    s.stream(lanes.1, &mut streamed, &StreamFence);
    correct && bytes_of(&streamed).starts_with(bytes_of(&lanes.1))
}

/// Checks the products of narrow numbers at the ends of their ranges.
struct Products;

impl DotKernel for Products {
    type Output = bool;

    fn run<D: Dot>(self, d: D) -> bool {
        let word = |bytes: [i8; 4]| d.splat(black_box(bytemuck::cast(bytes))).1;
        let is = |found: &[u8], expected: u32| found.chunks(4).all(|lane| lane == expected.to_le_bytes());
        let (zero, bytes) = (word([0; 4]), word([127, 127, -127, 3]));
        let (top, all_ones) = if D::UNSIGNED { (128, 255) } else { (-128, -1) };
        let wide = d.dot(word([5, 0, 0, 0]), word([-128, -128, -1, 2]), bytes);
        let narrow = d.widen_sums(d.narrow_dot(zero, word([127, 127, 1, 2]), bytes));
        let pair =
            |low: f32, high: f32| d.splat(black_box(low.to_bits() >> 16 | high.to_bits())).as_float().1;
        let pairs = d.bf16_pairs().map(|f| f.fma(pair(1.5, -2.0), pair(3.0, 7.0), pair(0.0, 1.0)));
        is(bytes_of(&wide), (5 + (2 * top - all_ones) * 127 + 6) as u32)
            && is(bytes_of(&narrow), 253 * 127 + 6)
            && pairs.is_none_or(|sums| is(bytes_of(&sums), (-8.5f32).to_bits()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_set_that_the_cpu_has_passes() {
        for isa in Isa::detected() {
            assert!(passes(isa), "{isa}");
        }
    }

    #[test]
    fn one_wrong_bit_fails_a_set() {
        let right = Isa::PORTABLE.run(Probe(AWKWARD));
        for result in 0..RESULTS {
            let mut wrong = right.clone();
            wrong.results[result][result % MAX_LANES] ^= 1;
            assert!(!agrees(wrong));
        }
        assert!(!agrees(Findings { moves_data_correctly: false, ..right }));
    }
}
