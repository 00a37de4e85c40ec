//! The contracts of our own kernels, derived from the list of formats.

mod fast;
mod oracle;

use std::sync::Arc;

use blockquant::{Feedback, Format, Route, Search};
pub(super) use fast::operands;

use super::draft::{self, FLOATS, MAX_DEPTH, draft, input, parsed};
use crate::dispatch::registry::Origin;
use crate::fkc::*;
use crate::{Kernel, Type};

const NAME: &str = "blockquant";
pub(crate) const LINK_REGISTRY: &str = "blockquant_contracts::Registry";

pub(crate) fn provider() -> Provider {
    Provider {
        name: NAME.into(),
        backend: "Cpu".into(),
        kernel_source: NAME.into(),
        link_registry: Some(LINK_REGISTRY.into()),
        revision_base: Some(env!("CARGO_PKG_VERSION").into()),
    }
}

type Entry = (Contract, Arc<dyn Kernel>, Origin);

/// Under each key, the kernel that is usually the fastest comes first.
pub(crate) fn kernels() -> Vec<Entry> {
    let mut list = List(Vec::new());
    for &format in Format::ALL {
        list.codecs(format);
        list.products(format);
    }
    list.dense();
    list.copies();
    list.0
}

/// Errors of `f32` sums, which our products take in runs of 256.
const SUMS: &str = "(260 + k / 256) / 16777216";
/// Of sums taken in any order.
const CHAIN: &str = "(k + 1) / 16777216";

enum Bound {
    Exact,
    RoundTrip(Format),
    /// A formula of `k`.
    Sum(String),
}

struct List(Vec<Entry>);

impl List {
    fn add(&mut self, mut contract: Contract, bound: Bound, blurb: String, kernel: impl Kernel + 'static) {
        let precision = &mut contract.precision;
        match &bound {
            Bound::Exact => {
                (precision.max_ulp, precision.max_relative, precision.max_absolute) =
                    (Some(0), Some(0.0), Some(0.0));
            }
            Bound::RoundTrip(format) => precision.max_relative = Some(format.error_bound().into()),
            Bound::Sum(formula) => {
                let formula: Formula = parsed(formula);
                precision.max_relative = formula.evaluate(&|_, _| Some(MAX_DEPTH as f64)).ok();
                precision.max_relative_at = Some(formula);
            }
        }
        (precision.audited, contract.blurb) = (true, blurb);
        let is_oracle = contract.kernel.ends_with(".oracle");
        if is_oracle || !matches!(bound, Bound::Sum(_)) {
            contract.determinism = Determinism::Bitwise;
        }
        if is_oracle {
            // It copies its operands and its result, and decodes blocks whole.
            let weights = if contract.input("w").is_some() { " + 12 * w.len" } else { "" };
            contract.cost.bytes_moved =
                contract.cost.bytes_moved.map(|bytes| parsed(format!("3 * ({bytes}){weights}")));
            contract.kernel_source = "blockquant-reference".into();
        }
        self.0.push((contract, Arc::new(kernel), if is_oracle { Origin::Oracle } else { Origin::Kernels }));
    }

    fn codecs(&mut self, format: Format) {
        let blurb = format!("Decodes {format} to ggml's bits.");
        self.add(draft::dequantize(NAME, format, "simd"), Bound::Exact, blurb.clone(), fast::dequantize);
        self.add(draft::dequantize(NAME, format, "oracle"), Bound::Exact, blurb, oracle::dequantize);

        let plain = [Search::Quick, Search::Best, Search::Ggml].map(|search| (false, search));
        let weighted = [Search::Best, Search::Quick, Search::Ggml].map(|search| (true, search));
        for (weighted, search) in plain.into_iter().chain(weighted) {
            let is_repeat =
                (weighted && !format.uses_importance()) || (!format.is_quantized() && search != Search::Best);
            if is_repeat || !format.supports(search) {
                continue;
            }
            let mut contract = draft::quantize(NAME, format, weighted, search.name());
            contract.accept.inputs[0].dtypes = FLOATS.into();
            let blurb = format!(
                "Encodes {format} with the {search} search{}.",
                if weighted { ", by importance" } else { "" }
            );
            self.add(contract, Bound::RoundTrip(format), blurb, fast::quantize(search));
        }
        if Feedback::group_len(format).is_some() {
            let blurb = format!(
                "Encodes {format} with error feedback, from the first column of a block to the last."
            );
            self.add(feedback(format), Bound::RoundTrip(format), blurb, fast::feedback);
        }
    }

    fn products(&mut self, format: Format) {
        let bound = |route| match route {
            Route::F32 => Bound::Sum(SUMS.into()),
            // Minimums are summed apart, and those of 32 weights may each be as large as the largest.
            Route::Int8 => Bound::Sum(format!("1 / 253 + 65 * {SUMS}")),
        };
        let whole = |variant| {
            let mut contract = draft::qmatmul(NAME, format, variant);
            contract.accept.inputs[1].layout.prepared = Flag::Accepted;
            contract
        };
        let by_rows = |variant| {
            let mut contract = draft::qmatmul(NAME, format, variant);
            contract.cost.bytes_moved = Some(parsed("n * a.bytes + batch * m * w.bytes + out.bytes"));
            contract
        };
        let blurb = |how: &str| format!("Multiplies by {format} weights {how}.");
        for route in [Route::Int8, Route::F32] {
            let how = format!("on the {route} route");
            self.add(whole(route.name()), bound(route), blurb(&how), fast::qmatmul(route));
            let how = format!("of chosen experts, {how}");
            self.add(indexed(format, route), bound(route), blurb(&how), fast::indexed(route));
        }
        let how = "with activations that are rounded in a step of their own";
        self.add(whole("rounded"), bound(Route::Int8), blurb(how), fast::rounded);
        self.add(by_rows("dot"), bound(Route::F32), blurb("row by row, in f32"), fast::dot);
        self.add(by_rows("dot_int8"), bound(Route::Int8), blurb("row by row, in int8"), fast::dot_int8);
        let contract = draft::qmatmul(NAME, format, "oracle");
        self.add(contract, Bound::Sum(CHAIN.into()), blurb("in plain loops"), oracle::qmatmul);
    }

    fn dense(&mut self) {
        let contract = |name: String, left: Dtype, right: Dtype, batches: &str| {
            let constraint = format!("dim[-1]=rhs.dim[-2]; capacity_ge({MAX_DEPTH}, k){batches}");
            let inputs = vec![
                input("lhs", Type::Plain(left), "2..=8", &constraint),
                input("rhs", Type::Plain(right), "2..=8", ""),
            ];
            draft(NAME, Operation::MatMul, name, inputs, Type::Plain(left))
        };
        let same_batches =
            "; same_rank=rhs; capacity_ge(lhs.len, batch * m * k); capacity_ge(rhs.len, batch * k * n)";
        for (dtype, fast, plain) in [
            (Dtype::F32, CHAIN, CHAIN),
            // What it is measured from is summed in f64 too.
            (Dtype::F64, "(k + 1) / 4503599627370496", "(k + 1) / 4503599627370496"),
            (Dtype::F16, "1 / 2048 + k / 8388608", "min((k + 1) / 2048, 1.01)"),
            (Dtype::BF16, "1 / 256 + k / 8388608", "min((k + 1) / 256, 1.01)"),
        ] {
            let blurb = |how: &str| format!("Multiplies batches of {dtype} matrices {how}.");
            let on_faer = strided(contract(format!("matmul.{dtype}.faer"), dtype, dtype, ""));
            self.add(on_faer, Bound::Sum(fast.into()), blurb("on faer"), fast::matmul);
            let in_loops = contract(format!("matmul.{dtype}.oracle"), dtype, dtype, same_batches);
            self.add(
                in_loops,
                Bound::Sum(plain.into()),
                blurb("in plain loops, adding in that type"),
                oracle::matmul,
            );
        }
        let mixed = contract("matmul.F32_BF16.oracle".into(), Dtype::F32, Dtype::BF16, same_batches);
        self.add(
            mixed,
            Bound::Sum(CHAIN.into()),
            "Multiplies F32 by BF16 in plain loops.".into(),
            oracle::matmul,
        );
    }

    fn copies(&mut self) {
        let dtypes = [Dtype::F32, Dtype::F64, Dtype::F16, Dtype::BF16, Dtype::U32, Dtype::U8];
        let contract = |operation: Operation, variant: &str, rank: &str| {
            let inputs = vec![Input { dtypes: dtypes.into(), ..input("x", Type::F32, rank, "") }];
            draft(NAME, operation, format!("{operation}.{variant}").to_lowercase(), inputs, Type::F32)
        };
        for (operation, rank, blurb) in [
            (Operation::Contiguize, "any", "Copies to row-major order."),
            (Operation::Permute, "1..=8", "Reorders the axes."),
            (Operation::Transpose, "2..=8", "Swaps the last two axes."),
        ] {
            self.add(
                strided(contract(operation, "tiled", rank)),
                Bound::Exact,
                blurb.into(),
                fast::copy(operation),
            );
            if operation != Operation::Contiguize {
                self.add(
                    contract(operation, "oracle", rank),
                    Bound::Exact,
                    blurb.into(),
                    oracle::reorder(operation),
                );
            }
        }
    }
}

fn feedback(format: Format) -> Contract {
    let block = |axis: usize| format!("dim[{axis}]={}", format.block_len());
    let mut inputs = draft::quantize(NAME, format, false, "").accept.inputs;
    inputs.push(input("costs", Type::F32, "1", &block(0)));
    inputs.push(input("carry", Type::F32, "2", &format!("{}; {}", block(0), block(1))));
    draft(NAME, Operation::Quantize, format!("quantize_feedback.{format}.best"), inputs, format.into())
}

fn indexed(format: Format, route: Route) -> Contract {
    let mut experts = input("w", format.into(), "3", &format!("last_dim_eq=a; capacity_ge({MAX_DEPTH}, k)"));
    experts.layout.prepared = Flag::Accepted;
    let inputs = vec![
        input("a", Type::F32, "2..=3", ""),
        experts,
        input("choices", Type::Plain(Dtype::U32), "2", "dim[0]=a.dim[0]"),
    ];
    let mut contract =
        draft(NAME, Operation::QMatMulIndexed, format!("indexed.{format}.{route}"), inputs, Type::F32);
    contract.cost.bytes_moved =
        Some(parsed("a.bytes + w.bytes * min(1, choices.len / w.dim[0]) + choices.bytes + out.bytes"));
    contract
}

fn strided(mut contract: Contract) -> Contract {
    for Input { layout, .. } in &mut contract.accept.inputs {
        layout.contiguous = Contiguous::Accepted;
        [layout.strided, layout.broadcast_stride0, layout.reverse_strides] = [Flag::Accepted; 3];
    }
    contract.caps.awkward_layout_strategy = Some(Strategy::HandlesStrided);
    contract
}
