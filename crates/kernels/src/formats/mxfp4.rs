use super::prelude::*;

/// 32 weights, each a 4-bit float times a power of two.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C, packed)]
pub struct BlockMXFP4 {
    /// The exponent, plus 127.
    pub e: u8,
    /// Codes 0 to 15 in the low nibbles, 16 to 31 in the high.
    pub qs: [u8; 16],
}

const _: () = assert!(size_of::<BlockMXFP4>() == 17);

impl Layout<32, 1> for BlockMXFP4 {
    const CODES: &[Plane] = &[Plane { offset: offset_of!(Self, qs), bits: 4, run: 16 }];
    const VALUES: Option<[i8; 16]> = Some(fp4::DOUBLED);
    const USES_IMPORTANCE: bool = false;
    const ERROR_BOUND: f32 = 0.25;

    #[inline(always)]
    fn unpack_scales<W: Word>(block: impl Fields<W>) -> Scales<W> {
        let exponent = block.half(offset_of!(Self, e)) & 0xff;
        Scales { d: Factor::Exponent(exponent), ..Scales::of(exponent) }
    }

    #[inline(always)]
    fn pack_scales<S: Simd>(tile: &Tile<S, 32, 1>, _: Search, blocks: &mut Packer<S, Self>) {
        blocks.low_bytes::<1>(offset_of!(Self, e), tile.d.truncate());
    }

    #[inline(always)]
    fn search<S: Simd>(tile: &mut Tile<S, 32, 1>, _: Search) {
        fp4::by_exponent(tile);
    }
}
