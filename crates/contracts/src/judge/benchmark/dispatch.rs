//! The planner's own cost.

use std::hint::black_box;

use blockquant::{Context, Format, Route, View};

use super::{Entry, Race, Role, Table};
use crate::fkc::Operation;
use crate::judge::Bench;
use crate::judge::timing::fastest;
use crate::{Error, Operand, Request};

impl Bench<'_> {
    /// The smallest calls, with operands that are at hand, as they are in an engine.
    pub(super) fn dispatch(&self) -> Result<Table, Error> {
        type Direct<'a> = &'a dyn Fn(&mut Context, &mut [f32]) -> Result<(), blockquant::Error>;
        let (format, values, bytes) = (Format::Q8_0, [1f32; 32], [1u8; 34]);
        let (activations, matrix) =
            (View::new(&values, &[1, 32])?, blockquant::Matrix::new(format, &bytes, [1, 32])?);
        let race = |operation, kernel: &str, operands: &[Operand], direct: Direct| {
            let (mut context, request) =
                (Context::new(), Request { kernel: Some(kernel.into()), ..Request::new(operation) });
            let mut plan = self.registry.plan(&context, &request, operands)?;
            let mut out = vec![0.0; plan.output_len()];
            let entry =
                |name, role, seconds| Entry { value: 1e9 * seconds, ..Entry::new(name, role, seconds) };
            let direct = entry(
                "direct",
                Role::Limit,
                fastest(0.02, || Ok(direct(&mut context, black_box(&mut out))?))?,
            );
            let planned = entry(
                "planned",
                Role::Ours,
                fastest(0.02, || plan.run(&mut context, black_box(operands), &mut out))?,
            );
            Ok::<_, Error>(Race::new(kernel, "one block", None, vec![planned, direct]))
        };
        let races = vec![
            race(
                Operation::Dequantize,
                "dequantize.Q8_0.simd",
                &[Operand::stored(format, &bytes, &[32])?],
                &|_, out| format.decode(black_box(&bytes), out),
            )?,
            race(
                Operation::QMatMul,
                "qmatmul.Q8_0.int8",
                &[activations.into(), (&matrix).into()],
                &|context, out| context.matmul(black_box(activations), &matrix, Route::Int8, out),
            )?,
            race(Operation::Contiguize, "contiguize.tiled", &[activations.into()], &|context, out| {
                context.copy(black_box(activations), out)
            })?,
        ];
        Ok(Table::new("A planned call beside a direct one", "ns", races))
    }
}
