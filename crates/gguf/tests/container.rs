//! Reading files that gguf-py wrote, writing them again, and refusing damaged ones.

use std::fs;

use blockquant::Format;
use blockquant_gguf::{Error, Fault, Metadata, Reader, Tensor, Value, Writer};
use bstr::ByteSlice;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const LITTLE: &[u8] = include_bytes!("fixtures/little.gguf");

fn open(bytes: &[u8]) -> Result<Reader, Error> {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, bytes).unwrap();
    Reader::open(&file)
}

fn refusal(bytes: &[u8]) -> String {
    open(bytes).err().expect("the file should be refused").to_string()
}

/// The fixture, with `bytes` written `skip` bytes after the end of `marker`.
fn patched(marker: &str, skip: usize, bytes: &[u8]) -> Vec<u8> {
    let mut file = LITTLE.to_vec();
    let start = file.find(marker).unwrap() + marker.len() + skip;
    file[start..][..bytes.len()].copy_from_slice(bytes);
    file
}

fn data(reader: &Reader, tensor: usize) -> Vec<u8> {
    let extent = &reader.extents()[tensor];
    let mut bytes = vec![0; (extent.end - extent.start) as usize];
    reader.read_at(tensor, 0, &mut bytes).unwrap();
    bytes
}

#[test]
fn reads_every_value_type_and_the_tensors() {
    let reader = open(LITTLE).unwrap();
    let expected = [
        Value::U8(200),
        Value::I8(-100),
        Value::U16(60000),
        Value::I16(-30000),
        Value::U32(4_000_000_000),
        Value::I32(-2_000_000_000),
        Value::U64(1 << 63),
        Value::I64(-(1 << 62)),
        Value::F32(0.5),
        Value::F64(0.1),
        Value::Bool(1),
    ];
    for value in expected {
        assert_eq!(reader.metadata().get(value.kind().name()), Some(&value));
    }
    let Some(Value::Array(tokens)) = reader.metadata().get("tokens") else { panic!("no tokens") };
    assert!(tokens.iter().eq([&b"\x80"[..], b"\0", b"a\0"].map(|token| Value::String(token.into()))));

    assert_eq!(
        reader.tensors(),
        [Tensor::new("vector", &[3], Format::F32), Tensor::new("matrix", &[32, 2], Format::Q8_0)]
    );
    let mut matrix = [0.0; 64];
    Format::Q8_0.decode(&data(&reader, 1), &mut matrix).unwrap();
    assert_eq!(matrix, std::array::from_fn(|i| (96 + i % 32) as f32));
    assert!(matches!(reader.read_at(0, 9, &mut [0; 4]).unwrap_err().fault, Fault::OutOfRange(0)));
}

#[test]
fn writes_the_same_bytes_as_gguf_py_from_either_version() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("copy.gguf");
    for version in [2, 3] {
        let reader = open(&patched("GGUF", 0, &[version])).unwrap();
        let writer = Writer::create(&path, reader.metadata(), reader.tensors()).unwrap();
        for tensor in [1, 0] {
            let bytes = data(&reader, tensor);
            writer.write_at(tensor, 5, &bytes[5..]).unwrap();
            writer.write_at(tensor, 0, &bytes[..5]).unwrap();
        }
        writer.finish().unwrap().publish().unwrap();
        assert_eq!(fs::read(&path).unwrap(), LITTLE);
    }
}

#[test]
fn an_incomplete_file_is_not_finished_and_leaves_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let tensors = [Tensor::new("t", &[2], Format::F32)];
    let writer = Writer::create(folder.path().join("out.gguf"), &Metadata::default(), &tensors).unwrap();
    writer.write_at(0, 0, &[0; 4]).unwrap();
    assert!(writer.finish().err().unwrap().to_string().contains("not complete"));
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
}

#[test]
fn refusals_name_the_cause() {
    let huge = &u64::MAX.to_le_bytes();
    let cases: &[(&[u8], &str)] = &[
        (b"", "not a GGUF"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "Git LFS pointer"),
        (include_bytes!("fixtures/big.gguf"), "big-endian"),
        (&patched("GGUF", 0, &[1]), "version 1"),
        (&patched("GGUF", 4, huge), "number of tensors"),
        (&patched("GGUF", 12, huge), "number of metadata keys"),
        (&patched("GGUF", 20, huge), "truncated"),
        (&patched("general.alignment", 4, &[0]), "alignment is 0"),
        (&patched("general.alignment", 4, &[24]), "alignment is 24"),
        (&patched("general.alignment", 0, &[5]), "alignment is 64 (i32)"),
        (&LITTLE.replace("i16", "u16"), "\"u16\" appears twice"),
        (&LITTLE.replace("vector", "matrix"), "\"matrix\" appears twice"),
        (&patched("bool", 0, &[13]), "value type 13"),
        (&patched("numbers", 4, &[9]), "array of arrays"),
        (&patched("numbers", 8, huge), "truncated"),
        (&patched("tokens", 8, huge), "array's length"),
        (&patched("matrix", 0, &[5]), "rank is 5"),
        (&patched("matrix", 4, &[33]), "rows of 33"),
        (&patched("matrix", 12, huge), "over the limit"),
        (&patched("matrix", 24, &[0]), "should be at 64"),
    ];
    for (bytes, cause) in cases {
        assert!(refusal(bytes).contains(cause), "{cause}: {}", refusal(bytes));
    }
}

#[test]
fn only_the_last_padding_may_be_cut() {
    let end = open(LITTLE).unwrap().extents()[1].end as usize;
    assert!(open(&LITTLE[..end]).is_ok());
    for len in 4..end {
        assert!(refusal(&LITTLE[..len]).contains("truncated"), "{len}");
    }
}

#[test]
fn a_file_that_shrinks_while_open_is_an_error() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, LITTLE).unwrap();
    let reader = Reader::open(&file).unwrap();
    file.as_file().set_len(reader.extents()[1].start + 1).unwrap();
    assert!(matches!(reader.read_at(1, 0, &mut [0; 34]).unwrap_err().fault, Fault::Shrank));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::with_cases(2000) })]

    #[test]
    fn a_damaged_file_that_opens_has_readable_tensors(edits in prop::collection::vec((0..LITTLE.len(), any::<u8>()), 1..4)) {
        let mut bytes = LITTLE.to_vec();
        edits.into_iter().for_each(|(position, byte)| bytes[position] = byte);
        if let Ok(reader) = open(&bytes) {
            for (index, extent) in reader.extents().iter().enumerate() {
                prop_assert_eq!(&data(&reader, index), &bytes[extent.start as usize..extent.end as usize]);
            }
        }
    }
}
