use blockquant::{Context, Format, Isa, Matrix, Route, View};
use blockquant_contracts::fkc::{Determinism, Operation};
use blockquant_contracts::judge::Options;
use blockquant_contracts::{Error, Estimate, Operand, Plan, Registry, Request};

use crate::{blocks, decode, only, wave, with_outside};

fn run(plan: &mut Plan, inputs: &[Operand]) -> Vec<f32> {
    let mut out = vec![f32::NAN; plan.output_len()];
    plan.run(&mut Context::new(), inputs, &mut out).unwrap();
    out
}

#[test]
fn precision_and_determinism_choose_the_route() {
    let (registry, mut context) = (Registry::new(), Context::new());
    let (values, bytes) = (wave(3 * 512), blocks(Format::Q4_K, 20 * 512));
    let activations = View::new(&values, &[3, 512]).unwrap();
    let inputs = [activations.into(), Operand::stored(Format::Q4_K, &bytes, &[20, 512]).unwrap()];
    let (any, matrix) =
        (Request::new(Operation::QMatMul), Matrix::new(Format::Q4_K, &bytes, [20, 512]).unwrap());
    for (max_relative, route) in [(None, Route::Int8), (Some(0.02), Route::Int8), (Some(2e-5), Route::F32)] {
        let mut plan = registry.plan(&context, &Request { max_relative, ..any.clone() }, &inputs).unwrap();
        let mut direct = [0.0; 3 * 20];
        context.matmul(activations, &matrix, route, &mut direct).unwrap();
        assert_eq!(plan.kernel().kernel, format!("qmatmul.Q4_K.{route}"));
        assert_eq!((plan.output_shape().to_vec(), run(&mut plan, &inputs)), (vec![3, 20], direct.into()));
    }
    let bitwise = Request { determinism: Determinism::Bitwise, ..any.clone() };
    let plan = registry.plan(&context, &bitwise, &inputs).unwrap();
    assert_eq!(plan.kernel().kernel, "qmatmul.Q4_K.oracle");
    assert!(
        plan.to_string().contains("qmatmul.Q4_K.f32: dropped, as it is same_hardware_bitwise, not bitwise")
    );

    // The oracle cannot read prepared weights.
    let prepared = context.prepare(&matrix).unwrap();
    for (request, inputs, cause) in [
        (bitwise, [inputs[0], (&prepared).into()], "`w` is prepared"),
        (Request { max_relative: Some(1e-9), ..any.clone() }, inputs, "above 1.00e-9"),
        (Request { max_typical: Some(1.0), ..any.clone() }, inputs, "no measured typical error"),
        (Request { backend: "cuda".into(), ..any }, inputs, "on cuda"),
    ] {
        let error = registry.plan(&context, &request, &inputs).unwrap_err();
        assert!(matches!(error, Error::NoKernel { .. }) && error.to_string().contains(cause), "{error}");
    }
}

#[test]
fn awkward_operands_are_copied_and_the_copy_is_costed() {
    let registry = with_outside(&[("start_offset: accepted", "start_offset: rejected")], decode);
    let (bytes, context) = (blocks(Format::Q8_0, 4 * 64), Context::new());
    let whole = View::new(&bytes, &[4, 68]).unwrap();
    let request = Request { kernel: Some("my_q8_0".into()), ..Request::new(Operation::Dequantize) };
    for (view, flaw) in [
        (whole.slice(1, 0..34).unwrap(), "strided"),
        (whole.slice(0, 1..3).unwrap(), "offset"),
        (whole.slice(0, 0..1).unwrap().broadcast(&[5, 68]).unwrap(), "broadcast"),
        (whole.reverse(0).unwrap(), "reversed"),
    ] {
        let mut copy = vec![0; view.len()];
        Context::new().copy(view, &mut copy).unwrap();
        let [awkward, plain] =
            [view, View::new(&copy, view.shape()).unwrap()].map(|view| [Operand::Blocks(Format::Q8_0, view)]);
        let [mut copying, mut direct] =
            [&awkward, &plain].map(|inputs| registry.plan(&context, &request, inputs).unwrap());
        assert!(
            copying.candidates()[0].notes[0].contains(flaw) && direct.candidates()[0].notes.is_empty(),
            "{copying}"
        );
        assert!(copying.estimate() > direct.estimate());
        assert_eq!(run(&mut copying, &awkward), run(&mut direct, &plain));
        assert!(matches!(
            direct.run(&mut Context::new(), &awkward, &mut run(&mut copying, &awkward)),
            Err(Error::BadCall(_))
        ));
    }
}

#[test]
fn a_call_is_checked_against_the_contract_and_the_plan() {
    let registry = with_outside(&[("[U8]", "[U8]\n      shape_constraint: divisible(dim[-1], 64)")], decode);
    let (mut context, bytes, values) = (Context::new(), blocks(Format::Q8_0, 192), wave(96));
    let stored = |shape: &[usize]| Operand::stored(Format::Q8_0, &bytes, shape).unwrap();
    let mine = Request { kernel: Some("my_q8_0".into()), ..Request::new(Operation::Dequantize) };
    let floats = Operand::from(View::new(&values, &[96]).unwrap());
    for (request, inputs, cause) in [
        (&mine, &[stored(&[2, 96])][..], "needs divisible(dim[-1], 64)"),
        (&Request::new(Operation::QMatMul), &[floats, stored(&[3, 64])], "[.., K] and [N, K]"),
        (&Request::new(Operation::MatMul), &[floats], "there is no operation"),
        (&Request::quantize(Format::Q4_K), &[floats], "not whole Q4_K blocks"),
        (&Request { axes: vec![1], ..Request::new(Operation::Permute) }, &[floats], "each axis once"),
    ] {
        let error = registry.plan(&context, request, inputs).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }

    let (mut plan, mut out) = (registry.plan(&context, &mine, &[stored(&[3, 64])]).unwrap(), [7f32; 192]);
    assert!(plan.run(&mut context, &[stored(&[192])], &mut out).is_err());
    assert!(plan.run(&mut context, &[], &mut out).is_err());
    assert!(plan.run(&mut context, &[stored(&[3, 64])], &mut out[1..]).is_err());
    assert!(plan.run(&mut context, &[stored(&[3, 64])], &mut [0u32; 192]).is_err());
    for other in Isa::available().filter(|&isa| isa != Isa::active()) {
        assert!(plan.run(&mut Context::new().isa(other), &[stored(&[3, 64])], &mut out).is_err());
    }
    assert_eq!(out, [7.0; 192]);
}

#[test]
fn measurements_decide_between_kernels_that_qualify() {
    let mut registry = with_outside(&[], decode);
    let (context, bytes) = (Context::new(), blocks(Format::Q8_0, 4096));
    let inputs = [Operand::stored(Format::Q8_0, &bytes, &[4096]).unwrap()];
    let exact = Request { max_ulp: Some(0), ..Request::new(Operation::Dequantize) };
    assert!(matches!(registry.plan(&context, &exact, &inputs).unwrap().estimate(), Estimate::Declared(_)));

    let mut profile =
        registry.judge(&Options { timed: true, ..only(&["my_", "dequantize.Q8_0"]) }).unwrap().profile();
    for winner in ["my_q8_0", "dequantize.Q8_0.oracle", "dequantize.Q8_0.simd"] {
        for verdict in &mut profile.verdicts {
            verdict.speed.as_mut().unwrap().overhead_ns = if verdict.kernel == winner { 0.0 } else { 1e12 };
        }
        registry.use_profile(&profile).unwrap();
        let plan = registry.plan(&context, &exact, &inputs).unwrap();
        assert!(plan.kernel().kernel == winner && matches!(plan.estimate(), Estimate::Measured(_)), "{plan}");
    }
}

#[test]
fn empty_operands_are_planned_and_run() {
    let (registry, context) = (Registry::new(), Context::new());
    let weights = Operand::stored(Format::Q4_0, &[], &[0, 32]).unwrap();
    let inputs = [View::<f32>::new(&[], &[0, 32]).unwrap().into(), weights];
    for (operation, inputs) in [
        (Operation::QMatMul, &inputs[..]),
        (Operation::Dequantize, &inputs[1..]),
        (Operation::Transpose, &inputs[..1]),
    ] {
        assert!(
            run(&mut registry.plan(&context, &Request::new(operation), inputs).unwrap(), inputs).is_empty()
        );
    }
}
