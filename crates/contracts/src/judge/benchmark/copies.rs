//! Permutations beside `memcpy`.

use super::{Entry, Race, Role, Table, inputs, key};
use crate::fkc::{Dtype, Operation};
use crate::judge::Bench;
use crate::judge::limits::on_threads;
use crate::judge::tensor::Tensor;
use crate::signature::Signature;
use crate::{Error, Type};

/// Shapes and axes.
const PERMUTATIONS: [[&[usize]; 2]; 14] = [
    [&[8192, 8192], &[1, 0]],
    [&[4096, 14336], &[1, 0]],
    [&[7001, 9001], &[1, 0]],
    [&[1024, 1024], &[1, 0]],
    [&[64, 1024, 1024], &[0, 2, 1]],
    [&[8, 2048, 32, 128], &[0, 2, 1, 3]],
    [&[8, 2048, 32, 128], &[0, 2, 3, 1]],
    [&[64, 64, 128, 128], &[3, 2, 1, 0]],
    [&[61, 67, 131, 127], &[2, 0, 3, 1]],
    [&[16, 1000, 1000, 3], &[0, 3, 1, 2]],
    [&[16, 3, 1000, 1000], &[0, 2, 3, 1]],
    [&[2, 200_000, 80], &[1, 0, 2]],
    [&[256, 26_107, 5], &[2, 1, 0]],
    [&[1_100_000, 7, 4], &[0, 2, 1]],
];

impl Bench<'_> {
    pub(super) fn copies(&self) -> Result<Table, Error> {
        let mut races = Vec::new();
        for kind in [Dtype::F16, Dtype::F32, Dtype::F64].map(Type::Plain) {
            for [shape, axes] in PERMUTATIONS {
                let key = key(Operation::Permute, &[kind], kind);
                let call = Signature::new(&key, vec![shape.into()], axes).map_err(Error::BadCall)?;
                let (inputs, mut copy) = (inputs(&call)?, Tensor::zeros(&call.output)?);
                for threads in self.thread_counts() {
                    let (mut entries, bytes) =
                        (self.entries(&key, &call, &inputs, threads)?, inputs[0].bytes());
                    let part = bytes.len().div_ceil(threads);
                    let mut parts = Vec::from_iter(copy.bytes_mut().chunks_mut(part).zip(bytes.chunks(part)));
                    entries.push(Entry::new(
                        "memcpy",
                        Role::Limit,
                        on_threads(&mut parts, |(to, from)| to.copy_from_slice(from)),
                    ));
                    let (case, group) =
                        (format!("{shape:?} to axes {axes:?}"), format!("{kind}, threads {threads}"));
                    races.push(Race::new(case, group, Some(bytes.len() as f64 / 1e9), entries));
                }
            }
        }
        Ok(Table::new("Permutations", "GB/s of output", races))
    }
}
