//! Calls that stand for all others, when contracts are checked and kernels are audited.

use crate::Key;
use crate::fkc::Operation;
use crate::signature::Signature;

impl Signature {
    /// Small calls that reach the corners of kernels: odd and round sizes, one token and many. The last is
    /// large enough to be shared between threads.
    pub fn samples(key: &Key) -> Vec<Self> {
        let row = |len: usize| len.next_multiple_of(key.subject().block_len());
        let dense = |left: &[usize], right: &[usize]| vec![left.to_vec(), right.to_vec()];
        let shapes = match key.operation {
            Operation::Quantize | Operation::Dequantize => {
                let shapes = [vec![1, row(1)], vec![3, row(93)], vec![2304], vec![2, 2, 512], vec![17, 256]];
                // With a flat input, the importance is that of a third of it.
                shapes.map(|shape| vec![shape.clone(), vec![shape[shape.len() - 1].min(768)]]).into()
            }
            Operation::QMatMul => [
                (&[1][..], 1, 1),
                (&[1], 32, 1024),
                (&[3], 19, 93),
                (&[2, 4], 16, 256),
                (&[23], 35, 288),
                (&[5], 150, 1024),
            ]
            .map(|(tokens, n, k)| vec![[tokens, &[row(k)]].concat(), vec![n, row(k)]])
            .into(),
            Operation::QMatMulIndexed => [(&[1][..], 2, 16, 256), (&[3, 2], 2, 19, 93), (&[13], 3, 40, 512)]
                .map(|(tokens, slots, n, k)| {
                    vec![[tokens, &[row(k)]].concat(), vec![4, n, row(k)], vec![tokens[0], slots]]
                })
                .into(),
            Operation::MatMul => vec![
                dense(&[1, 1], &[1, 1]),
                dense(&[32, 64], &[64, 64]),
                dense(&[7, 300], &[300, 19]),
                dense(&[2, 5, 33], &[2, 33, 9]),
                dense(&[4, 3, 16], &[2, 16, 8]),
                dense(&[270, 20], &[20, 130]),
            ],
            Operation::Permute | Operation::Transpose | Operation::Contiguize => {
                [vec![1, 1], vec![32, 64], vec![37, 19], vec![3, 5, 7, 11], vec![2, 150, 301]]
                    .map(|shape| vec![shape])
                    .into()
            }
        };
        Vec::from_iter(shapes.into_iter().map(|shapes| Self::sample(key, shapes)))
    }

    /// A call with shapes that are known to fit. Spare shapes are dropped, those for error feedback follow from the
    /// format, and a permutation reverses the axes.
    pub fn sample(key: &Key, mut shapes: Vec<Vec<usize>>) -> Self {
        if (key.operation, key.inputs.len()) == (Operation::Quantize, 3) {
            shapes.splice(1.., [1, 2].map(|rank| vec![key.output.block_len(); rank]));
        }
        shapes.truncate(key.inputs.len());
        let axes = Vec::from_iter((0..shapes[0].len()).rev().filter(|_| key.operation == Operation::Permute));
        Self::new(key, shapes, &axes).expect("the shapes fit the operation")
    }
}
