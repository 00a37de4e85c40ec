//! Looking up many indices at once in a table that is too large for a register.

const CAPACITY: usize = 2048;

/// Up to 2048 entries of sixteen bits.
pub(crate) struct HalfTable {
    len: usize,
    entries: [u16; CAPACITY],
    /// The low bytes of each 128 entries, and then their high bytes.
    bytes: [[[u8; 128]; 2]; CAPACITY / 128],
}

impl HalfTable {
    pub const EMPTY: Self = Self { len: 0, entries: [0; _], bytes: [[[0; _]; _]; _] };

    pub const fn push(&mut self, entry: u16) {
        let [low, high] = &mut self.bytes[self.len / 128];
        [low[self.len % 128], high[self.len % 128]] = entry.to_le_bytes();
        self.entries[self.len] = entry;
        self.len += 1;
    }

    /// Plain loads are faster than the instructions that gather.
    #[inline(never)]
    pub(super) fn one_by_one(&self, indices: &mut [u16]) {
        for index in indices {
            *index = self.entries[usize::from(*index) % CAPACITY];
        }
    }

    /// Looks up 64 indices at a time in each 128 entries, and keeps what belongs there.
    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx512bw,avx512vbmi")]
    pub(super) fn by_permutations(&self, indices: &mut [std::arch::x86_64::__m512i; 16]) {
        use std::arch::x86_64::*;
        const ODD: u64 = 0xaaaa_aaaa_aaaa_aaaa;
        let low_bytes = |a, b| _mm512_mask_blend_epi8(ODD, a, _mm512_slli_epi16::<8>(b));
        let high_bytes = |a, b| _mm512_mask_blend_epi8(ODD, _mm512_srli_epi16::<8>(a), b);
        let (mut found, mut pieces) = ([[indices[0]; 2]; 8], [indices[0]; 8]);
        for (pair, &[a, b]) in indices.as_chunks().0.iter().enumerate() {
            found[pair] = [low_bytes(a, b); 2];
            pieces[pair] = low_bytes(_mm512_srli_epi16::<7>(a), _mm512_srli_epi16::<7>(b));
        }
        for (piece, bytes) in self.bytes[..self.len / 128].iter().enumerate() {
            let tables: [[__m512i; 2]; 2] = bytemuck::cast(*bytes);
            for (found, pieces) in found.iter_mut().zip(pieces) {
                let here = _mm512_cmpeq_epi8_mask(pieces, _mm512_set1_epi8(piece as i8));
                for (found, [first, second]) in found.iter_mut().zip(tables) {
                    *found = _mm512_mask2_permutex2var_epi8(first, *found, here, second);
                }
            }
        }
        for (pair, [low, high]) in indices.as_chunks_mut().0.iter_mut().zip(found) {
            *pair = [low_bytes(low, high), high_bytes(low, high)];
        }
    }
}
