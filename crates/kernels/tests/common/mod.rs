#![allow(dead_code)]

pub mod inputs;
pub mod products;

use blockquant::{Encoder, Error, Format, Isa, Search};

pub fn block_formats() -> impl Iterator<Item = Format> {
    Format::ALL.iter().copied().filter(|format| format.is_quantized())
}

/// Every block format with every search that it has.
pub fn formats_and_searches() -> impl Iterator<Item = (Format, Search)> {
    block_formats()
        .flat_map(|format| Search::ALL.map(|search| (format, search)))
        .filter(|(format, search)| format.supports(*search))
}

/// Encodes on every instruction set that this machine has, and checks that they agree.
pub fn encode(
    format: Format,
    search: Search,
    values: &[f32],
    importance: Option<&[f32]>,
) -> Result<Vec<u8>, Error> {
    let encoder = Encoder::new(format).search(search);
    let encoder = if let Some(columns) = importance { encoder.importance(columns)? } else { encoder };
    agreed(&format!("encoding {format} with {search}"), |isa| {
        let mut bytes = vec![0xaa; format.bytes_for(values.len())?];
        encoder.clone().isa(isa).encode(values, &mut bytes).map(|()| bytes)
    })
}

/// Decodes on every instruction set that this machine has, and checks that they agree.
pub fn decode(format: Format, bytes: &[u8]) -> Vec<f32> {
    let bits = agreed(&format!("decoding {format}"), |isa| {
        let mut values = vec![12345.0; format.values_in(bytes.len()).unwrap()];
        format.decode_on(isa, bytes, &mut values).unwrap();
        Vec::from_iter(
            values.into_iter().map(|value| if value.is_nan() { f32::NAN } else { value }.to_bits()),
        )
    });
    bits.into_iter().map(f32::from_bits).collect()
}

pub fn round_trip(format: Format, search: Search, values: &[f32], importance: Option<&[f32]>) -> Vec<f32> {
    let bytes = encode(format, search, values, importance)
        .unwrap_or_else(|error| panic!("{format} with {search}: {error}"));
    decode(format, &bytes)
}

fn agreed<T: PartialEq>(what: &str, work: impl Fn(Isa) -> T) -> T {
    let mut results = Isa::available().map(|isa| (isa, work(isa)));
    let (first_isa, first) = results.next().unwrap();
    results.for_each(|(isa, result)| assert!(result == first, "{what}: {isa} differs from {first_isa}"));
    first
}
