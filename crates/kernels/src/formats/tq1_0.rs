use super::prelude::*;

/// 256 weights, each `d · (code − 1)`. A byte is a fraction of 256, whose first digits in base 3 are codes.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C, packed)]
pub struct BlockTQ1_0 {
    /// Five codes in each byte: 160 in runs of 32, and 80 in runs of 16.
    pub qs: [u8; 48],
    /// Four codes in each byte, in runs of 4.
    pub qh: [u8; 4],
    /// The scale.
    pub d: f16,
}

const _: () = assert!(size_of::<BlockTQ1_0>() == 54);

/// The first code, the first byte and the length of the runs, of each part of the bytes.
const PARTS: [(usize, usize, usize); 3] = [(0, 0, 32), (160, 32, 16), (240, 48, 4)];

/// The byte that holds a code, and the power of three that makes it the first digit.
#[inline(always)]
const fn locate(index: usize) -> (usize, u32) {
    let (first, offset, run) = PARTS[(index >= PARTS[1].0) as usize + (index >= PARTS[2].0) as usize];
    (offset + (index - first) % run, [1, 3, 9, 27, 81][(index - first) / run])
}

/// The first digit of the fraction in each byte of `mask`, which has a spare byte above it.
#[inline(always)]
fn first_digits<S: Simd>(fractions: U32s<S>, mask: u32) -> U32s<S> {
    let fractions = fractions & mask;
    (fractions + fractions + fractions) >> 8 & (each_byte(3) & mask)
}

impl Layout<256, 1> for BlockTQ1_0 {
    const CODES: &[Plane] = &[];
    const BITS: u32 = 2;
    const ZERO: u32 = 1;
    const USES_IMPORTANCE: bool = false;
    const ERROR_BOUND: f32 = 0.51;

    only_scale!(256);

    #[inline(always)]
    fn search<S: Simd>(tile: &mut Tile<S, 256, 1>, _: Search) {
        direct::ternary(tile, 1.0);
    }

    #[inline(always)]
    fn codes<S: Simd>(s: S, block: &[u8], first: usize) -> U32s<S> {
        let (byte, power) = locate(first);
        let fractions = if first < PARTS[2].0 {
            U32s::load_u8(s, &block[byte..]) * power
        } else {
            const POWERS: [u8; 16] = [1, 1, 1, 1, 3, 3, 3, 3, 9, 9, 9, 9, 27, 27, 27, 27];
            let bytes = U32s::splat(s, block.word(byte)) >> ((U32s::lane_numbers(s) & 3) << 3);
            bytes * U32s::load_u8(s, &POWERS[first - PARTS[2].0..])
        };
        first_digits(fractions, 0xff)
    }

    #[inline(always)]
    fn four_codes<S: Simd>(_: S, block: impl Fields<U32s<S>>, first: usize) -> U32s<S> {
        const EVEN: u32 = 0x00ff_00ff;
        let (byte, power) = locate(first);
        let (even, odd) = (block.word(byte) & EVEN, block.word(byte) >> 8 & EVEN);
        first_digits(even * power, EVEN) | first_digits(odd * power, EVEN) << 8
    }

    #[inline(always)]
    fn pack_codes<S: Simd>(tile: &Tile<S, 256, 1>, blocks: &mut Packer<S, Self>) {
        for (first, offset, run) in PARTS {
            for byte in (0..run).step_by(4) {
                let mut fractions = [tile.d; 4];
                for (place, fraction) in fractions.iter_mut().enumerate() {
                    let mut number = F32s::splat(tile.s, 0.0);
                    for digit in 0..5 {
                        // The last part has no fifth digits.
                        let code = tile.codes[0].get(first + digit * run + byte + place);
                        number = if let Some(&code) = code { number * 3.0 + code } else { number * 3.0 };
                    }
                    // Rounded up, so that reading it never falls short of a digit.
                    *fraction = number * (256.0 / 243.0) + 242.5 / 243.0;
                }
                blocks.word(offset + byte, four_bytes(&fractions, false));
            }
        }
    }
}
