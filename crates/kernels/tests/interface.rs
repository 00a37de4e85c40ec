//! Lengths, names and instruction sets.

use blockquant::{Block, BlockQ8_0, Encoder, Error, Format, Isa, Search, f16};
use bytemuck::Zeroable;

#[test]
fn wrong_lengths_are_errors_that_touch_nothing() {
    let (format, mut out) = (Format::Q4_0, [7; 36]);
    let encoder = Encoder::new(format);
    assert_eq!(encoder.encode(&[0.0; 63], &mut out), Err(Error::PartialBlock { format, len: 63 }));
    assert_eq!(
        encoder.encode(&[0.0; 32], &mut out),
        Err(Error::OutputLength { expected: 18, actual: 36, unit: "bytes" })
    );
    assert_eq!(
        encoder.encode_bytes(Format::F16, &[0; 127], &mut out),
        Err(Error::PartialBytes { format: Format::F16, bytes: 127 })
    );
    assert_eq!(encoder.encode_bytes(Format::Q8_0, &[0; 68], &mut out), Err(Error::NotFloats(Format::Q8_0)));
    assert_eq!(encoder.clone().importance(&[1.0; 40]).unwrap_err(), Error::PartialBlock { format, len: 40 });
    for row_len in [0, 96] {
        let weighted = encoder.clone().importance(&vec![1.0; row_len]).unwrap();
        assert_eq!(weighted.encode(&[0.0; 64], &mut out), Err(Error::PartialRow { len: 64, row_len }));
    }
    assert_eq!(out, [7; 36]);

    let mut values = [7.0; 33];
    assert_eq!(format.decode(&[0; 19], &mut values), Err(Error::PartialBytes { format, bytes: 19 }));
    assert_eq!(
        format.decode(&[0; 18], &mut values),
        Err(Error::OutputLength { expected: 32, actual: 33, unit: "values" })
    );
    assert_eq!(values, [7.0; 33]);
    assert_eq!(Format::F32.bytes_for(usize::MAX), Err(Error::TooLarge));
}

#[test]
fn nothing_encodes_to_nothing() {
    for &format in Format::ALL {
        assert_eq!(Encoder::new(format).encode::<f32>(&[], &mut []), Ok(()));
        assert_eq!(format.decode(&[], &mut []), Ok(()));
    }
}

#[test]
fn typed_blocks_show_their_fields() {
    let values: [f16; 32] = std::array::from_fn(|i| f16::from_f32(254.0 - 2.0 * i as f32));
    let mut blocks = [BlockQ8_0::zeroed()];
    blockquant::encode(&values, Search::Best, &mut blocks).unwrap();
    assert_eq!((blocks[0].d, blocks[0].qs), (f16::from_f32(2.0), std::array::from_fn(|i| 127 - i as i8)));
    assert_eq!((BlockQ8_0::FORMAT, align_of::<BlockQ8_0>()), (Format::Q8_0, 1));
}

#[test]
fn stored_nans_are_found_without_decoding() {
    let mut blocks = [BlockQ8_0::zeroed(); 3];
    assert_eq!(Format::Q8_0.check_finite(bytemuck::cast_slice(&blocks)), Ok(()));
    blocks[2].d = f16::INFINITY;
    assert_eq!(Format::Q8_0.check_finite(bytemuck::cast_slice(&blocks)), Err(Error::NotFinite { index: 64 }));
    assert_eq!(
        Format::F32.check_finite(bytemuck::cast_slice(&[0.0, f32::NAN])),
        Err(Error::NotFinite { index: 1 })
    );
}

#[test]
fn names_and_codes_round_trip() {
    for &format in Format::ALL {
        assert_eq!(format.name().to_lowercase().parse(), Ok(format));
        assert_eq!(Format::from_code(format.code()), Some(format));
    }
    assert_eq!("GGML".parse(), Ok(Search::Ggml));
    assert!("Q4_K_M".parse::<Format>().unwrap_err().to_string().contains("Q4_K, Q5_K"));
}

#[test]
fn a_name_can_lower_the_instruction_set_but_not_raise_it() {
    let available = Vec::from_iter(Isa::available());
    println!("instruction sets under test: {:?}", Vec::from_iter(available.iter().map(|isa| isa.name())));
    for &isa in &available {
        assert_eq!(Isa::at_most(isa.name()), Ok(isa));
    }
    assert_eq!(Isa::at_most("AVX512VNNI"), Ok(available[0]));
    assert!(Isa::at_most("avx9").is_err());
}
