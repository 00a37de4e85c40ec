use std::collections::HashSet;

use blockquant::Format;
use blockquant_contracts::fkc::ProblemKind::{self, *};
use blockquant_contracts::fkc::{Bundle, Checked, Formula, Operation};
use blockquant_contracts::{Error, Registry};
use proptest::prelude::*;

use crate::{OUTSIDE, bundle, decode, edited, with_outside};

#[test]
fn the_three_bundles_have_only_their_known_slips_and_resolve_to_our_kernels() {
    let (registry, mut slips) = (Registry::new(), Vec::new());
    for (name, count) in [("dequantize", 14), ("quantize", 17), ("matmul", 8)] {
        let mut checked = bundle(name);
        registry.check_links(&mut checked);
        assert_eq!(checked.errors, []);
        let contracts = checked.bundle.unwrap().contracts;
        assert_eq!(contracts.len(), count);
        for contract in contracts {
            assert!(registry.resolve(&contract.entry_point).is_some(), "{}", contract.entry_point);
        }
        slips
            .extend(checked.warnings.into_iter().map(|slip| (slip.kind, slip.kernel.unwrap_or(name.into()))));
    }
    let count = |kind| slips.iter().filter(|slip| slip.0 == kind).count();
    assert_eq!([MalformedFrontMatter, BlurbMismatch, UnknownField].map(count), [3, 39, 33]);
    for (kind, kernel) in [
        (SuspectConstraint, "matmul_2d"),
        (SuspectHint, "matmul"),
        (UnknownRole, "eval_qmatmul"),
        (UnparseableShapeConstraint, "eval_qmatmul"),
        (QuantIncoherent, "eval_qmatmul"),
        (CostUnderstated, "eval_qmatmul"),
        (CostUnderstated, "dequantize_blocks"),
        (CostExprEval, "dequantize_q4_km_block"),
    ] {
        assert!(slips.contains(&(kind, kernel.into())), "{kind:?} in {kernel}");
    }
    assert!(count(OperationMismatch) >= 31 && count(ShapeRuleMismatch) >= 17);
}

#[test]
fn our_bundle_reads_back_whole_with_no_warning() {
    let ours = Bundle::ours();
    let mut checked = Checked::parse("ours", &ours.to_string());
    Registry::new().check_links(&mut checked);
    assert_eq!((&checked.errors[..], &checked.warnings[..]), (&[][..], &[][..]));
    assert!(checked.bundle.unwrap() == ours);
    assert!(ours.contracts.iter().all(|contract| contract.precision.max_relative.is_some()));

    let keys = ours.contracts.iter().flat_map(|contract| contract.keys().unwrap());
    let served = HashSet::<_>::from_iter(keys.map(|key| (key.operation, key.subject().format())));
    for operation in
        [Operation::Quantize, Operation::Dequantize, Operation::QMatMul, Operation::QMatMulIndexed]
    {
        assert!(Format::ALL.iter().all(|&format| served.contains(&(operation, Some(format)))));
    }
}

#[test]
fn each_error_has_its_name_and_line() {
    let deep = format!("{}1{}", "(".repeat(40), ")".repeat(40));
    let nested = format!("x: {}{}\ndeterminism: bitwise", "[".repeat(30), "]".repeat(30));
    let cases: &[(ProblemKind, &str, &str)] = &[
        (ScaleDoubleDeclared, "ggml_dtype: Q8_0", "ggml_dtype: Q8_0, scale_operand: src"),
        (QuantIncoherent, "ggml_dtype: Q8_0", "ggml_dtype: Q4_K_M"),
        (QuantIncoherent, "ggml_dtype: Q8_0", "ggml_dtype: Q8_0, granularity: PerBlock"),
        (QuantIncoherent, ", ggml_dtype: Q8_0", ""),
        (BadOpParamsVariant, "  inputs:", "  op_params: { variant: Matmul }\n  inputs:"),
        (FdxTokenNotInTable, "[U8]", "[U9]"),
        (LayoutIncoherent, "start_offset", "reverse_strides"),
        (AwkwardStrategyIncoherent, "cost:", "caps: { awkward_layout_strategy: handles_strided }\ncost:"),
        (
            UnparseableShapeConstraint,
            "      layout:",
            "      shape_constraint: divisible(dim[0]\n      layout:",
        ),
        (UnknownOperation, "Dequantize", "Conv"),
        (UnknownRole, "same_as(src)", "same_as(other)"),
        (CostProvenanceMissing, "provenance: declared, ", ""),
        (PlaceholderCost, ", bytes_moved: src.bytes + out.bytes", ""),
        (CostExprParse, "src.bytes + out.bytes", "src.bytes +"),
        (CostExprParse, "src.bytes + out.bytes", &deep),
        (PrecisionIncoherent, "determinism: bitwise", "determinism: nondeterministic"),
        (PrecisionIncoherent, "max_ulp: 0", "max_relative: -1"),
        (BadField, "max_ulp: 0", "max_ulp: many"),
        (MalformedYaml, "[U8]", "&anchor [U8]"),
        (MalformedYaml, "op_kind:", "kernel: again\nop_kind:"),
        (TooLarge, "determinism: bitwise", &nested),
        (MalformedFrontMatter, "fkc_version: 1", "fkc_version: 2"),
        (MalformedSection, "## my_q8_0", "## empty\n## my_q8_0"),
    ];
    assert_eq!(Checked::parse("clean", OUTSIDE).warnings, []);
    for &(kind, from, to) in cases {
        let line = OUTSIDE[..OUTSIDE.find(from).unwrap()].matches('\n').count() + 1;
        let errors = Checked::parse("bad.md", &edited(&[(from, to)])).errors;
        let found = Vec::from_iter(errors.iter().map(|error| (error.kind, &error.file[..], error.line)));
        assert_eq!(found, [(kind, "bad.md", line)], "{to}: {errors:?}");
    }
}

#[test]
fn linking_refuses_unknown_and_repeated_entry_points() {
    let kind = |result: Result<(), Error>| match result {
        Err(Error::Bundle(problems)) => problems[0].kind,
        other => panic!("{other:?}"),
    };
    let (checked, mut registry) = (Checked::parse("outside", OUTSIDE), with_outside(&[], decode));
    assert_eq!(kind(Registry::new().register(&checked)), UnknownEntryPoint);
    assert_eq!(kind(registry.register(&checked)), DuplicateKernelRef);
    assert!(matches!(registry.link("my_engine::decode_q8_0", decode), Err(Error::AlreadyLinked(_))));

    let (before, documentation) =
        (registry.bindings().count(), ("op_kind: Dequantize", "op_kind: Any\nregistrable: false"));
    registry.register(&Checked::parse("outside", &edited(&[documentation]))).unwrap();
    assert_eq!(registry.bindings().count(), before);
}

#[test]
fn a_file_as_editors_save_it_reads_like_the_clean_one() {
    let clean = Checked::parse("outside", OUTSIDE).bundle;
    let other_case = edited(&[
        ("GGML_BLOCK", "ggml_block"),
        ("[U8]", "[u8]"),
        (": bitwise", ": Bitwise"),
        ("```fkc", "```FKC"),
    ]);
    for text in [
        format!("\u{feff}{OUTSIDE}"),
        OUTSIDE.replace('\n', "\r\n"),
        OUTSIDE.replace('\n', "\n\n"),
        other_case,
    ] {
        let checked = Checked::parse("outside", &text);
        assert_eq!((checked.errors, checked.warnings, &checked.bundle), (vec![], vec![], &clean));
    }
}

#[test]
fn the_revision_covers_every_promise_and_no_prose() {
    let revision = |edits: &[(&str, &str)]| {
        let Bundle { provider, contracts } = Checked::parse("outside", &edited(edits)).bundle.unwrap();
        contracts[0].revision(&provider)
    };
    for edit in [
        ("max_ulp: 0", "max_ulp: 1"),
        (": bitwise", ": same_hardware_bitwise"),
        ("[U8]", "[U8]\n      rank: 2"),
        ("[U8]", "[U8]\n      shape_constraint: divisible(dim[-1], 64)"),
        ("same_as(src)", "from_params(n)"),
        ("cost:", "caps: { alignment_bytes: 4 }\ncost:"),
        ("start_offset: accepted", "start_offset: rejected"),
        ("revision_base: \"1\"", "revision_base: \"2\""),
    ] {
        assert_ne!(revision(&[edit]), revision(&[]), "{edit:?}");
    }
    assert_eq!(revision(&[("a plain loop", "one loop"), ("cost:", "# Why.\ncost:")]), revision(&[]));
}

#[test]
fn what_would_multiply_in_memory_is_refused() {
    let (name, dtypes) = ("a".repeat(300), "[U8".to_owned() + &", U8".repeat(40));
    let constraints = format!("shape_constraint: '{}'\n      layout:", "a;".repeat(100));
    let changes = [
        ("backend: ", format!("backend: {name}"), "256 bytes"),
        ("[U8", dtypes, "only once"),
        ("layout:", constraints, "64 constraints"),
        ("blurb:", format!("{0}: {{{0}: 1}}\nblurb:", &name[..100]), "192 bytes"),
    ];
    for (from, to, words) in changes {
        let errors = Checked::parse("bad.md", &edited(&[(from, &to)])).errors;
        assert!(errors.iter().any(|error| error.message.contains(words)), "{words}: {errors:?}");
    }
}

#[test]
fn formulas_are_evaluated() {
    let value = |text: &str| {
        let lookup = |name: &str, index| match (name, index) {
            ("n", None) => Some(10.0),
            ("a.dim", Some(-1)) => Some(3.0),
            _ => None,
        };
        text.parse::<Formula>()?.evaluate(&lookup)
    };
    assert_eq!(value("2 + 3 * n - -1"), Ok(33.0));
    assert_eq!(value("n / 4 / 2 + n % a.dim[-1]"), Ok(2.25));
    assert_eq!(value("max(n, ceil(20.5)) * (1 - 3)"), Ok(-42.0));
    for (text, cause) in
        [("k", "not defined"), ("1 / (n - 10)", "zero"), ("f(1)", "no function"), (&"1+".repeat(600), "1024")]
    {
        assert!(value(text).unwrap_err().contains(cause), "{text}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::with_cases(1000)
    })]

    #[test]
    fn damage_gives_a_contract_or_an_error_within_the_file(
        start in 0..OUTSIDE.len(),
        len in 0..30usize,
        filler in prop::collection::vec(prop::sample::select(Vec::from_iter("[]{}():,-*/#`~&'\"\n\t 019né".chars())), 0..4),
    ) {
        let text = [&OUTSIDE[..start], &String::from_iter(filler), &OUTSIDE[(start + len).min(OUTSIDE.len())..]].concat();
        let checked = Checked::parse("damaged", &text);
        prop_assert!(!checked.errors.is_empty() || checked.bundle.unwrap().contracts.len() == 1);
        prop_assert!(checked.errors.iter().all(|error| (1..=text.lines().count() + 1).contains(&error.line)));
    }
}
